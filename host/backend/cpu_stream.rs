//! The CPU back end's streams: a thread for each, which runs copies and kernels in order.

use super::device::Mapping;
use super::op::{Dma, DmaBatch, Function, Op};
use super::simulation::{Fault, Simulation, refuse};
use super::status;
use super::stream::{Mark, Progress, RawStream, Stream};
use crate::base::error::{Error, Result};
use crate::base::fork::Process;
use crate::base::threads::{crew::Crew, worker::Worker};
use cuferry_gpu::arch::{self, Grid3};
use parking_lot::Mutex;
use std::any::Any;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// CUDA's limit.
pub const MAX_PITCH: usize = i32::MAX as usize;
/// Keeps the threads that run blocks awake from one small launch to the next.
const LINGER: Duration = Duration::from_micros(300);

/// What streams share.
pub struct CpuDevice {
    pub simulation: Simulation,
    /// Each registration's addresses and size.
    pub registered: Mutex<Vec<(Mapping, usize)>>,
    crew: Crew,
    process: Process,
}

impl CpuDevice {
    pub fn new(simulation: Simulation, threads: usize) -> Self {
        let (registered, process) = Default::default();
        Self { simulation, registered, crew: Crew::new(threads, LINGER), process }
    }

    /// What comes before each wait and query.
    fn ask(&self) -> Result<()> {
        self.process.check().and_then(|()| self.simulation.attempt(Fault::Wait))
    }

    /// Faults on a host address of registered memory that the device knows by another.
    fn check_addresses(&self, batch: &DmaBatch) -> Result<()> {
        let registered = self.registered.lock();
        let aliased = registered.iter().filter(|(mapping, _)| mapping.address != mapping.device);
        for (mapping, bytes) in aliased {
            if batch.src.iter().chain(&batch.dst).any(|at| at.wrapping_sub(mapping.address) < *bytes) {
                return Err(refuse(status::ILLEGAL_ADDRESS, "a batch names a host address"));
            }
        }
        Ok(())
    }

    fn launch(&self, function: &Function, grid: Grid3, params: usize) -> Result<()> {
        let (failure, delay) = (OnceLock::new(), self.simulation.state.lock().launch_delay);
        std::thread::sleep(delay);
        let block = |index: usize| {
            let run = || {
                arch::run_block(grid, index as u32, &|| (function.on_cpu)(params));
                Ok(())
            };
            if let Err(error) = Error::catch(|| format!("block {index} of a kernel"), run) {
                failure.get_or_init(|| error);
            }
        };
        let blocks = grid.blocks.iter().product::<u32>() as usize;
        match function.blocks_overlap {
            true => (0..blocks).for_each(block),
            false => self.crew.for_each(blocks, block),
        }
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// # Safety
    /// As [`Stream::submit`].
    unsafe fn run(&self, op: &Op) -> Result<()> {
        self.simulation.attempt(Fault::Execution)?;
        // SAFETY: every range is one that `op` names.
        let copy = |src: usize, dst: usize, len| unsafe {
            (dst as *mut u8).copy_from_nonoverlapping(src as *const u8, len)
        };
        match op {
            Op::Copy(dma) => {
                for (plane, row) in
                    (0..dma.depth).flat_map(|plane| (0..dma.height).map(move |row| (plane, row)))
                {
                    let at =
                        |end: usize| dma.address[end] + (plane * dma.plane_rows[end] + row) * dma.pitch[end];
                    copy(at(0), at(1), dma.width);
                }
            }
            Op::Copies(batch) => {
                self.check_addresses(batch)?;
                batch.iter().for_each(|(src, dst, len)| copy(src, dst, len));
            }
            // SAFETY: the range is the one that `op` names.
            &Op::Zero { address, bytes } => unsafe { (address as *mut u8).write_bytes(0, bytes) },
            Op::Launch { function, grid, params } => {
                self.launch(function, *grid, Arc::as_ptr(params).cast::<u8>() as usize)?
            }
            Op::Call(call) => call(),
            Op::GiveWay => {}
        }
        Ok(())
    }
}

/// Refuses the shapes that the driver refuses.
fn check_shape(op: &Op) -> Result<()> {
    let cause = match *op {
        Op::Copy(Dma { width, height, depth, pitch, plane_rows, .. }) if height * depth > 1 => {
            let fits = |end: usize| (width..=MAX_PITCH).contains(&pitch[end]) && plane_rows[end] >= height;
            (!(fits(0) && fits(1)))
                .then(|| format!("pitches {pitch:?} do not suit {height} rows of {width} bytes"))
        }
        Op::Copies(ref batch) if batch.len.len() > DmaBatch::MOST => {
            Some(format!("a batch of {} copies is too long", batch.len.len()))
        }
        _ => None,
    };
    cause.map_or(Ok(()), |cause| Err(refuse(status::INVALID_VALUE, cause)))
}

pub struct CpuStream {
    device: Arc<CpuDevice>,
    worker: Worker,
    /// Work that has not been started, under [`Simulation::starts_on_query`].
    held_back: Mutex<Vec<Box<dyn FnOnce() + Send>>>,
    /// After a failure nothing runs until a wait has reported it.
    status: Arc<Mutex<Result<()>>>,
}

impl CpuStream {
    pub fn new(device: &Arc<CpuDevice>) -> Self {
        let (worker, held_back) = Default::default();
        Self { device: device.clone(), worker, held_back, status: Arc::new(Mutex::new(Ok(()))) }
    }

