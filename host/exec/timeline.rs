//! One stream, the work in flight on it, and its first failure.
//!
//! Work in flight is a program, with all that it keeps alive, and the event after which that can go.

use super::doorbell::Doorbell;
use super::engine::Engine;
use super::event::{Event, Recorded};
use super::label::{Label, Work};
use crate::backend::stream::{Mark, Progress, Stream};
use crate::base::error::{Error, Result};
use crate::route::program::{Instruction, Program};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;

/// Whose stream it is, and for how long.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StreamUse {
    /// Ours. Nothing else is submitted to it.
    Own,
    /// The caller's, for a scope that waits at its end.
    Borrowed,
    /// The caller's, for one call that returns without waiting. Every step must be on the stream by then.
    Visited,
}

struct InFlight {
    program: Arc<Program>,
    label: Label,
    /// Recorded only once a later program needs to know.
    end: Option<Arc<dyn Mark>>,
}

impl InFlight {
    /// # Safety
    /// The program is not running.
    unsafe fn take_index_error(&self) -> Result<()> {
        // SAFETY: the caller has seen the program end.
        unsafe { self.program.take_index_error() }.map_err(|error| error.within(self.label))
    }
}

/// What has been submitted since the last wait.
#[derive(Default)]
struct Outstanding {
    in_flight: VecDeque<InFlight>,
    /// The first and last programs that may still be running.
    labels: Option<(Label, Label)>,
    /// A bad index in a program that has been released. It is kept for the next wait, so that which later
    /// steps run does not depend on timing.
    bad_index: Option<Error>,
}

impl Outstanding {
    fn note(&mut self, label: Label) {
        self.labels.get_or_insert((label, label)).1 = label;
    }
}

pub struct Timeline {
    engine: Arc<Engine>,
    stream: Arc<dyn Stream>,
    pub stream_use: StreamUse,
    /// What shows that the work has ended: the stream, or after [`leave`](Self::leave) an event in it.
    end: Mutex<Option<Arc<dyn Progress>>>,
    outstanding: Mutex<Outstanding>,
    /// The first failure, after which nothing more is submitted.
    failure: Mutex<Option<Error>>,
}

impl Timeline {
    pub fn new(engine: &Arc<Engine>, stream: Arc<dyn Stream>, stream_use: StreamUse) -> Self {
        let (outstanding, failure) = Default::default();
        Self {
            engine: engine.clone(),
            end: Mutex::new(Some(stream.clone())),
            stream,
            stream_use,
            outstanding,
            failure,
        }
    }

    /// The first failure so far.
    pub fn status(&self) -> Result<()> {
        self.engine.resources.process.check()?;
        self.failure.lock().clone().map_or(Ok(()), Err)
    }

