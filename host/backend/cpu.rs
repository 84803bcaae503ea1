//! The CPU back end: the kernels' own source on CPU threads, behind queues that really are asynchronous.
//!
//! It refuses what a driver refuses, and models no timing.

use super::cpu_stream::{CpuDevice, CpuStream, MAX_PITCH};
use super::device::{Backend, Compile, ContextId, Mapping, Pointee, Priority};
use super::info::DeviceInfo;
use super::op::Code;
use super::simulation::{Fault, Simulation, refuse};
use super::status;
use super::stream::{RawStream, Stream};
use crate::base::error::{Error, Result};
use crate::base::terms::Memory;
use memmap2::MmapMut;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::Arc;

pub struct Cpu {
    info: DeviceInfo,
    device: Arc<CpuDevice>,
    allocations: Mutex<HashMap<usize, (Memory, MmapMut)>>,
    default_stream: Arc<CpuStream>,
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
            link_gb_per_s: None,
            memory_gb_per_s: None,
            integrated: false,
            coherent: false,
        };
        let device = Arc::new(CpuDevice::new(simulation, threads));
        Self {
            info,
            default_stream: Arc::new(CpuStream::new(&device)),
            device,
            allocations: Mutex::default(),
        }
    }
}

impl Backend for Cpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn context(&self) -> ContextId {
        NonNull::from(&*self.device).addr()
    }

    fn allocate(&self, memory: Memory, bytes: usize) -> Result<Mapping> {
        self.device.simulation.attempt(Fault::Allocation)?;
        self.device.simulation.state.lock().allocations += 1;
        let mut pages = MmapMut::map_anon(bytes).map_err(|error| refuse(status::OUT_OF_MEMORY, error))?;
        let address = pages.as_mut_ptr() as usize;
        self.allocations.lock().insert(address, (memory, pages));
        Ok(Mapping { address, device: address })
    }

    unsafe fn free(&self, _: Memory, address: usize) {
        self.allocations.lock().remove(&address);
    }

    unsafe fn register(&self, address: usize, bytes: usize, read_only: bool) -> Result<usize> {
        self.device.simulation.attempt(Fault::Registration)?;
        if !self.info.can_register || read_only && !self.info.can_register_read_only {
            return Err(refuse(status::NOT_SUPPORTED, "operation not supported"));
        }
        let mut state = self.device.simulation.state.lock();
        state.allocations += 1;
        let device = state.device_address.take().unwrap_or(address);
        self.device.registered.lock().push((Mapping { address, device }, bytes));
        Ok(device)
    }

    unsafe fn unregister(&self, address: usize) {
        self.device.registered.lock().retain(|(mapping, _)| mapping.address != address);
    }

    fn pointee(&self, asked: usize) -> Result<Pointee> {
        let pinned = |Mapping { address, device }: Mapping, bytes: usize| {
            let offset = [address, device]
                .map(|start| asked.wrapping_sub(start))
                .into_iter()
                .find(|&at| at < bytes)?;
            let mapping = Mapping { address: address + offset, device: device + offset };
            Some(Pointee::Pinned { mapping, allocation: address..address + bytes })
        };
        let registered =
            self.device.registered.lock().iter().find_map(|&(mapping, bytes)| pinned(mapping, bytes));
        let allocated = || {
            self.allocations.lock().iter().find_map(|(&address, (memory, pages))| {
                let found = pinned(Mapping { address, device: address }, pages.len())?;
                Some(if memory.is_host() { found } else { Pointee::Device })
            })
        };
        Ok(registered.or_else(allocated).unwrap_or(Pointee::Unknown))
    }

    fn stream(&self, _: Priority) -> Result<Arc<dyn Stream>> {
        Ok(Arc::new(CpuStream::new(&self.device)))
    }

    unsafe fn borrow_stream(&self, stream: RawStream) -> Result<Arc<dyn Stream>> {
        match stream {
            RawStream::DEFAULT => Ok(self.default_stream.clone()),
            RawStream(handle) => {
                Err(Error::Stream { handle, cause: "the CPU back end has only the null stream" })
            }
        }
    }

    fn enter(&self, _: &mut dyn FnMut()) -> Result<()> {
        Err(Error::NoDevice { cause: "the CPU back end has no CUDA context".into() })
    }

    fn load(&self, ptx: &str, _: Compile) -> Result<Arc<dyn Code>> {
        match self.device.simulation.newest_ptx.zip(ptx_version(ptx)) {
            Some((newest, found)) if found > newest => {
                Err(refuse(status::PTX_TOO_NEW, format!("PTX {}.{} is too new", found.0, found.1)))
            }
            _ => Ok(Arc::new(NoCode)),
        }
    }
}

fn ptx_version(ptx: &str) -> Option<(u32, u32)> {
    let (major, minor) =
        ptx.lines().find_map(|line| line.strip_prefix(".version "))?.trim().split_once('.')?;
    major.parse().ok().zip(minor.parse().ok())
}

/// Kernels reach this back end as host functions, so a module holds nothing.
struct NoCode;

impl Code for NoCode {
    fn function(&self, _: &str) -> Result<Option<NonZeroUsize>> {
        Ok(None)
    }
}
