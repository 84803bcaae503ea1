//! Threads that hold no work, for code that is not cuferry's: wakers, and the destructors of users' buffers.
//!
//! Such code may block, or call back into cuferry. A job therefore never queues behind another: it gets an
//! idle thread or a new one.

use crate::base::fork::PerProcess;
use parking_lot::{Condvar, Mutex};
use std::time::Duration;

/// A thread that has had nothing to do for this long ends.
const IDLE_LIFE: Duration = Duration::from_secs(1);

type Errand = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Idle {
    threads: usize,
    /// Never more than there are idle threads.
    errands: Vec<Errand>,
}

static SPARE: PerProcess<(Mutex<Idle>, Condvar)> = PerProcess::new();

/// Runs `job` on a thread of its own. If the system has none to give, drops it and returns `false`.
#[must_use]
pub fn run(job: impl FnOnce() + Send + 'static) -> bool {
    let (idle, arrived) = SPARE.get();
    let mut idle = idle.lock();
    if idle.errands.len() < idle.threads {
        idle.errands.push(Box::new(job));
        arrived.notify_one();
        return true;
    }
    drop(idle);
    let serve = || {
        job();
        std::iter::from_fn(next_errand).for_each(|errand| errand());
    };
    std::thread::Builder::new().name("cuferry-spare".into()).spawn(serve).is_ok()
}

fn next_errand() -> Option<Errand> {
    let (idle, arrived) = SPARE.get();
    let mut idle = idle.lock();
    idle.threads += 1;
    arrived.wait_while_for(&mut idle, |idle| idle.errands.is_empty(), IDLE_LIFE);
    idle.threads -= 1;
    idle.errands.pop()
}
