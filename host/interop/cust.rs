//! cust's buffers and streams.

use crate::{Ferry, Queue, Result, View, ViewMut};
use bytemuck::Pod;
use cust::memory::{DeviceBuffer, DeviceCopy};

impl Ferry {
    /// A view of a cust buffer. To order copies after the kernels that write it, use
    /// [`scope_on_cust`](Self::scope_on_cust) with their stream.
    pub fn view_cust<'a, T: Pod + DeviceCopy>(&self, buffer: &'a DeviceBuffer<T>) -> Result<View<'a, T>> {
        // SAFETY: the view borrows the buffer; whoever launched unsafe work on it answers for that.
        unsafe { self.view_raw(buffer.as_device_ptr().as_ptr(), buffer.len()) }
    }

    /// A writable view of a cust buffer.
    pub fn view_cust_mut<'a, T: Pod + DeviceCopy>(
        &self,
        buffer: &'a mut DeviceBuffer<T>,
    ) -> Result<ViewMut<'a, T>> {
        // SAFETY: as in `view_cust`, and the borrow is exclusive.
        unsafe { self.view_raw_mut(buffer.as_device_ptr().as_mut_ptr(), buffer.len()) }
    }

    /// Like [`scope`](Self::scope), after the work that is already on a cust stream.
    pub fn scope_on_cust<'a, R>(
        &self,
        stream: &cust::stream::Stream,
        work: impl FnOnce(&Queue<'a>) -> Result<R>,
    ) -> Result<R> {
        // SAFETY: the stream is borrowed for the call, and the driver refuses one of another context.
        unsafe { self.scope_on_raw(stream.as_inner().cast(), work) }
    }
}
