//! Points in a queue, which the host, a task or another queue can wait for.

use crate::backend::stream::Mark;
use crate::base::error::Result;
use crate::base::fork::Process;
use crate::base::threads::wakeup::Wakeup;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

/// What recording an event gave.
pub(super) struct Recorded {
    /// `None` if the work before it has ended.
    pub mark: Option<Arc<dyn Mark>>,
    /// Whether the queue had failed by then. Its earlier steps may still be running.
    pub outcome: Result<()>,
}

/// A point in a queue, which the host or another queue can wait for. See [`Queue::record`](crate::Queue::record).
///
/// It is also a future, with the result of [`wait`](Self::wait), and no core spins while a task awaits it.
///
/// ```
/// # futures_lite::future::block_on(async {
/// # let ferry = cuferry::Ferry::cpu();
/// let mut uploaded = None;
/// let pending = ferry.start((vec![1u8; 64], ferry.device::<u8>(&[64])?), |queue, (host, device)| {
///     queue.copy(&*host, device)?;
///     queue.record().map(|event| uploaded = Some(event))
/// });
/// uploaded.unwrap().await?;
/// assert_eq!(ferry.to_vec(&pending.await?.1)?, [1; 64]);
/// # Ok::<(), cuferry::Error>(())
/// # }).unwrap();
/// ```
pub struct Event {
    wakeup: Wakeup,
    /// Empty until the steps before it are on the stream.
    pub(super) recorded: Arc<OnceLock<Recorded>>,
    pub(super) process: Process,
}

impl Clone for Event {
    fn clone(&self) -> Self {
        Self { wakeup: Wakeup::default(), recorded: self.recorded.clone(), process: self.process }
    }
}

impl Future for Event {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        if !self.is_reached() {
            let event = self.clone();
            ready!(self.wakeup.poll(context.waker(), || move || event.is_reached()));
        }
        Poll::Ready(self.wait())
    }
}

impl Event {
    /// An event that its maker must record. Until then, every wait for it blocks.
    pub(super) fn unrecorded() -> Self {
        Self { wakeup: Wakeup::default(), recorded: Arc::default(), process: Process::default() }
    }

    #[cfg(feature = "cudarc")]
    pub(crate) fn at(mark: Arc<dyn Mark>) -> Self {
        Self {
            recorded: Arc::new(Recorded { mark: Some(mark), outcome: Ok(()) }.into()),
            ..Self::unrecorded()
        }
    }

    /// Whether the work before the event has ended, well or badly.
    pub fn is_reached(&self) -> bool {
        let has_ended = |recorded: &Recorded| recorded.mark.as_ref().is_none_or(|mark| mark.has_ended());
        self.process.is_inherited() || self.recorded.get().is_some_and(has_ended)
    }

    /// Waits for the work before the event.
    ///
    /// # Errors
    /// If that work failed. A bad index on the device is reported only by its queue's own wait.
    pub fn wait(&self) -> Result<()> {
        self.process.check()?;
        let Recorded { mark, outcome } = self.recorded.wait();
        let ended = mark.as_ref().map_or(Ok(()), |mark| mark.wait());
        outcome.clone().and(ended)
    }
}
