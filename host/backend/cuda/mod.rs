//! The CUDA back end: a device, its context and its memory.

mod driver;
mod stream;

use super::{Backend, DeviceInfo, Mapping, Module, Stream};
use crate::{Error, Memory, Result};
use cust::context::Context as PrimaryContext;
use cust::device::{Device, DeviceAttribute as Attribute};
use driver::Handle;
use std::ffi::CString;
use std::sync::Arc;

/// `PORTABLE | DEVICEMAP`, for allocating and for registering. Never write-combined.
const MAPPED: u32 = 1 | 2;
const READ_ONLY: u32 = 8;

/// A context, which every resource made in it keeps alive.
struct Context {
    handle: Handle,
    batch_copy: Option<driver::BatchCopy>,
    shared_memory: u32,
    /// `None` when the context is the caller's.
    _primary: Option<PrimaryContext>,
}

/// Runs `work`, and then gives the thread back the context that it had, if it had one.
fn keeping_current<T>(work: impl FnOnce(Handle) -> Result<T>) -> Result<T> {
    let (mut before, mut after) = (0, 0);
    // SAFETY: these calls only read and restore the thread's own current context.
    unsafe {
        driver::current_context(&mut before)?;
        let result = work(before);
        if before != 0 && driver::current_context(&mut after).is_ok() && after != before {
            driver::set_context(before)?;
        }
        result
    }
}

impl Context {
    /// Runs driver calls in this context.
    fn enter<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        keeping_current(|current| {
            if current != self.handle {
                // SAFETY: the handle is valid as long as `self`.
                unsafe { driver::set_context(self.handle) }?;
            }
            calls()
        })
    }

    /// Releases a resource. That fails only once the context is lost, which released it too.
    fn release(&self, call: impl FnOnce() -> Result<()>) {
        let _ = self.enter(call);
    }
}

pub struct Cuda {
    info: DeviceInfo,
    ordinal: usize,
    context: Arc<Context>,
}

fn unusable(cause: impl ToString) -> Error {
    Error::NoDevice { cause: cause.to_string() }
}

/// cust's `Display` panics on codes that the driver cannot name.
fn from_cust(error: cust::error::CudaError) -> Error {
    unusable(format!("{error:?}"))
}

fn init() -> Result<()> {
    // SAFETY: 0 is the only valid argument.
    unsafe { driver::init(0) }.map_err(unusable)
}

impl Cuda {
    /// Uses a device's primary context, which the CUDA runtime, cust and cudarc share.
    pub fn new(ordinal: u32) -> Result<Self> {
        init()?;
        let count = Device::num_devices().map_err(from_cust)?;
        if ordinal >= count {
            return Err(unusable(format!("there is no device {ordinal}; the driver sees {count}")));
        }
        let device = Device::get_device(ordinal).map_err(from_cust)?;
        let primary = keeping_current(|_| PrimaryContext::new(device).map_err(from_cust))?;
        Self::describe(device, primary.as_raw() as Handle, Some(primary))
    }

    /// # Safety
    /// The thread's current context outlives the result and everything made from it.
    pub unsafe fn current() -> Result<Self> {
        init()?;
        let (mut handle, mut ordinal) = (0, 0);
        // SAFETY: both calls only write their argument.
        unsafe { driver::current_context(&mut handle).and_then(|()| driver::context_device(&mut ordinal)) }
            .map_err(unusable)?;
        Self::describe(Device::get_device(ordinal as u32).map_err(from_cust)?, handle, None)
    }

