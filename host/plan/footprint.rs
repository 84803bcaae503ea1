//! How one side of a transfer lies in memory, which is what most of its cost depends on.

use crate::layout::side::End;
use crate::layout::transfer::{Step, Transfer};

/// How one side's bytes lie in memory.
pub struct Footprint {
    /// The bytes in each contiguous stretch.
    pub stretch: usize,
    pub stretches: f64,
    /// The average distance from one stretch to the next.
    pub pitch: f64,
    /// The OR of the addresses at which stretches start.
    pub bits: usize,
}

impl Footprint {
    pub fn of(transfer: &Transfer, end: End) -> Self {
        let (stretch, side) = (transfer.stretch(end), &transfer.sides[end]);
        // Allocations are aligned to 256 bytes, and a prediction should not depend on chance beyond that.
        let (mut pitch, mut bits) = (f64::INFINITY, side.address % 256);
        for (i, axis) in transfer.axes.iter().enumerate() {
            let stride = axis.stride[end].unsigned_abs();
            let distance = match transfer.step(i, end) {
                // Picked rows are spread over their whole table.
                Step::Listed(_, pick) => stride as f64 * (pick.rows as f64 / axis.extent as f64).max(1.0),
                Step::Stride(_) if stride > stretch => stride as f64,
                Step::Stride(_) => continue,
            };
            (pitch, bits) = (pitch.min(distance), bits | stride);
        }
        Self { stretch, stretches: (transfer.bytes() / stretch) as f64, pitch, bits }
    }

    /// The aligned blocks of `size` bytes that the stretches touch, each stretch counted alone.
    pub fn pieces(&self, size: usize) -> f64 {
        let slack = size - (1 << (self.bits | size).trailing_zeros());
        self.stretches * ((self.stretch + slack) as f64 / size as f64).max(1.0)
    }

    /// The same, with a block that stretches share counted once.
    pub fn blocks(&self, size: usize) -> f64 {
        self.pieces(size).min(self.stretches * self.pitch / size as f64)
    }

    /// Whether stretches start or end inside a block of `size` bytes.
    pub fn is_ragged(&self, size: usize) -> bool {
        !(self.bits | self.stretch).is_multiple_of(size)
    }
}
