//! Queues: copies and kernels that run in order while the caller goes on.

use super::choice::or_frugally;
use super::ferry::Ferry;
use super::scope::{Holder, ScopeState, unique};
use crate::backend::device::Priority;
use crate::base::error::{Error, Result};
use crate::base::terms::Resource;
use crate::base::terms::Route;
use crate::exec::event::Event;
use crate::exec::executor::Executor;
use crate::exec::label::Label;
use crate::exec::timeline::StreamUse;
use crate::memory::operand::{Source, Target};
use crate::memory::pool::Block;
use crate::memory::untyped::{Loan, UntypedView};
use crate::memory::view::{Shared, ViewMut};
use crate::plan::leg::Plan;
use crate::plan::lessons::Ticket;
use crate::plan::options::Options;
use crate::plan::planner::Planner;
use crate::route::builder::{Builder, Scratch};
use crate::route::lower::lower;
use crate::route::program::Program;
use bytemuck::Pod;
use std::cell::{Cell, OnceCell, RefCell};
use std::marker::PhantomData;
use std::sync::Arc;

/// Copies and kernels that run in order while the caller goes on. [`Ferry::scope`] provides it.
///
/// Everything given to a queue stays borrowed for `'a`, which outlasts the scope. Once the queue knows that a
/// step has failed, it drops the later ones, and every call returns that failure.
///
/// It learns of a bad index in device memory only when it next waits for the device: in [`wait`](Self::wait),
/// at the scope's end, or before a step that needs CPU threads. The device steps until then still run.
pub struct Queue<'a> {
    ferry: Ferry,
    executor: Executor,
    /// That of its later steps, and of the queues that are made from it.
    priority: Cell<Priority>,
    /// Also a token that shows whether the queue still exists.
    id: Arc<u64>,
    pub(super) scope: Arc<ScopeState>,
    scratch: RefCell<Scratch>,
    steps: Cell<usize>,
    /// The scope's next queue.
    next: OnceCell<Box<Queue<'a>>>,
    /// The queues that this one's pipelines upload and download on.
    pub(super) helpers: OnceCell<Box<[Queue<'a>; 2]>>,
    /// The chunk memory that its pipelines are done with.
    pub(super) chunks: RefCell<Vec<Arc<[Block; 2]>>>,
    borrows: PhantomData<fn(&'a ()) -> &'a ()>,
}

impl Ferry {
    /// Runs `work` with a queue, and waits for everything queued, even if `work` fails or panics.
    ///
    /// ```
    /// # let ferry = cuferry::Ferry::cpu();
    /// let (input, mut output) = (vec![7u32; 1000], vec![0u32; 1000]);
    /// let mut on_device = ferry.device::<u32>(&[1000])?;
    /// ferry.scope(|queue| {
    ///     let on_device = queue.lend(on_device.view_mut());
    ///     queue.copy(&input, on_device)?;
    ///     queue.copy(on_device, &mut output)
    /// })?;
    /// assert_eq!(output, input);
    /// # Ok::<(), cuferry::Error>(())
    /// ```
    ///
    /// # Errors
    /// That of `work`, or else the first failure of a queued step.
    pub fn scope<'a, R>(&self, work: impl FnOnce(&Queue<'a>) -> Result<R>) -> Result<R> {
        self.try_scope(work)
    }

    /// Like [`scope`](Self::scope), for work with an error type of its own, which `?` passes on.
    ///
    /// ```
    /// # let ferry = cuferry::Ferry::cpu();
    /// let mut device = ferry.device::<u8>(&[2])?;
    /// let result = ferry.try_scope(|queue| -> Result<u8, Box<dyn std::error::Error>> {
    ///     queue.copy(&[1, 2], &mut device)?;
    ///     Ok("three".parse()?)
    /// });
    /// assert!(result.is_err_and(|error| error.is::<std::num::ParseIntError>()));
    /// assert_eq!(ferry.to_vec(&device)?, [1, 2]);
    /// # Ok::<(), cuferry::Error>(())
    /// ```
    ///
    /// # Errors
    /// That of `work`, or else the first failure of a queued step.
    pub fn try_scope<'a, R, E: From<Error>>(
        &self,
        work: impl FnOnce(&Queue<'a>) -> Result<R, E>,
    ) -> Result<R, E> {
        Queue::first(self, self.executor(Priority::Normal, false)?).run_scope(work)
    }
}

impl<'a> Queue<'a> {
    /// The first queue of a new scope.
    pub(super) fn first(ferry: &Ferry, executor: Executor) -> Self {
        Self::new(ferry, executor, Arc::new(ScopeState::new()))
    }

    fn new(ferry: &Ferry, executor: Executor, scope: Arc<ScopeState>) -> Self {
        scope.watch(&executor.timeline);
        Self {
            ferry: ferry.clone(),
            executor,
            priority: Cell::default(),
            id: Arc::new(unique()),
            scope,
            scratch: RefCell::default(),
            steps: Cell::new(0),
            next: OnceCell::new(),
            helpers: OnceCell::new(),
            chunks: RefCell::default(),
            borrows: PhantomData,
        }
    }

