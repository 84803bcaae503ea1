//! A leg as the driver's own copies.

use crate::backend::op::{Dma, DmaBatch, Op};
use crate::base::terms::Memory;
use crate::layout::side::End;
use crate::layout::transfer::Transfer;
use crate::plan::dma::DmaShape;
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
    let starts = (0..shape.calls).map(|call| unsafe { transfer.addresses(call, looped) });
    if shape.batched {
        let on_device = |at: [usize; 2]| End::BOTH.map(|end| at[end].wrapping_add(transfer.sides[end].shift));
        batches(starts.map(|at| Dma { address: on_device(at), ..each }), tuning, push);
    } else {
        starts.for_each(|address| push(Op::Copy(Dma { address, ..each })));
    }
}
