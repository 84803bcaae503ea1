//! Lends a rayon pool's threads to a caller that does the work itself as well.
//!
//! A rayon scope would wait for every helper to wake, and then put the caller to sleep. Both take longer
//! than a small copy, so here a helper that arrives after the work is gone is simply not waited for.

use crate::base::fork::Process;
use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder, Yield};
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// The bit of `SharedWork::inside` that turns helpers away.
const CLOSED: usize = 1 << (usize::BITS - 1);

pub struct Crew {
    threads: usize,
    /// How long a helper looks for more work before it lets rayon put it to sleep.
    linger: Duration,
    pool: OnceLock<Option<ThreadPool>>,
    last_asked: Mutex<Option<Instant>>,
    process: Process,
}

struct SharedWork {
    /// Valid only for a helper that is counted in `inside`.
    work: *const (dyn Fn(bool) + Sync),
    inside: AtomicUsize,
    panicked: AtomicBool,
    linger: Duration,
}

// SAFETY: `work` points to a `Sync` closure, and the other fields are atomics.
unsafe impl Send for SharedWork {}
// SAFETY: as for `Send`.
unsafe impl Sync for SharedWork {}

impl SharedWork {
    /// Works as helper `number` of `1..=helpers`, after waking two more.
    fn help(self: Arc<Self>, number: usize, helpers: usize) {
        // Waking a thread is slow, so it is done where the caller does not wait for it.
        for next in
            (2 * number..=helpers).take(2).filter(|_| self.inside.load(Ordering::Relaxed) & CLOSED == 0)
        {
            let job = self.clone();
            rayon::spawn(move || job.help(next, helpers));
        }
        let enter = |inside: usize| (inside & CLOSED == 0).then_some(inside + 1);
        if self.inside.fetch_update(Ordering::Acquire, Ordering::Relaxed, enter).is_ok() {
            // SAFETY: `Closing` keeps the closure's frame alive while this helper is counted.
            if catch_unwind(AssertUnwindSafe(|| unsafe { (*self.work)(false) })).is_err() {
                self.panicked.store(true, Ordering::Relaxed);
            }
            self.inside.fetch_sub(1, Ordering::Release);
        }
        linger(self.linger);
    }
}

fn linger(patience: Duration) {
    thread_local!(static LINGERING: Cell<bool> = const { Cell::new(false) });
    if LINGERING.replace(true) {
        return;
    }
    let mut since = Instant::now();
    while since.elapsed() < patience {
        match rayon::yield_now() {
            Some(Yield::Executed) => since = Instant::now(),
            _ => std::thread::yield_now(),
        }
    }
    LINGERING.set(false);
}

/// Waits for the helpers that are at work, also when the caller's share panics.
struct Closing<'a>(&'a SharedWork);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        self.0.inside.fetch_or(CLOSED, Ordering::Relaxed);
        while self.0.inside.load(Ordering::Acquire) != CLOSED {
            std::thread::yield_now();
        }
    }
}

impl Crew {
    /// A crew of `threads` threads, the caller included. They start on first use.
    pub fn new(threads: usize, linger: Duration) -> Self {
        let (pool, last_asked, process) = Default::default();
        Self { threads: threads.max(1), linger, pool, last_asked, process }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Whether helpers would shorten work that takes one thread `alone`: it is longer than their `waking`,
    /// or it comes so often that they stay awake.
    pub fn is_worth_calling(&self, alone: Duration, waking: Duration) -> bool {
        let now = Instant::now();
        let last = self.last_asked.lock().replace(now);
        alone > waking || last.is_some_and(|last| now.duration_since(last) < waking + self.linger)
    }

    /// Calls `work(true)` here, and `work(false)` on other threads, up to `threads` in all. The call here
    /// must be able to finish the whole task alone.
    pub fn run(&self, threads: usize, work: &(dyn Fn(bool) + Sync)) {
        let helpers = threads.min(self.threads).saturating_sub(1);
        let build = || {
            ThreadPoolBuilder::new()
                .num_threads(self.threads - 1)
                .thread_name(|_| "cuferry-crew".into())
                .build()
        };
        let Some(pool) = (helpers > 0).then(|| self.pool.get_or_init(|| build().ok()).as_ref()).flatten()
        else {
            return work(true);
        };
        // SAFETY: only the lifetime changes, and `Closing` outwaits every use of the pointer.
        let erased =
            unsafe { std::mem::transmute::<&(dyn Fn(bool) + Sync), *const (dyn Fn(bool) + Sync)>(work) };
        let job = Arc::new(SharedWork {
            work: erased,
            inside: AtomicUsize::new(0),
            panicked: AtomicBool::new(false),
            linger: self.linger,
        });
        let closing = Closing(&job);
        let first = job.clone();
        pool.spawn(move || first.help(1, helpers));
        work(true);
        drop(closing);
        assert!(!job.panicked.load(Ordering::Relaxed), "a helper thread panicked");
    }

    /// Calls `each` once for every number below `count`, on as many threads as there is work for.
    pub fn for_each(&self, count: usize, each: impl Fn(usize) + Sync) {
        let next = AtomicUsize::new(0);
        let numbers = || {
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                .take_while(|&number| number < count)
        };
        self.run(count, &|_| numbers().for_each(&each));
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        if self.process.is_inherited() {
            std::mem::forget(self.pool.take());
        }
    }
}
