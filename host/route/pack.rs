//! The route `pack`: a kernel rearranges on the device, and DMA crosses the link in long runs.

use super::Builder;
use crate::layout::{Chunks, End, Transfer};
use crate::{Memory, Result};

/// The most device scratch. A part this size takes a thousand times as long as its two driver calls.
const SCRATCH_BYTES: usize = 128 << 20;

impl Builder<'_> {
    /// # Safety
    /// The transfer's index lists are alive.
    pub(super) unsafe fn pack(&mut self, mut transfer: Transfer) -> Result<()> {
        let host = transfer.host_end().expect("the plan accepted the transfer");
        transfer.simplify(host);
        let scratch = self.temporary(Memory::Device, transfer.bytes().min(SCRATCH_BYTES))?;
        for part in Chunks::new(&transfer, SCRATCH_BYTES).iter() {
            for (end, leg) in End::BOTH.into_iter().zip(part.through(scratch.side(0))) {
                match end == host {
                    // SAFETY: exactly the caller's promise.
                    true => unsafe { self.dma(&leg) },
                    false => self.kernel(leg, None)?,
                }
            }
        }
        Ok(())
    }
}
