//! System-scope flags, and the deadline that every wait takes.

use crate::arch;

/// A wait reached its deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedOut;

/// A moment on the clock of the side that made it.
#[derive(Clone, Copy, Debug)]
pub struct Deadline(u64);

impl Deadline {
    /// So many nanoseconds from now.
    #[inline(always)]
    pub fn after(nanos: u64) -> Self {
        Self(arch::now_nanos().saturating_add(nanos))
    }

    /// Whether the moment has come.
    #[inline(always)]
    pub fn passed(self) -> bool {
        arch::now_nanos() >= self.0
    }

    /// Calls `poll` until it gives a value.
    ///
    /// # Errors
    /// If the deadline passes first. `poll` always gets one try after that.
    #[inline(always)]
    pub fn wait<T>(self, mut poll: impl FnMut() -> Option<T>) -> Result<T, TimedOut> {
        let mut late = false;
        loop {
            if let Some(value) = poll() {
                return Ok(value);
            }
            if late {
                return Err(TimedOut);
            }
            late = self.passed();
            arch::pause();
        }
    }
}

/// A counter in mapped host memory that one side raises and the other waits on.
///
/// Whoever sees a value also sees what the raising thread wrote before it. To publish a whole block's
/// writes, put [`arch::sync_block`] before one thread's [`raise`](Self::raise). Only one side may write
/// a flag, because read-modify-write operations are not atomic across PCIe.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Flag(usize);

impl Flag {
    /// The flag in the `u64` at `address`.
    ///
    /// # Safety
    /// Whenever the flag is used, that `u64` is aligned, valid where it is used, and only accessed
    /// atomically.
    #[inline(always)]
    pub unsafe fn from_raw(address: usize) -> Self {
        Self(address)
    }

    /// The current value, with acquire ordering.
    #[inline(always)]
    pub fn get(self) -> u64 {
        // SAFETY: the promise made to `from_raw`.
        unsafe { arch::load_acquire(self.0) }
    }

    /// Sets the value, with release ordering.
    #[inline(always)]
    pub fn raise(self, value: u64) {
        // SAFETY: the promise made to `from_raw`.
        unsafe { arch::store_release(self.0, value) }
    }

    /// Waits until the value is at least `value`, and returns it.
    ///
    /// # Errors
    /// If the deadline passes first.
    #[inline(always)]
    pub fn wait(self, value: u64, deadline: Deadline) -> Result<u64, TimedOut> {
        deadline.wait(|| Some(self.get()).filter(|&seen| seen >= value))
    }
}
