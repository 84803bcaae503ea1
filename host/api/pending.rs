//! Work in flight that owns its buffers, and hands them back.

use super::ferry::Ferry;
use super::queue::Queue;
use super::reaper::{self, Detached};
use crate::base::error::{Error, Result};
use crate::base::threads::spare;
use crate::exec::executor::Executor;
use crate::exec::timeline::StreamUse;
use crate::memory::buffer::Buffer;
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

/// Whom to wake when the work has ended. The watcher takes it out then.
type Sleeper = Arc<Mutex<Option<Waker>>>;

/// Work in flight that owns the buffers `B`. Poll it, [`wait`](Self::wait) for it, or `.await` it on any
/// executor.
///
/// Dropping it waits, unless it is [detached](Self::detach). Forgetting it leaks the buffers, so they are
/// never freed under the GPU.
#[must_use = "dropping this waits for the work, and loses its result"]
pub struct Pending<B> {
    /// A leaked `Box`, which the queue borrows. `None` once it is handed back.
    buffers: Option<NonNull<B>>,
    queue: Result<Queue<'static>>,
    queued: Result<()>,
    sleeper: Option<Sleeper>,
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
        self.start_with(self.take_executor(), buffers, work)
    }

    pub(super) fn start_with<B: Send + 'static>(
        &self,
        executor: Result<Arc<Executor>>,
        buffers: B,
        work: impl for<'a> FnOnce(&Queue<'a>, &'a mut B) -> Result<()>,
    ) -> Pending<B> {
        let mut buffers = NonNull::from(Box::leak(Box::new(buffers)));
        let queue = executor.map(|executor| Queue::first(self, executor));
        let mut pending = Pending { buffers: Some(buffers), queue, queued: Ok(()), sleeper: None };
        pending.queued = pending.queue.as_ref().map_err(Clone::clone).and_then(|queue| {
            // SAFETY: `work` takes any lifetime, so only the queue can keep this borrow, and `Pending`
            // waits for the queue before it touches the buffers again.
            Error::catch(
                || "the closure that fills the queue".into(),
                || work(queue, unsafe { buffers.as_mut() }),
            )
        });
        let timelines = pending.executors().filter_map(|executor| {
            (executor.timeline.stream_use == StreamUse::Visited).then(|| executor.caught_up().ok())?
        });
        timelines.for_each(|timeline| timeline.leave());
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
    fn executors(&self) -> impl Iterator<Item = &Arc<Executor>> {
        self.queue.iter().flat_map(Queue::executors)
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> bool {
        self.executors().all(|executor| executor.is_done())
    }

    /// Waits, and hands the buffers back.
    ///
    /// # Errors
    /// The first failure, with the buffers.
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

    /// Has a thread wait for the work and then wake the task, unless the system has none to give.
    ///
    /// A waker is the caller's code, and may poll the task there and then. So that thread is none of the
    /// executors', and has let go of them by then.
    fn start_watching(&self, waker: &Waker) -> Option<Sleeper> {
        let sleeper = Arc::new(Mutex::new(Some(waker.clone())));
        let (executors, woken): (Vec<_>, _) = (self.executors().cloned().collect(), sleeper.clone());
        let watch = move || {
            // Each executor remembers its failure.
            executors.into_iter().for_each(|executor| drop(executor.wait()));
            let waker = woken.lock().take();
            waker.into_iter().for_each(Waker::wake);
        };
        spare::run(watch).then_some(sleeper)
    }
}

impl<B: Send + 'static> Pending<B> {
    /// Lets the work go on unwatched, and returns at once. The buffers are dropped on another thread, about
    /// a millisecond after it has ended. A failure is then reported to nobody.
    pub fn detach(self) {
        reaper::adopt(Box::new(self));
    }
}

impl<B: Send> Detached for Pending<B> {
    fn has_ended(&self) -> bool {
        self.is_done()
    }
}

impl<B> Future for Pending<B> {
    type Output = Result<B, Failure<B>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if !self.is_done() {
            if self.sleeper.is_none() {
                self.sleeper = self.start_watching(context.waker());
            }
            // Cloning and dropping a waker are the caller's code too, so both happen outside the lock.
            let mut waker = context.waker().clone();
            let swap = |sleeper: &Sleeper| sleeper.lock().as_mut().map(|old| std::mem::swap(old, &mut waker));
            if self.sleeper.as_ref().and_then(swap).is_some() {
                return Poll::Pending;
            }
        }
        Poll::Ready(self.finish().expect("a finished future is not polled again"))
    }
}

impl<B> Drop for Pending<B> {
    fn drop(&mut self) {
        self.finish();
    }
}
