//! Blocking copies, and asking what one would do.

use super::choice::or_frugally;
use super::ferry::Ferry;
use crate::base::error::{Error, Result};
use crate::base::terms::Route;
use crate::exec::blocking::Line;
use crate::exec::label::Label;
use crate::memory::given::Operand;
use crate::memory::operand::{Source, Target};
use crate::memory::untyped::Loan;
use crate::memory::view::{Shared, ViewMut};
use crate::plan::explain::Explanation;
use crate::plan::leg::{Leg, Method, Plan};
use crate::plan::lessons::{Slowdowns, Ticket};
use crate::plan::options::Options;
use crate::plan::planner::Planner;
use crate::route::builder::{Builder, Scratch};
use crate::route::lower::lower;
use bytemuck::Pod;

impl Ferry {
    /// Copies `src` to `dst`, which has the same shape, by the best route, and waits for it.
    ///
    /// ```
    /// # let ferry = cuferry::Ferry::cpu();
    /// let (mut device, mut back) = (ferry.device::<u32>(&[3])?, [0; 3]);
    /// ferry.copy(&[1, 2, 3], &mut device)?;
    /// ferry.copy(device.view().flip(0)?, &mut back)?;
    /// assert_eq!(back, [3, 2, 1]);
    /// # Ok::<(), cuferry::Error>(())
    /// ```
    ///
    /// # Errors
    /// It is refused, with nothing written, if the shapes differ, the destination overlaps itself, an index
    /// in host memory is bad, or a view is another device's or is lent to a queue. A failure while it runs, such as a bad index on the device, is
    /// [`Error::Failed`](crate::Error::Failed), and the destination may be partly written.
    pub fn copy<'a, T: Pod>(&self, src: impl Source<'a, T>, dst: impl Target<'a, T>) -> Result<()> {
        self.copy_with(src, dst, Options::default()).map(drop)
    }

    /// Copies with a chosen [`Route`], [`Goal`](crate::Goal) or [`Options`], and returns the route taken.
    ///
    /// # Errors
    /// As [`copy`](Self::copy); and [`Error::Route`](crate::Error::Route) if the route cannot make the copy.
    pub fn copy_with<'a, T: Pod>(
        &self,
        src: impl Source<'a, T>,
        dst: impl Target<'a, T>,
        options: impl Into<Options>,
    ) -> Result<Route> {
        // SAFETY: both are borrowed for the whole call.
        unsafe { self.copy_operands([&src.operand(), &dst.operand()], options.into()) }
    }

    /// Copies between two parts of one view, as if the source had been read first. Parts that share no
    /// byte take no temporary.
    ///
    /// ```
    /// # let ferry = cuferry::Ferry::cpu();
    /// let mut line = ferry.device_from(&[1u8, 2, 3, 4][..])?;
    /// ferry.copy_within(line.view_mut(), |all| Ok((all.slice(0, ..3)?, all.slice(0, 1..)?)))?;
    /// assert_eq!(ferry.to_vec(&line)?, [1, 1, 2, 3]);
    /// # Ok::<(), cuferry::Error>(())
    /// ```
    ///
    /// # Errors
    /// That of `parts`, or as [`copy`](Self::copy).
    pub fn copy_within<'a, T: Pod, S: Source<'a, T>, D: Target<'a, T>>(
        &self,
        view: ViewMut<'a, T>,
        parts: impl FnOnce(Shared<'a, T>) -> Result<(S, D)>,
    ) -> Result<()> {
        parts(view.shared()).and_then(|(src, dst)| self.copy(src, dst))
    }

    /// The route that [`copy_with`](Self::copy_with) would take.
    ///
    /// # Errors
    /// The refusals of [`copy_with`](Self::copy_with).
    pub fn route_for<'a, T: Pod>(
        &self,
        src: impl Source<'a, T>,
        dst: impl Target<'a, T>,
        options: impl Into<Options>,
    ) -> Result<Route> {
        let planner = Planner::new(self.profile(), options.into());
        // SAFETY: both are borrowed for the whole call.
        let Some(request) = (unsafe { self.describe([&src.operand(), &dst.operand()]) })? else {
            return Ok(planner.options.route);
        };
        let mut plan = Plan::EMPTY;
        self.plan_now(&mut plan, &planner, &request).map(|_| plan.route)
    }

    /// Says what [`copy_with`](Self::copy_with) would do now, and what `auto` has learnt. It copies nothing.
    ///
    /// ```
    /// # use cuferry::Route;
    /// # let ferry = cuferry::Ferry::cpu();
    /// let (host, mut device) = (ferry.pinned::<f32>(&[1024])?, ferry.device::<f32>(&[1024])?);
    /// let explained = ferry.explain(&host, &mut device, Route::Auto)?;
    /// assert_eq!(explained.legs, ["4096 bytes from pinned to device memory by 1 1D driver copy"]);
    /// # Ok::<(), cuferry::Error>(())
    /// ```
    ///
    /// # Errors
    /// The refusals of [`copy_with`](Self::copy_with).
    pub fn explain<'a, T: Pod>(
        &self,
        src: impl Source<'a, T>,
        dst: impl Target<'a, T>,
        options: impl Into<Options>,
    ) -> Result<Explanation> {
        // SAFETY: both are borrowed for the whole call.
        unsafe { self.explain_operands([&src.operand(), &dst.operand()], options.into()) }
    }

    /// # Safety
    /// The operands' borrows last for the whole call.
    pub(super) unsafe fn explain_operands(
        &self,
        operands: [&Operand; 2],
        options: Options,
    ) -> Result<Explanation> {
        let planner = Planner::new(self.profile(), options);
        // SAFETY: the caller's promise is the same.
        let request = unsafe { self.describe(operands) }?;
        let now = request.as_ref().map(|request| self.plan_now(&mut { Plan::EMPTY }, &planner, request));
        let (planner, recalled) = now.unwrap_or(Ok((planner, None)))?;
        Explanation::new(
            request.as_ref(),
            &planner,
            recalled.map_or(Slowdowns::NONE, |recalled| recalled.seen),
        )
    }

    /// The untyped entry point of a blocking copy.
    ///
    /// # Safety
    /// The operands' borrows last for the whole call.
    pub(super) unsafe fn copy_operands(&self, operands: [&Operand; 2], options: Options) -> Result<Route> {
        operands.iter().try_for_each(|operand| operand.check_loans(Loan::check_not_lent))?;
        let [src, dst] = operands;
        if src.is_view()
            && dst.is_view()
            && let Some((program, label)) = self.small_copy(
                [&src.view.layout, &dst.view.layout],
                |end| Some(operands[end].view.place),
                &options,
            )
        {
            // SAFETY: the caller borrows both sides until this returns, and no queue holds them.
            let run = |line: &Line| unsafe { line.timeline.run(&program, &line.doorbell, label) };
            return self.with_line(run).map(|()| label.route);
        }
        // SAFETY: the caller borrows both sides and their lists until this returns, no queue holds them, and
        // the copy ends before that.
        unsafe {
            // Both results are used where they lie: moving them would add a fiftieth to a small copy's time.
            let described = self.describe(operands);
            let Some(request) = described.as_ref().map_err(Error::clone)? else { return Ok(options.route) };
            or_frugally(&Planner::new(self.profile(), options), |planner| {
                let mut plan = Plan::EMPTY;
                let ticket = self.choose(&mut plan, planner, request)?;
                let label = Label::copy(&request.transfer, plan.route);
                match &plan.legs[..] {
                    // The resident kernel has its own stream, and a timeline would add a tenth to its time.
                    [Leg { method: Method::Resident, transfer }] => self
                        .engine()
                        .resident
                        .copy(self.resources(), transfer)
                        .map_err(|error| error.within(label))?,
                    _ => {
                        self.run_blocking(label, ticket, |builder| lower(builder, request, &mut plan, true))?
                    }
                }
                Ok(label.route)
            })
        }
    }

    /// Builds a program, runs it and waits.
    ///
    /// # Safety
    /// All that the program names is valid and free of conflicting accesses for the whole call.
    pub(super) unsafe fn run_blocking(
        &self,
        label: Label,
        ticket: Option<Ticket>,
        build: impl FnOnce(&mut Builder) -> Result<()>,
    ) -> Result<()> {
        self.with_line(|Line { timeline, doorbell }| {
            let (bell, mut scratch) = (|| doorbell.bell(self.resources()), Scratch::default());
            let mut builder = self.resources().builder(&mut scratch);
            builder.doorbell = Some(&bell);
            builder.program.ticket = ticket;
            build(&mut builder)?;
            self.engine().provide_for(&builder.program)?;
            // SAFETY: the caller keeps the memory for the whole call, and a line has no other work.
            unsafe { timeline.run(&builder.program, doorbell, label) }
        })
    }
}
