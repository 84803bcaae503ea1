//! Turns a planned copy into a program of steps. One file for each way to move bytes.

mod batch;
mod cpu;
mod dma;
mod doorbell;
mod kernel;
mod pack;
mod resident;
mod staged;

pub use batch::Piece;
pub use doorbell::Doorbell;
pub use kernel::Kernels;
pub use resident::Resident;
pub use staged::Staging;

use crate::backend::{Op, Stream};
use crate::engine::Engine;
use crate::layout::{End, Pick, Transfer};
use crate::memory::{self, Block};
use crate::plan::Problem;
use crate::{Error, Memory, Options, Result, Route};
use cuferry_gpu::picks::BadIndex;
use std::any::Any;
use std::sync::Arc;

/// Anything that must stay alive while work is in flight.
pub type Resource = Arc<dyn Any + Send + Sync>;

/// Work for CPU threads, which starts once the queue's earlier steps are done.
pub enum HostWork {
    Cpu(Transfer),
    Staged(Transfer, Options),
    Resident(Transfer),
    /// Driver copies of pageable memory, which may block and may ignore the stream's order.
    Driver(Vec<Op>),
}

impl HostWork {
    /// Returns when the bytes have arrived.
    ///
    /// # Safety
    /// All that the work names is valid and free of conflicting accesses until then.
    pub unsafe fn run(&self, engine: &Engine, stream: &dyn Stream) -> Result<()> {
        // SAFETY: exactly the caller's promise; the stream is awaited even after a failure.
        unsafe {
            match self {
                Self::Cpu(transfer) => with_checked_picks(engine, stream, transfer, |transfer| {
                    cpu::run(&engine.crew, transfer);
                    Ok(())
                }),
                Self::Staged(transfer, options) => with_checked_picks(engine, stream, transfer, |transfer| {
                    staged::run(engine, transfer, options)
                }),
                Self::Resident(transfer) => Resident::copy(engine, transfer),
                Self::Driver(ops) => ops.iter().try_for_each(|op| stream.submit(op)).and(stream.sync()),
            }
        }
    }
}

/// Reads and checks any indices that were not ready when the copy was planned, and then runs `work`.
///
/// # Safety
/// As [`HostWork::run`].
unsafe fn with_checked_picks(
    engine: &Engine,
    stream: &dyn Stream,
    transfer: &Transfer,
    work: impl FnOnce(&Transfer) -> Result<()>,
) -> Result<()> {
    if !transfer.has_unchecked_picks() {
        return work(transfer);
    }
    let (mut transfer, mut copies) = (transfer.clone(), Vec::new());
    let count = transfer.axes[0].extent;
    for pick in transfer.sides.iter_mut().filter_map(|side| side.pick.as_mut()).filter(|pick| !pick.checked) {
        // A private copy, since the list may even lie in the destination.
        let (bytes, on_host) = (count * pick.kind.size(), pick.host != 0);
        let copy = engine.pools.pinned.take(bytes)?;
        let list = crate::backend::Dma::flat(
            [if on_host { pick.host } else { pick.device }, copy.address()],
            [on_host, true],
            bytes,
        );
        (pick.host, pick.device) = (copy.address(), copy.device());
        // SAFETY: the caller vouches for the list, and `copy` is ours until the work is done.
        unsafe {
            stream.submit(&Op::Copy(list)).and(stream.sync())?;
            memory::check_list(pick, count)?;
        }
        copies.push(copy);
    }
    work(&transfer)
}

pub enum Step {
    Device(Op),
    Host(Box<HostWork>),
}

impl Step {
    pub fn op(&self) -> Option<&Op> {
        if let Self::Device(op) = self { Some(op) } else { None }
    }
}

/// Where a kernel tells of a bad index.
struct Report {
    block: Block,
    rows: usize,
}

/// Steps to run in order on one stream, with the memory that they need.
#[derive(Default)]
pub struct Program {
    pub steps: Vec<Step>,
    /// The last step rings the doorbell that the program was built with.
    pub rings: bool,
    holds: Vec<Resource>,
    reports: Vec<Report>,
}

impl Program {
    pub fn of(op: Op) -> Self {
        Self { steps: vec![Step::Device(op)], ..Self::default() }
    }

    pub fn hold(&mut self, resource: Resource) {
        self.holds.push(resource);
    }

    /// Whether it must be kept until its steps have run.
    pub fn has_resources(&self) -> bool {
        !self.holds.is_empty() || !self.reports.is_empty()
    }

    pub fn needs_host(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Host(_)))
    }

    /// Takes what the kernels reported.
    ///
    /// # Safety
    /// The program is not running.
    pub unsafe fn verdict(&self) -> Result<()> {
        let take = |&Report { ref block, rows }| {
            // SAFETY: the block is the program's, and no kernel is writing it.
            let report = unsafe { (block.address() as *mut [u64; 2]).replace([0; 2]) };
            match BadIndex::decode(report) {
                None => Ok(()),
                Some(BadIndex { position, index }) if (index as usize) < rows => {
                    Err(Error::IndexRepeated { position, index })
                }
                Some(BadIndex { position, index }) => Err(Error::IndexRange { position, index, rows }),
            }
        };
        // Every report is cleared, also after the first that holds an error.
        self.reports.iter().map(take).fold(Ok(()), Result::and)
    }
}

