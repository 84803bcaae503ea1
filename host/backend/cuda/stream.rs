//! CUDA streams and events.

use super::context::Context;
use super::driver::Libcuda;
use super::types::*;
use crate::backend::device::Priority;
use crate::backend::op::{Dma, DmaBatch, Function, Op};
use crate::backend::status::NOT_SUPPORTED;
use crate::backend::stream::{Mark, Progress, RawStream, Stream};
use crate::base::error::{Error, Result};
use cuferry_gpu::arch::Grid3;
use smallvec::SmallVec;
use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

pub struct CudaStream {
    handle: StreamHandle,
    owned: bool,
    /// The priority of copy kernels, if it is not the stream's own.
    for_copies: Option<i32>,
    context: Arc<Context>,
}

/// What a query's status says: done, not yet, or an error.
fn is_done(driver: &Libcuda, call: &'static str, status: u32) -> Result<bool> {
    if status == NOT_READY { Ok(false) } else { driver.check(call, status).map(|()| true) }
}

/// # Safety
/// `call` is a boxed closure from [`CudaStream::call`], and is passed only once.
unsafe extern "C" fn run_call(call: *mut c_void) {
    // SAFETY: the driver hands back the box, once.
    unsafe { Box::from_raw(call.cast::<Arc<dyn Fn() + Send + Sync>>())() }
}

impl CudaStream {
    pub fn new(context: &Arc<Context>, priority: Priority) -> Result<Self> {
        let mut handle = StreamHandle::default();
        let highest = context.highest_priority()?;
        let own = if priority == Priority::High { highest } else { 0 };
        // SAFETY: the call only writes `handle`.
        context.enter(|driver| unsafe { driver.create_stream(&mut handle, STREAM_NON_BLOCKING, own) })?;
        let for_copies = (priority == Priority::Normal).then_some(highest);
        Ok(Self { handle, owned: true, for_copies, context: context.clone() })
    }

    /// # Safety
    /// The handle is valid whenever the result is used.
    pub unsafe fn borrowed(context: &Arc<Context>, handle: StreamHandle) -> Result<Self> {
        Ok(Self {
            handle,
            owned: false,
            for_copies: Some(context.highest_priority()?),
            context: context.clone(),
        })
    }

    pub fn handle(&self) -> StreamHandle {
        self.handle
    }

    fn is_default(&self) -> bool {
        self.handle.0 <= RawStream::PER_THREAD.0
    }

    /// Whether work put here would go into a graph. The default stream counts while a blocking one captures.
    fn captures(&self, driver: &Libcuda) -> Result<bool> {
        let mut status = NOT_CAPTURING;
        // SAFETY: the handle is valid, and the call only writes `status`.
        match unsafe { driver.capture_status(self.handle, &mut status) } {
            Err(Error::Driver { code: IMPLICIT_CAPTURE, .. }) => Ok(true),
            asked => asked.map(|()| status != NOT_CAPTURING),
        }
    }

    /// # Safety
    /// As [`Stream::submit`], and the context is current.
    unsafe fn copy(&self, driver: &Libcuda, dma: &Dma) -> Result<()> {
        let &Dma { address, on_host, width, height, depth, pitch, plane_rows } = dma;
        if height * depth == 1 {
            // SAFETY: the caller keeps both ranges valid until the copy has run.
            return unsafe { driver.copy(address[1], address[0], width, self.handle) };
        }
        // The 3D call serves for 2D as well: only the 2D one may refuse pitches within the device.
        let sides = [0, 1].map(|end| Side3d {
            memory_type: if on_host[end] { MEMORY_HOST } else { MEMORY_DEVICE },
            host: address[end],
            device: address[end],
            pitch: pitch[end],
            height: plane_rows[end],
            ..Side3d::default()
        });
        // SAFETY: the caller keeps both boxes valid until the copy has run, and the driver copies `sides`.
        unsafe { driver.copy_3d(&Copy3d { sides, width, height, depth }, self.handle) }
    }

    /// # Safety
    /// As [`Stream::submit`], and the context is current.
    unsafe fn copies(&self, driver: &Libcuda, batch: &DmaBatch) -> Result<()> {
        // The batch call refuses the default stream, and under capture it leaves the graph without the copy.
        let refused = !self.owned && (self.is_default() || self.captures(driver)?);
        if refused || driver.copy_batch.is_none() {
            // SAFETY: the caller keeps every range valid until its copy has run.
            return batch
                .iter()
                .try_for_each(|(src, dst, len)| unsafe { driver.copy(dst, src, len, self.handle) });
        }
        let ([src, dst, len], count) =
            ([&batch.src, &batch.dst, &batch.len].map(Vec::as_ptr), batch.len.len());
        let attributes = BatchAttributes { source_order: READ_IN_STREAM_ORDER, hints_and_flags: [0; 5] };
        // SAFETY: the caller keeps every range valid, and the three lists are equally long.
        unsafe { driver.copy_batch(dst, src, len, count, &attributes, &0, 1, &mut 0, self.handle) }
    }

