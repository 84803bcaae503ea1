//! Lists of independent copies.

use super::choice::{Recalled, or_frugally};
use super::ferry::Ferry;
use super::queue::Queue;
use super::uses::Use;
use crate::backend::device::ContextId;
use crate::base::error::{Error, Result};
use crate::base::terms::{Memory, Route};
use crate::exec::label::{Label, Work};
use crate::layout::conflicts::{Arrays, Claim, find_conflict};
use crate::layout::overlap;
use crate::memory::describe::is_flat;
use crate::memory::given::Operand;
use crate::memory::operand::{Source, Target};
use crate::memory::place::Place;
use crate::memory::untyped::{Loan, UntypedView};
use crate::memory::view::Shared;
use crate::plan::batch::{BatchPlan, Ends, Pieces};
use crate::plan::lessons::{Means, Ticket};
use crate::plan::options::Options;
use crate::plan::planner::Planner;
use crate::route::batch::lower_batch;
use crate::route::builder::Builder;
use bytemuck::Pod;
use cuferry_gpu::walk::MAX_BYTES;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;

/// A flat piece looks this far back for another with the same ends.
const RECENT_ENDS: usize = 8;
/// The search for conflicts numbers each piece's two ends and their lists in 32 bits.
const MOST_PIECES: usize = 1 << 30;

/// Refuses to run on one `Ferry` what was checked for another. The error names `any` of its uses.
pub(super) fn same_ferry(checked: &Ferry, running: &Ferry, any: impl FnOnce() -> Option<Use>) -> Result<()> {
    if Arc::ptr_eq(checked.engine(), running.engine()) {
        return Ok(());
    }
    Err(Error::ForeignMemory { address: any().map_or(0, |used| used.reach.start) })
}

/// Where a contiguous view starts.
#[derive(Clone, Copy)]
struct Start {
    place: Place,
    loan: Loan,
}

impl Start {
    #[inline(always)]
    fn of(view: &UntypedView) -> Self {
        Self { place: view.place.at(view.address()), loan: view.loan }
    }
}

/// Copies that do not depend on each other, of any sizes, shapes, element types and directions.
///
/// Those that a kernel can reach go in one launch, or in one call to the driver's batch copy. All threads
/// pack the pageable ones together. To write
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
    context: ContextId,
    pieces: Pieces,
    /// For each of the flat pieces' `ends`, their loans, and the addresses of the first such piece.
    loans: Vec<[(Loan, usize); 2]>,
    /// What the other pieces use, with each one's number.
    other_uses: Vec<(Use, usize)>,
    /// For each piece that is not flat, the flat ones before it.
    flats_before: Vec<usize>,
    /// How many pieces read each stack, by the address of its arrays, which those pieces hold.
    stack_readers: BTreeMap<usize, usize>,
    /// Pieces pushed, the empty ones included.
    len: usize,
    borrows: PhantomData<*mut Shared<'a, u8>>,
}

impl<'a> Batch<'a> {
    /// Checks a copy and adds it.
    ///
    /// # Errors
    /// The refusals of [`Ferry::copy`]. The batch stays as it was.
    #[inline(always)]
    pub fn push<T: Pod>(&mut self, src: impl Source<'a, T>, dst: impl Target<'a, T>) -> Result<()> {
        // The commonest piece is taken apart here, where the compiler need not copy its views.
        if let Some((src, dst)) = src.as_view().zip(dst.as_view())
            && let Some(len @ 1..) = src.layout.as_row().filter(|&len| dst.layout.as_row() == Some(len))
            && self.push_flat([Start::of(src), Start::of(dst)], len * size_of::<T>())
        {
            return Ok(());
        }
        // SAFETY: both are borrowed for `'a`.
        unsafe { self.push_operands([&src.operand(), &dst.operand()]) }
    }

