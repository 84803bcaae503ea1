//! A leg as the driver's own copies.

use crate::backend::op::{Dma, DmaBatch, Op};
use crate::base::terms::Memory;
use crate::layout::side::End;
use crate::layout::transfer::Transfer;
use crate::plan::dma::DmaShape;
use std::sync::Arc;

/// The one driver copy that moves a transfer's first run.
pub fn flat(transfer: &Transfer) -> Dma {
    let addresses = End::BOTH.map(|end| transfer.sides[end].address);
    Dma::flat(addresses, transfer.memory().map(Memory::is_host), transfer.run_bytes())
}

/// Gives `push` the batch calls for some plain copies, each a pair of device addresses and a length.
pub fn batches(mut copies: impl Iterator<Item = ([usize; 2], usize)>, mut push: impl FnMut(Op)) {
    loop {
        let mut batch = DmaBatch::default();
        copies.by_ref().take(DmaBatch::MOST).for_each(|(addresses, len)| batch.push(addresses, len));
        if batch.len.is_empty() {
            return;
        }
        push(Op::Copies(Arc::new(batch)));
    }
}

/// Gives `push` the calls that make a transfer in this shape.
///
/// # Safety
/// The transfer's index lists are checked and alive.
pub unsafe fn calls(transfer: &Transfer, shape: &DmaShape, mut push: impl FnMut(Op)) {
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
        batches(starts.map(|at| (on_device(at), each.width)), push);
    } else {
        starts.for_each(|address| push(Op::Copy(Dma { address, ..each })));
    }
}
