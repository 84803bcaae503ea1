//! Work in flight that owns its buffers, and hands them back.

use super::{Lane, Queue};
use crate::{Buffer, Error, Ferry, Result};
use bytemuck::Pod;
use parking_lot::Mutex;
use std::fmt;
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

/// An error, with the buffers of the work that it stopped.
#[derive(thiserror::Error)]
#[error("{error}")]
pub struct Failure<B> {
    /// What went wrong.
    pub error: Error,
    /// The buffers, which nothing uses any more.
    pub buffers: Box<B>,
}

impl<B> fmt::Debug for Failure<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<B> From<Failure<B>> for Error {
    fn from(failure: Failure<B>) -> Self {
        failure.error
    }
}

/// The lanes that have not ended yet, and whom to wake when none is left.
struct Watch {
    running: usize,
    waker: Waker,
}

/// Work in flight that owns the buffers `B`. Poll it, [`wait`](Self::wait) for it, or `.await` it on any
/// executor.
///
/// Dropping it waits. Forgetting it leaks the buffers, so they are never freed under the GPU.
#[must_use = "dropping this waits for the work, and loses its result"]
pub struct Pending<B> {
    /// A leaked `Box`, which the queue borrows. `None` once it is handed back.
    buffers: Option<NonNull<B>>,
    queue: Result<Queue<'static>>,
    queued: Result<()>,
    watch: Option<Arc<Mutex<Watch>>>,
}

// SAFETY: the pointer is an owned `Box<B>`, and everything else is `Send`.
unsafe impl<B: Send> Send for Pending<B> {}
impl<B> Unpin for Pending<B> {}

impl Ferry {
    /// Moves `buffers` into a new queue, which `work` fills, and returns without waiting.
    ///
    /// ```
    /// # let ferry = cuferry::Ferry::cpu();
    /// let buffers = (vec![3u8; 100], ferry.device::<u8>(&[100])?);
    /// let pending = ferry.start(buffers, |queue, (host, device)| queue.copy(&*host, device));
    /// let (host, device) = pending.wait()?;
    /// assert_eq!(ferry.to_vec(&device)?, host);
    /// # Ok::<(), cuferry::Error>(())
    /// ```
    pub fn start<B: Send + 'static>(
        &self,
        buffers: B,
        work: impl for<'a> FnOnce(&Queue<'a>, &'a mut B) -> Result<()>,
    ) -> Pending<B> {
        let mut buffers = NonNull::from(Box::leak(Box::new(buffers)));
        let queue = self.take_lane().map(|lane| Queue::first(self, lane));
        let mut pending = Pending { buffers: Some(buffers), queue, queued: Ok(()), watch: None };
        pending.queued = pending.queue.as_ref().map_err(Clone::clone).and_then(|queue| {
            // SAFETY: `work` takes any lifetime, so only the queue can keep this borrow, and `Pending`
            // waits for the queue before it touches the buffers again.
            Error::catch(
                || "the closure that fills the queue".into(),
                || work(queue, unsafe { buffers.as_mut() }),
            )
        });
        pending
    }

    /// Starts a copy from one whole buffer to another, and returns without waiting.
    pub fn start_copy<T: Pod + Send>(
        &self,
        src: Buffer<T>,
        dst: Buffer<T>,
    ) -> Pending<(Buffer<T>, Buffer<T>)> {
        self.start((src, dst), |queue, (src, dst)| queue.copy(&*src, dst))
    }
}

impl<B> Pending<B> {
    fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.queue.iter().flat_map(Queue::lanes)
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> bool {
        self.lanes().all(Lane::is_done)
    }

    /// Waits, and hands the buffers back.
    pub fn wait(mut self) -> Result<B, Failure<B>> {
        self.finish().expect("the buffers are handed back only once")
    }

    fn finish(&mut self) -> Option<Result<B, Failure<B>>> {
        let waited = self.queue.as_ref().map_or(Ok(()), Queue::wait_for_scope);
        // SAFETY: the pointer came from a `Box`, and the work that borrowed it has ended.
        let buffers = unsafe { Box::from_raw(self.buffers.take()?.as_ptr()) };
        Some(match self.queued.clone().and(waited) {
            Ok(()) => Ok(*buffers),
            Err(error) => Err(Failure { error, buffers }),
        })
    }

    fn start_watching(&self, waker: &Waker) -> Arc<Mutex<Watch>> {
        let watch = Arc::new(Mutex::new(Watch { running: self.lanes().count(), waker: waker.clone() }));
        for lane in self.lanes() {
            let watch = watch.clone();
            lane.notify(move || {
                let mut watch = watch.lock();
                watch.running -= 1;
                let waker = (watch.running == 0).then(|| watch.waker.clone());
                drop(watch);
                waker.into_iter().for_each(Waker::wake);
            });
        }
        watch
    }
}

impl<B> Future for Pending<B> {
    type Output = Result<B, Failure<B>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if self.watch.is_none() && !self.is_done() {
            self.watch = Some(self.start_watching(context.waker()));
        }
        if let Some(mut watch) =
            self.watch.as_ref().map(|watch| watch.lock()).filter(|watch| watch.running > 0)
        {
            watch.waker.clone_from(context.waker());
            return Poll::Pending;
        }
        Poll::Ready(self.finish().expect("a finished future is not polled again"))
    }
}

impl<B> Drop for Pending<B> {
    fn drop(&mut self) {
        self.finish();
    }
}
