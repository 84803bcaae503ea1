//! Fits a transfer to the driver's copies: one axis as rows, one as planes, and a call for the rest.

use super::Refusal;
use crate::layout::{End, Transfer};

/// Past this many calls the driver takes seconds where a kernel takes microseconds.
pub const MOST_CALLS: usize = 1 << 16;
/// With fewer rows than this in each call, the driver's batch of plain copies is faster.
const FEWEST_ROWS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// The axis that becomes each call's rows.
    pub rows: Option<usize>,
    /// The axis that becomes its planes.
    pub planes: Option<usize>,
    pub calls: usize,
}

impl Shape {
    /// Whether the calls go to the driver's batch copy. A handful are quicker one by one.
    pub fn is_batch(&self) -> bool {
        self.rows.is_none() && self.calls > 8
    }
}

/// The best shape, if the driver can make the transfer at all.
pub fn shape(transfer: &Transfer, max_pitch: usize) -> Result<Shape, Refusal> {
    match fewest_calls(transfer, max_pitch) {
        _ if transfer.has_unchecked_picks() => Err(Refusal::DeviceIndices),
        Shape { calls, .. } if calls > MOST_CALLS => Err(Refusal::TooManyCalls { calls }),
        shape => Ok(shape),
    }
}

pub fn fewest_calls(transfer: &Transfer, max_pitch: usize) -> Shape {
    let (axes, runs, free) = (&transfer.axes, transfer.runs(), transfer.first_free()..transfer.axes.len());
    let mut best = Shape { rows: None, planes: None, calls: runs };
    let is_pitch = |stride: isize| stride > 0 && (transfer.run..=max_pitch).contains(&(stride as usize));
    for rows in free.clone().filter(|&rows| axes[rows].stride.into_iter().all(is_pitch)) {
        // A plane's stride is a whole number of rows, and at least as many as are copied.
        let stacks = |&planes: &usize| {
            End::BOTH.into_iter().all(|end| {
                let (plane, row) = (axes[planes].stride[end], axes[rows].stride[end]);
                planes != rows
                    && plane % row == 0
                    && plane / row >= axes[rows].extent as isize
                    && is_pitch(plane)
            })
        };
        let planes = free.clone().filter(stacks).max_by_key(|&planes| axes[planes].extent);
        let each = axes[rows].extent * planes.map_or(1, |planes| axes[planes].extent);
        if runs / each <= best.calls && (each >= FEWEST_ROWS || each == runs) {
            best = Shape { rows: Some(rows), planes, calls: runs / each };
        }
    }
    best
}
