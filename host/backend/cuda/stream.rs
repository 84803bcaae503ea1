//! CUDA streams and events.

use super::Context;
use super::driver::{self, BatchAttributes, Copy3d, Handle, Side3d};
use crate::Result;
use crate::backend::{Dma, Mark, Op, Pieces, Stream};
use std::any::Any;
use std::sync::Arc;

/// Handles up to this one are the default streams.
const PER_THREAD_STREAM: Handle = 2;

pub struct CudaStream {
    pub(super) handle: Handle,
    pub(super) owned: bool,
    pub(super) context: Arc<Context>,
}

impl CudaStream {
    /// # Safety
    /// As [`Stream::submit`], and the context is current.
    unsafe fn copy(&self, dma: &Dma) -> Result<()> {
        let &Dma { address, on_host, width, height, depth, pitch, plane_rows } = dma;
        if height * depth == 1 {
            // SAFETY: exactly the caller's promise.
            return unsafe { driver::copy(address[1], address[0], width, self.handle) };
        }
        // The 3D call serves for 2D as well: only the 2D one may refuse pitches within the device.
        let sides = [0, 1].map(|end| Side3d {
            memory_type: if on_host[end] { 1 } else { 2 },
            host: address[end],
            device: address[end],
            pitch: pitch[end],
            height: plane_rows[end],
            ..Side3d::default()
        });
        // SAFETY: exactly the caller's promise.
        unsafe { driver::copy_3d(&Copy3d { sides, width, height, depth }, self.handle) }
    }

    /// # Safety
    /// As [`Stream::submit`], and the context is current.
    unsafe fn copies(&self, pieces: &Pieces) -> Result<()> {
        let mut capturing = 0;
        // SAFETY: the caller vouches for the pieces, whose three lists are equally long.
        unsafe {
            // The batch call refuses the default stream, and under capture it leaves the graph without the
            // copy.
            if !self.owned && self.handle > PER_THREAD_STREAM {
                driver::capture_status(self.handle, &mut capturing)?;
            }
            let Some(batch) =
                self.context.batch_copy.filter(|_| self.handle > PER_THREAD_STREAM && capturing == 0)
            else {
                return pieces
                    .iter()
                    .try_for_each(|(src, dst, len)| driver::copy(dst, src, len, self.handle));
            };
            let (Pieces { src, dst, len }, attributes) =
                (pieces, BatchAttributes { source_order: 1, hints_and_flags: [0; 5] });
            let status = batch(
                dst.as_ptr(),
                src.as_ptr(),
                len.as_ptr(),
                len.len(),
                &attributes,
                &0,
                1,
                &mut 0,
                self.handle,
            );
            driver::check("cuMemcpyBatchAsync", status)
        }
    }
}

impl Stream for CudaStream {
    unsafe fn submit(&self, op: &Op) -> Result<()> {
        // SAFETY: exactly the caller's promise; the driver copies a launch's parameter during the call.
        self.context.enter(|| unsafe {
            match op {
                Op::Copy(dma) => self.copy(dma),
                Op::Copies(pieces) => self.copies(pieces),
                &Op::Zero { address, bytes } => driver::set_bytes(address, 0, bytes, self.handle),
                Op::Launch { function, grid, params } => {
                    let params = [Arc::as_ptr(params).cast()];
                    driver::launch(
                        function.handle,
                        grid.blocks,
                        1,
                        1,
                        grid.threads,
                        1,
                        1,
                        grid.shared,
                        self.handle,
                        params.as_ptr(),
                        0,
                    )
                }
            }
        })
    }

    fn sync(&self) -> Result<()> {
        // SAFETY: the handle is valid as long as `self`.
        self.context.enter(|| unsafe { driver::sync_stream(self.handle) })
    }

    fn is_idle(&self) -> bool {
        // SAFETY: the handle is valid as long as `self`.
        self.context.enter(|| Ok(unsafe { driver::stream_is_busy(self.handle) })) != Ok(true)
    }

    fn record(&self) -> Result<Arc<dyn Mark>> {
        const NO_TIMING: u32 = 2;
        // SAFETY: the stream is valid, and the event is from the line before.
        self.context.enter(|| unsafe {
            let mut handle = 0;
            driver::create_event(&mut handle, NO_TIMING)?;
            let event = CudaEvent { handle, context: self.context.clone() };
            driver::record_event(handle, self.handle)?;
            Ok(Arc::new(event) as _)
        })
    }

    fn wait(&self, mark: &Arc<dyn Mark>) -> Result<()> {
        match (&**mark as &dyn Any).downcast_ref::<CudaEvent>() {
            // SAFETY: both handles are valid, and the driver keeps what it needs of the event.
            Some(event) => self.context.enter(|| unsafe { driver::wait_event(self.handle, event.handle, 0) }),
            None => mark.sync(),
        }
    }

    fn raw(&self) -> Option<usize> {
        Some(self.handle)
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: this is the handle's last use.
            self.context.release(|| unsafe { driver::destroy_stream(self.handle) });
        }
    }
}

struct CudaEvent {
    handle: Handle,
    context: Arc<Context>,
}

impl Mark for CudaEvent {
    fn sync(&self) -> Result<()> {
        // SAFETY: the handle is valid as long as `self`.
        self.context.enter(|| unsafe { driver::sync_event(self.handle) })
    }

    fn is_reached(&self) -> bool {
        // SAFETY: the handle is valid as long as `self`.
        self.context.enter(|| Ok(unsafe { driver::event_is_pending(self.handle) })) != Ok(true)
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use.
        self.context.release(|| unsafe { driver::destroy_event(self.handle) });
    }
}
