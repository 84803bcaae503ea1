//! The CPU back end: the kernels' own source on CPU threads, behind queues that really are asynchronous.
//!
//! It refuses what a driver refuses, and models no timing.

use super::{Backend, DeviceInfo, Dma, Fault, Mapping, Mark, Module, Op, Simulation, Stream};
use crate::threads::{Crew, Worker};
use crate::{Error, Memory, Result};
use cuferry_gpu::arch;
use memmap2::MmapMut;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

/// CUDA's limit.
const MAX_PITCH: usize = i32::MAX as usize;

pub struct Cpu {
    info: DeviceInfo,
    device: Arc<Device>,
    allocations: Mutex<HashMap<usize, MmapMut>>,
}

/// What streams share.
struct Device {
    simulation: Simulation,
    crew: Crew,
}

fn refuse(code: u32, message: impl ToString) -> Error {
    Error::Driver { call: "the CPU back end", code, message: message.to_string() }
}

impl Cpu {
    pub fn new(simulation: Simulation, threads: usize) -> Self {
        let info = DeviceInfo {
            name: "CPU back end".into(),
            is_gpu: false,
            sm: 0,
            multiprocessors: threads as u32,
            memory: 0,
            shared_memory: 227 << 10,
            copy_engines: 0,
            max_pitch: MAX_PITCH,
            driver: 0,
            can_register: !simulation.no_registration,
            can_register_read_only: !simulation.no_registration && !simulation.no_read_only_registration,
            batch_copies: true,
            pci: None,
            numa_node: None,
        };
        Self {
            info,
            device: Arc::new(Device { simulation, crew: Crew::new(threads) }),
            allocations: Mutex::default(),
        }
    }
}

impl Backend for Cpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn context(&self) -> usize {
        Arc::as_ptr(&self.device) as usize
    }

    fn allocate(&self, _: Memory, bytes: usize) -> Result<Mapping> {
        self.device.simulation.attempt(Fault::Allocation)?;
        self.device.simulation.state.lock().allocations += 1;
        let mut pages = MmapMut::map_anon(bytes).map_err(|error| refuse(2, error))?;
        let address = pages.as_mut_ptr() as usize;
        self.allocations.lock().insert(address, pages);
        Ok(Mapping { address, device: address })
    }

    unsafe fn free(&self, _: Memory, address: usize) {
        self.allocations.lock().remove(&address);
    }

    unsafe fn register(&self, address: usize, _: usize, read_only: bool) -> Result<usize> {
        self.device.simulation.attempt(Fault::Registration)?;
        if !self.info.can_register || read_only && !self.info.can_register_read_only {
            return Err(refuse(801, "operation not supported"));
        }
        let mut state = self.device.simulation.state.lock();
        state.allocations += 1;
        Ok(state.device_address.take().unwrap_or(address))
    }

    unsafe fn unregister(&self, _: usize) {}

    fn stream(&self, _: bool) -> Result<Arc<dyn Stream>> {
        Ok(Arc::new(CpuStream {
            device: self.device.clone(),
            worker: Worker::default(),
            status: Arc::new(Mutex::new(Ok(()))),
        }))
    }

    fn load(&self, _: &str) -> Result<Arc<dyn Module>> {
        Ok(Arc::new(NoCode))
    }
}

/// Kernels reach this back end as host functions, so a module holds nothing.
struct NoCode;

impl Module for NoCode {
    fn function(&self, _: &str) -> Result<usize> {
        Ok(0)
    }
}

struct CpuStream {
    device: Arc<Device>,
    worker: Worker,
    /// After a failure nothing runs until a `sync` has reported it.
    status: Arc<Mutex<Result<()>>>,
}

impl CpuStream {
    fn push(&self, job: impl FnOnce() -> Result<()> + Send + 'static) {
        let status = self.status.clone();
        self.worker.push(move || {
            if status.lock().is_ok() {
                let result = job();
                *status.lock() = result;
            }
        });
    }
}

impl Stream for CpuStream {
    unsafe fn submit(&self, op: &Op) -> Result<()> {
        self.device.simulation.attempt(Fault::Submission)?;
        if let Op::Copy(Dma { width, height, depth, pitch, plane_rows, .. }) = *op {
            let fits = |end: usize| (width..=MAX_PITCH).contains(&pitch[end]) && plane_rows[end] >= height;
            if height * depth > 1 && !(fits(0) && fits(1)) {
                return Err(refuse(
                    1,
                    format!("pitches {pitch:?} do not suit {height} rows of {width} bytes"),
                ));
            }
        }
        let (device, op) = (self.device.clone(), op.clone());
        // SAFETY: the caller keeps what `op` names valid until it has run.
        self.push(move || unsafe { device.run(&op) });
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        // A mark rather than a drain, because other threads may keep submitting.
        let mark = self.record()?;
        let result = mark.sync();
        if result.is_err() {
            *self.status.lock() = Ok(());
        }
        result
    }

    fn is_idle(&self) -> bool {
        self.worker.is_idle()
    }

    fn record(&self) -> Result<Arc<dyn Mark>> {
        let (mark, status) = (Arc::new(CpuMark::default()), self.status.clone());
        let reached = mark.clone();
        self.worker.push(move || drop(reached.0.set(status.lock().clone())));
        Ok(mark)
    }

    fn wait(&self, mark: &Arc<dyn Mark>) -> Result<()> {
        let mark = mark.clone();
        self.push(move || mark.sync());
        Ok(())
    }
}

#[derive(Default)]
struct CpuMark(OnceLock<Result<()>>);

impl Mark for CpuMark {
    fn sync(&self) -> Result<()> {
        self.0.wait().clone()
    }

    fn is_reached(&self) -> bool {
        self.0.get().is_some()
    }
}

impl Device {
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
            Op::Copies(pieces) => pieces.iter().for_each(|(src, dst, len)| copy(src, dst, len)),
            // SAFETY: the range is the one that `op` names.
            &Op::Zero { address, bytes } => unsafe { (address as *mut u8).write_bytes(0, bytes) },
            Op::Launch { function, grid, params } => {
                let (params, failure) = (Arc::as_ptr(params).cast::<u8>() as usize, OnceLock::new());
                let block = |index: usize| {
                    let run = || {
                        arch::run_block(*grid, index as u32, &|| (function.on_cpu)(params));
                        Ok(())
                    };
                    if let Err(error) = Error::catch(|| format!("block {index} of a kernel"), run) {
                        failure.get_or_init(|| error);
                    }
                };
                match function.blocks_overlap {
                    true => (0..grid.blocks as usize).for_each(block),
                    false => self.crew.for_each(grid.blocks as usize, block),
                }
                return failure.into_inner().map_or(Ok(()), Err);
            }
        }
        Ok(())
    }
}