    /// Remembers a failure, and gives the first.
    fn remember<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.failure.lock().get_or_insert(error).clone())
    }

    /// Runs `work` unless there has been a failure, and remembers its own.
    fn attempt<T>(&self, work: impl FnOnce(&mut Outstanding) -> Result<T>) -> Result<T> {
        self.status()?;
        let outstanding = &mut *self.outstanding.lock();
        self.remember(work(outstanding))
    }

    /// Waits for all that was submitted, and releases what its programs held.
    fn settle(&self, outstanding: &mut Outstanding) -> Result<()> {
        let wait = || {
            let end = self.end.lock().clone();
            end.map_or(Ok(()), |end| end.wait())
        };
        let waited = match outstanding.labels.take() {
            Some((first, last)) if first.number == last.number => wait().map_err(|error| error.within(last)),
            Some((first, last)) => wait()
                .map_err(|error| error.within(format!("one of the steps from {} to {last}", first.number))),
            None if self.stream_use == StreamUse::Own => Ok(()),
            None => wait(),
        };
        let earlier = outstanding.bad_index.take().map_or(waited, Err);
        // SAFETY: the wait has shown that every program has ended.
        outstanding
            .in_flight
            .drain(..)
            .fold(earlier, |result, done| result.and(unsafe { done.take_index_error() }))
    }

    /// Releases the programs that have ended, so that a long queue holds no more than it must.
    fn release_ended(&self, Outstanding { in_flight, bad_index, .. }: &mut Outstanding) -> Result<()> {
        if let Some(last) = in_flight.back_mut().filter(|last| last.end.is_none()) {
            last.end = Some(self.stream.record()?);
        }
        while let Some(done) =
            in_flight.pop_front_if(|first| first.end.as_ref().is_some_and(|end| end.has_ended()))
        {
            // A prepared program may be in flight again, and then its last run takes the report.
            if !in_flight.iter().any(|later| Arc::ptr_eq(&later.program, &done.program)) {
                // SAFETY: the event shows that the program has ended, and no later run is in flight.
                let found = unsafe { done.take_index_error() };
                *bad_index = bad_index.take().or(found.err());
            }
        }
        Ok(())
    }

    /// Submits a program's device steps, and makes its other steps in their turn.
    ///
    /// # Safety
    /// All that the program names stays valid and free of conflicting accesses until it has ended.
    unsafe fn issue(&self, outstanding: &mut Outstanding, program: &Program, label: Label) -> Result<()> {
        let submit = |outstanding: &mut Outstanding, op: &_| {
            outstanding.note(label);
            // SAFETY: the step is the program's, whose memory the caller keeps until it has ended.
            unsafe { self.stream.submit(op) }.map_err(|error| error.within(label))
        };
        program.steps.iter().try_for_each(|step| match step {
            Instruction::Device(op) => submit(outstanding, op),
            Instruction::Host(step) => {
                // SAFETY: the call goes to `submit`, under the same promise as a device step.
                let call =
                    (self.stream_use == StreamUse::Visited).then(|| unsafe { self.engine.as_call(step) });
                if let Some(call) = call.flatten() {
                    return submit(outstanding, &call);
                }
                self.settle(outstanding)?;
                // SAFETY: the caller keeps the step's memory, and the earlier steps have ended.
                let run = || unsafe { self.engine.run(step, &*self.stream) };
                Error::catch(|| "a CPU thread".into(), run).map_err(|error| error.within(label))
            }
        })
    }

    /// Starts a program, and keeps it until it has ended.
    ///
    /// # Safety
    /// All that the program names stays valid and free of conflicting accesses until it has ended.
    pub unsafe fn start(&self, program: Arc<Program>, label: Label) -> Result<()> {
        self.attempt(|outstanding| {
            if program.has_resources() {
                self.release_ended(outstanding)?;
            }
            // SAFETY: the caller keeps the operands, and `in_flight` the program's own memory.
            let issued = unsafe { self.issue(outstanding, &program, label) };
            if program.has_resources() {
                outstanding.in_flight.push_back(InFlight { program, label, end: None });
            }
            issued
        })
    }

    /// Starts a program that the caller keeps and waits for. Nothing asks the driver about the stream, so it
    /// may be capturing a graph.
    ///
    /// # Safety
    /// As [`start`](Self::start), for the program's own memory too. It has only device steps.
    pub unsafe fn start_unwatched(&self, program: &Program, label: Label) -> Result<()> {
        // SAFETY: the caller keeps everything until the steps have ended.
        self.attempt(|outstanding| unsafe { self.issue(outstanding, program, label) })
    }

    /// Runs a program and waits. There is no other work, and `doorbell` is the one that it was built with.
    ///
    /// # Safety
    /// All that the program names is valid and free of conflicting accesses for the whole call.
    pub unsafe fn run(&self, program: &Program, doorbell: &Doorbell, label: Label) -> Result<()> {
        let run = |outstanding: &mut Outstanding| {
            if program.rings {
                doorbell.reset();
            }
            // SAFETY: the steps end, by the doorbell or by `settle`, before the caller's borrows do.
            let issued = unsafe { self.issue(outstanding, program, label) };
            if issued.is_ok()
                && program.rings
                && doorbell.listen(&*self.stream, &self.engine.resources.profile.tuning)
            {
                outstanding.labels = None;
            }
            let ended = issued.and(self.settle(outstanding));
            // SAFETY: the program has ended.
            ended.and(unsafe { program.take_index_error() }.map_err(|error| error.within(label)))
        };
        let mut result = Ok(());
        self.stream.stay(&mut || result = self.attempt(run));
        result
    }

    /// Marks the end of what has been submitted, even after a failure.
    pub fn record(&self, event: &Event) -> Result<()> {
        let mark = self.remember(self.stream.record()).inspect_err(|_| drop(self.wait())).ok();
        event.recorded.get_or_init(|| Recorded { mark, outcome: self.status() }).outcome.clone()
    }

    /// Makes later steps wait for an event. This itself waits until the event has been recorded.
    pub fn follow(&self, event: &Event) -> Result<()> {
        self.attempt(|outstanding| {
            // Whatever comes next, a host step included, must first wait for the stream.
            let label = Label { work: Work::Wait, ..Label::LAUNCH };
            outstanding.labels.get_or_insert((label, label));
            let Recorded { mark, outcome } = event.recorded.wait();
            outcome.clone()?;
            mark.iter().try_for_each(|mark| self.stream.follow(mark))
        })
    }

    /// Lets `work` submit to the stream directly.
    pub fn with_stream<T>(&self, label: Label, work: impl FnOnce(&dyn Stream) -> Result<T>) -> Result<T> {
        /// Notes the work after it, since `work` may wait for the queue first, or panic.
        struct Noting<'a>(&'a Timeline, Label);
        impl Drop for Noting<'_> {
            fn drop(&mut self) {
                self.0.outstanding.lock().note(self.1);
            }
        }
        self.status()?;
        let _noting = Noting(self, label);
        work(&*self.stream)
    }

    /// Stops using a stream of the caller's, which may then go on or be destroyed. With work outstanding, an
    /// event takes its place.
    pub fn leave(&self) {
        let busy = self.outstanding.lock().labels.is_some();
        let mark = busy.then(|| self.remember(self.stream.record()).inspect_err(|_| drop(self.wait())).ok());
        *self.end.lock() = mark.flatten().map(|mark| mark as _);
    }

    /// Waits for all that was submitted, even after a failure, and gives the first failure.
    pub fn wait(&self) -> Result<()> {
        self.engine.resources.process.check()?;
        let outstanding = &mut *self.outstanding.lock();
        self.remember(self.settle(outstanding)).and(self.status())
    }

    /// Whether all that was submitted has ended.
    pub fn has_ended(&self) -> bool {
        self.end.lock().as_ref().is_none_or(|end| end.has_ended())
    }

    /// Asks the driver about the work, without waiting, and gives the failure if there has been one.
    pub fn check(&self) -> Result<()> {
        self.status().and_then(|()| self.end.lock().as_ref().map_or(Ok(()), |end| end.fault()))
    }
}