    /// A barrier is not the copy engine's work, so the engine finds this stream empty and turns to the next.
    ///
    /// # Safety
    /// The context is current.
    unsafe fn give_way(&self, driver: &Libcuda) -> Result<()> {
        // SAFETY: a barrier names no memory.
        match unsafe { driver.memory_operations(self.handle, 1, &MemoryOperation::BARRIER, 0) } {
            // The copies are right without it.
            Err(Error::Driver { code: NOT_SUPPORTED, .. }) => Ok(()),
            result => result,
        }
    }

    fn record_with(&self, flags: u32) -> Result<Arc<dyn Mark>> {
        // SAFETY: the stream is valid, and the event is from the line before.
        self.context.enter(|driver| unsafe {
            let mut handle = EventHandle::default();
            driver.create_event(&mut handle, flags)?;
            let event = CudaEvent { handle, context: self.context.clone() };
            driver.record_event(handle, self.handle)?;
            Ok(Arc::new(event) as _)
        })
    }

    /// # Safety
    /// As [`Stream::submit`], and the context is current. `value` holds the kernel's parameters.
    unsafe fn launch(
        &self,
        driver: &Libcuda,
        function: &Function,
        grid: Grid3,
        value: *const u8,
    ) -> Result<()> {
        let Grid3 { blocks: blocks @ [bx, by, bz], threads: threads @ [tx, ty, tz], shared } = grid;
        let handle = FunctionHandle(function.handle.expect("the driver loaded the kernel").get());
        let params: SmallVec<[_; 8]> =
            function.starts.iter().map(|&start| value.wrapping_add(start).cast()).collect();
        // SAFETY: each parameter was held against the PTX when the kernel was found, so the driver reads only
        // within the value, which it copies during the call.
        unsafe {
            let (stream, params, extra) = (self.handle, params.as_ptr(), std::ptr::null());
            match self.for_copies.filter(|_| function.is_copy && driver.launch_with.is_some()) {
                Some(priority) => {
                    let attributes = &LaunchAttribute::priority(priority);
                    let config =
                        LaunchConfig { blocks, threads, shared, stream, attributes, attribute_count: 1 };
                    driver.launch_with(&config, handle, params, extra)
                }
                None => driver.launch(handle, bx, by, bz, tx, ty, tz, shared, stream, params, extra),
            }
        }
    }

    /// Queues a host function. If the context is lost first, the driver never calls it, and it leaks.
    fn call(&self, driver: &Libcuda, call: &Arc<dyn Fn() + Send + Sync>) -> Result<()> {
        let call = Box::into_raw(Box::new(call.clone()));
        // SAFETY: the box goes to `run_call` once, since calls are never captured; or, if the driver
        // refuses it, is freed here.
        unsafe {
            driver.call_host(self.handle, run_call, call.cast()).inspect_err(|_| drop(Box::from_raw(call)))
        }
    }
}

impl Progress for CudaStream {
    fn try_wait(&self) -> Result<()> {
        // SAFETY: the handle is valid as long as `self` is used.
        self.context.enter(|driver| unsafe { driver.sync_stream(self.handle) })
    }

    fn query(&self) -> Result<bool> {
        // SAFETY: the handle is valid as long as `self` is used.
        self.context
            .enter(|driver| is_done(driver, "cuStreamQuery", unsafe { (driver.query_stream)(self.handle) }))
    }
}

impl Stream for CudaStream {
    unsafe fn submit(&self, op: &Op) -> Result<()> {
        // SAFETY: the caller keeps what `op` names valid until it has run, and `enter` makes the context
        // current.
        self.context.enter(|driver| unsafe {
            match op {
                Op::Copy(dma) => self.copy(driver, dma),
                Op::Copies(batch) => self.copies(driver, batch),
                Op::GiveWay => self.give_way(driver),
                &Op::Zero { address, bytes } => driver.set_bytes(address, 0, bytes, self.handle),
                Op::Launch { function, grid, params } => {
                    self.launch(driver, function, *grid, Arc::as_ptr(params).cast())
                }
                Op::Call(call) => self.call(driver, call),
            }
        })
    }

