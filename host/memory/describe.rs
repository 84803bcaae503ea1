//! Turns the two ends of a copy, as the caller gave them, into a checked [`Request`].

use super::given::{Operand, Picked};
use super::pinned_ranges;
use super::untyped::Loan;
use crate::backend::device::ContextId;
use crate::base::error::{Error, Result};
use crate::base::files::OpenFile;
use crate::base::terms::Memory;
use crate::layout::array::Layout;
use crate::layout::indices::check_picks;
use crate::layout::picks::{Pick, Role};
use crate::layout::request::Request;
use crate::layout::side::{Element, End};
use crate::layout::transfer::Transfer;

/// Whether two layouts have one shape, which is not empty, and no gaps.
#[inline(always)]
pub fn is_flat(src: &Layout, dst: &Layout) -> bool {
    if let (&[len @ (2..)], &[same]) = (src.shape(), dst.shape()) {
        return len == same && [src, dst].iter().all(|layout| layout.strides()[0] == layout.elem() as isize);
    }
    src.shape().iter().eq(dst.shape()) && !src.is_empty() && src.is_contiguous() && dst.is_contiguous()
}

fn is_partly_registered(transfer: &Transfer) -> bool {
    let pageable = transfer.host_end().filter(|&host| transfer.sides[host].memory == Memory::Pageable);
    pageable.is_some_and(|host| !transfer.reads_a_file() && pinned_ranges::touches(&transfer.reach(host)))
}

/// Whether the addresses of one end's arrays meet the other's. A stack's own reach takes in all that lies between.
fn any_arrays_meet(operands: [&Operand; 2]) -> bool {
    if operands[End::Src].view.place.memory.is_host() != operands[End::Dst].view.place.memory.is_host() {
        return false;
    }
    let (mut reaches, mut reached) = (Vec::new(), [0; 2]);
    for end in End::BOTH {
        operands[end].for_each_array(|array| {
            reaches.push((array.place.address + array.layout.reach().start, array.layout.reach().len(), end))
        });
    }
    reaches.sort_unstable_by_key(|reach| reach.0);
    reaches.into_iter().any(|(start, len, end)| {
        reached[end] = reached[end].max(start + len);
        start < reached[end.other()]
    })
}

/// Checks one end's indices if the host can read them, and notes what that shows in its picks.
///
/// # Safety
/// The lists' borrows are still in force.
unsafe fn check_indices(picked: &Picked, end: End, picks: &mut [Pick], clashes: &[usize]) -> Result<()> {
    let mut own = picks.iter_mut().filter(|pick| pick.owner == end && pick.role != Role::Stack);
    let (first, second) = (own.next().expect("the end has a list"), own.next());
    if first.list.checked {
        first.skips = match picked.known_skips(first, clashes) {
            Some(skips) => skips,
            // SAFETY: the lists were found aligned, and are borrowed for reading or owned.
            None => unsafe { check_picks(first, second.as_deref(), clashes) }?,
        };
        second.into_iter().for_each(|second| second.skips = first.skips);
    }
    // A promise that no row is repeated says nothing of rows that interleave.
    first.distinct &= !picked.trusted || !clashes.is_empty();
    Ok(())
}

/// Refuses a copy between two compressed tables that would need more than a temporary of their rows.
fn check_between_tables(transfer: &Transfer) -> Result<()> {
    let [Some(from), Some(to)] = transfer.sides.map(|side| side.compressed.map(|width| width.get() as usize))
    else {
        return Ok(());
    };
    if transfer.conversion.is_some() {
        return Err(Error::IsCompressed { what: "one side of a scaled copy" });
    }
    if [from, to] == [transfer.run; 2] { Ok(()) } else { Err(Error::CrossedRows { from, to }) }
}

