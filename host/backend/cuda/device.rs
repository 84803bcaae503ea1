//! A CUDA device and its memory.

use super::code::CudaModule;
use super::context::Context;
use super::describe::describe;
use super::driver::Libcuda;
use super::pool::DevicePool;
use super::stream::CudaStream;
use super::types::*;
use crate::backend::device::{Backend, Compile, ContextId, Mapping, Pointee, Priority};
use crate::backend::info::DeviceInfo;
use crate::backend::op::Code;
use crate::backend::stream::{RawStream, Stream};
use crate::base::error::{Error, Result};
use crate::base::terms::Memory;
use std::sync::Arc;

pub struct Cuda {
    info: DeviceInfo,
    pool: Option<DevicePool>,
    context: Arc<Context>,
}

impl Cuda {
    /// Uses a device's primary context.
    pub fn new(ordinal: u32) -> Result<Self> {
        Self::with(Context::primary(ordinal)?)
    }

    /// # Safety
    /// The thread's current context outlives the result and everything made from it.
    pub unsafe fn current() -> Result<Self> {
        // SAFETY: all that is made from the result shares its `Context`, which the caller's outlives.
        Self::with(unsafe { Context::current() }?)
    }

    fn with(context: Context) -> Result<Self> {
        let (info, context) = (describe(&context)?, Arc::new(context));
        Ok(Self { info, pool: DevicePool::new(&context), context })
    }
}

/// The device address of pinned memory. On failure, `undo` unpins it.
///
/// # Safety
/// The memory's context is current, and nothing uses the memory yet.
unsafe fn mapped(
    driver: &Libcuda,
    host: usize,
    undo: unsafe fn(&Libcuda, usize) -> Result<()>,
) -> Result<usize> {
    let mut device = 0;
    // SAFETY: the query only writes `device`, and memory that nothing uses can be unpinned.
    unsafe { driver.device_address(&mut device, host, 0).inspect_err(|_| drop(undo(driver, host))) }
        .map(|()| device)
}

impl Backend for Cuda {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn context(&self) -> ContextId {
        ContextId::new(self.context.handle.0).expect("a context's handle is not null")
    }

    fn allocate(&self, memory: Memory, bytes: usize) -> Result<Mapping> {
        if let (Memory::Device, Some(pool)) = (memory, &self.pool) {
            return pool.allocate(bytes).map(|address| Mapping { address, device: address });
        }
        let mut address = 0;
        // SAFETY: the calls only write `address`.
        self.context.enter(|driver| unsafe {
            if memory == Memory::Device {
                return driver.allocate(&mut address, bytes).map(|()| Mapping { address, device: address });
            }
            driver.allocate_host(&mut address, bytes, HOST_MAPPED)?;
            Ok(Mapping { address, device: mapped(driver, address, Libcuda::free_host)? })
        })
    }

    fn freeing_stalls(&self, memory: Memory) -> bool {
        memory == Memory::Pinned || memory == Memory::Device && self.pool.is_none()
    }

    unsafe fn free(&self, memory: Memory, address: usize) {
        if let (Memory::Device, Some(pool)) = (memory, &self.pool) {
            // SAFETY: `allocate` got all device memory from the pool, and the caller is done with it.
            return unsafe { pool.free(address) };
        }
        let free = if memory == Memory::Device { Libcuda::free } else { Libcuda::free_host };
        // SAFETY: `allocate` got this kind of memory from the matching call, and the caller is done with it.
        self.context.release(|driver| unsafe { free(driver, address) });
    }

    unsafe fn register(&self, address: usize, bytes: usize, read_only: bool) -> Result<usize> {
        // SAFETY: the caller keeps the range mapped for as long as it is pinned.
        self.context.enter(|driver| unsafe {
            // Writable pages need no flag, which not every device has.
            driver.register(address, bytes, HOST_MAPPED).or_else(|error| match error {
                Error::Driver { code: ALREADY_REGISTERED, .. } => {
                    Err(Error::AlreadyRegistered { address, bytes })
                }
                _ if read_only => driver.register(address, bytes, HOST_MAPPED | HOST_READ_ONLY),
                _ => Err(error),
            })?;
            mapped(driver, address, Libcuda::unregister)
        })
    }

    unsafe fn unregister(&self, address: usize) {
        // SAFETY: the caller registered this address, and no work in flight uses the range.
        self.context.release(|driver| unsafe { driver.unregister(address) });
    }

    fn pointee(&self, address: usize) -> Result<Pointee> {
        use PointerAttribute::*;
        const NAMES: [PointerAttribute; 7] =
            [Context, MemoryType, DeviceAddress, HostAddress, DeviceOrdinal, AllocationStart, AllocationSize];
        let mut values = [0u64; NAMES.len()];
        let slots = values.each_mut().map(std::ptr::from_mut);
        // SAFETY: each slot has room for its attribute. Memory that CUDA does not know gives zeros.
        self.context.enter(|driver| unsafe {
            driver.pointer_attributes(NAMES.len() as u32, NAMES.as_ptr(), slots.as_ptr(), address)
        })?;
        let [context, kind, device, host, ordinal, start, size] = values.map(|value| value as usize);
        // Memory from a stream-ordered pool has no context.
        let ours = ordinal as i32 == self.context.device.0 && [0, self.context.handle.0].contains(&context);
        Ok(match kind as u32 {
            MEMORY_DEVICE if ours => Pointee::Device,
            MEMORY_DEVICE => Pointee::Foreign,
            MEMORY_HOST if device != 0 && host != 0 => Pointee::Pinned {
                mapping: Mapping { address: host, device },
                allocation: start..start + size,
            },
            _ => Pointee::Unknown,
        })
    }

    fn stream(&self, priority: Priority) -> Result<Arc<dyn Stream>> {
        Ok(Arc::new(CudaStream::new(&self.context, priority)?))
    }

    unsafe fn borrow_stream(&self, stream: RawStream) -> Result<Arc<dyn Stream>> {
        // SAFETY: the caller keeps the handle valid whenever the wrapper is used.
        Ok(Arc::new(unsafe { CudaStream::borrowed(&self.context, StreamHandle(stream.0)) }?))
    }

    fn enter(&self, calls: &mut dyn FnMut()) -> Result<()> {
        self.context.enter(|_| {
            calls();
            Ok(())
        })
    }

    fn stay(&self, work: &mut dyn FnMut()) {
        self.context.stay(work);
    }

    fn load(&self, ptx: &str, compile: Compile) -> Result<Arc<dyn Code>> {
        Ok(Arc::new(CudaModule::load(&self.context, &self.info, ptx, compile)?))
    }
}
