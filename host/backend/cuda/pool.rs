//! Device memory that can be freed while kernels run.
//!
//! `cuMemFree` waits for every running kernel, and holds up all other threads' calls meanwhile. Memory from a
//! stream-ordered pool goes back without either.

use super::context::Context;
use super::driver::Libcuda;
use super::stream::CudaStream;
use super::types::{DeviceAttribute, PoolAttribute, PoolHandle, PoolProperties};
use crate::backend::device::Priority;
use crate::backend::stream::Progress;
use crate::base::error::Result;
use std::sync::Arc;
use std::time::Duration;

/// Other threads' calls wait while memory goes back, for about 2 us a MiB. So it goes in steps, with pauses.
const STEP: u64 = 64 << 20;
const PAUSE: Duration = Duration::from_micros(100);

pub struct DevicePool {
    handle: PoolHandle,
    /// It carries only the pool's allocations and frees, so it never waits.
    stream: CudaStream,
    context: Arc<Context>,
}

impl DevicePool {
    /// `None` if the device or the driver has no pools.
    pub fn new(context: &Arc<Context>) -> Option<Self> {
        if context.attribute(DeviceAttribute::HasMemoryPools) == 0 {
            return None;
        }
        let (stream, mut handle) = (CudaStream::new(context, Priority::High).ok()?, PoolHandle::default());
        let properties = PoolProperties::on(context.device);
        // SAFETY: the call only writes `handle`.
        context.enter(|driver| unsafe { driver.create_pool(&mut handle, &properties) }).ok()?;
        let pool = Self { handle, stream, context: context.clone() };
        // SAFETY: the handle is valid, and the attribute's value is a `u64`.
        let keep_all = |driver: &Libcuda| unsafe {
            driver.set_pool_attribute(handle, PoolAttribute::ReleaseThreshold, &u64::MAX)
        };
        context.enter(keep_all).ok().map(|()| pool)
    }

    /// The address of memory that any stream may use.
    pub fn allocate(&self, bytes: usize) -> Result<usize> {
        let mut address = 0;
        // SAFETY: both handles are valid as long as `self`, and the call only writes `address`.
        let allocated = self.context.enter(|driver| unsafe {
            driver.allocate_in_pool(&mut address, bytes, self.handle, self.stream.handle())
        });
        // The pool may have grown part of the way.
        allocated.inspect_err(|_| self.context.release(|driver| self.trim(driver)))?;
        self.stream.wait().map(|()| address)
    }

    /// Gives memory back to the device, where other libraries can have it.
    ///
    /// # Safety
    /// It came from [`allocate`](Self::allocate), and nothing uses it any more.
    pub unsafe fn free(&self, address: usize) {
        // SAFETY: both handles are valid as long as `self`, and the caller is done with the memory.
        self.context.release(|driver| unsafe {
            driver.free_in_pool(address, self.stream.handle())?;
            self.stream.wait()?;
            self.trim(driver)
        });
    }

    /// Gives back all that is not in use.
    fn trim(&self, driver: &Libcuda) -> Result<()> {
        // A driver that cannot say what the pool holds gives it all back at once.
        let reserved = || {
            let mut bytes = 0;
            // SAFETY: the handle is valid as long as `self`, and the attribute's value is a `u64`.
            unsafe { driver.pool_attribute(self.handle, PoolAttribute::Reserved, &mut bytes) }
                .map_or(0, |()| bytes)
        };
        // SAFETY: the handle is valid as long as `self`, and memory in use stays.
        let trim_to = |bytes: u64| unsafe { driver.trim_pool(self.handle, bytes as usize) };
        while let Some(goal) = reserved().checked_sub(STEP) {
            trim_to(goal)?;
            if reserved() > goal + STEP / 2 {
                break;
            }
            std::thread::sleep(PAUSE);
        }
        trim_to(0)
    }
}

impl Drop for DevicePool {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use.
        self.context.release(|driver| unsafe { driver.destroy_pool(self.handle) });
    }
}
