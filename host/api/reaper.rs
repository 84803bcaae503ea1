//! Keeps detached work until it has ended, and then drops what it owns.

use crate::base::fork::PerProcess;
use crate::base::threads::spare;
use parking_lot::Mutex;
use std::time::Duration;

/// How often the reaper looks. Sleeping between looks costs no core, as waiting through the driver would.
const PERIOD: Duration = Duration::from_millis(1);

/// Work in flight that nobody will wait for. Dropping it waits.
pub trait Detached: Send {
    fn has_ended(&self) -> bool;
}

#[derive(Default)]
struct Orphans {
    new: Vec<Box<dyn Detached>>,
    reaper_runs: bool,
}

static ORPHANS: PerProcess<Mutex<Orphans>> = PerProcess::new();

pub fn adopt(work: Box<dyn Detached>) {
    let mut orphans = ORPHANS.get().lock();
    orphans.new.push(work);
    // Without a thread, the work is kept until a later call finds one.
    orphans.reaper_runs = orphans.reaper_runs || spare::run(reap);
}

fn reap() {
    let mut running = Vec::<Box<dyn Detached>>::new();
    loop {
        std::thread::sleep(PERIOD);
        {
            let mut orphans = ORPHANS.get().lock();
            running.append(&mut orphans.new);
            if running.is_empty() {
                orphans.reaper_runs = false;
                return;
            }
        }
        for ended in running.extract_if(.., |work| work.has_ended()) {
            // The buffers' destructors are the caller's code. Without a thread for them, they run here.
            let _ = spare::run(move || drop(ended));
        }
    }
}
