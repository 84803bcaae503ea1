//! Lists of independent copies.

use super::ferry::Ferry;
use super::queue::Queue;
use crate::base::error::{Error, Result};
use crate::base::terms::Route;
use crate::exec::label::{Label, Work};
use crate::layout::array::Layout;
use crate::layout::overlap::{self, Runs};
use crate::memory::describe::Resource;
use crate::memory::operand::{Source, Target};
use crate::memory::place::Place;
use crate::memory::untyped::{Loan, UntypedView};
use crate::memory::view::Shared;
use crate::plan::batch::{BatchPlan, Piece};
use crate::plan::options::Options;
use crate::plan::planner::Planner;
use crate::route::batch::lower_batch;
use crate::route::builder::Builder;
use bytemuck::Pod;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

/// Memory that a piece reads or writes.
#[derive(Clone)]
pub(super) struct Use {
    pub place: Place,
    /// The addresses from its lowest byte to its highest.
    pub reach: Range<usize>,
    /// `None` if it uses all of them.
    pub layout: Option<Box<Layout>>,
    pub writes: bool,
    pub loan: Loan,
    piece: usize,
}

impl Use {
    pub fn new(&UntypedView { place, ref layout, loan }: &UntypedView, writes: bool, piece: usize) -> Self {
        let reach = layout.reach();
        let layout = (!layout.is_contiguous()).then(|| Box::new(*layout));
        Self {
            place,
            reach: place.address + reach.start..place.address + reach.end,
            layout,
            writes,
            loan,
            piece,
        }
    }

    fn runs(&self) -> Runs<impl Iterator<Item = (usize, isize)> + Clone> {
        let layout = self.layout.as_deref();
        let (base, run) = layout.map_or((self.reach.start, self.reach.len()), |layout| {
            (self.place.address + layout.offset(), layout.elem())
        });
        Runs { base, run, axes: layout.into_iter().flat_map(Layout::axes) }
    }
}

/// Refuses to run on one `Ferry` what was checked for another.
pub(super) fn same_ferry(checked: &Ferry, running: &Ferry, uses: &[Use]) -> Result<()> {
    if Arc::ptr_eq(checked.engine(), running.engine()) {
        return Ok(());
    }
    Err(Error::ForeignMemory { address: uses.first().map_or(0, |used| used.reach.start) })
}

/// Copies that do not depend on each other, of any sizes, shapes, element types and directions.
///
/// Those that a kernel can reach go in one launch, or in one call to the driver's batch copy. To write
/// several parts of one array, take them from a [`Shared`] view; pieces that conflict are refused.
///
/// ```
/// # use cuferry::Route;
/// # let ferry = cuferry::Ferry::cpu();
/// let cube = ferry.device_from(&(0..27).collect::<Vec<u32>>())?.reshape(&[3, 3, 3])?;
/// let mut faces = ferry.pinned::<u32>(&[3, 3, 3])?;
/// let (mut batch, packed) = (ferry.batch(), faces.view_mut().shared());
/// for axis in 0..3 {
///     batch.push(cube.view().index(axis, 2)?, packed.index(0, axis)?)?;
/// }
/// ferry.copy_batch(&batch, Route::Auto)?;
/// assert_eq!(faces.as_slice()?[18..21], [2, 5, 8]);
/// # Ok::<(), cuferry::Error>(())
/// ```
pub struct Batch<'a> {
    ferry: Ferry,
    pieces: Vec<Piece>,
    /// Pieces pushed, the empty ones included.
    len: usize,
    pub(super) uses: Vec<Use>,
    owners: Vec<Resource>,
    borrows: PhantomData<*mut Shared<'a, u8>>,
}

impl<'a> Batch<'a> {
    /// Checks a copy and adds it.
    ///
    /// # Errors
    /// The refusals of [`Ferry::copy`]. The batch stays as it was.
    pub fn push<T: Pod>(&mut self, src: impl Source<'a, T>, dst: impl Target<'a, T>) -> Result<()> {
        let operands = [&src.operand(), &dst.operand()];
        // SAFETY: both are borrowed for `'a`.
        if let Some(request) = unsafe { self.ferry.describe(operands) }? {
            for (end, operand) in operands.into_iter().enumerate() {
                self.uses.push(Use::new(&operand.view, end == 1, self.len));
                // A list that the host has checked is read-only for `'a`, and a prepared transfer keeps a
                // copy.
                let unchecked = operand
                    .list
                    .iter()
                    .filter(|_| request.transfer.sides[end].pick.is_some_and(|pick| !pick.checked));
                self.uses.extend(unchecked.map(|list| Use::new(&list.view, false, self.len)));
                self.owners.extend(operand.owner());
            }
            self.pieces.push(Piece::new(request));
        }
        self.len += 1;
        Ok(())
    }