    fn record(&self) -> Result<Arc<dyn Mark>> {
        self.record_with(EVENT_WITHOUT_TIMING)
    }

    fn record_time(&self) -> Result<Arc<dyn Mark>> {
        self.record_with(EVENT_WITH_TIMING)
    }

    fn follow(&self, mark: &Arc<dyn Mark>) -> Result<()> {
        let Some(event) = (&**mark as &dyn Any).downcast_ref::<CudaEvent>() else { return mark.wait() };
        // SAFETY: both handles are valid, and the driver keeps what it needs of the event.
        self.context.enter(|driver| unsafe { driver.wait_event(self.handle, event.handle, 0) })
    }

    fn check_usable(&self) -> Result<()> {
        let cause = "work on it would go into the graph that is being captured";
        self.context.enter(|driver| match self.captures(driver)? {
            true => Err(Error::Stream { handle: self.handle.0, cause }),
            false => self.check_context(),
        })
    }

    fn check_context(&self) -> Result<()> {
        let (mut owner, cause) = (ContextHandle::default(), "it belongs to another context");
        // SAFETY: the handle is valid, and the call only writes `owner`.
        self.context.enter(|driver| unsafe { driver.stream_context(self.handle, &mut owner) })?;
        if owner == self.context.handle {
            Ok(())
        } else {
            Err(Error::Stream { handle: self.handle.0, cause })
        }
    }

    #[cfg(feature = "dlpack")]
    fn is_capturing(&self) -> bool {
        self.context.enter(|driver| self.captures(driver)) == Ok(true)
    }

    #[cfg(feature = "dlpack")]
    fn give_to_graph(&self, kept: Box<dyn Send>) -> Result<()> {
        /// The driver calls this once, on a thread that may not call it back.
        unsafe extern "C" fn release(kept: *mut c_void) {
            // SAFETY: it is the box from below.
            let kept = unsafe { Box::from_raw(kept.cast::<Box<dyn Send>>()) };
            crate::base::threads::errands::DESTRUCTORS.run(|| drop(kept));
        }
        const DESTRUCTOR_IS_NOT_WAITED_FOR: u32 = 1;
        const MOVE_THE_REFERENCES: u32 = 1;
        let (mut status, mut graph, mut object, null) = (NOT_CAPTURING, 0, 0, std::ptr::null_mut());
        // SAFETY: the calls write only their results. Once the object exists it owns the box, and the graph takes over
        // its one reference.
        self.context.enter(|driver| unsafe {
            driver.capture_info(self.handle, &mut status, null, &mut graph, null, null)?;
            let kept = Box::into_raw(Box::new(kept));
            driver
                .create_user_object(&mut object, kept.cast(), release, 1, DESTRUCTOR_IS_NOT_WAITED_FOR)
                .inspect_err(|_| release(kept.cast()))?;
            driver
                .give_to_graph(graph, object, 1, MOVE_THE_REFERENCES)
                .inspect_err(|_| drop(driver.release_user_object(object, 1)))
        })
    }

    fn raw(&self) -> Option<RawStream> {
        Some(RawStream(self.handle.0))
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: this is the handle's last use.
            self.context.release(|driver| unsafe { driver.destroy_stream(self.handle) });
        }
    }
}

struct CudaEvent {
    handle: EventHandle,
    context: Arc<Context>,
}

impl Progress for CudaEvent {
    fn try_wait(&self) -> Result<()> {
        // SAFETY: the handle is valid as long as `self`.
        self.context.enter(|driver| unsafe { driver.sync_event(self.handle) })
    }

    fn query(&self) -> Result<bool> {
        // SAFETY: the handle is valid as long as `self`.
        self.context
            .enter(|driver| is_done(driver, "cuEventQuery", unsafe { (driver.query_event)(self.handle) }))
    }
}

impl Mark for CudaEvent {
    fn since(&self, start: &dyn Mark) -> Option<Duration> {
        let (start, mut millis) = ((start as &dyn Any).downcast_ref::<Self>()?, 0.0);
        // SAFETY: both handles are valid, and the call only writes `millis`.
        let ask = |driver: &Libcuda| unsafe { driver.time_between(&mut millis, start.handle, self.handle) };
        self.context.enter(ask).ok()?;
        Duration::try_from_secs_f32(millis / 1e3).ok()
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use.
        self.context.release(|driver| unsafe { driver.destroy_event(self.handle) });
    }
}