/// Temporaries that the programs of one queue share, since they run one after another.
#[derive(Default)]
pub struct Scratch(Vec<Arc<Block>>);

/// Builds one [`Program`].
pub struct Builder<'a> {
    engine: &'a Engine,
    options: Options,
    scratch: &'a mut Scratch,
    /// How many of the scratch blocks, from the first, the current copy has taken.
    taken: usize,
    program: Program,
    /// Rung by the last kernel, if the program is short.
    doorbell: Option<&'a Doorbell>,
    /// The program outlives the caller's borrows, and runs many times.
    lasting: bool,
}

impl<'a> Builder<'a> {
    pub fn new(engine: &'a Engine, options: Options, scratch: &'a mut Scratch) -> Self {
        Self {
            engine,
            options,
            scratch,
            taken: 0,
            program: Program::default(),
            doorbell: None,
            lasting: false,
        }
    }

    pub fn ringing(self, doorbell: &'a Doorbell) -> Self {
        Self { doorbell: Some(doorbell), ..self }
    }

    pub fn lasting(self) -> Self {
        Self { lasting: true, ..self }
    }

    pub fn hold(&mut self, resource: Resource) {
        self.program.hold(resource);
    }

    pub fn finish(self) -> Program {
        self.program
    }

    fn push(&mut self, op: Op) {
        self.program.steps.push(Step::Device(op));
    }

    fn push_host(&mut self, work: HostWork) {
        self.program.steps.push(Step::Host(Box::new(work)));
    }

    /// A temporary that lasts until the current copy ends.
    fn temporary(&mut self, memory: Memory, bytes: usize) -> Result<Arc<Block>> {
        let blocks = &mut self.scratch.0;
        let fits = |block: &Arc<Block>| block.place().memory == memory && block.bytes >= bytes;
        let at = match blocks[self.taken..].iter().position(fits) {
            Some(found) => self.taken + found,
            None => {
                blocks.truncate(self.taken);
                let pool = self.engine.pools.of(memory).expect("temporaries are not registered memory");
                blocks.push(Arc::new(pool.take(bytes)?));
                self.taken
            }
        };
        blocks.swap(self.taken, at);
        let block = blocks[self.taken].clone();
        self.taken += 1;
        self.hold(block.clone());
        Ok(block)
    }

    /// Gives the program its own pinned copy of a checked list.
    ///
    /// # Safety
    /// The list is alive.
    unsafe fn snapshot(&mut self, pick: &mut Pick, count: usize) -> Result<()> {
        // SAFETY: a checked list is readable at `host`.
        let block = self.engine.pools.pinned.holding(unsafe { memory::list_bytes(pick, count) })?;
        (pick.host, pick.device) = (block.address(), block.device());
        self.hold(Arc::new(block));
        Ok(())
    }

    /// Adds one copy, and returns its route. `last` says that no step will follow.
    ///
    /// # Safety
    /// The transfer's index lists are alive.
    pub unsafe fn add(&mut self, problem: &Problem, last: bool) -> Result<Route> {
        let (route, micros) = problem.choose(&self.engine.profile, &self.options)?;
        let doorbell = self.doorbell.filter(|_| last && micros < Doorbell::WORTH_MICROS);
        self.taken = 0;
        // SAFETY: exactly the caller's promise.
        unsafe {
            if !problem.overlaps {
                return self.leg(problem.transfer.clone(), route, doorbell).map(|()| route);
            }
            // Rows that a bad index skipped would reach the destination as leftovers, so they start as zeros.
            let temporary = self.temporary(problem.temporary(), problem.transfer.bytes())?;
            if route == Route::Kernel && problem.transfer.has_unchecked_picks() {
                self.push(Op::Zero { address: temporary.address(), bytes: problem.transfer.bytes() });
            }
            let [out, back] = problem.transfer.through(temporary.side(0));
            self.leg(out, route, None)?;
            self.leg(back, route, doorbell).map(|()| route)
        }
    }

    /// # Safety
    /// As [`add`](Self::add).
    unsafe fn leg(
        &mut self,
        mut transfer: Transfer,
        route: Route,
        doorbell: Option<&Doorbell>,
    ) -> Result<()> {
        for end in End::BOTH {
            let (count, on_device) =
                (transfer.axes.first().map_or(0, |axis| axis.extent), !transfer.sides[end].memory.is_host());
            let Some(pick) = transfer.sides[end].pick.as_mut().filter(|pick| pick.checked) else { continue };
            let for_kernel = route == Route::Kernel || on_device && route != Route::Dma;
            // An `IndexList` is on the device already, and the program holds it.
            if !pick.stored && (self.lasting || for_kernel && pick.device == 0) {
                // SAFETY: exactly the caller's promise.
                unsafe { self.snapshot(pick, count) }?;
            }
        }
        match route {
            Route::Auto => unreachable!("`choose` gives a concrete route"),
            // SAFETY: exactly the caller's promise.
            Route::Dma => unsafe { self.dma(&transfer) },
            Route::Kernel => self.kernel(transfer, doorbell)?,
            // SAFETY: exactly the caller's promise.
            Route::Pack => unsafe { self.pack(transfer) }?,
            Route::Staged => self.push_host(HostWork::Staged(transfer, self.options)),
            Route::Resident => self.push_host(HostWork::Resident(transfer)),
            Route::Cpu => self.push_host(HostWork::Cpu(transfer)),
        }
        Ok(())
    }
}