    pub(super) fn sibling(&self) -> Result<Self> {
        let sibling =
            Self::new(&self.ferry, self.ferry.executor(self.priority.get(), true)?, self.scope.clone());
        sibling.priority.set(self.priority.get());
        Ok(sibling)
    }

    pub(super) fn run_scope<R, E: From<Error>>(
        self,
        work: impl FnOnce(&Self) -> Result<R, E>,
    ) -> Result<R, E> {
        let result = work(&self);
        let waited = self.wait_for_scope();
        result.and_then(|value| Ok(waited.map(|()| value)?))
    }

    /// This queue, and the scope's later ones.
    fn onwards(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |queue| queue.next.get().map(|next| &**next))
    }

    /// The executors of this queue and of all that were made from it.
    pub(super) fn executors(&self) -> impl Iterator<Item = &Executor> {
        self.onwards()
            .flat_map(|queue| {
                queue.helpers.get().into_iter().flat_map(|helpers| helpers.iter()).chain([queue])
            })
            .map(Self::executor)
    }

    pub(super) fn wait_for_scope(&self) -> Result<()> {
        self.executors().map(|executor| executor.wait()).fold(Ok(()), Result::and)
    }

    pub(super) fn executor(&self) -> &Executor {
        &self.executor
    }

    fn as_holder(&self) -> Holder {
        Some(*self.id)
    }

    pub(super) fn token(&self) -> &Arc<u64> {
        &self.id
    }

    /// The device that this queue belongs to.
    pub fn ferry(&self) -> &Ferry {
        &self.ferry
    }

    /// Another queue in the same scope, of the same priority, whose work runs beside this one's.
    ///
    /// # Errors
    /// [`Error::Forked`](crate::Error::Forked) in a child process.
    pub fn fork(&self) -> Result<&Self> {
        let last = self.onwards().last().unwrap_or(self);
        let fork = Box::new(self.sibling()?);
        Ok(last.next.get_or_init(|| fork))
    }

    /// Sets the priority of this queue's later kernels, and of the queues that are then made from it.
    ///
    /// ```
    /// # let ferry = cuferry::Ferry::cpu();
    /// let (weights, mut on_device) = (ferry.pinned::<f32>(&[64, 64])?, ferry.device::<f32>(&[64, 64])?);
    /// ferry.scope(|queue| {
    ///     queue.set_priority(cuferry::Priority::Low)?; // a prefetch, which can wait for other kernels
    ///     queue.copy(weights.view().permute(&[1, 0])?, &mut on_device)
    /// })?;
    /// # Ok::<(), cuferry::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::Stream`](crate::Error::Stream) for a queue on the caller's stream; or the queue's failure.
    pub fn set_priority(&self, priority: Priority) -> Result<()> {
        self.executor.set_priority(priority).inspect(|()| self.priority.set(priority))
    }

    /// Lends a view to this queue, for a handle that any number of its steps can read and write.
    pub fn lend<T: Pod>(&self, view: ViewMut<'a, T>) -> Shared<'a, T> {
        let loan = self.scope.new_loan(self.as_holder());
        // SAFETY: the handle takes over the view's borrow, and only the loan's holder accepts it.
        unsafe { Shared::from_raw(UntypedView { loan, ..view.raw }) }
    }

    /// Refuses a shared view whose loan this queue does not hold.
    pub(super) fn accept(&self, loan: Loan, address: usize) -> Result<()> {
        let held = loan == Loan::Borrowed || self.scope.holder(loan) == self.as_holder();
        if held { Ok(()) } else { Err(Error::NotLent { address }) }
    }

    /// Passes the whole loan that `view` is part of to another queue of this scope. That queue's later
    /// steps wait for this one's earlier steps.
    ///
    /// # Errors
    /// [`Error::NotLent`](crate::Error::NotLent) unless this queue holds the loan and `to` is of this scope;
    /// or either queue's failure.
    pub fn hand_over<T: Pod>(&self, view: Shared<'a, T>, to: &Self) -> Result<()> {
        self.accept(view.raw.loan, view.raw.address())?;
        if !Arc::ptr_eq(&to.scope, &self.scope) {
            return Err(Error::NotLent { address: view.raw.address() });
        }
        to.wait_for(&self.record()?)?;
        self.scope.set_holder(view.raw.loan, to.as_holder());
        Ok(())
    }

    /// Waits for this queue, and then gives `work` the elements of a contiguous lent view of host memory.
    /// Meanwhile no queue accepts any part of that loan.
    ///
    /// # Errors
    /// [`Error::NotLent`](crate::Error::NotLent) unless this queue holds the loan; if the view is not
    /// contiguous host memory; or as [`wait`](Self::wait).
    pub fn with_host<T: Pod, R>(&self, view: Shared<'a, T>, work: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        self.accept(view.raw.loan, view.raw.address())?;
        let elements = view.raw.host_slice()?;
        self.wait()?;
        self.scope.set_holder(view.raw.loan, None);
        // SAFETY: every step that used the loan is done, and none can start while nobody holds it.
        let result = work(unsafe { &mut *elements });
        self.scope.set_holder(view.raw.loan, self.as_holder());
        Ok(result)
    }

    /// Queues a copy by the best route, and returns at once.
    ///
    /// # Errors
    /// The refusals of [`Ferry::copy`]; [`Error::NotLent`](crate::Error::NotLent) for a shared view that this
    /// queue does not hold; or the queue's earlier failure.
    pub fn copy<T: Pod>(&self, src: impl Source<'a, T>, dst: impl Target<'a, T>) -> Result<()> {
        self.copy_with(src, dst, Options::default()).map(drop)
    }

    /// Queues a copy with a chosen [`Route`], [`Goal`](crate::Goal) or [`Options`], and returns its route.
    ///
    /// # Errors
    /// As [`copy`](Self::copy); and [`Error::Route`](crate::Error::Route) if the route cannot make the copy.
    pub fn copy_with<T: Pod>(
        &self,
        src: impl Source<'a, T>,
        dst: impl Target<'a, T>,
        options: impl Into<Options>,
    ) -> Result<Route> {
        // The conversion is the caller's code, and could move a loan, so it comes before the check.
        let (operands, planner) = ([&src.operand(), &dst.operand()], self.planner(options.into()));
        operands
            .iter()
            .try_for_each(|operand| operand.check_loans(|loan, address| self.accept(loan, address)))?;
        // SAFETY: both are borrowed for `'a`, and any loans are this queue's.
        unsafe {
            let Some(request) = self.ferry.describe(operands)? else { return Ok(planner.options.route) };
            or_frugally(&planner, |planner| {
                let mut plan = Plan::EMPTY;
                let ticket = self.ferry.choose(&mut plan, planner, &request)?;
                self.build_and_submit(Label::copy(&request.transfer, plan.route), ticket, |builder| {
                    lower(builder, &request, &mut plan, true)
                })
            })
        }
    }

    pub(super) fn planner(&self, options: Options) -> Planner<'_> {
        let in_stream = self.executor().timeline.stream_use == StreamUse::Visited;
        Planner { in_stream, queued: true, ..Planner::new(self.ferry.profile(), options) }
    }

    /// # Safety
    /// As [`submit`](Self::submit).
    pub(super) unsafe fn build_and_submit(
        &self,
        label: Label,
        ticket: Option<Ticket>,
        build: impl FnOnce(&mut Builder) -> Result<()>,
    ) -> Result<Route> {
        let scratch = &mut *self.scratch.borrow_mut();
        let mut builder = self.ferry.resources().builder(scratch);
        builder.program.ticket = ticket;
        build(&mut builder)?;
        self.ferry.engine().provide_for(&builder.program)?;
        // SAFETY: the caller vouches for the operands, and only this queue's programs share the scratch.
        unsafe { self.submit(Arc::new(builder.program), label) }.map(|()| label.route)
    }

    /// Keeps a resource until every queue of the scope has ended.
    pub(super) fn keep(&self, resource: Resource) {
        self.scope.keep(resource);
    }

    /// Gives a step its number in the queue.
    pub(super) fn numbered(&self, label: Label) -> Label {
        self.steps.update(|steps| steps + 1);
        Label { number: self.steps.get(), ..label }
    }

    /// # Safety
    /// All that the program names is valid for `'a`, and only this queue's steps may conflict with it.
    pub(super) unsafe fn submit(&self, program: Arc<Program>, label: Label) -> Result<()> {
        // SAFETY: the queue waits before it is dropped, which is within `'a`.
        unsafe { self.executor().submit(program, self.numbered(label)) }
    }

    /// Marks the end of what is queued so far.
    ///
    /// # Errors
    /// The queue's failure, if it has had one.
    pub fn record(&self) -> Result<Event> {
        self.executor().record()
    }

    /// Makes later steps wait for an event of any queue.
    ///
    /// # Errors
    /// This queue's failure, or one that the event's queue had before the event.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        self.executor().follow(event)
    }

    /// Waits for everything in this queue.
    ///
    /// # Errors
    /// The first step that failed.
    pub fn wait(&self) -> Result<()> {
        self.executor().wait()
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> bool {
        self.executor().is_done()
    }
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        // Whoever wanted the result has waited already; this wait is for a panic or a dropped handle.
        let _ = self.executor.wait();
        self.executor.timeline.leave();
        // In a loop, because dropping a long chain by recursion would overflow the stack.
        let mut next = self.next.take();
        while let Some(mut queue) = next {
            next = queue.next.take();
        }
    }
}
