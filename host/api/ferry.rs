//! The library's entry point: one device.

use crate::backend::device::{ContextId, Priority};
use crate::backend::info::DeviceInfo;
use crate::base::error::{Error, Result};
use crate::base::terms::Memory;
use crate::exec::blocking::{Line, Lines};
use crate::exec::engine::Engine;
use crate::exec::executor::Executor;
use crate::exec::resources::Resources;
use crate::exec::timeline::Timeline;
use crate::layout::request::Request;
use crate::memory::describe::describe;
use crate::memory::given::Operand;
use crate::memory::pool::Usage;
use crate::plan::profile::Profile;
use std::sync::Arc;

struct Inner {
    lines: Lines,
    engine: Arc<Engine>,
    profile_fault: Option<Error>,
}

/// One device, and the way to move data to, from and within it. Clones share it, also between threads.
///
/// ```
/// # let ferry = cuferry::Ferry::cpu();
/// let field = ferry.device::<f32>(&[64, 64, 64])?;
/// let mut face = ferry.pinned::<f32>(&[64, 64])?;
/// ferry.copy(field.view().index(2, 1)?, &mut face)?;
/// assert_eq!(face.as_slice()?, [0.0; 64 * 64]);
/// # Ok::<(), cuferry::Error>(())
/// ```
#[derive(Clone)]
pub struct Ferry(Arc<Inner>);

impl Ferry {
    pub(super) fn new(engine: Engine, profile_fault: Option<Error>) -> Self {
        Self(Arc::new(Inner { lines: Lines::default(), engine: Arc::new(engine), profile_fault }))
    }

    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    pub(super) fn resources(&self) -> &Resources {
        &self.0.engine.resources
    }

    pub(super) fn context(&self) -> ContextId {
        self.resources().backend.context()
    }

    /// An executor for a new queue. See [`Timeline::new`].
    pub(super) fn executor(&self, priority: Priority, may_share: bool) -> Result<Executor> {
        self.resources().process.check()?;
        Ok(Executor::new(Timeline::new(self.engine(), priority, may_share)))
    }

    /// Gives `work` what a blocking call runs on.
    #[inline]
    pub(super) fn with_line<T>(&self, work: impl FnOnce(&Line) -> Result<T>) -> Result<T> {
        self.0.lines.with(self.engine(), work)
    }

    /// Checks and simplifies a copy, which is `None` if it is empty.
    ///
    /// # Safety
    /// The operands' borrows are still in force.
    pub(super) unsafe fn describe(&self, operands: [&Operand; 2]) -> Result<Option<Request>> {
        self.resources().process.check()?;
        // SAFETY: the caller still borrows the operands, so their index lists can be read.
        unsafe { describe(operands, self.context()) }
    }

    /// Describes the device.
    pub fn info(&self) -> &DeviceInfo {
        self.resources().backend.info()
    }

    /// The numbers behind [`Route::Auto`](crate::Route::Auto).
    pub fn profile(&self) -> &Profile {
        &self.resources().profile
    }

    /// Why a stored profile was passed over for the built-in one, if one was.
    pub fn profile_fault(&self) -> Option<&Error> {
        self.0.profile_fault.as_ref()
    }

    /// The bytes held of one kind of memory. Registered memory and `Vec`s are the caller's, and do not count.
    pub fn usage(&self, memory: Memory) -> Usage {
        self.resources().pools.of(memory).map(|pool| pool.usage()).unwrap_or_default()
    }

    /// Frees the memory and streams that are kept for reuse. This may wait for running kernels.
    pub fn trim(&self) {
        if !self.resources().process.is_inherited() {
            self.0.lines.clear();
            self.engine().trim();
        }
    }
}

impl std::fmt::Debug for Ferry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Ferry({})", self.info().name)
    }
}
