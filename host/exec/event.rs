//! Points in a queue, which the host or another queue can wait for.

use crate::backend::stream::Mark;
use crate::base::error::Result;
use crate::base::fork::Process;
use std::sync::{Arc, OnceLock};

/// What recording an event gave.
pub(super) struct Recorded {
    /// `None` if the work before it had to be waited for instead.
    pub mark: Option<Arc<dyn Mark>>,
    /// Whether the queue had failed by then. Its earlier steps may still be running.
    pub outcome: Result<()>,
}

/// A point in a queue, which another can wait for. See [`Queue::record`](crate::Queue::record).
#[derive(Clone)]
pub struct Event {
    /// Empty until the steps before it are on the stream.
    pub(super) recorded: Arc<OnceLock<Recorded>>,
    pub(super) process: Process,
}

impl Event {
    /// An event that its maker must record. Until then, every wait for it blocks.
    pub(super) fn unrecorded() -> Self {
        Self { recorded: Arc::default(), process: Process::default() }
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
