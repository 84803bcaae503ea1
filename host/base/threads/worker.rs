//! A thread that runs jobs in order. It starts with the first job and sleeps between them.
//!
//! Its jobs are all cuferry's own, so none of them waits for the worker that runs it.

use crate::base::fork::Process;
use parking_lot::{Condvar, Mutex};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, JoinHandle};

type Chore = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Worker {
    thread: OnceLock<Option<(mpsc::Sender<Chore>, JoinHandle<()>)>>,
    /// Jobs not yet finished, and the signal that there are none.
    backlog: Arc<(Mutex<usize>, Condvar)>,
    process: Process,
}

impl Worker {
    /// Queues a job. If the system has no thread to give, the job runs here and now.
    pub fn push(&self, job: impl FnOnce() + Send + 'static) {
        let Some((jobs, _)) = self.thread.get_or_init(|| self.spawn()) else { return job() };
        *self.backlog.0.lock() += 1;
        jobs.send(Box::new(job)).expect("the thread outlives its sender");
    }

    fn spawn(&self) -> Option<(mpsc::Sender<Chore>, JoinHandle<()>)> {
        let ((sender, jobs), backlog) = (mpsc::channel::<Chore>(), self.backlog.clone());
        let run = move || {
            for job in jobs {
                // Jobs report their own failures; whoever waits for the backlog must not hang on a panic.
                let _ = catch_unwind(AssertUnwindSafe(job));
                let mut left = backlog.0.lock();
                *left -= 1;
                if *left == 0 {
                    backlog.1.notify_all();
                }
            }
        };
        Some((sender, thread::Builder::new().name("cuferry-worker".into()).spawn(run).ok()?))
    }

    pub fn is_idle(&self) -> bool {
        *self.backlog.0.lock() == 0
    }

    /// Waits until every job has run and been dropped.
    pub fn drain(&self) {
        self.backlog.1.wait_while(&mut self.backlog.0.lock(), |left| *left > 0);
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let Some((jobs, thread)) = self.thread.take().flatten() else { return };
        if self.process.is_inherited() {
            return std::mem::forget((jobs, thread));
        }
        drop(jobs);
        // A job may hold the last reference to whatever owns its worker.
        if thread.thread().id() != thread::current().id() {
            // The thread catches its jobs' panics, so there is none to pass on.
            let _ = thread.join();
        }
    }
}