/// [`describe`] for operands that are more than views.
///
/// # Safety
/// As [`describe`].
unsafe fn describe_rich(
    operands: [&Operand; 2],
    context: ContextId,
    may_overlap: bool,
) -> Result<Option<Request>> {
    let (mut picks, [src, dst]) = (Vec::new(), operands);
    let layouts = [src.spread(End::Src, context, &mut picks)?, dst.spread(End::Dst, context, &mut picks)?];
    End::BOTH.into_iter().try_for_each(|end| operands[end].view.check_whole_rows(&layouts[end]))?;
    let mut transfer =
        Transfer::between([src.view.side(context)?, dst.view.side(context)?], layouts.each_ref())?;
    let mut holds = Vec::from_iter(operands.iter().flat_map(|operand| operand.resources()));
    if let Some(converting) = src.converting() {
        converting.apply(&mut transfer, layouts.each_ref(), &mut holds)?;
        // Only CPU threads can read or write a number that is not aligned.
        let mut mapped = operands.iter().filter(|operand| operand.view.place.memory != Memory::Pageable);
        mapped.try_for_each(|operand| operand.aligned(operand.view.layout.elem()))?;
    }
    let Some(mut transfer) = transfer else {
        // SAFETY: the caller's borrows are in force.
        return unsafe { check_all_indices(operands, &mut picks, &[]) }.map(|()| None);
    };
    if let Some([first, second]) = dst.stack().and_then(|stack| stack.overlap) {
        return Err(Error::StackOverlap { first, second });
    }
    transfer.picks = picks;
    let may_overlap = may_overlap && (src.stack().or(dst.stack()).is_none() || any_arrays_meet(operands));
    let mut request = Request { holds, ..Request::new(transfer, &dst.view.layout, may_overlap)? };
    check_between_tables(&request.transfer)?;
    // SAFETY: the caller's borrows are in force.
    unsafe { check_all_indices(operands, &mut request.transfer.picks, &request.clashes) }?;
    Ok(Some(request))
}

/// # Safety
/// As [`describe`].
unsafe fn check_all_indices(operands: [&Operand; 2], picks: &mut [Pick], clashes: &[usize]) -> Result<()> {
    let mut picked = End::BOTH.into_iter().filter_map(|end| Some((operands[end].picked()?, end)));
    // SAFETY: the caller's borrows are in force.
    picked.try_for_each(|(picked, end)| unsafe { check_indices(picked, end, picks, clashes) })
}

/// Checks and simplifies a copy, which is `None` if it is empty. Indices that the host can read are checked.
///
/// # Safety
/// The operands' borrows are still in force.
pub unsafe fn describe(operands: [&Operand; 2], context: ContextId) -> Result<Option<Request>> {
    let [src, dst] = operands.map(|operand| &operand.view);
    let may_overlap = src.loan != Loan::Borrowed && dst.loan != Loan::Borrowed;
    let are_views = operands.iter().all(|operand| operand.is_view());
    // The smallest copies are flat, and only they would notice the time that the general case takes.
    if are_views && is_flat(&src.layout, &dst.layout) && src.place.file.is_none() {
        let mut transfer = Transfer::flat([src.side(context)?, dst.side(context)?], src.layout.len());
        transfer.sides.iter_mut().for_each(|side| side.element = Element { bytes: src.layout.elem() });
        let (overlaps, partly_registered) =
            (may_overlap && transfer.overlaps(), is_partly_registered(&transfer));
        return Ok(Some(Request { overlaps, partly_registered, ..Request::plain(transfer) }));
    }
    let mut request = match are_views {
        true => {
            match Transfer::between([src.side(context)?, dst.side(context)?], [&src.layout, &dst.layout])? {
                Some(transfer) => Some(Request::new(transfer, &dst.layout, may_overlap)?),
                None => None,
            }
        }
        // SAFETY: the caller's promise is the same.
        false => unsafe { describe_rich(operands, context, may_overlap) }?,
    };
    if let Some(Request { transfer, partly_registered, .. }) = &mut request {
        *partly_registered = is_partly_registered(transfer);
        if let Some(file) = src.place.file.filter(|_| !src.layout.is_empty()) {
            // SAFETY: the view borrows the file.
            unsafe { OpenFile::at(file) }.check_length(transfer.reach(End::Src).end)?;
        }
    }
    Ok(request)
}
