//! Runs one queue's steps in order, for scopes, futures and the caller's own streams.
//!
//! While only device steps are queued, the caller submits them itself. A host step, and all that comes after
//! it, goes to a backlog, which a thread works off. The stream therefore never waits for a thread that needs the
//! driver, and no driver call that waits for the stream can deadlock.
//!
//! That thread is the one that waits for the queue, if one does, and otherwise one of a few that all queues
//! share. Those never wait for a queue: when its next step cannot start, they leave it to the timer.

use super::event::Event;
use super::label::Label;
use super::timeline::{IfEarly, StreamUse, Timeline};
use crate::backend::device::Priority;
use crate::base::error::{Error, Result};
use crate::base::fork::Process;
use crate::base::threads::errands::STEPS;
use crate::base::threads::timer;
use crate::route::program::Program;
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::VecDeque;
use std::sync::Arc;

enum Job {
    /// Whoever made it keeps all that the program names until the executor has been waited for.
    Start {
        program: Arc<Program>,
        label: Label,
        next: usize,
    },
    Record(Event),
    Follow(Event),
    Prioritize(Priority),
}

impl Job {
    /// Whether it may have to wait, or to work for long.
    fn may_block(&self) -> bool {
        match self {
            Self::Start { program, .. } => program.needs_host(),
            Self::Follow(event) => event.recorded.get().is_none(),
            Self::Record(_) | Self::Prioritize(_) => false,
        }
    }

    /// Whether it is worth resuming after a pause.
    fn is_ready(&self, timeline: &Timeline) -> bool {
        if let Self::Start { .. } = self { timeline.has_ended() } else { !self.may_block() }
    }

    /// Gives `false` if it has paused.
    fn perform(&mut self, timeline: &Timeline, if_early: IfEarly) -> Result<bool> {
        let finished = match self {
            Self::Start { program, label, next } => {
                // SAFETY: the job's maker keeps the memory until a wait has seen the job and the program end.
                unsafe { timeline.start(program, *label, next, if_early) }
                    .map(|()| *next == program.steps.len())
            }
            Self::Follow(event) if if_early == IfEarly::Pause && event.recorded.get().is_none() => Ok(false),
            Self::Follow(event) => timeline.follow(event).map(|()| true),
            Self::Record(event) => timeline.record(event).map(|()| true),
            Self::Prioritize(priority) => timeline.set_priority(*priority).map(|()| true),
        };
        timeline.make_room();
        finished
    }
}

#[derive(Default)]
struct Jobs {
    /// Each has its own hold on the timeline, so that an empty backlog keeps nothing alive.
    waiting: VecDeque<(Job, Arc<Timeline>)>,
    /// A thread has taken the first job out.
    is_running: bool,
}

impl Jobs {
    fn is_empty(&self) -> bool {
        self.waiting.is_empty() && !self.is_running
    }
}

#[derive(Default)]
struct Backlog {
    jobs: Mutex<Jobs>,
    stopped: Condvar,
}

impl Backlog {
    /// Performs jobs until none is left, or one has paused. No other thread is at it.
    fn work(&self, jobs: &mut MutexGuard<'_, Jobs>, if_early: IfEarly) {
        jobs.is_running = true;
        while let Some((mut job, timeline)) = jobs.waiting.pop_front() {
            let paused = MutexGuard::unlocked(jobs, move || {
                let perform = || job.perform(&timeline, if_early);
                (timeline.remember(Error::catch(|| "a queue's thread".into(), perform)) == Ok(false))
                    .then_some((job, timeline))
            });
            if let Some(paused) = paused {
                jobs.waiting.push_front(paused);
                break;
            }
        }
        jobs.is_running = false;
        self.stopped.notify_all();
    }

    /// Has one of the shared threads work off the jobs.
    fn schedule(self: Arc<Self>) {
        STEPS.run(move || {
            let mut jobs = self.jobs.lock();
            if jobs.is_running {
                return;
            }
            self.work(&mut jobs, IfEarly::Pause);
            if !jobs.is_empty() {
                drop(jobs);
                timer::watch(move || self.resume_if_ready());
            }
        });
    }

    /// Gives `false` while the paused job must go on waiting.
    fn resume_if_ready(self: &Arc<Self>) -> bool {
        let jobs = self.jobs.lock();
        let first = jobs.waiting.front().filter(|_| !jobs.is_running);
        let Some(is_ready) = first.map(|(job, timeline)| job.is_ready(timeline)) else { return true };
        drop(jobs);
        if is_ready {
            self.clone().schedule();
        }
        is_ready
    }
}

#[derive(Clone)]
pub struct Executor {
    backlog: Arc<Backlog>,
    pub timeline: Arc<Timeline>,
    process: Process,
}

impl Executor {
    pub fn new(timeline: Timeline) -> Self {
        Self { backlog: Arc::default(), timeline: Arc::new(timeline), process: Process::default() }
    }

    /// Performs `job` here, unless it may block or must follow jobs that do.
    fn dispatch(&self, mut job: Job) -> Result<()> {
        self.process.check()?;
        let mut jobs = self.backlog.jobs.lock();
        let was_empty = jobs.is_empty();
        if self.timeline.stream_use == StreamUse::Visited || was_empty && !job.may_block() {
            drop(jobs);
            return job.perform(&self.timeline, IfEarly::Wait).map(drop);
        }
        jobs.waiting.push_back((job, self.timeline.clone()));
        drop(jobs);
        if was_empty {
            self.backlog.clone().schedule();
        }
        self.timeline.status()
    }

    /// # Safety
    /// All that the program names stays valid and free of conflicting accesses until [`wait`](Self::wait).
    pub unsafe fn submit(&self, program: Arc<Program>, label: Label) -> Result<()> {
        self.dispatch(Job::Start { program, label, next: 0 })
    }

    pub fn record(&self) -> Result<Event> {
        let event = Event::unrecorded();
        self.dispatch(Job::Record(event.clone())).map(|()| event)
    }

    pub fn follow(&self, event: &Event) -> Result<()> {
        event.process.check()?;
        self.dispatch(Job::Follow(event.clone()))
    }

    pub fn set_priority(&self, priority: Priority) -> Result<()> {
        self.process.check()?;
        self.timeline.check_own_stream()?;
        self.dispatch(Job::Prioritize(priority))
    }

    /// Waits until every step so far is on the stream or done, and gives the timeline.
    pub fn caught_up(&self) -> Result<&Timeline> {
        self.process.check()?;
        let mut jobs = self.backlog.jobs.lock();
        self.backlog.stopped.wait_while(&mut jobs, |jobs| jobs.is_running);
        self.backlog.work(&mut jobs, IfEarly::Wait);
        Ok(&self.timeline)
    }

    pub fn wait(&self) -> Result<()> {
        self.caught_up()?.wait()
    }

    pub fn is_done(&self) -> bool {
        self.process.is_inherited() || self.backlog.jobs.lock().is_empty() && self.timeline.has_ended()
    }
}