    /// Adds a contiguous copy, if a kernel can make it with no temporary.
    fn push_flat(&mut self, starts @ [src, dst]: [Start; 2], len: usize) -> bool {
        let ends =
            Ends { memory: [src.place.memory, dst.place.memory], shift: [src.place.shift, dst.place.shift] };
        let address = [src.place.address, dst.place.address];
        let fits = len <= MAX_BYTES
            && self.len < MOST_PIECES
            && starts
                .iter()
                .all(|start| start.place.is_mapped_in(self.context) && start.place.compressed.is_none())
            && ends.memory.contains(&Memory::Device)
            && address[0].abs_diff(address[1]) >= len;
        if fits {
            let is_same = |at: usize| {
                let (known, [(src_loan, _), (dst_loan, _)]) = (&self.pieces.ends[at], &self.loans[at]);
                let is_in = |place: &Place, end: usize| {
                    (place.memory, place.shift) == (known.memory[end], known.shift[end])
                };
                is_in(&src.place, 0) && is_in(&dst.place, 1) && src.loan == *src_loan && dst.loan == *dst_loan
            };
            let known = self.loans.len();
            let at = (known.saturating_sub(RECENT_ENDS)..known).rfind(|&at| is_same(at)).unwrap_or(known);
            if at == known {
                self.pieces.ends.push(ends);
                self.loans.push([(src.loan, address[0]), (dst.loan, address[1])]);
            }
            self.pieces.flats.push(address, len as u32, ends);
            self.pieces.ends_at.push(at as u32);
            self.pieces.bytes = self.pieces.bytes.saturating_add(len);
            self.len += 1;
        }
        fits
    }

    /// # Safety
    /// Both operands are borrowed for `'a`.
    pub(super) unsafe fn push_operands(&mut self, operands @ [src, dst]: [&Operand; 2]) -> Result<()> {
        let is_flat = src.is_view() && dst.is_view() && is_flat(&src.view.layout, &dst.view.layout);
        if is_flat && self.push_flat([Start::of(&src.view), Start::of(&dst.view)], src.view.layout.bytes()) {
            return Ok(());
        }
        Error::limit("the number of pieces in a batch", self.len + 1, 0, MOST_PIECES)?;
        let arrays =
            operands.iter().filter_map(|operand| operand.stack()).map(|stack| stack.len()).sum::<usize>();
        Error::limit(
            "the number of arrays in a batch",
            self.other_uses.len() + arrays,
            0,
            2 * MOST_PIECES - 8,
        )?;
        // SAFETY: the borrows are in force.
        let request = unsafe { self.ferry.describe(operands) }?;
        self.flats_before.push(self.pieces.ends_at.len());
        let number = self.len;
        self.len += 1;
        let Some(request) = request else { return Ok(()) };
        for (end, operand) in operands.into_iter().enumerate() {
            operand.late_lists().for_each(|list| self.other_uses.push((Use::new(list, false), number)));
            if let Some(stack) = operand.stack().filter(|_| end == 0) {
                // Whichever piece writes to it conflicts with one of two that read it, so more need no uses.
                let readers = self.stack_readers.entry(Arc::as_ptr(stack).addr()).or_default();
                *readers += 1;
                if *readers > 2 {
                    continue;
                }
            }
            operand.for_each_array(|array| self.other_uses.push((Use::new(array, end == 1), number)));
        }
        self.pieces.bytes = self.pieces.bytes.saturating_add(request.transfer.bytes());
        self.pieces.others.push(request);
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

    /// Use number `at`, and its piece's number. The other pieces' uses come first, and then two for each flat one.
    #[inline]
    fn use_at(&self, at: usize) -> (Cow<'_, Use>, usize) {
        let Some(at) = at.checked_sub(self.other_uses.len()) else {
            return (Cow::Borrowed(&self.other_uses[at].0), self.other_uses[at].1);
        };
        let (at, end) = (at / 2, at % 2);
        let (address, len, Ends { memory, shift }) = self.pieces.flat(at);
        let (reach, loan) =
            (address[end]..address[end] + len, self.loans[self.pieces.ends_at[at] as usize][end].0);
        let nature = (memory[end], shift[end], Some(self.context), None, None);
        let number = at + self.flats_before.partition_point(|&flats| flats <= at);
        (Cow::Owned(Use { reach, axes: Default::default(), nature, writes: end == 1, loan }), number)
    }

    /// All that the pieces read and write.
    pub(super) fn uses(&self) -> impl Iterator<Item = Use> {
        (0..self.other_uses.len() + 2 * self.pieces.ends_at.len()).map(|at| self.use_at(at).0.into_owned())
    }

    /// The loans of the pieces' views, each with an address for an error to name.
    fn loans(&self) -> impl Iterator<Item = (Loan, usize)> {
        let others = self.other_uses.iter().map(|(used, _)| (used.loan, used.reach.start));
        self.loans.as_flattened().iter().copied().chain(others)
    }

    /// The claims of the flat pieces whose view at this end is shared.
    fn flat_claims(&self, end: usize) -> impl Iterator<Item = Claim> + Clone {
        let is_shared = move |loans: &[(Loan, usize); 2]| loans[end].0 != Loan::Borrowed;
        let ends_at = if self.loans.iter().any(is_shared) { &self.pieces.ends_at[..] } else { &[] };
        (0..ends_at.len()).filter(move |&at| is_shared(&self.loans[ends_at[at] as usize])).map(move |at| {
            let ((address, len, _), number) = (self.pieces.flat(at), self.other_uses.len() + 2 * at + end);
            Claim::new(address[end]..address[end] + len, end == 1, number as u32)
        })
    }

    /// Refuses pieces that write what another uses. Only shared views can.
    fn check_conflicts(&self) -> Result<()> {
        let others = self.other_uses.iter().zip(0..).filter(|((used, _), _)| used.loan != Loan::Borrowed);
        let others = others.map(|((used, _), at)| Claim::new(used.reach.clone(), used.writes, at));
        let pair = find_conflict(others.chain(self.flat_claims(0)).chain(self.flat_claims(1)), self);
        let pieces = pair.map(|pair| pair.map(|at| self.use_at(at as usize).1));
        pieces.map_or(Ok(()), |[writer, other]| Err(Error::BatchOverlap { writer, other }))
    }

    /// Checks and plans the batch for a run on `ferry`.
    pub(super) fn plan(&self, ferry: &Ferry, planner: &Planner) -> Result<(BatchPlan<'_>, Label)> {
        ferry.resources().process.check()?;
        same_ferry(&self.ferry, ferry, || self.uses().next())?;
        self.check_conflicts()?;
        let plan = BatchPlan::new(&self.pieces, planner)?;
        let label = Label { work: Work::Batch { pieces: self.len }, route: plan.route, number: 0 };
        Ok((plan, label))
    }

    /// The same for a run that is about to start, with what `auto` has learnt, and the ticket to learn more.
    fn choose(&self, ferry: &Ferry, planner: &Planner) -> Result<(BatchPlan<'_>, Label, Option<Ticket>)> {
        ferry.resources().process.check()?;
        let recalled = ferry.recall(planner, || self.pieces.kind());
        let (plan, label) = self.plan(ferry, &Recalled::correct(recalled, planner))?;
        let whole = plan.together.as_ref().filter(|_| plan.alone.is_empty() && plan.staged.is_empty());
        let ticket = recalled.zip(whole).and_then(|(recalled, &(_, micros))| {
            ferry.ticket(recalled, Means::of(plan.route, false), micros, planner.queued)
        });
        Ok((plan, label, ticket))
    }

    /// Adds the steps of the batch's own plan to a program.
    pub(super) fn lower(&self, builder: &mut Builder, plan: BatchPlan) -> Result<()> {
        self.pieces
            .others
            .iter()
            .flat_map(|piece| &piece.holds)
            .for_each(|owner| builder.hold(owner.clone()));
        // SAFETY: the batch borrows its index lists.
        unsafe { lower_batch(builder, plan) }
    }
}

impl Arrays for Batch<'_> {
    fn axes(&self, array: u32) -> &[(usize, isize)] {
        self.other_uses.get(array as usize).map_or(&[], |(used, _)| &used.axes)
    }