    /// The number of copies.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Refuses pieces that write what another uses. Only shared views can.
    fn check_conflicts(&self) -> Result<()> {
        let mut shared: Vec<_> = self.uses.iter().filter(|used| used.loan != Loan::Borrowed).collect();
        shared.sort_unstable_by_key(|used| used.reach.start);
        // The earlier readers and writers that reach this far.
        let mut open = [Vec::<&Use>::new(), Vec::new()];
        for used in shared {
            for earlier in &mut open[usize::from(!used.writes)..] {
                earlier.retain(|other| other.reach.end > used.reach.start);
                if let Some(other) = earlier
                    .iter()
                    .find(|other| other.piece != used.piece && overlap::between(used.runs(), other.runs()))
                {
                    let (writer, other) =
                        if used.writes { (used.piece, other.piece) } else { (other.piece, used.piece) };
                    return Err(Error::BatchOverlap { writer, other });
                }
            }
            open[usize::from(used.writes)].push(used);
        }
        Ok(())
    }

    /// Checks and plans the batch for a run on `ferry`.
    pub(super) fn plan(&self, ferry: &Ferry, planner: &Planner) -> Result<(BatchPlan<'_>, Label)> {
        ferry.resources().process.check()?;
        same_ferry(&self.ferry, ferry, &self.uses)?;
        self.check_conflicts()?;
        let plan = BatchPlan::new(&self.pieces, planner)?;
        let label = Label { work: Work::Batch { pieces: self.len }, route: plan.route, number: 0 };
        Ok((plan, label))
    }

    /// Adds the steps of the batch's own plan to a program.
    pub(super) fn lower(&self, builder: &mut Builder, plan: BatchPlan) -> Result<()> {
        self.owners.iter().for_each(|owner| builder.hold(owner.clone()));
        // SAFETY: the batch borrows its index lists.
        unsafe { lower_batch(builder, plan) }
    }
}

impl Ferry {
    /// An empty batch.
    pub fn batch<'a>(&self) -> Batch<'a> {
        Batch {
            ferry: self.clone(),
            pieces: Vec::new(),
            len: 0,
            uses: Vec::new(),
            owners: Vec::new(),
            borrows: PhantomData,
        }
    }

    /// Makes a batch's copies and waits. Returns the route of those that went together.
    ///
    /// # Errors
    /// [`Error::BatchOverlap`] if one piece writes what another uses; otherwise as
    /// [`copy_with`](Self::copy_with).
    pub fn copy_batch(&self, batch: &Batch<'_>, options: impl Into<Options>) -> Result<Route> {
        let planner = Planner::new(self.profile(), options.into());
        batch.uses.iter().try_for_each(|used| used.loan.check_not_lent(used.reach.start))?;
        let (plan, label) = batch.plan(self, &planner)?;
        // SAFETY: the batch borrows all that it names, and stays on this thread.
        unsafe { self.run_blocking(label, |builder| batch.lower(builder, plan)) }.map(|()| label.route)
    }
}

impl<'a> Queue<'a> {
    /// Queues a batch's copies. Returns the route of those that go together.
    ///
    /// # Errors
    /// [`Error::BatchOverlap`] if one piece writes what another uses; otherwise as
    /// [`copy_with`](Self::copy_with).
    pub fn copy_batch(&self, batch: Batch<'a>, options: impl Into<Options>) -> Result<Route> {
        // The conversion is the caller's code, and could move a loan, so it comes before the check.
        let planner = self.planner(options.into());
        batch.uses.iter().try_for_each(|used| self.accept(used.loan, used.reach.start))?;
        let (plan, label) = batch.plan(self.ferry(), &planner)?;
        // SAFETY: the batch borrowed all that it names for `'a`, and any loans are this queue's.
        unsafe { self.build_and_submit(label, |builder| batch.lower(builder, plan)) }
    }
}