    fn describe(device: Device, handle: Handle, primary: Option<PrimaryContext>) -> Result<Self> {
        let known = |attribute| device.get_attribute(attribute).map(|value| value as u32).map_err(from_cust);
        // cust's list of attributes ends at 91.
        let newer = |attribute| {
            let mut value = 0;
            // SAFETY: the call only writes `value`, and refuses an attribute that it does not know.
            unsafe { driver::attribute(&mut value, attribute, device.as_raw()) }.map_or(0, |()| value as u32)
        };
        let name = device.name().map_err(from_cust)?;
        let sm = known(Attribute::ComputeCapabilityMajor)? * 10 + known(Attribute::ComputeCapabilityMinor)?;
        if sm < 70 {
            return Err(unusable(format!("{name} is sm_{sm}, and cuferry needs sm_70 or later")));
        }
        if known(Attribute::UnifiedAddressing)? == 0 || known(Attribute::CanMapHostMemory)? == 0 {
            return Err(unusable(format!("{name} cannot map host memory into one address space")));
        }
        let (domain, bus, slot) =
            (known(Attribute::PciDomainId)?, known(Attribute::PciBusId)?, known(Attribute::PciDeviceId)?);
        let pci = format!("{domain:04x}:{bus:02x}:{slot:02x}.0");
        // The file holds -1 where the system names no node.
        let node = std::fs::read_to_string(format!("/sys/bus/pci/devices/{pci}/numa_node"));
        let mut version = 0;
        // SAFETY: the call only writes `version`.
        unsafe { driver::version(&mut version) }?;
        let context =
            Context { handle, batch_copy: driver::batch_copy(), shared_memory: newer(97), _primary: primary };
        let info = DeviceInfo {
            name,
            is_gpu: true,
            sm,
            multiprocessors: known(Attribute::MultiprocessorCount)?,
            memory: device.total_memory().map_err(from_cust)?,
            shared_memory: context.shared_memory,
            copy_engines: known(Attribute::AsyncEngineCount)?,
            max_pitch: known(Attribute::MaxPitch)? as usize,
            driver: version as u32,
            can_register: newer(99) != 0,
            can_register_read_only: newer(113) != 0,
            batch_copies: context.batch_copy.is_some(),
            pci: Some(pci),
            numa_node: node.ok().and_then(|text| text.trim().parse().ok()),
        };
        Ok(Self { info, ordinal: device.as_raw() as usize, context: Arc::new(context) })
    }

    /// Wraps a stream of the caller's, and never destroys it.
    ///
    /// # Safety
    /// It is null or a stream of this context, and outlives the result.
    pub unsafe fn borrow_stream(&self, handle: Handle) -> Arc<dyn Stream> {
        Arc::new(stream::CudaStream { handle, owned: false, context: self.context.clone() })
    }

    /// The kind and device address of `bytes` bytes at `address`, which is not empty.
    pub fn classify(&self, address: usize, bytes: usize) -> Result<(Memory, usize)> {
        // Context, memory type, device address, the start and size of the allocation, and its device.
        const NAMES: [i32; 6] = [1, 2, 3, 11, 12, 9];
        let mut values = [0u64; 6];
        let slots = values.each_mut().map(std::ptr::from_mut);
        // SAFETY: each slot has room for its attribute. Memory that CUDA does not know gives zeros.
        let query = || unsafe { driver::pointer_attributes(6, NAMES.as_ptr(), slots.as_ptr(), address) };
        self.context.enter(query)?;
        let [context, kind, device, start, size, ordinal] = values.map(|value| value as usize);
        match kind {
            // Memory from a stream-ordered pool has no context.
            2 if ordinal != self.ordinal || context != 0 && context != self.context.handle => {
                Err(Error::ForeignMemory { address })
            }
            2 => Ok((Memory::Device, address)),
            1 if device != 0
                && [address, device]
                    .iter()
                    .any(|at| at.wrapping_sub(start).saturating_add(bytes) <= size) =>
            {
                Ok((Memory::Registered, device))
            }
            _ => Ok((Memory::Pageable, address)),
        }
    }

    /// Runs the caller's driver calls with this context current.
    pub fn enter<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        self.context.enter(calls)
    }
}

/// The device address of pinned memory. On failure, `undo` unpins it.
///
/// # Safety
/// The memory's context is current.
unsafe fn mapped(host: usize, undo: unsafe fn(usize) -> Result<()>) -> Result<usize> {
    let mut device = 0;
    // SAFETY: the caller has just pinned `host`, and nothing uses it yet.
    unsafe { driver::device_address(&mut device, host, 0).inspect_err(|_| drop(undo(host))) }.map(|()| device)
}

impl Backend for Cuda {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn context(&self) -> usize {
        self.context.handle
    }

