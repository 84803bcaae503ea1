//! What one device's executors share, and how a thread makes a step that needs the CPU.

use super::resident::Resident;
use super::resources::Resources;
use super::rings::StagingRings;
use super::{cpu, staging};
use crate::backend::op::{Dma, Op};
use crate::backend::stream::Stream;
use crate::base::error::Result;
use crate::base::terms::Memory;
use crate::layout::indices::check_list;
use crate::layout::transfer::Transfer;
use crate::memory::pool::Block;
use crate::route::program::{HostStep, HostWay};
use std::borrow::Cow;
use std::sync::Arc;

pub struct Engine {
    pub resident: Resident,
    rings: StagingRings,
    /// Dropped last, since the others use it.
    pub resources: Resources,
}

impl Engine {
    pub fn new(resources: Resources) -> Self {
        Self { resident: Resident::default(), rings: StagingRings::default(), resources }
    }

    /// Frees everything that is only kept for reuse.
    pub fn trim(&self) {
        self.rings.trim();
        self.resident.trim();
        Memory::ALL
            .into_iter()
            .filter_map(|memory| self.resources.pools.of(memory))
            .for_each(|pool| pool.trim());
    }

    /// Makes a step on this thread, and returns when the bytes have arrived. `stream` is idle.
    ///
    /// # Safety
    /// All that the step names is valid and free of conflicting accesses until then.
    pub unsafe fn run(&self, step: &HostStep, stream: &dyn Stream) -> Result<()> {
        let resources = &self.resources;
        // SAFETY: the caller keeps the memory for the whole call, each way ends its work before it returns,
        // and by then the lists are checked and in `_lists`.
        unsafe {
            let (transfer, _lists) = self.with_checked_lists(step, stream)?;
            match &step.way {
                HostWay::Cpu => cpu::run(&resources.crew, &transfer, &resources.profile.tuning),
                HostWay::Staged(plan) => staging::run(resources, &self.rings, &transfer, plan)?,
                HostWay::Resident => self.resident.copy(resources, &transfer)?,
                HostWay::Driver(ops) => stream.run(ops)?,
            }
        }
        Ok(())
    }

    /// The step as one that a stream runs in its turn, if it needs nothing of the driver.
    ///
    /// # Safety
    /// The result is only submitted under [`Stream::submit`]'s promise for all that the step names.
    pub unsafe fn as_call(&self, step: &HostStep) -> Option<Op> {
        if !matches!(step.way, HostWay::Cpu) || step.transfer.has_unchecked_picks() {
            return None;
        }
        let Resources { crew, profile, .. } = &self.resources;
        let (crew, transfer, tuning) = (crew.clone(), step.transfer.clone(), profile.tuning.clone());
        // SAFETY: whoever submits the call keeps both sides and their checked lists until it has run.
        Some(Op::Call(Arc::new(move || unsafe { cpu::run(&crew, &transfer, &tuning) })))
    }

    /// Fetches and checks any indices that were not ready when the copy was planned. The transfer that comes
    /// back reads them from the blocks that come with it, since a list may even lie in the destination.
    ///
    /// # Safety
    /// As [`run`](Self::run).
    unsafe fn with_checked_lists<'a>(
        &self,
        HostStep { transfer, clashes, .. }: &'a HostStep,
        stream: &dyn Stream,
    ) -> Result<(Cow<'a, Transfer>, Vec<Block>)> {
        if !transfer.has_unchecked_picks() {
            return Ok((Cow::Borrowed(transfer), Vec::new()));
        }
        let (count, mut transfer, mut copies) = (transfer.axes[0].extent, transfer.clone(), Vec::new());
        for pick in
            transfer.sides.iter_mut().filter_map(|side| side.pick.as_mut()).filter(|pick| !pick.checked)
        {
            let (list, bytes) =
                (pick.host.or(pick.device).expect("a list is somewhere"), count * pick.kind.size());
            let copy = self.resources.pools.pinned.take(bytes)?;
            let fetch = Dma::flat([list.get(), copy.address()], [pick.host.is_some(), true], bytes);
            [pick.host, pick.device] = copy.addresses();
            // SAFETY: the caller keeps the list readable. It is whole, since only checked lists are cut into
            // parts before this. `copy` is ours, and is filled before it is checked.
            unsafe { stream.run(&[Op::Copy(fetch)]).and_then(|()| check_list(pick, count, clashes)) }?;
            pick.checked = true;
            copies.push(copy);
        }
        Ok((Cow::Owned(transfer), copies))
    }
}
