//! What every way of running a copy on one device uses.

use super::lanes::Lanes;
use crate::backend::device::Backend;
use crate::backend::op::Op;
use crate::base::error::Result;
use crate::base::fork::Process;
use crate::base::terms::Memory;
use crate::base::threads::crew::Crew;
use crate::memory::pages::HUGE;
use crate::memory::pool::{Allowance, Block, Pools};
use crate::plan::profile::Profile;
use crate::plan::staging::Staging;
use crate::route::builder::{Builder, Scratch};
use crate::route::built_in::BuiltIn;
use std::sync::Arc;
use std::time::Duration;

pub struct Resources {
    pub kernels: BuiltIn,
    pub profile: Profile,
    pub pools: Pools,
    pub crew: Crew,
    pub lanes: Lanes,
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
        let crew = Crew::new(profile.machine.threads, Duration::from_micros(profile.tuning.linger_us));
        let (pools, lanes) =
            (Pools::new(&backend, crew, device, pinned), Lanes::new(&backend, profile.tuning.turn_bytes)?);
        Ok(Self { kernels, profile, pools, crew, lanes, backend, process: Process::default() })
    }

    pub fn builder<'a>(&'a self, scratch: &'a mut Scratch) -> Builder<'a> {
        Builder::new(&self.pools, &self.kernels, &self.profile, scratch)
    }

    /// Whether other threads should join a staged transfer that starts now.
    pub fn is_helped(&self, staging: &Staging) -> bool {
        let alone = Duration::try_from_secs_f64(staging.alone_us / 1e6).unwrap_or(Duration::MAX);
        staging.threads > 1
            && self.crew.is_worth_calling(alone, Duration::from_micros(self.profile.tuning.waking_us))
    }

    /// A device or pinned block that starts with `bytes` zeros.
    pub fn zeroed(&self, memory: Memory, bytes: usize) -> Result<Block> {
        let block = self.pools.take(memory, bytes)?;
        let address = block.address();
        if block.zeroed || bytes == 0 {
            return Ok(block);
        }
        if memory == Memory::Device {
            // SAFETY: the block is ours alone, and `run` waits.
            self.lanes.run(|lane| unsafe { lane.submit(&Op::Zero { address, bytes }) })?;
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
