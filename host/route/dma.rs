//! The route `dma`: the driver's own copies.

use super::{Builder, HostWork};
use crate::backend::{Dma, Op, Pieces};
use crate::layout::{End, Transfer};
use crate::{Memory, plan};
use std::sync::Arc;

/// The addresses of point `number` of the axes for which `looped` is true.
///
/// # Safety
/// The transfer's index lists are checked and alive.
pub unsafe fn addresses(
    transfer: &Transfer,
    mut number: usize,
    looped: impl Fn(usize) -> bool,
) -> [usize; 2] {
    let mut sides = transfer.sides;
    for (i, axis) in transfer.axes.iter().enumerate().rev().filter(|(i, _)| looped(*i)) {
        let step = number % axis.extent;
        number /= axis.extent;
        for end in End::BOTH {
            // SAFETY: a list has an entry for each step of axis 0.
            let row = sides[end].pick.filter(|_| i == 0).map_or(step, |pick| unsafe { pick.row(step) });
            sides[end].advance(row, axis.stride[end]);
        }
    }
    sides.map(|side| side.address)
}

/// The one driver copy that moves a contiguous transfer.
pub fn flat(transfer: &Transfer) -> Dma {
    Dma::flat(transfer.sides.map(|side| side.address), transfer.memory().map(Memory::is_host), transfer.run)
}

impl Builder<'_> {
    /// # Safety
    /// The transfer's index lists are alive.
    pub(super) unsafe fn dma(&mut self, transfer: &Transfer) {
        let shape = plan::dma::fewest_calls(transfer, self.engine.profile.machine.max_pitch);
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
        // SAFETY: the caller vouches for the lists, and the plan refuses unchecked ones.
        let calls = (0..shape.calls).map(|call| unsafe { addresses(transfer, call, looped) });
        let copy = |address| Op::Copy(Dma { address, ..each });
        if transfer.touches(Memory::Pageable) {
            self.push_host(HostWork::Driver(calls.map(copy).collect()));
        } else if shape.is_batch() {
            let mut pieces = Pieces::default();
            calls.for_each(|address| pieces.push(address, transfer.run));
            self.push(Op::Copies(Arc::new(pieces)));
        } else {
            calls.for_each(|address| self.push(copy(address)));
        }
    }
}
