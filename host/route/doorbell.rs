//! Lets a blocking call return as soon as its last kernel has done its work.

use super::Builder;
use crate::engine::Engine;
use crate::memory::Block;
use crate::{Grid, Memory, Result};
use cuferry_gpu::kernels::strided::Bell;
use cuferry_gpu::{Deadline, Flag};

/// A flag that a short kernel raises as it ends, a little before the driver would report it.
pub struct Doorbell {
    flag: Block,
    count: Block,
}

impl Doorbell {
    /// Only a copy predicted to take less than this rings.
    pub const WORTH_MICROS: f64 = 200.0;
    /// Every block pays for a fence and an atomic, so larger grids do not ring.
    const MOST_BLOCKS: u32 = 1024;
    /// How long the host spins before it leaves the waiting to the driver, which also notices failures.
    const PATIENCE_NANOS: u64 = 400_000;

    pub fn new(engine: &Engine) -> Result<Self> {
        Ok(Self { flag: engine.pools.pinned.holding(&[0u64])?, count: engine.zeroed(Memory::Device, 8)? })
    }

    fn bell(&self) -> Bell {
        Bell { flag: self.flag.device().try_into().ok(), count: self.count.device() }
    }

    fn flag(&self) -> Flag {
        // SAFETY: the block is aligned host memory that lives as long as `self` and has no other use.
        unsafe { Flag::from_raw(self.flag.address()) }
    }

    pub fn reset(&self) {
        self.flag().raise(0);
    }

    /// Whether it rang in time.
    pub fn listen(&self) -> bool {
        self.flag().wait(1, Deadline::after(Self::PATIENCE_NANOS)).is_ok()
    }
}

impl Builder<'_> {
    /// The bell for the program's last kernel.
    pub(super) fn bell(&mut self, doorbell: Option<&Doorbell>, grid: Grid) -> Bell {
        let doorbell = doorbell.filter(|_| grid.blocks <= Doorbell::MOST_BLOCKS);
        self.program.rings = doorbell.is_some();
        doorbell.map(Doorbell::bell).unwrap_or_default()
    }
}
