//! Steps to run in order on one stream, with the memory that they need.

use crate::backend::op::Op;
use crate::base::error::Result;
use crate::base::terms::Resource;
use crate::layout::indices::bad_index;
use crate::layout::transfer::Transfer;
use crate::memory::pool::Block;
use crate::plan::dma::DmaShape;
use crate::plan::lessons::Ticket;
use crate::plan::staging::Staging;
use cuferry_gpu::picks::BadIndex;
use smallvec::SmallVec;
use std::sync::Arc;

/// How a CPU thread makes a [`HostStep`].
pub enum HostWay {
    Cpu,
    Staged(Staging),
    Resident,
    /// Driver copies that cannot be queued beforehand. Those of pageable memory may block, and may ignore the
    /// stream's order.
    Driver(DmaShape),
}

/// Work for CPU threads, which starts once the earlier steps are done.
pub struct HostStep {
    pub way: HostWay,
    /// Only a batch's staged pieces come several at a time.
    pub transfers: SmallVec<[Transfer; 1]>,
    /// Those of its [`Request`](crate::layout::request::Request), for indices that are not checked yet.
    pub clashes: Vec<usize>,
    /// Room in host memory for each of the first transfer's lists that is not checked yet.
    pub rooms: Vec<Arc<Block>>,
}

pub enum Instruction {
    Device(Op),
    Host(Box<HostStep>),
}

impl Instruction {
    pub fn op(&self) -> Option<&Op> {
        if let Self::Device(op) = self { Some(op) } else { None }
    }
}

/// Where kernels tell of a bad index in one list.
pub struct IndexReport {
    /// Two `u64`s of pinned memory, which start as zeros.
    pub block: Block,
    pub rows: usize,
    /// Different rows of the table can share bytes.
    pub interleaved: bool,
}

#[derive(Default)]
pub struct Program {
    pub steps: SmallVec<[Instruction; 1]>,
    /// The last step rings the doorbell that the program was built with.
    pub rings: bool,
    pub holds: Vec<Resource>,
    pub reports: Vec<IndexReport>,
    /// Set if `auto` is to learn from its time.
    pub ticket: Option<Ticket>,
}

impl Program {
    pub fn of(op: Op) -> Self {
        Self { steps: [Instruction::Device(op)].into(), ..Self::default() }
    }

    /// Whether it must be kept until its steps have run.
    pub fn has_resources(&self) -> bool {
        !self.holds.is_empty() || !self.reports.is_empty()
    }

    pub fn needs_host(&self) -> bool {
        self.steps.iter().any(|step| step.op().is_none())
    }

    /// Whether it needs a staging ring.
    pub fn stages(&self) -> bool {
        self.steps
            .iter()
            .any(|step| matches!(step, Instruction::Host(step) if matches!(step.way, HostWay::Staged(_))))
    }

    /// Takes the bad index that its kernels reported, if they found one.
    ///
    /// # Safety
    /// The program is not running.
    pub unsafe fn take_index_error(&self) -> Result<()> {
        let take = |report: &IndexReport| {
            // SAFETY: the block is the program's, and no kernel is writing it.
            let words = unsafe { (report.block.address() as *mut [u64; 2]).replace([0; 2]) };
            BadIndex::decode(words).map_or(Ok(()), |bad| {
                Err(bad_index(bad.position, bad.index, report.rows, report.interleaved))
            })
        };
        // Every report is cleared, also after the first that holds an error.
        self.reports.iter().map(take).fold(Ok(()), Result::and)
    }
}
