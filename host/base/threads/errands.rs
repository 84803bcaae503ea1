//! Threads for jobs that may block, which stay few however many jobs there are.
//!
//! A handful start on demand. Beyond those, one is added only while jobs wait and none has begun for a while,
//! which means that every thread is stuck.

use super::timer;
use crate::base::fork::PerProcess;
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

/// A thread that has had nothing to do for this long ends.
const IDLE_LIFE: Duration = Duration::from_secs(10);

/// For the steps of queues that need a CPU thread.
pub static STEPS: Errands = Errands::new("cuferry-step", 8, 64, Duration::from_millis(1));
/// For wakers. They are the user's code, and one may wait for a later one, so there is no limit. These threads
/// hold no work and no lock.
pub static WAKERS: Errands = Errands::new("cuferry-waker", 2, usize::MAX, Duration::from_millis(10));
/// The same for the destructors of users' buffers, which may be slow and must not keep tasks asleep.
pub static DESTRUCTORS: Errands = Errands::new("cuferry-drop", 1, usize::MAX, Duration::from_millis(100));

type Errand = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct State {
    waiting: VecDeque<Errand>,
    threads: usize,
    /// The threads that are not at work on a job.
    idle: usize,
    last_begun: Option<Instant>,
    is_supervised: bool,
}

pub struct Errands {
    name: &'static str,
    /// The threads that start as soon as there is a job for them.
    eager: usize,
    most: usize,
    /// How long jobs wait with none begun before another thread starts.
    stuck_after: Duration,
    state: PerProcess<(Mutex<State>, Condvar)>,
}

impl Errands {
    const fn new(name: &'static str, eager: usize, most: usize, stuck_after: Duration) -> Self {
        Self { name, eager, most, stuck_after, state: PerProcess::new() }
    }

    /// Runs `job` on another thread, or here and now if the system has none to give.
    pub fn run(&'static self, job: impl FnOnce() + Send + 'static) {
        let (state, arrived) = self.state.get();
        let mut state = state.lock();
        if state.waiting.len() >= state.idle && state.threads < self.eager {
            self.add_thread(&mut state);
        }
        if state.threads == 0 {
            drop(state);
            return job();
        }
        state.waiting.push_back(Box::new(job));
        arrived.notify_one();
        if state.waiting.len() > state.idle && !state.is_supervised {
            state.is_supervised = timer::repeat(|| self.supervise());
        }
    }

    fn add_thread(&'static self, state: &mut State) {
        if std::thread::Builder::new().name(self.name.into()).spawn(|| self.serve()).is_ok() {
            (state.threads, state.idle) = (state.threads + 1, state.idle + 1);
        }
    }

    /// Adds a thread if all are stuck, and says when to look again.
    fn supervise(&'static self) -> Option<Duration> {
        let mut state = self.state.get().0.lock();
        state.is_supervised = !state.waiting.is_empty();
        let is_stuck = state.idle == 0 && state.last_begun.is_some_and(|at| at.elapsed() > self.stuck_after);
        if state.is_supervised && is_stuck && state.threads < self.most {
            self.add_thread(&mut state);
        }
        state.is_supervised.then_some(self.stuck_after)
    }

    fn serve(&self) {
        let (state, arrived) = self.state.get();
        let mut state = state.lock();
        loop {
            arrived.wait_while_for(&mut state, |state| state.waiting.is_empty(), IDLE_LIFE);
            state.idle -= 1;
            let Some(job) = state.waiting.pop_front() else { return state.threads -= 1 };
            state.last_begun = Some(Instant::now());
            // The panic hook has reported a panic, and other jobs must go on.
            MutexGuard::unlocked(&mut state, || drop(catch_unwind(AssertUnwindSafe(job))));
            state.idle += 1;
        }
    }
}
