//! What one device's executors share, and how a thread makes a step that needs the CPU.

use super::learning::Learning;
use super::resident::Resident;
use super::resources::Resources;
use super::rings::{Demand, StagingRings};
use super::{cpu, staging};
use crate::backend::op::{Dma, Op};
use crate::base::error::Result;
use crate::base::terms::Memory;
use crate::layout::indices::check_list;
use crate::layout::transfer::Transfer;
use crate::plan::dma::DmaShape;
use crate::route::dma;
use crate::route::program::{HostStep, HostWay, Program};
use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub struct Engine {
    pub learning: Learning,
    pub resident: Resident,
    rings: StagingRings,
    /// Dropped last, since the others use it.
    pub resources: Resources,
}

impl Engine {
    pub fn new(resources: Resources, learns: bool) -> Self {
        let (resident, rings) = Default::default();
        Self { learning: Learning::new(learns), resident, rings, resources }
    }

    /// Frees everything that is only kept for reuse.
    pub fn trim(&self) {
        self.rings.trim();
        self.resident.trim();
        self.resources.lanes.trim();
        Memory::ALL
            .into_iter()
            .filter_map(|memory| self.resources.pools.of(memory))
            .for_each(|pool| pool.trim());
    }

    /// Gets the memory that a program will need beyond its own.
    pub fn provide_for(&self, program: &Program) -> Result<()> {
        if program.stages() { self.rings.provide(&self.resources) } else { Ok(()) }
    }

    /// Makes a step on this thread, and returns when the bytes have arrived. Gives the time for which it only
    /// waited for its turn among cuferry's other copies.
    ///
    /// # Safety
    /// All that the step names is valid and free of conflicting accesses until then.
    pub unsafe fn run(&self, step: &HostStep) -> Result<Duration> {
        let (resources, mut waited) = (&self.resources, Duration::ZERO);
        // SAFETY: the caller keeps the memory for the whole call, each way ends its work before it returns,
        // and by then the lists are checked.
        unsafe {
            let transfer = self.with_checked_lists(step)?;
            match &step.way {
                HostWay::Cpu => cpu::run(&resources.crew, &transfer, &resources.profile.tuning),
                HostWay::Staged(plan) => {
                    // A kernel may wait for a multiprocessor, and then leaves the link idle.
                    let bytes = transfer.bytes();
                    let fills = (bytes >= resources.profile.tuning.filling_bytes && !plan.by_kernel)
                        .then_some(plan.host);
                    let (asked, lease) =
                        (Instant::now(), self.rings.lease(resources, Demand { bytes, fills })?);
                    waited = asked.elapsed();
                    staging::run(resources, lease.ring(), &transfer, plan)?;
                }
                HostWay::Resident => self.resident.copy(resources, &transfer)?,
                HostWay::Driver(shape) => self.by_driver(&transfer, shape)?,
            }
        }
        Ok(waited)
    }

    /// # Safety
    /// As [`run`](Self::run), and the transfer's lists are checked.
    unsafe fn by_driver(&self, transfer: &Transfer, shape: &DmaShape) -> Result<()> {
        self.resources.lanes.run(|lane| {
            let mut result = Ok(());
            // SAFETY: the caller keeps both sides and the lists until the lane has been waited for.
            unsafe {
                let submit = |op| result = result.clone().and_then(|()| lane.stream.submit(&op));
                dma::calls(transfer, shape, &self.resources.profile.tuning, submit);
            }
            result
        })
    }

    /// The step as one that a stream runs in its turn, if it needs nothing of the driver.
    ///
    /// # Safety
    /// The result is only submitted under `Stream::submit`'s promise for all that the step names.
    pub unsafe fn as_call(&self, step: &HostStep) -> Option<Op> {
        if !matches!(step.way, HostWay::Cpu) || step.transfer.has_unchecked_picks() {
            return None;
        }
        let Resources { crew, profile, .. } = &self.resources;
        let (crew, transfer, tuning) = (*crew, step.transfer.clone(), profile.tuning.clone());
        // SAFETY: whoever submits the call keeps both sides and their checked lists until it has run.
        Some(Op::Call(Arc::new(move || unsafe { cpu::run(&crew, &transfer, &tuning) })))
    }

    /// Fetches and checks any indices that were not ready when the copy was planned. The transfer that comes
    /// back reads them from the step's own memory, since a list may even lie in the destination.
    ///
    /// # Safety
    /// As [`run`](Self::run).
    unsafe fn with_checked_lists<'a>(&self, step: &'a HostStep) -> Result<Cow<'a, Transfer>> {
        let mut transfer = Cow::Borrowed(&step.transfer);
        for (end, room) in step.lists.iter().enumerate() {
            let Some(room) = room else { continue };
            let count = transfer.axes[0].extent;
            let pick = transfer.to_mut().sides[end].pick.as_mut().expect("the room is for a list");
            let list = pick.host.or(pick.device).expect("a list is somewhere").get();
            let fetch =
                Dma::flat([list, room.address()], [pick.host.is_some(), true], count * pick.kind.size());
            [pick.host, pick.device] = room.addresses();
            // SAFETY: the caller keeps the list readable. It is whole, since only checked lists are cut into
            // parts before this. The room is the step's, and is filled before it is checked.
            unsafe {
                self.resources.lanes.run(|lane| lane.submit(&Op::Copy(fetch)))?;
                check_list(pick, count, &step.clashes)?;
            }
            pick.checked = true;
        }
        Ok(transfer)
    }
}