    fn conflict(&self, a: u32, b: u32) -> bool {
        let [(a, first), (b, second)] = [a, b].map(|at| self.use_at(at as usize));
        first != second && overlap::between(a.runs(), b.runs())
    }
}

impl Ferry {
    /// An empty batch.
    pub fn batch<'a>(&self) -> Batch<'a> {
        let (pieces, loans, other_uses, flats_before) = Default::default();
        Batch {
            ferry: self.clone(),
            context: self.context(),
            pieces,
            loans,
            other_uses,
            flats_before,
            stack_readers: BTreeMap::new(),
            len: 0,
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
        batch.loans().try_for_each(|(loan, address)| loan.check_not_lent(address))?;
        or_frugally(&planner, |planner| {
            let (plan, label, ticket) = batch.choose(self, planner)?;
            // SAFETY: the batch borrows all that it names, and stays on this thread.
            unsafe { self.run_blocking(label, ticket, |builder| batch.lower(builder, plan)) }
                .map(|()| label.route)
        })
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
        batch.loans().try_for_each(|(loan, address)| self.accept(loan, address))?;
        or_frugally(&planner, |planner| {
            let (plan, label, ticket) = batch.choose(self.ferry(), planner)?;
            // SAFETY: the batch borrowed all that it names for `'a`, and any loans are this queue's.
            unsafe { self.build_and_submit(label, ticket, |builder| batch.lower(builder, plan)) }
        })
    }
}
