//! Streams, points in them, and what it takes to know that their work has ended.

use super::op::Op;
use super::status::is_sticky;
use crate::base::error::Result;
use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

/// The pause before a wait that the driver refused is tried again.
const RETRY: Duration = Duration::from_micros(200);

/// Work that can be waited for.
///
/// The driver can refuse a wait while the work runs on, so only success or a sticky error counts as its end.
pub trait Progress: Send + Sync {
    /// One wait through the driver.
    fn try_wait(&self) -> Result<()>;

    /// Asks the driver once whether the work is done. That also makes it start work that it holds back.
    fn query(&self) -> Result<bool>;

    /// Waits until the work has ended. Even after an error, none of it touches memory any more.
    fn wait(&self) -> Result<()> {
        loop {
            match self.try_wait() {
                Err(error) if !is_sticky(&error) => std::thread::sleep(RETRY),
                ended => return ended,
            }
        }
    }

    /// Whether the work has ended, well or badly.
    fn has_ended(&self) -> bool {
        self.query().unwrap_or_else(|error| is_sticky(&error))
    }

    /// The error that ended the work, if one has.
    fn fault(&self) -> Result<()> {
        self.query().err().filter(is_sticky).map_or(Ok(()), Err)
    }
}

/// A point in a stream. Its work is all that was submitted before it.
pub trait Mark: Any + Progress {
    /// The time since `start`, if both are from [`Stream::record_time`] and have been reached.
    fn since(&self, start: &dyn Mark) -> Option<Duration>;
}

/// A `CUstream` as other libraries pass it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawStream(pub usize);

impl RawStream {
    pub const DEFAULT: Self = Self(0);
    /// `CU_STREAM_PER_THREAD`, which names another stream on each thread.
    pub const PER_THREAD: Self = Self(2);
}

pub trait Stream: Progress {
    /// # Safety
    /// Everything that `op` names stays valid, and free of conflicting accesses, until it has run. A
    /// launch's parameter has the kernel's type.
    unsafe fn submit(&self, op: &Op) -> Result<()>;

    fn record(&self) -> Result<Arc<dyn Mark>>;

    /// A mark that also notes when it is reached, which takes the device a little longer.
    fn record_time(&self) -> Result<Arc<dyn Mark>>;

    /// Makes later work wait for `mark`, which may be another back end's.
    fn follow(&self, mark: &Arc<dyn Mark>) -> Result<()>;

    /// Refuses a stream on which work would not run now and in this context: one that is capturing a graph,
    /// or is another context's. The driver would take copies on either.
    fn check_usable(&self) -> Result<()>;

    /// The second half of that, for a stream that is known not to capture.
    fn check_context(&self) -> Result<()> {
        Ok(())
    }

    /// Whether work that is put here goes into a graph.
    #[cfg(feature = "dlpack")]
    fn is_capturing(&self) -> bool {
        false
    }

    /// Has `kept` dropped on another thread once the graph that is being captured, and all made from it, are gone.
    #[cfg(feature = "dlpack")]
    fn give_to_graph(&self, _kept: Box<dyn Send>) -> Result<()> {
        unreachable!("only a stream that is capturing is asked to")
    }

    /// The driver's handle, if there is a driver.
    fn raw(&self) -> Option<RawStream>;

    /// Submits some steps, and waits for them even after a failure.
    ///
    /// # Safety
    /// As [`submit`](Self::submit), for the length of the call.
    unsafe fn run(&self, ops: &[Op]) -> Result<()> {
        // SAFETY: the caller keeps the memory until this returns, which is after the wait.
        ops.iter().try_for_each(|op| unsafe { self.submit(op) }).and(self.wait())
    }
}
