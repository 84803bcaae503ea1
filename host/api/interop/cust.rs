//! cust's buffers and streams.

use crate::api::ferry::Ferry;
use crate::api::pending::Pending;
use crate::api::queue::Queue;
use crate::base::error::{Error, Result};
use crate::memory::view::{Strided, View, ViewMut};
use bytemuck::Pod;
use cuferry_gpu as gpu;
use cust::memory::{DeviceBuffer, DeviceCopy, DevicePointer};
use cust::stream::Stream;

impl Ferry {
    /// cust's safe calls, such as `set_8`, return with their work still queued on the default stream, which
    /// cuferry's streams do not wait for.
    fn wait_for_cust<T: DeviceCopy>(&self, buffer: &DeviceBuffer<T>) -> Result<()> {
        // The CPU back end would take the address for one of the host's.
        if !self.info().is_gpu {
            return Err(Error::ForeignMemory { address: buffer.as_device_ptr().as_raw() as usize });
        }
        // SAFETY: null is the default stream, which is always there.
        unsafe { self.usable_stream(std::ptr::null_mut()) }?.try_wait()
    }

    /// A view of a cust buffer. It waits for the default stream, where cust's safe calls leave their work. To
    /// order copies after your kernels on another stream, use [`scope_on_cust`](Self::scope_on_cust).
    ///
    /// # Errors
    /// If the buffer is another context's, or the default stream cannot be waited for because a blocking
    /// stream is capturing a graph.
    pub fn view_cust<'a, T: Pod + DeviceCopy>(&self, buffer: &'a DeviceBuffer<T>) -> Result<View<'a, T>> {
        self.wait_for_cust(buffer)?;
        // SAFETY: the view borrows the buffer, and safe work on it has ended. Whoever launched unsafe work on
        // it answers for that.
        unsafe { self.view_raw(buffer.as_device_ptr().as_ptr(), buffer.len()) }
    }

    /// A writable view of a cust buffer. It waits like [`view_cust`](Self::view_cust).
    ///
    /// # Errors
    /// As that.
    pub fn view_cust_mut<'a, T: Pod + DeviceCopy>(
        &self,
        buffer: &'a mut DeviceBuffer<T>,
    ) -> Result<ViewMut<'a, T>> {
        self.wait_for_cust(buffer)?;
        // SAFETY: as in `view_cust`, and the borrow is exclusive.
        unsafe { self.view_raw_mut(buffer.as_device_ptr().as_mut_ptr(), buffer.len()) }
    }

    /// Like [`scope`](Self::scope), on a cust stream, after the work that is already there.
    ///
    /// # Errors
    /// As [`scope_on_raw`](Self::scope_on_raw).
    pub fn scope_on_cust<'a, R>(
        &self,
        stream: &Stream,
        work: impl FnOnce(&Queue<'a>) -> Result<R>,
    ) -> Result<R> {
        // SAFETY: the stream is borrowed for the call, and cust has no safe way to begin a capture.
        unsafe { self.scope_on_raw(stream.as_inner().cast(), work) }
    }

    /// Like [`start_on_raw`](Self::start_on_raw), on a cust stream.
    pub fn start_on_cust<B: Send + 'static>(
        &self,
        stream: &Stream,
        buffers: B,
        work: impl for<'a> FnOnce(&Queue<'a>, &'a mut B) -> Result<()>,
    ) -> Pending<B> {
        // SAFETY: the stream is borrowed for the call, and cust has no safe way to begin a capture.
        unsafe { self.start_on_raw(stream.as_inner().cast(), buffers, work) }
    }
}

/// A view as an argument of cust's `launch!`, for a parameter of type [`gpu::View`] or [`gpu::ViewMut`].
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct CustArg<T, const N: usize>(gpu::View<T, N>);

// SAFETY: it holds only numbers, of which the address is the device's.
unsafe impl<T: Pod, const N: usize> DeviceCopy for CustArg<T, N> {}

/// Arguments of cust's `launch!`. They borrow nothing: whoever launches a kernel keeps the memory until it has
/// ended, and lets it write only what the view may.
impl<T: Pod, A> Strided<'_, T, A> {
    /// The address that kernels have for the first element. For a slice, pass the length after it.
    ///
    /// # Errors
    /// If the view is pageable or misaligned, or is not row-major. There may be gaps between its rows.
    pub fn as_device_ptr(&self) -> Result<DevicePointer<T>>
    where
        T: DeviceCopy,
    {
        Ok(DevicePointer::from_raw(self.raw.kernel_pointer::<T>()? as _))
    }

    /// The view with its shape and strides.
    ///
    /// # Errors
    /// If the view is pageable or misaligned, or does not have `N` axes.
    pub fn as_cust_arg<const N: usize>(&self) -> Result<CustArg<T, N>> {
        self.raw.kernel_view().map(CustArg)
    }
}
