//! Fits a transfer to the driver's copies: one axis as rows, one as planes, and a call for the rest.

use super::profile::Profile;
use crate::base::terms::{MOST_CALLS, Memory, Refusal};
use crate::layout::side::End;
use crate::layout::transfer::Transfer;

#[derive(Clone, Copy, Debug)]
pub struct DmaShape {
    /// The axis that becomes each call's rows.
    pub rows: Option<usize>,
    /// The axis that becomes its planes.
    pub planes: Option<usize>,
    pub calls: usize,
    /// The calls are plain copies, and enough of them to go to the driver's batch call.
    pub batched: bool,
}

impl DmaShape {
    /// Refuses a transfer that is more than bytes going from memory to memory.
    pub fn check_plain(transfer: &Transfer) -> Result<(), Refusal> {
        if transfer.reads_a_file() {
            return Err(Refusal::File);
        }
        transfer.conversion.as_ref().map_or(Ok(()), |_| Err(Refusal::Converts))
    }

    /// The shape with the fewest calls, if the driver can make the transfer at all.
    pub fn fit(transfer: &Transfer, profile: &Profile) -> Result<Self, Refusal> {
        if !transfer.touches(Memory::Device) {
            return Err(Refusal::NoDevice);
        }
        Self::check_plain(transfer)?;
        if transfer.has_unchecked_picks() {
            return Err(Refusal::DeviceIndices);
        }
        match Self::of(transfer, profile) {
            Self { calls, .. } if calls > MOST_CALLS => Err(Refusal::TooManyCalls { calls }),
            shape => Ok(shape),
        }
    }

    /// The shape with the fewest calls, however many those are.
    pub fn of(transfer: &Transfer, profile: &Profile) -> Self {
        let (axes, runs, free) = (
            &transfer.axes,
            transfer.runs(),
            (0..transfer.axes.len()).filter(|&axis| !transfer.is_listed(axis)),
        );
        let mut best = Self { rows: None, planes: None, calls: runs, batched: false };
        let pitches = transfer.run_bytes()..=profile.machine.max_pitch;
        let is_pitch = |stride: isize| stride > 0 && pitches.contains(&(stride as usize));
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
            if runs / each <= best.calls && (each >= profile.tuning.fewest_rows || each == runs) {
                best = Self { rows: Some(rows), planes, calls: runs / each, ..best };
            }
        }
        let plain = best.rows.is_none() && !transfer.touches(Memory::Pageable);
        Self { batched: plain && best.calls > profile.tuning.most_single_calls, ..best }
    }

    /// Whether a thread must make the calls when their turn has come, rather than queue them beforehand.
    pub fn needs_a_thread(&self, transfer: &Transfer) -> bool {
        transfer.touches(Memory::Pageable) || transfer.has_unchecked_picks() || self.calls > MOST_CALLS
    }
}
