//! What one device's queues and routes share.

use crate::backend::{Backend, Op, Stream};
use crate::layout::{End, Transfer};
use crate::memory::{self, Block, Loan, Operand, Pools};
use crate::plan::{Machine, Problem, Profile};
use crate::route::{Kernels, Resident, Staging};
use crate::threads::Crew;
use crate::{Config, Memory, Result};
use parking_lot::Mutex;
use std::sync::Arc;

pub struct Engine {
    pub resident: Mutex<Option<Resident>>,
    pub staging: Staging,
    pub kernels: Kernels,
    pub profile: Profile,
    pub pools: Pools,
    pub crew: Arc<Crew>,
    /// Clears new device memory.
    housekeeping: Arc<dyn Stream>,
    pub backend: Arc<dyn Backend>,
}

impl Engine {
    pub fn new(backend: Arc<dyn Backend>, config: &Config, profile: Profile) -> Result<Self> {
        let crew = Arc::new(Crew::new(config.threads));
        Ok(Self {
            resident: Mutex::default(),
            staging: Staging::default(),
            kernels: Kernels::load(&*backend, config.portable_ptx)?,
            profile: Profile { machine: Machine::new(backend.info(), crew.threads()), ..profile },
            pools: Pools::new(&backend, &crew, config),
            crew,
            housekeeping: backend.stream(true)?,
            backend,
        })
    }

    /// Frees everything that is only kept for reuse.
    pub fn trim(&self) {
        self.staging.trim();
        self.resident.lock().take();
        Memory::ALL.into_iter().filter_map(|memory| self.pools.of(memory)).for_each(|pool| pool.trim());
    }

    /// A device or pinned block that starts with `bytes` zeros.
    pub fn zeroed(&self, memory: Memory, bytes: usize) -> Result<Block> {
        const PART: usize = 2 << 20;
        let block =
            if memory == Memory::Device { &self.pools.device } else { &self.pools.pinned }.take(bytes)?;
        let address = block.address();
        if block.zeroed || bytes == 0 {
            return Ok(block);
        }
        if memory == Memory::Device {
            // SAFETY: the block is ours alone, and the stream is awaited even after a failure.
            unsafe { self.housekeeping.submit(&Op::Zero { address, bytes }) }
                .and(self.housekeeping.sync())?;
        } else {
            // SAFETY: the block is ours alone, and each part has one thread.
            let clear = |part: usize| unsafe {
                ((address + part * PART) as *mut u8).write_bytes(0, PART.min(bytes - part * PART))
            };
            self.crew.for_each(bytes.div_ceil(PART), clear);
        }
        Ok(block)
    }

    /// Checks and simplifies a copy, which is `None` if it is empty.
    ///
    /// # Safety
    /// The operands' borrows are still in force.
    pub unsafe fn problem(&self, operands: [&Operand; 2]) -> Result<Option<Problem>> {
        let (context, mut counts) = (self.backend.context(), [None; 2]);
        let mut side = |end: End| -> Result<_> {
            let Operand { view, list } = operands[end];
            let mut side = view.place.seen_from(context)?.side(view.layout.offset());
            if let Some(list) = list {
                // SAFETY: exactly the caller's promise.
                let (pick, count) = unsafe { list.pick(view.layout.extent(0)?, end == End::Dst, context) }?;
                (side.pick, counts[end]) = (Some(pick), Some(count));
            }
            Ok(side)
        };
        let sides = [side(End::Src)?, side(End::Dst)?];
        let Some(transfer) = Transfer::new(sides, operands.map(|operand| &operand.view.layout), counts)?
        else {
            return Ok(None);
        };
        let mut problem =
            Problem::new(transfer, operands.iter().all(|operand| operand.view.loan != Loan::Borrowed));
        if let Some(host) = problem.transfer.host_end().filter(|&host| sides[host].memory == Memory::Pageable)
        {
            problem.partly_registered = memory::touches_registration(&problem.transfer.reach(host));
        }
        Ok(Some(problem))
    }
}
