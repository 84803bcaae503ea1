//! cudarc's slices and streams.

use crate::{Error, Ferry, Queue, Result, View, ViewMut};
use bytemuck::Pod;
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr, DevicePtrMut};

/// cudarc orders work by events that cuferry's streams know nothing of, so its work must end first.
fn settle(stream: &CudaStream) -> Result<()> {
    stream.synchronize().map_err(|error| Error::Driver {
        call: "cuStreamSynchronize",
        code: error.0 as u32,
        message: error.to_string(),
    })
}

impl Ferry {
    /// A view of a cudarc slice. It waits for the work that cudarc has queued on the slice and its stream.
    pub fn view_cudarc<'a, T: Pod>(&self, slice: &'a CudaSlice<T>) -> Result<View<'a, T>> {
        let (address, _) = slice.device_ptr(slice.stream());
        settle(slice.stream())?;
        // SAFETY: the view borrows the slice, which nothing is writing any more.
        unsafe { self.view_raw(address as *const T, slice.len()) }
    }

    /// A writable view of a cudarc slice. It waits like [`view_cudarc`](Self::view_cudarc).
    pub fn view_cudarc_mut<'a, T: Pod>(&self, slice: &'a mut CudaSlice<T>) -> Result<ViewMut<'a, T>> {
        let (stream, len) = (slice.stream().clone(), slice.len());
        let (address, _) = slice.device_ptr_mut(&stream);
        settle(&stream)?;
        // SAFETY: the view borrows the slice exclusively, and nothing is using it any more.
        unsafe { self.view_raw_mut(address as *mut T, len) }
    }

    /// Like [`scope`](Self::scope), after the work that is already on a cudarc stream.
    pub fn scope_on_cudarc<'a, R>(
        &self,
        stream: &CudaStream,
        work: impl FnOnce(&Queue<'a>) -> Result<R>,
    ) -> Result<R> {
        // SAFETY: the stream is borrowed for the call, and the driver refuses one of another context.
        unsafe { self.scope_on_raw(stream.cu_stream().cast(), work) }
    }
}