    fn push(&self, job: impl FnOnce() -> Result<()> + Send + 'static) {
        let status = self.status.clone();
        let job = move || {
            if status.lock().is_ok() {
                let result = job();
                *status.lock() = result;
            }
        };
        match self.device.simulation.starts_on_query {
            true => self.held_back.lock().push(Box::new(job)),
            false => self.worker.push(job),
        }
    }

    fn start_held_work(&self) {
        self.held_back.lock().drain(..).for_each(|job| self.worker.push(job));
    }

    fn mark(&self) -> Arc<CpuMark> {
        self.start_held_work();
        let mark = Arc::new(CpuMark { device: self.device.clone(), outcome: OnceLock::new() });
        let (reached, status) = (mark.clone(), self.status.clone());
        self.worker.push(move || drop(reached.outcome.set(status.lock().clone().map(|()| Instant::now()))));
        mark
    }
}

impl Progress for CpuStream {
    fn try_wait(&self) -> Result<()> {
        self.device.ask()?;
        // A mark rather than a drain, because other threads may keep submitting.
        self.mark().outcome.wait().clone().map(drop).inspect_err(|_| *self.status.lock() = Ok(()))
    }

    fn query(&self) -> Result<bool> {
        self.device.ask()?;
        self.device.simulation.state.lock().queries += 1;
        self.start_held_work();
        let idle = self.worker.is_idle();
        self.status.lock().clone().map(|()| idle)
    }
}

impl Stream for CpuStream {
    unsafe fn submit(&self, op: &Op) -> Result<()> {
        self.device.simulation.attempt(Fault::Submission)?;
        check_shape(op)?;
        let (device, op) = (self.device.clone(), op.clone());
        // SAFETY: the caller keeps what `op` names valid until it has run.
        self.push(move || unsafe { device.run(&op) });
        Ok(())
    }

    fn record(&self) -> Result<Arc<dyn Mark>> {
        Ok(self.mark())
    }

    fn record_time(&self) -> Result<Arc<dyn Mark>> {
        self.record()
    }

    fn follow(&self, mark: &Arc<dyn Mark>) -> Result<()> {
        let mark = mark.clone();
        self.push(move || mark.wait());
        Ok(())
    }

    fn check_usable(&self) -> Result<()> {
        self.device.process.check()
    }

    fn raw(&self) -> Option<RawStream> {
        None
    }
}

struct CpuMark {
    device: Arc<CpuDevice>,
    /// When it was reached.
    outcome: OnceLock<Result<Instant>>,
}

impl Progress for CpuMark {
    fn try_wait(&self) -> Result<()> {
        self.device.ask().and_then(|()| self.outcome.wait().clone().map(drop))
    }

    fn query(&self) -> Result<bool> {
        self.device.ask()?;
        self.outcome.get().cloned().transpose().map(|reached| reached.is_some())
    }
}

impl Mark for CpuMark {
    fn since(&self, start: &dyn Mark) -> Option<Duration> {
        let reached = |mark: &Self| mark.outcome.get()?.clone().ok();
        Some(reached(self)? - reached((start as &dyn Any).downcast_ref()?)?)
    }
}
