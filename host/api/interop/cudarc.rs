//! cudarc's slices and streams.
//!
//! Safe code can begin a capture on a cudarc stream at any moment, and a copy that went into the graph could
//! be replayed after its memory is gone. So cuferry puts nothing on such a stream but an event.

use crate::api::ferry::Ferry;
use crate::api::queue::Queue;
use crate::backend::stream::Mark;
use crate::base::error::{Error, Result};
use crate::exec::event::Event;
use crate::memory::view::{View, ViewMut};
use bytemuck::Pod;
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr, DevicePtrMut};
use std::sync::Arc;

impl Ferry {
    /// Calls `last`, which may add to a stream's work, and marks the end of that work.
    fn mark_cudarc<R>(&self, stream: &CudaStream, last: impl FnOnce() -> R) -> Result<(R, Arc<dyn Mark>)> {
        // Every context's default stream has the same handle, so only cudarc knows whose this is.
        if stream.context().cu_ctx() as usize != self.context().get() {
            return Err(Error::Stream {
                handle: stream.cu_stream() as usize,
                cause: "it belongs to another context",
            });
        }
        // SAFETY: the stream is borrowed for this call, and its wrapper does not leave it.
        let stream = unsafe { self.usable_stream(stream.cu_stream().cast()) }?;
        let marked = (self.enter(last)?, stream.record()?);
        // Another thread may have begun a capture just before the mark.
        stream.check_usable().map(|()| marked)
    }

    /// A view of a cudarc slice. It waits for the work that cudarc has queued on the slice and its stream.
    ///
    /// # Errors
    /// [`Error::Stream`] if that stream is capturing a graph, or is another context's.
    pub fn view_cudarc<'a, T: Pod>(&self, slice: &'a CudaSlice<T>) -> Result<View<'a, T>> {
        // Asking for the address makes the slice's stream wait for its writers on other streams.
        let (address, mark) = self.mark_cudarc(slice.stream(), || slice.device_ptr(slice.stream()).0)?;
        mark.try_wait()?;
        // SAFETY: the view borrows the slice, which nothing is writing any more.
        unsafe { self.view_raw(address as *const T, slice.len()) }
    }

    /// A writable view of a cudarc slice. It waits like [`view_cudarc`](Self::view_cudarc).
    ///
    /// # Errors
    /// As that.
    pub fn view_cudarc_mut<'a, T: Pod>(&self, slice: &'a mut CudaSlice<T>) -> Result<ViewMut<'a, T>> {
        let (stream, len) = (slice.stream().clone(), slice.len());
        let (address, mark) = self.mark_cudarc(&stream, || slice.device_ptr_mut(&stream).0)?;
        mark.try_wait()?;
        // SAFETY: the view borrows the slice exclusively, and nothing is using it any more.
        unsafe { self.view_raw_mut(address as *mut T, len) }
    }

    /// Like [`scope`](Self::scope), after the work that is already on a cudarc stream.
    ///
    /// # Errors
    /// As that; and [`Error::Stream`] if the stream is capturing a graph, or is another context's.
    pub fn scope_on_cudarc<'a, R>(
        &self,
        stream: &CudaStream,
        work: impl FnOnce(&Queue<'a>) -> Result<R>,
    ) -> Result<R> {
        let ((), mark) = self.mark_cudarc(stream, || ())?;
        self.scope(|queue| queue.wait_for(&Event::at(mark)).and_then(|()| work(queue)))
    }
}
