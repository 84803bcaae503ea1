//! How one side of a transfer lies in memory, which is what most of its cost depends on.

use crate::layout::side::End;
use crate::layout::transfer::Transfer;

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
        for (_, stride) in transfer.strided_axes(end).filter(|axis| axis.1.unsigned_abs() > stretch) {
            (pitch, bits) = (pitch.min(stride.unsigned_abs() as f64), bits | stride.unsigned_abs());
        }
        for pick in transfer.picks_of(end) {
            // Picked rows are spread over their whole table, and the second of a pair over the first's too.
            let along = transfer.picks_of(end).filter(|other| other.label == pick.label);
            let (rows, stride) =
                (along.map(|pick| pick.table().0 as f64).product::<f64>(), pick.stride.unsigned_abs());
            let distance =
                stride as f64 * (rows / transfer.axes[transfer.axis_of(pick)].extent as f64).max(1.0);
            (pitch, bits) = (pitch.min(distance), bits | stride);
        }
        Self { stretch, stretches: (transfer.bytes_at(end) / stretch) as f64, pitch, bits }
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