    fn allocate(&self, memory: Memory, bytes: usize) -> Result<Mapping> {
        let mut address = 0;
        // SAFETY: the calls only write `address`.
        self.context.enter(|| unsafe {
            if memory == Memory::Device {
                return driver::allocate(&mut address, bytes).map(|()| Mapping { address, device: address });
            }
            driver::allocate_host(&mut address, bytes, MAPPED)?;
            Ok(Mapping { address, device: mapped(address, driver::free_host)? })
        })
    }

    unsafe fn free(&self, memory: Memory, address: usize) {
        let free = if memory == Memory::Device { driver::free } else { driver::free_host };
        // SAFETY: exactly the caller's promise.
        self.context.release(|| unsafe { free(address) });
    }

    unsafe fn register(&self, address: usize, bytes: usize, read_only: bool) -> Result<usize> {
        // SAFETY: exactly the caller's promise.
        self.context.enter(|| unsafe {
            // Writable pages need no flag, which not every device has.
            driver::register(address, bytes, MAPPED).or_else(|error| match error {
                Error::Driver { code: 712, .. } => Err(Error::AlreadyRegistered { address, bytes }),
                _ if read_only => driver::register(address, bytes, MAPPED | READ_ONLY),
                _ => Err(error),
            })?;
            mapped(address, driver::unregister)
        })
    }

    unsafe fn unregister(&self, address: usize) {
        // SAFETY: exactly the caller's promise.
        self.context.release(|| unsafe { driver::unregister(address) });
    }

    fn stream(&self, urgent: bool) -> Result<Arc<dyn Stream>> {
        const NON_BLOCKING: u32 = 1;
        let (mut handle, mut least, mut greatest) = (0, 0, 0);
        // SAFETY: the calls only write their arguments.
        self.context.enter(|| unsafe {
            driver::priority_range(&mut least, &mut greatest)?;
            driver::create_stream(&mut handle, NON_BLOCKING, if urgent { greatest } else { least })
        })?;
        Ok(Arc::new(stream::CudaStream { handle, owned: true, context: self.context.clone() }))
    }

    fn load(&self, ptx: &str) -> Result<Arc<dyn Module>> {
        let refuse = |cause: String| Error::Load { what: "the PTX".into(), cause };
        let ptx = CString::new(ptx).map_err(|error| refuse(error.to_string()))?;
        let (mut handle, mut log) = (0, [0u8; 4096]);
        // The error log and its size.
        let (names, mut values) = ([5, 6], [log.as_mut_ptr() as usize, log.len() - 1]);
        // SAFETY: the text is a C string, and the log has the stated room.
        let load = || unsafe {
            driver::load_module(&mut handle, ptx.as_ptr(), 2, names.as_ptr(), values.as_mut_ptr())
        };
        match self.context.enter(load) {
            Ok(()) => Ok(Arc::new(CudaModule { handle, context: self.context.clone() })),
            Err(error) => {
                Err(refuse(format!("{error}. {}", String::from_utf8_lossy(&log).trim_end_matches('\0'))))
            }
        }
    }

    fn as_cuda(&self) -> Option<&Cuda> {
        Some(self)
    }
}

struct CudaModule {
    handle: Handle,
    context: Arc<Context>,
}

impl Module for CudaModule {
    fn function(&self, name: &str) -> Result<usize> {
        const STATIC_SHARED: i32 = 1;
        const MAX_DYNAMIC_SHARED: i32 = 8;
        let refuse = |cause: String| Error::Load { what: format!("the kernel `{name}`"), cause };
        let symbol = CString::new(name).map_err(|error| refuse(error.to_string()))?;
        let (mut function, mut fixed) = (0, 0);
        // SAFETY: the module is loaded and the name is a C string.
        let find = || unsafe {
            driver::function(&mut function, self.handle, symbol.as_ptr())?;
            driver::function_attribute(&mut fixed, STATIC_SHARED, function)?;
            driver::set_function_attribute(
                function,
                MAX_DYNAMIC_SHARED,
                self.context.shared_memory as i32 - fixed,
            )
        };
        self.context.enter(find).map_err(|error| refuse(error.to_string()))?;
        Ok(function)
    }
}

impl Drop for CudaModule {
    fn drop(&mut self) {
        // SAFETY: every function, and so every launch in flight, holds the module.
        self.context.release(|| unsafe { driver::unload_module(self.handle) });
    }
}
