//! Lends the process's helper threads to a caller that does the work itself as well.
//!
//! A rayon scope would wait for every helper to wake, and then put the caller to sleep. Both take longer
//! than a small copy, so here a helper that arrives after the work is gone is simply not waited for.

use crate::base::fork::PerProcess;
use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder, Yield};
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// The bit of `SharedWork::inside` that turns helpers away.
const CLOSED: usize = 1 << (usize::BITS - 1);

/// The caller spins for this long for the last helpers. One that takes longer has lost its core.
const CLOSING_SPIN: Duration = Duration::from_micros(200);

#[derive(Default)]
struct Helpers {
    /// As many threads as the largest crew has needed.
    pool: Option<Arc<ThreadPool>>,
    last_work: Option<Instant>,
}

static HELPERS: PerProcess<Mutex<Helpers>> = PerProcess::new();

/// One user's share of the helpers.
#[derive(Clone, Copy)]
pub struct Crew {
    threads: usize,
    /// How long a helper looks for more work before it lets rayon put it to sleep.
    linger: Duration,
}

struct SharedWork {
    /// Valid only for a helper that is counted in `inside`.
    work: *const (dyn Fn() -> Leaving + Sync),
    inside: AtomicUsize,
    /// The helpers that have been called, and have not left yet.
    called: AtomicUsize,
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
        let mut gave_up = false;
        if self.inside.fetch_update(Ordering::Acquire, Ordering::Relaxed, enter).is_ok() {
            // SAFETY: `Help` keeps the closure's frame alive while this helper is counted.
            match catch_unwind(AssertUnwindSafe(|| unsafe { (*self.work)() })) {
                Ok(leaving) => gave_up = leaving == Leaving::Idle,
                Err(_) => self.panicked.store(true, Ordering::Relaxed),
            }
            self.inside.fetch_sub(1, Ordering::Release);
        }
        self.called.fetch_sub(1, Ordering::Relaxed);
        if !gave_up {
            linger(self.linger);
        }
    }
}

/// Why a helper leaves some work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leaving {
    /// All of it is taken. The helper stays awake for a while, since more may follow.
    Done,
    /// It has had too little to do, and goes to sleep.
    Idle,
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

/// The caller's hold on the helpers of one piece of work. Dropping it waits for those that are at work.
pub struct Help(Option<(Arc<ThreadPool>, Arc<SharedWork>)>);

impl Help {
    /// Calls more helpers, until `wanted` are at work or on their way.
    pub fn call(&self, wanted: usize) {
        let Some((pool, job)) = &self.0 else { return };
        let missing = wanted.saturating_sub(job.called.load(Ordering::Relaxed));
        if missing > 0 {
            job.called.fetch_add(missing, Ordering::Relaxed);
            let job = job.clone();
            pool.spawn(move || job.help(1, missing));
        }
    }

    /// The helpers that are at work.
    pub fn present(&self) -> usize {
        self.0.as_ref().map_or(0, |(_, job)| job.inside.load(Ordering::Relaxed))
    }

    /// Whether a helper has panicked, and so left its part undone.
    pub fn has_failed(&self) -> bool {
        self.0.as_ref().is_some_and(|(_, job)| job.panicked.load(Ordering::Relaxed))
    }
}

impl Drop for Help {
    fn drop(&mut self) {
        let Some((_, job)) = &self.0 else { return };
        job.inside.fetch_or(CLOSED, Ordering::Relaxed);
        let since = Instant::now();
        while job.inside.load(Ordering::Acquire) != CLOSED {
            // Yielding would give a busy neighbour the core for milliseconds; a short sleep does not.
            if since.elapsed() < CLOSING_SPIN {
                std::hint::spin_loop()
            } else {
                std::thread::sleep(Duration::from_micros(1))
            }
        }
        assert!(!self.has_failed() || std::thread::panicking(), "a helper thread panicked");
    }
}

impl Crew {
    /// A crew of `threads` threads, the caller included. They start on first use.
    pub fn new(threads: usize, linger: Duration) -> Self {
        Self { threads: threads.max(1), linger }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Notes that there is work which helpers could share.
    pub fn note_work(&self) {
        HELPERS.get().lock().last_work = Some(Instant::now());
    }

    /// Whether helpers would shorten work that takes one thread `alone`: it is longer than their `waking`,
    /// or such work comes so often that they stay awake.
    pub fn is_worth_calling(&self, alone: Duration, waking: Duration) -> bool {
        alone > waking
            || HELPERS.get().lock().last_work.is_some_and(|last| last.elapsed() < waking + self.linger)
    }

    /// The helpers' threads, unless the system has none to give.
    fn pool(&self) -> Option<Arc<ThreadPool>> {
        let (pool, needed) = (&mut HELPERS.get().lock().pool, self.threads - 1);
        if pool.as_ref().is_none_or(|pool| pool.current_num_threads() < needed) {
            let larger = ThreadPoolBuilder::new().num_threads(needed).thread_name(|_| "cuferry-crew".into());
            *pool = larger.build().map(Arc::new).ok().or(pool.take());
        }
        pool.clone()
    }

    /// Calls `lead` here, and `work` on other threads, up to `threads` in all. `lead` must be able to finish
    /// the whole task alone.
    pub fn run<R>(
        &self,
        threads: usize,
        work: &(dyn Fn() -> Leaving + Sync),
        lead: impl FnOnce(&Help) -> R,
    ) -> R {
        let helpers = threads.min(self.threads).saturating_sub(1);
        // SAFETY: only the lifetime changes, and `help` outwaits every use of the pointer.
        let work = unsafe {
            std::mem::transmute::<&(dyn Fn() -> Leaving + Sync), *const (dyn Fn() -> Leaving + Sync)>(work)
        };
        let help = Help((helpers > 0).then(|| self.pool()).flatten().map(|pool| {
            let (inside, called, panicked) = Default::default();
            (pool, Arc::new(SharedWork { work, inside, called, panicked, linger: self.linger }))
        }));
        help.call(helpers);
        lead(&help)
    }

    /// Calls `each` once for every number below `count`, on as many threads as there is work for.
    pub fn for_each(&self, count: usize, each: impl Fn(usize) + Sync) {
        let next = AtomicUsize::new(0);
        let work = || {
            let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            numbers.take_while(|&number| number < count).for_each(&each);
            Leaving::Done
        };
        self.run(count, &work, |_| work());
    }
}
