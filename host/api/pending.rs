//! Work in flight that owns its buffers, and hands them back.

use super::ferry::Ferry;
use super::queue::Queue;
use crate::backend::device::Priority;
use crate::base::error::{Error, Result};
use crate::base::threads::errands::DESTRUCTORS;
use crate::base::threads::timer;
use crate::base::threads::wakeup::Wakeup;
use crate::exec::executor::Executor;
use crate::exec::timeline::StreamUse;
use crate::memory::buffer::Buffer;
use bytemuck::Pod;
use std::fmt;
use std::pin::Pin;
use std::ptr::NonNull;
use std::task::{Context, Poll, ready};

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

/// A queue, and the buffers that it borrows. Dropping this waits for the one, and then drops the other.
struct Work<B> {
    /// A leaked `Box`. `None` once it is handed back.
    buffers: Option<NonNull<B>>,
    queue: Result<Queue<'static>>,
    queued: Result<()>,
}

// SAFETY: the pointer is an owned `Box<B>`, and everything else is `Send`.
unsafe impl<B: Send> Send for Work<B> {}

impl<B> Work<B> {
    fn executors(&self) -> impl Iterator<Item = &Executor> {
        self.queue.iter().flat_map(Queue::executors)
    }

    fn is_done(&self) -> bool {
        self.executors().all(Executor::is_done)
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
}

impl<B: Send + 'static> Work<B> {
    /// Has it dropped on another thread once it has ended, since the buffers' destructors are the caller's code.
    fn abandon(self) {
        let mut work = Some(self);
        timer::watch(move || {
            work.take_if(|work| work.is_done()).into_iter().for_each(|ended| DESTRUCTORS.run(|| drop(ended)));
            work.is_none()
        });
    }
}

impl<B> Drop for Work<B> {
    fn drop(&mut self) {
        self.finish();
    }
}

/// Work in flight that owns the buffers `B`. Poll it, [`wait`](Self::wait) for it, or `.await` it on any
/// executor. No core spins while a task awaits it.
///
/// Dropping it returns at once, as a timeout needs. The work goes on, and the buffers are dropped on another
/// thread once it has ended; a failure is then reported to nobody. Forgetting it leaks the buffers, so they are
/// never freed under the GPU.
#[must_use = "dropping this loses the buffers and the result"]
pub struct Pending<B> {
    wakeup: Wakeup,
    /// `None` once the buffers are handed back.
    work: Option<Work<B>>,
    /// [`Work::abandon`], whose bounds a destructor cannot ask for.
    abandon: fn(Work<B>),
}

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
        self.start_with(self.executor(Priority::Normal, true), buffers, work)
    }

    pub(super) fn start_with<B: Send + 'static>(
        &self,
        executor: Result<Executor>,
        buffers: B,
        work: impl for<'a> FnOnce(&Queue<'a>, &'a mut B) -> Result<()>,
    ) -> Pending<B> {
        let mut buffers = NonNull::from(Box::leak(Box::new(buffers)));
        let queue = executor.map(|executor| Queue::first(self, executor));
        let mut started = Work { buffers: Some(buffers), queue, queued: Ok(()) };
        started.queued = started.queue.as_ref().map_err(Clone::clone).and_then(|queue| {
            // SAFETY: `work` takes any lifetime, so only the queue can keep this borrow, and `Work`
            // waits for the queue before it touches the buffers again.
            Error::catch(
                || "the closure that fills the queue".into(),
                || work(queue, unsafe { buffers.as_mut() }),
            )
        });
        let timelines = started.executors().map(|executor| &executor.timeline);
        timelines
            .filter(|timeline| timeline.stream_use == StreamUse::Visited)
            .for_each(|timeline| timeline.leave());
        Pending { wakeup: Wakeup::default(), work: Some(started), abandon: Work::abandon }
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
    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> bool {
        self.work.as_ref().is_none_or(Work::is_done)
    }

    /// Waits, and hands the buffers back.
    ///
    /// # Errors
    /// The first failure, with the buffers.
    pub fn wait(mut self) -> Result<B, Failure<B>> {
        self.finish()
    }

    fn finish(&mut self) -> Result<B, Failure<B>> {
        self.wakeup = Wakeup::default();
        self.work.take().and_then(|mut work| work.finish()).expect("the buffers are handed back only once")
    }
}

impl<B> Future for Pending<B> {
    type Output = Result<B, Failure<B>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let Self { wakeup, work: Some(work), .. } = &mut *self
            && !work.is_done()
        {
            ready!(wakeup.poll(context.waker(), || {
                let executors: Vec<_> = work.executors().cloned().collect();
                move || executors.iter().all(Executor::is_done)
            }));
        }
        Poll::Ready(self.finish())
    }
}

impl<B> Drop for Pending<B> {
    fn drop(&mut self) {
        self.wakeup = Wakeup::default();
        self.work.take().filter(|work| !work.is_done()).into_iter().for_each(self.abandon);
    }
}
