//! The one executor, for blocking calls, scopes, futures and the caller's own streams.
//!
//! It runs programs in order: device steps on a stream, and host steps on a thread. While only device steps
//! are queued, the caller submits them itself. From a host step on, the executor's thread takes over until it
//! has caught up. The stream therefore never waits for a thread that needs the driver, and no driver call
//! that waits for the stream can deadlock.

use super::doorbell::Doorbell;
use super::engine::Engine;
use super::event::Event;
use super::label::Label;
use super::timeline::{StreamUse, Timeline};
use crate::backend::device::Priority;
use crate::backend::stream::Stream;
use crate::base::error::Result;
use crate::base::fork::Process;
use crate::base::threads::worker::Worker;
use crate::route::program::Program;
use parking_lot::Mutex;
use std::sync::Arc;

/// Idle streams to keep for later calls.
const MOST_IDLE: usize = 32;

pub struct Executor {
    worker: Worker,
    pub timeline: Arc<Timeline>,
    /// For the blocking calls that it runs.
    pub doorbell: Doorbell,
    process: Process,
}

impl Executor {
    pub fn new(engine: &Arc<Engine>, stream: Arc<dyn Stream>, stream_use: StreamUse) -> Arc<Self> {
        let (timeline, (worker, doorbell, process)) =
            (Timeline::new(engine, stream, stream_use), Default::default());
        Arc::new(Self { worker, timeline: Arc::new(timeline), doorbell, process })
    }

    /// Runs `job` here, unless it may block or must follow jobs that do. Those go to the executor's thread.
    fn dispatch(
        &self,
        may_block: bool,
        job: impl FnOnce(&Timeline) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.process.check()?;
        if self.timeline.stream_use == StreamUse::Visited || !may_block && self.worker.is_idle() {
            return job(&self.timeline);
        }
        let timeline = self.timeline.clone();
        // The timeline remembers a failure.
        self.worker.push(move || drop(job(&timeline)));
        self.timeline.status()
    }

    /// # Safety
    /// All that the program names stays valid and free of conflicting accesses until [`wait`](Self::wait).
    pub unsafe fn submit(&self, program: Arc<Program>, label: Label) -> Result<()> {
        // SAFETY: the caller keeps the memory until `wait`, which sees both the job and the program end.
        self.dispatch(program.needs_host(), move |timeline| unsafe { timeline.start(program, label) })
    }

    pub fn record(&self) -> Result<Event> {
        let event = Event::unrecorded();
        let recorded = event.clone();
        self.dispatch(false, move |timeline| timeline.record(&recorded)).map(|()| event)
    }

    pub fn follow(&self, event: &Event) -> Result<()> {
        event.process.check()?;
        let event = event.clone();
        self.dispatch(event.recorded.get().is_none(), move |timeline| timeline.follow(&event))
    }

    /// Waits until every step so far is on the stream or done, and gives the timeline.
    pub fn caught_up(&self) -> Result<&Timeline> {
        self.process.check()?;
        self.worker.drain();
        Ok(&self.timeline)
    }

    pub fn wait(&self) -> Result<()> {
        self.caught_up()?.wait()
    }

    pub fn is_done(&self) -> bool {
        self.process.is_inherited() || self.worker.is_idle() && self.timeline.has_ended()
    }
}

/// Executors with streams of their own and no work, which wait for later calls.
#[derive(Default)]
pub struct IdleExecutors {
    idle: Mutex<Vec<Arc<Executor>>>,
    process: Process,
}

impl IdleExecutors {
    pub fn take(&self, engine: &Arc<Engine>) -> Result<Arc<Executor>> {
        self.process.check()?;
        let idle = self.idle.lock().pop();
        let stream = || engine.resources.backend.stream(Priority::Normal);
        idle.map_or_else(|| Ok(Executor::new(engine, stream()?, StreamUse::Own)), Ok)
    }

    /// Takes back an executor whose work has ended, and keeps it if it can serve another caller.
    pub fn give_back(&self, executor: Arc<Executor>) {
        if self.process.is_inherited() {
            return;
        }
        let timeline = &executor.timeline;
        if timeline.stream_use == StreamUse::Borrowed {
            return timeline.leave();
        }
        // A future's watcher may still hold it.
        if timeline.stream_use == StreamUse::Own
            && timeline.status().is_ok()
            && Arc::strong_count(&executor) == 1
        {
            let mut idle = self.idle.lock();
            if idle.len() < MOST_IDLE {
                idle.push(executor);
            }
        }
    }

    pub fn clear(&self) {
        let idle = std::mem::take(&mut *self.idle.lock());
        drop(idle);
    }
}
