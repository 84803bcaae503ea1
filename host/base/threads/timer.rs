//! One thread that looks at things now and then, and sleeps in between.
//!
//! A wait through the driver spins on a core, and takes a thread for each thing that is waited for.

use crate::base::fork::PerProcess;
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// A watch pauses for up to twice this share of its age, which bounds how late it can be.
const SHARE_OF_AGE: u32 = 32;
const SHORTEST_PAUSE: Duration = Duration::from_micros(32);
const LONGEST_PAUSE: Duration = Duration::from_millis(4);
/// With thousands of watches the longest pause grows by this for each, so that they stay a small load.
const PAUSE_FOR_EACH: Duration = Duration::from_micros(40);

/// Takes a look, and gives the time until the next one, if there is to be one. It must not block.
type Look = Box<dyn FnMut() -> Option<Duration> + Send>;

#[derive(Default)]
struct Agenda {
    /// By the time when each is due, and then in the order of their arrival.
    looks: BTreeMap<(Instant, u64), Look>,
    arrivals: u64,
    has_thread: bool,
}

impl Agenda {
    fn add(&mut self, due: Instant, look: Look) {
        self.arrivals += 1;
        self.looks.insert((due, self.arrivals), look);
    }
}

static TIMER: PerProcess<(Mutex<Agenda>, Condvar)> = PerProcess::new();

/// Puts `look` on the agenda, or returns it if the system has no thread to give.
fn start(look: Look) -> Option<Look> {
    let (agenda, changed) = TIMER.get();
    let (mut agenda, now) = (agenda.lock(), Instant::now());
    if !agenda.has_thread {
        if std::thread::Builder::new().name("cuferry-timer".into()).spawn(move || serve(now)).is_err() {
            return Some(look);
        }
        agenda.has_thread = true;
    }
    agenda.add(now, look);
    changed.notify_one();
    None
}

/// Calls `look` soon, and again after each pause that it returns, or a little earlier. It must not block.
/// Returns `false`, and never calls it, if the system has no thread to give.
#[must_use]
pub fn repeat(look: impl FnMut() -> Option<Duration> + Send + 'static) -> bool {
    start(Box::new(look)).is_none()
}

/// Calls `is_over`, ever less often, until it returns `true`. It must not block. If the system has no thread
/// to give, that happens here and now.
pub fn watch(mut is_over: impl FnMut() -> bool + Send + 'static) {
    let since = Instant::now();
    let look = move || {
        (!is_over()).then(|| {
            let longest = LONGEST_PAUSE.max(PAUSE_FOR_EACH * TIMER.get().0.lock().looks.len() as u32);
            let pause = (since.elapsed() / SHARE_OF_AGE).clamp(SHORTEST_PAUSE, longest);
            Duration::from_micros((pause.as_micros() as u64).next_power_of_two())
        })
    };
    if let Some(look) = start(Box::new(look)) {
        std::iter::from_fn(look).for_each(std::thread::sleep);
    }
}

fn serve(started: Instant) {
    wake_on_time();
    let (agenda, changed) = TIMER.get();
    let mut agenda = agenda.lock();
    loop {
        match agenda.looks.first_entry() {
            None => changed.wait(&mut agenda),
            Some(first) if first.key().0 > Instant::now() => {
                let due = first.key().0;
                changed.wait_until(&mut agenda, due);
            }
            Some(first) => {
                let mut look = first.remove();
                let Some((pause, look)) = MutexGuard::unlocked(&mut agenda, move || Some((look()?, look)))
                else {
                    continue;
                };
                // Looks with equal pauses fall due together, so one waking serves them all.
                let due = (started.elapsed().as_nanos() + 1).next_multiple_of(pause.as_nanos().max(1));
                agenda.add(started + Duration::from_nanos(due as u64), look);
            }
        }
    }
}

/// Linux lets a sleep run 50 us over by default, which is longer than the shortest pause.
fn wake_on_time() {
    // SAFETY: the call changes only how exact this thread's sleeps are.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::prctl(libc::PR_SET_TIMERSLACK, 1000 as libc::c_ulong)
    };
}
