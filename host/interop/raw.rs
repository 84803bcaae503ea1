//! Raw CUDA contexts, pointers and streams.

use crate::backend::cuda::Cuda;
use crate::memory::Place;
use crate::queue::{Label, Lane};
use crate::route::Step;
use crate::{Config, Error, Ferry, Layout, Memory, Prepared, Queue, Result, Strided, View, ViewMut};
use bytemuck::Pod;
use std::ffi::c_void;
use std::sync::Arc;

impl Config {
    /// Opens the thread's current CUDA context. A primary context needs only [`cuda`](Self::cuda).
    ///
    /// # Safety
    /// The context outlives the result and everything made from it.
    pub unsafe fn current_context(&self) -> Result<Ferry> {
        // SAFETY: exactly the caller's promise.
        Ferry::new(Arc::new(unsafe { Cuda::current() }?), self)
    }
}

impl Ferry {
    fn driver(&self) -> Result<&Cuda> {
        self.engine()
            .backend
            .as_cuda()
            .ok_or_else(|| Error::NoDevice { cause: "the CPU back end has no CUDA context".into() })
    }

    /// # Safety
    /// The elements may be used as `A` says for `'a`.
    unsafe fn wrap<'a, T: Pod, A>(&self, address: usize, len: usize) -> Result<Strided<'a, T, A>> {
        let layout = Layout::dense(&[len], size_of::<T>())?;
        let (memory, device) = if len == 0 {
            (Memory::Device, address)
        } else {
            self.driver()?.classify(address, layout.bytes())?
        };
        // SAFETY: exactly the caller's promise.
        Ok(unsafe {
            Strided::from_parts(Place::new(memory, address, device, self.engine().backend.context()), layout)
        })
    }

    /// A view of `len` elements that someone else allocated. The driver says which kind of memory they are.
    ///
    /// # Safety
    /// For `'a` they stay allocated, and pinned if they are now. Nothing writes them while cuferry reads.
    pub unsafe fn view_raw<'a, T: Pod>(&self, first: *const T, len: usize) -> Result<View<'a, T>> {
        // SAFETY: exactly the caller's promise.
        unsafe { self.wrap(first as usize, len) }
    }

    /// A writable view of `len` elements that someone else allocated.
    ///
    /// # Safety
    /// As [`view_raw`](Self::view_raw), and nothing else accesses them while cuferry does.
    pub unsafe fn view_raw_mut<'a, T: Pod>(&self, first: *mut T, len: usize) -> Result<ViewMut<'a, T>> {
        // SAFETY: exactly the caller's promise.
        unsafe { self.wrap(first as usize, len) }
    }

    /// Like [`scope`](Self::scope), on the caller's `CUstream`: the queue's steps follow the work that is
    /// already there, and the scope waits for the stream. Null is the default stream.
    ///
    /// # Safety
    /// The stream belongs to this device's context, outlives the call, and is not being captured.
    pub unsafe fn scope_on_raw<'a, R>(
        &self,
        stream: *mut c_void,
        work: impl FnOnce(&Queue<'a>) -> Result<R>,
    ) -> Result<R> {
        // `CU_STREAM_PER_THREAD` would name another stream on the queue's own thread.
        if stream as usize == 2 {
            return Err(Error::NoDevice { cause: "a queue cannot use the per-thread default stream".into() });
        }
        // SAFETY: exactly the caller's promise.
        let stream = unsafe { self.driver()?.borrow_stream(stream as usize) };
        Queue::first(self, Lane::new(self.engine(), stream, false)?).run_scope(work)
    }
}

impl Queue<'_> {
    /// Gives `work` this queue's `CUstream`, with its context current, to enqueue other libraries' work in
    /// order. It first waits until any earlier step that needs CPU threads has run.
    pub fn with_raw_stream<R>(&self, work: impl FnOnce(*mut c_void) -> R) -> Result<R> {
        let driver = self.ferry().driver()?;
        self.lane().with_stream(self.numbered(Label::LAUNCH), |stream| {
            driver.enter(|| Ok(work(stream.raw().expect("this is the CUDA back end") as *mut c_void)))
        })
    }
}

impl Prepared {
    /// Puts the transfer on a `CUstream` and returns without waiting. The stream may be capturing a graph.
    /// Prepare it with [`Options::capturable`](crate::Options::capturable), so that it needs no CPU threads.
    ///
    /// # Safety
    /// The stream belongs to this device's context. Until the work, and every replay of a graph that holds
    /// it, has ended, `self` and the memory that it uses stay alive, nothing conflicts with its accesses,
    /// and no other run of `self` overlaps it.
    pub unsafe fn enqueue_raw(&self, stream: *mut c_void) -> Result<()> {
        if self.program.needs_host() {
            return Err(Error::NeedsHost);
        }
        // SAFETY: exactly the caller's promise.
        unsafe {
            let stream = self.ferry.driver()?.borrow_stream(stream as usize);
            self.program.steps.iter().filter_map(Step::op).try_for_each(|op| stream.submit(op))
        }
    }

    /// Reports, and forgets, a bad index that runs from [`enqueue_raw`](Self::enqueue_raw) found on the
    /// device.
    ///
    /// # Safety
    /// No run of `self` is in flight.
    pub unsafe fn take_index_error(&mut self) -> Result<()> {
        // SAFETY: exactly the caller's promise.
        unsafe { self.program.verdict() }
    }
}
