//! A leg as the driver's own copies.

use crate::backend::op::{Dma, DmaBatch, Op};
use crate::base::terms::Memory;
use crate::layout::picks::List;
use crate::layout::side::{End, Side};
use crate::layout::transfer::{Axis, Transfer};
use crate::plan::dma::DmaShape;
use crate::plan::profile::Profile;
use crate::plan::tuning::Tuning;
use std::sync::Arc;

/// The one driver copy that moves a transfer's first run.
pub fn flat(transfer: &Transfer) -> Dma {
    let addresses = End::BOTH.map(|end| transfer.sides[end].address);
    Dma::flat(addresses, transfer.memory().map(Memory::is_host), transfer.run_bytes())
}

/// Gives `push` the batch calls for some plain copies, each by its device addresses.
///
/// No call holds the copy engine for more than a turn. A longer copy goes by itself, to be cut when it is made.
pub fn batches(copies: impl Iterator<Item = Dma>, tuning: &Tuning, mut push: impl FnMut(Op)) {
    let mut batch = DmaBatch::default();
    for copy in copies {
        let link_bytes = copy.link_bytes();
        if link_bytes > tuning.turn_bytes {
            push(Op::Copy(copy));
            continue;
        }
        if batch.len.len() == DmaBatch::MOST || batch.link_bytes + link_bytes > tuning.turn_bytes {
            push(Op::Copies(Arc::new(std::mem::take(&mut batch))));
        }
        batch.push(&copy);
    }
    if !batch.len.is_empty() {
        push(Op::Copies(Arc::new(batch)));
    }
}

/// Gives `push` the calls that make a transfer in this shape.
///
/// # Safety
/// The transfer's index lists are checked and alive.
pub unsafe fn calls(transfer: &Transfer, shape: &DmaShape, tuning: &Tuning, mut push: impl FnMut(Op)) {
    let mut each = flat(transfer);
    if let Some(rows) = shape.rows.map(|axis| transfer.axes[axis]) {
        (each.height, each.pitch, each.plane_rows) =
            (rows.extent, rows.stride.map(|stride| stride as usize), [rows.extent; 2]);
    }
    if let Some(planes) = shape.planes.map(|axis| transfer.axes[axis]) {
        (each.depth, each.plane_rows) =
            (planes.extent, End::BOTH.map(|end| planes.stride[end] as usize / each.pitch[end]));
    }
    let looped = |axis| shape.rows != Some(axis) && shape.planes != Some(axis);
    // SAFETY: the caller's lists are checked and alive.
    let starts = (0..shape.calls).filter_map(|call| unsafe { transfer.addresses(call, looped) });
    if shape.batched {
        let on_device = |at: [usize; 2]| End::BOTH.map(|end| at[end].wrapping_add(transfer.sides[end].shift));
        batches(starts.map(|at| Dma { address: on_device(at), ..each }), tuning, push);
    } else {
        starts.for_each(|address| push(Op::Copy(Dma { address, ..each })));
    }
}

/// Gives `push` the calls that copy a list's entries to `room`, without their gaps. Gives the list that they make.
pub fn copy_list(list: &List, room: Side, profile: &Profile, push: impl FnMut(Op)) -> List {
    let (size, reach) = (list.kind.size(), list.reach());
    // They keep their direction, since the driver's copies have no other.
    let (step, memory) =
        (size as isize * list.step.signum(), list.host.map_or(Memory::Device, |_| Memory::Pinned));
    let mut transfer = Transfer::flat([Side::new(memory, reach.start, 0), room], size);
    transfer.axes.extend((step != 0).then_some(Axis::new(list.len, [list.step.abs(), size as isize])));
    transfer.simplify(End::Dst);
    let shape = DmaShape { batched: false, ..DmaShape::of(&transfer, profile) };
    // SAFETY: the transfer has no lists of its own.
    unsafe { calls(&transfer, &shape, &profile.tuning, push) };
    let first = Side { address: room.address + if step < 0 { list.bytes() - size } else { 0 }, ..room };
    let [host, device] = first.addresses();
    List { host, device, step, ..*list }
}

/// Gives `push` the calls that make every run of some transfers between pinned and device memory. Runs that touch
/// stay apart, since one copy may not span two allocations.
///
/// # Safety
/// The transfers' lists are checked and alive.
pub unsafe fn runs_together(
    transfers: impl Iterator<Item = Transfer>,
    tuning: &Tuning,
    push: impl FnMut(Op),
) {
    let (mut copies, mut shift) = (Vec::new(), [0; 2]);
    for transfer in transfers {
        shift = transfer.sides.each_ref().map(|side| side.shift);
        // SAFETY: the caller's lists are checked and alive.
        let starts = (0..transfer.runs()).filter_map(|run| unsafe { transfer.addresses(run, |_| true) });
        copies.extend(starts.map(|address| Dma { address, ..flat(&transfer) }));
    }
    if copies.len() <= tuning.most_single_calls {
        return copies.into_iter().map(Op::Copy).for_each(push);
    }
    let on_device =
        |copy: Dma| Dma { address: End::BOTH.map(|end| copy.address[end].wrapping_add(shift[end])), ..copy };
    batches(copies.into_iter().map(on_device), tuning, push);
}
