//! What every way of running a copy on one device uses.

use crate::backend::device::{Backend, Priority};
use crate::backend::op::Op;
use crate::backend::stream::Stream;
use crate::base::error::Result;
use crate::base::fork::Process;
use crate::base::terms::Memory;
use crate::base::threads::crew::Crew;
use crate::memory::pages::HUGE;
use crate::memory::pool::{Allowance, Block, Pools};
use crate::plan::profile::Profile;
use crate::route::builder::{Builder, Scratch};
use crate::route::built_in::BuiltIn;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;

pub struct Resources {
    pub kernels: BuiltIn,
    pub profile: Profile,
    pub pools: Pools,
    pub crew: Arc<Crew>,
    /// Clears new device memory, for one caller at a time, so that each hears of its own failure.
    housekeeping: Mutex<Arc<dyn Stream>>,
    pub backend: Arc<dyn Backend>,
    pub process: Process,
}

impl Resources {
    pub fn new(
        backend: Arc<dyn Backend>,
        kernels: BuiltIn,
        profile: Profile,
        device: Allowance,
        pinned: Allowance,
    ) -> Result<Self> {
        let crew =
            Arc::new(Crew::new(profile.machine.threads, Duration::from_micros(profile.tuning.linger_us)));
        let (pools, housekeeping) =
            (Pools::new(&backend, &crew, device, pinned), Mutex::new(backend.stream(Priority::Urgent)?));
        Ok(Self { kernels, profile, pools, crew, housekeeping, backend, process: Process::default() })
    }

    pub fn builder<'a>(&'a self, scratch: &'a mut Scratch) -> Builder<'a> {
        Builder::new(&self.pools, &self.kernels, &self.profile, scratch)
    }

    /// A device or pinned block that starts with `bytes` zeros.
    pub fn zeroed(&self, memory: Memory, bytes: usize) -> Result<Block> {
        let block =
            if memory == Memory::Device { &self.pools.device } else { &self.pools.pinned }.take(bytes)?;
        let address = block.address();
        if block.zeroed || bytes == 0 {
            return Ok(block);
        }
        if memory == Memory::Device {
            // SAFETY: the block is ours alone.
            unsafe { self.housekeeping.lock().run(&[Op::Zero { address, bytes }]) }?;
        } else {
            // SAFETY: the block is ours alone, and each part has one thread.
            let clear = |part: usize| unsafe {
                ((address + part * HUGE) as *mut u8).write_bytes(0, HUGE.min(bytes - part * HUGE))
            };
            self.crew.for_each(bytes.div_ceil(HUGE), clear);
        }
        Ok(block)
    }
}
