//! Tells what this process made from what it inherited through `fork`.
//!
//! A child has its parent's memory, but none of its threads and no use of its CUDA context, and any lock may
//! have been held at the moment of the fork. So whatever is inherited refuses to work, and leaks when it is
//! dropped. Both are decided before a lock is touched.

use super::error::{Error, Result};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};

/// The forks between the first process and this one.
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// The process in which something was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(u32);

impl Default for Process {
    /// This process.
    fn default() -> Self {
        count_forks();
        Self(GENERATION.load(Ordering::Relaxed))
    }
}

impl Process {
    /// Whether this is an ancestor rather than the running process.
    #[inline]
    pub fn is_inherited(self) -> bool {
        self.0 != GENERATION.load(Ordering::Relaxed)
    }

    /// Refuses an ancestor's things.
    pub fn check(self) -> Result<()> {
        if self.is_inherited() { Err(Error::Forked) } else { Ok(()) }
    }
}

#[cfg(target_os = "linux")]
fn count_forks() {
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Ordering::Relaxed);
    }
    static INSTALLED: std::sync::Once = std::sync::Once::new();
    // SAFETY: the handler only changes an atomic, which a new child may do.
    INSTALLED.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

#[cfg(not(target_os = "linux"))]
fn count_forks() {}

/// A static value that starts afresh in each child.
pub struct PerProcess<T> {
    current: AtomicPtr<(Process, T)>,
    shared_between_threads: PhantomData<T>,
}

impl<T: Default + Send + Sync> PerProcess<T> {
    pub const fn new() -> Self {
        Self { current: AtomicPtr::new(std::ptr::null_mut()), shared_between_threads: PhantomData }
    }

    pub fn get(&self) -> &T {
        loop {
            let seen = self.current.load(Ordering::Acquire);
            // SAFETY: the pointer is null, or a box that was stored below and is never freed.
            if let Some((_, value)) = unsafe { seen.as_ref() }.filter(|(maker, _)| !maker.is_inherited()) {
                return value;
            }
            let fresh = Box::into_raw(Box::<(Process, T)>::default());
            if self.current.compare_exchange(seen, fresh, Ordering::AcqRel, Ordering::Acquire).is_err() {
                // SAFETY: another thread stored its box first, so nobody has seen this one.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}
