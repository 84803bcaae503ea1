//! What one device's executors share, and how a thread makes a step that needs the CPU.

use super::learning::Learning;
use super::resident::Resident;
use super::resources::Resources;
use super::rings::{Demand, StagingRings};
use super::{cpu, staging};
use crate::backend::op::Op;
use crate::base::error::Result;
use crate::base::terms::Memory;
use crate::layout::indices::check_picks;
use crate::layout::picks::Role;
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
    #[cfg(feature = "dlpack")]
    pub departures: super::departures::Departures,
    rings: StagingRings,
    /// Dropped last, since the others use it.
    pub resources: Resources,
}

impl Engine {
    pub fn new(resources: Resources, learns: bool) -> Self {
        let (resident, rings) = Default::default();
        Self {
            learning: Learning::new(learns),
            #[cfg(feature = "dlpack")]
            departures: Default::default(),
            resident,
            rings,
            resources,
        }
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
            let transfers = self.with_checked_lists(step)?;
            let transfer = &transfers[0];
            match &step.way {
                HostWay::Cpu => {
                    cpu::copy::on_all_threads(&resources.crew, transfer, &resources.profile.tuning)?
                }
                HostWay::Staged(plan) => {
                    // A kernel may wait for a multiprocessor, and then leaves the link idle.
                    let bytes = transfers.iter().map(Transfer::bytes).fold(0, usize::saturating_add);
                    let fills = (bytes >= resources.profile.tuning.filling_bytes && !plan.by_kernel)
                        .then_some(plan.host);
                    let (asked, lease) =
                        (Instant::now(), self.rings.lease(resources, Demand { bytes, fills })?);
                    waited = asked.elapsed();
                    staging::run(resources, &lease, &transfers, bytes, plan)?;
                }
                HostWay::Resident => self.resident.copy(resources, transfer)?,
                HostWay::Driver(shape) => self.by_driver(transfer, shape)?,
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
        if !matches!(step.way, HostWay::Cpu) || step.transfers[0].can_fail() {
            return None;
        }
        let Resources { crew, profile, .. } = &self.resources;
        let (crew, transfer, tuning) = (*crew, step.transfers[0].clone(), profile.tuning.clone());
        // SAFETY: whoever submits the call keeps both sides and their checked lists until it has run.
        let copy = move || unsafe { cpu::copy::on_all_threads(&crew, &transfer, &tuning) };
        Some(Op::Call(Arc::new(move || copy().expect("only reading a file can fail"))))
    }

    /// Fetches and checks any indices that were not ready when the copy was planned. The transfer that comes
    /// back reads them from the step's own memory, since a list may even lie in the destination.
    ///
    /// # Safety
    /// As [`run`](Self::run).
    unsafe fn with_checked_lists<'a>(&self, step: &'a HostStep) -> Result<Cow<'a, [Transfer]>> {
        if step.rooms.is_empty() {
            return Ok(step.transfers[..].into());
        }
        let mut transfer = step.transfers[0].clone();
        let mut late = Vec::from_iter(transfer.picks.iter_mut().filter(|pick| !pick.list.checked));
        self.resources.lanes.run(|lane| {
            let mut result = Ok(());
            for (pick, room) in late.iter_mut().zip(&step.rooms) {
                // SAFETY: the caller keeps the list readable, the room is the step's, and the lane is waited for.
                let submit = |op| result = result.clone().and_then(|()| unsafe { lane.submit(&op) });
                pick.list = dma::copy_list(&pick.list, room.side(0), &self.resources.profile, submit);
            }
            result
        })?;
        for own in late.chunk_by_mut(|_, next| next.role == Role::Second) {
            // SAFETY: the lists lie in the step's rooms, which have just been filled.
            let skips = unsafe { check_picks(own[0], own.get(1).map(|second| &**second), &step.clashes) }?;
            own.iter_mut().for_each(|pick| (pick.list.checked, pick.skips) = (true, skips));
        }
        Ok(vec![transfer].into())
    }
}
