//! Device memory that can be freed while kernels run.
//!
//! `cuMemFree` waits for every running kernel, and holds up all other threads' calls meanwhile. Memory from a
//! stream-ordered pool goes back without either.

use super::context::Context;
use super::stream::CudaStream;
use super::types::{DeviceAttribute, PoolHandle, PoolProperties};
use crate::backend::device::Priority;
use crate::backend::stream::Progress;
use crate::base::error::Result;
use std::sync::Arc;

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
        Some(Self { handle, stream, context: context.clone() })
    }

    /// The address of memory that any stream may use.
    pub fn allocate(&self, bytes: usize) -> Result<usize> {
        let mut address = 0;
        // SAFETY: both handles are valid as long as `self`, and the call only writes `address`.
        self.context.enter(|driver| unsafe {
            driver.allocate_in_pool(&mut address, bytes, self.handle, self.stream.handle())
        })?;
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
            driver.trim_pool(self.handle, 0)
        });
    }
}

impl Drop for DevicePool {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use.
        self.context.release(|driver| unsafe { driver.destroy_pool(self.handle) });
    }
}
