//! Raw CUDA pointers and streams.
//!
//! The CPU back end has one such stream, the null one, so that programs can test their use of it.

use crate::api::ferry::Ferry;
use crate::api::pending::Pending;
use crate::api::prepared::Prepared;
use crate::api::queue::Queue;
use crate::backend::stream::{RawStream, Stream};
use crate::base::error::{Error, Result};
use crate::exec::executor::Executor;
use crate::exec::label::Label;
use crate::exec::timeline::{StreamUse, Timeline};
use crate::layout::array::Layout;
use crate::memory::place::Place;
use crate::memory::view::{Strided, View, ViewMut};
use crate::route::program::Instruction;
use bytemuck::Pod;
use std::ffi::c_void;
use std::sync::Arc;

impl Ferry {
    /// # Safety
    /// The elements may be used as `A` says for `'a`.
    unsafe fn wrap<'a, T: Pod, A>(&self, address: usize, len: usize) -> Result<Strided<'a, T, A>> {
        self.resources().process.check()?;
        let layout = Layout::dense(&[len], size_of::<T>())?;
        let place = Place::classify(&*self.resources().backend, address, layout.bytes())?;
        // SAFETY: the place is of the caller's elements, by the address that the driver gives for each side.
        Ok(unsafe { Strided::from_parts(place, layout) })
    }

    /// A view of `len` elements that someone else allocated. The driver says which kind of memory they are.
    /// Pinned memory may be given by its address on the host or on the device.
    ///
    /// # Errors
    /// [`Error::ForeignMemory`] if they are another device's or context's.
    ///
    /// # Safety
    /// For `'a` they stay allocated, and pinned if they are now. Nothing writes them while cuferry reads.
    pub unsafe fn view_raw<'a, T: Pod>(&self, first: *const T, len: usize) -> Result<View<'a, T>> {
        // SAFETY: the caller keeps the elements alive and unwritten for `'a`, which is all that reading needs.
        unsafe { self.wrap(first as usize, len) }
    }

    /// A writable view of `len` elements that someone else allocated.
    ///
    /// # Errors
    /// As [`view_raw`](Self::view_raw).
    ///
    /// # Safety
    /// As [`view_raw`](Self::view_raw), and nothing else accesses them while cuferry does.
    pub unsafe fn view_raw_mut<'a, T: Pod>(&self, first: *mut T, len: usize) -> Result<ViewMut<'a, T>> {
        // SAFETY: the caller keeps the elements alive for `'a`, and leaves them to this view alone.
        unsafe { self.wrap(first as usize, len) }
    }

    /// A stream of the caller's, unless it is capturing or is another context's.
    ///
    /// # Safety
    /// The handle is valid whenever the result is used.
    pub(super) unsafe fn usable_stream(&self, stream: *mut c_void) -> Result<Arc<dyn Stream>> {
        // SAFETY: the wrapper is the result, for whose uses the caller keeps the handle valid.
        let stream = unsafe { self.resources().backend.borrow_stream(RawStream(stream as usize)) }?;
        stream.check_usable().map(|()| stream)
    }

    /// Like [`scope`](Self::scope), on the caller's `CUstream`: the queue's steps follow the work that is
    /// already there, and the scope waits for the stream. Null is the default stream.
    ///
    /// # Errors
    /// As [`scope`](Self::scope); and [`Error::Stream`] for a stream that is capturing a graph, is another
    /// context's, or is the per-thread default stream.
    ///
    /// # Safety
    /// The stream outlives the call, and no capture begins on it meanwhile.
    pub unsafe fn scope_on_raw<'a, R>(
        &self,
        stream: *mut c_void,
        work: impl FnOnce(&Queue<'a>) -> Result<R>,
    ) -> Result<R> {
        if RawStream(stream as usize) == RawStream::PER_THREAD {
            return Err(Error::Stream {
                handle: stream as usize,
                cause: "on the queue's thread it names another stream",
            });
        }
        // SAFETY: the caller keeps the stream for the call, and the queue leaves it before that ends.
        let stream = unsafe { self.usable_stream(stream) }?;
        Queue::first(self, Executor::new(Timeline::on(self.engine(), stream, StreamUse::Borrowed)))
            .run_scope(work)
    }

    /// Like [`start`](Self::start), on the caller's `CUstream`. It returns without waiting, with every step on
    /// the stream: after the work that is already there, and before what is put there later.
    ///
    /// The result keeps `buffers` and any temporaries until an event says that the steps have ended, even
    /// if it is dropped.
    ///
    /// Copies of pageable memory do not wait either: CPU threads pack them when the stream gets there. A step
    /// does wait for the stream if it reads a file, or needs both those threads and indices from the device,
    /// or if it asks
    /// for [`Route::Resident`](crate::Route::Resident), or for the driver's own copy of pageable memory.
    ///
    /// ```
    /// # let ferry = cuferry::Ferry::for_this_build()?;
    /// let (default_stream, buffers) = (std::ptr::null_mut(), (vec![7u8; 100], ferry.device::<u8>(&[100])?));
    /// // SAFETY: the default stream is always there, and nothing is capturing.
    /// let pending = unsafe {
    ///     ferry.start_on_raw(default_stream, buffers, |queue, (host, device)| queue.copy(&*host, device))
    /// };
    /// // A kernel that is launched on that stream now would see the sevens.
    /// let (host, device) = pending.wait()?;
    /// assert_eq!(ferry.to_vec(&device)?, host);
    /// # Ok::<(), cuferry::Error>(())
    /// ```
    ///
    /// A stream that is capturing a graph, or is another context's, gives [`Error::Stream`] at the wait. For a
    /// graph, use [`Prepared::enqueue_raw`].
    ///
    /// # Safety
    /// The stream outlives the call, and no capture begins on it meanwhile.
    pub unsafe fn start_on_raw<B: Send + 'static>(
        &self,
        stream: *mut c_void,
        buffers: B,
        work: impl for<'a> FnOnce(&Queue<'a>, &'a mut B) -> Result<()>,
    ) -> Pending<B> {
        // SAFETY: the caller keeps the stream for the call, and the queue leaves it before that ends.
        let stream = unsafe { self.usable_stream(stream) };
        self.start_with(
            stream.map(|stream| Executor::new(Timeline::on(self.engine(), stream, StreamUse::Visited))),
            buffers,
            work,
        )
    }

    /// Runs another library's driver calls with this context current.
    pub(super) fn enter<R>(&self, calls: impl FnOnce() -> R) -> Result<R> {
        let (mut calls, mut result) = (Some(calls), None);
        self.resources().backend.enter(&mut || result = calls.take().map(|calls| calls()))?;
        Ok(result.expect("the back end has made the calls once"))
    }
}

impl Queue<'_> {
    /// Gives `work` this queue's `CUstream`, with its context current, to enqueue other libraries' work in
    /// order. It first waits until any earlier step that needs CPU threads has run.
    ///
    /// # Errors
    /// The queue's failure; or [`Error::NoDevice`] on the CPU back end.
    pub fn with_raw_stream<R>(&self, work: impl FnOnce(*mut c_void) -> R) -> Result<R> {
        self.executor().caught_up()?.with_stream(self.numbered(Label::LAUNCH), |stream| {
            self.ferry().enter(|| {
                work(stream.raw().expect("a back end with a context has a driver").0 as *mut c_void)
            })
        })
    }
}

impl Prepared {
    /// Puts the transfer on a `CUstream` and returns without waiting. The stream may be capturing a graph.
    /// Prepare it with [`Options::capturable`](crate::Options::capturable), so that it needs no CPU threads.
    ///
    /// # Errors
    /// [`Error::NeedsHost`] if it does need them, or the driver's refusal.
    ///
    /// # Safety
    /// The stream belongs to this device's context. Until the work, and every replay of a graph that holds
    /// it, has ended, `self` and the memory that it uses stay alive, nothing conflicts with its accesses,
    /// and no other run of `self` overlaps it.
    pub unsafe fn enqueue_raw(&self, stream: *mut c_void) -> Result<()> {
        if self.program.needs_host() {
            return Err(Error::NeedsHost);
        }
        self.ferry.resources().process.check()?;
        // SAFETY: the stream is used only here, there are only device steps, and the caller keeps both the
        // program and its operands until they have ended.
        unsafe {
            let stream = self.ferry.resources().backend.borrow_stream(RawStream(stream as usize))?;
            let mut ops = self.program.steps.iter().filter_map(Instruction::op);
            ops.try_for_each(|op| stream.submit(op)).map_err(|error| error.within(self.label))
        }
    }

    /// Reports, and forgets, a bad index that runs from [`enqueue_raw`](Self::enqueue_raw) found on the
    /// device.
    ///
    /// # Errors
    /// The first bad index, if there was one.
    ///
    /// # Safety
    /// No run of `self` is in flight.
    pub unsafe fn take_index_error(&mut self) -> Result<()> {
        self.ferry.resources().process.check()?;
        // SAFETY: the caller has seen every run end, so no kernel is writing the reports.
        unsafe { self.program.take_index_error() }
    }
}
