//! One queue's place on a stream, its work in flight, and its first failure.

use super::doorbell::Doorbell;
use super::engine::Engine;
use super::event::{Event, Recorded};
use super::in_flight::{Flight, InFlight};
use super::label::{Label, Work};
use super::lanes::{Lane, User};
use super::spin::spin;
use crate::backend::device::Priority;
use crate::backend::op::Op;
use crate::backend::stream::{Mark, Progress, Stream};
use crate::base::error::{Error, Result};
use crate::route::program::{HostStep, Instruction, Program};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// A thread that serves many queues waits this long for one of them. Pausing and resuming costs about as much.
const SHORT_WAIT: Duration = Duration::from_micros(40);

/// Whose stream it is, and for how long.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StreamUse {
    /// One of our lanes, which is taken for the first step that needs it.
    Own,
    /// The caller's, for a scope that waits at its end.
    Borrowed,
    /// The caller's, for one call that returns without waiting. Every step must be on the stream by then.
    Visited,
}

/// What a thread does when the next step cannot start yet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfEarly {
    Wait,
    Pause,
}

#[derive(Default)]
struct State {
    lane: Option<Lane>,
    /// With no lane, the end of the work on the last one, if that may still be running.
    left_at: Option<Arc<dyn Mark>>,
    /// That work may last for any time.
    left_open_ended: bool,
    priority: Priority,
    /// It may take a lane that has other queues' work on it.
    may_share: bool,
    in_flight: InFlight,
}

pub struct Timeline {
    engine: Arc<Engine>,
    pub stream_use: StreamUse,
    /// What shows that the work has ended: the stream, or `left_at`. Other threads ask it during a wait.
    end: Mutex<Option<Arc<dyn Progress>>>,
    state: Mutex<State>,
    /// How many of the caller's closures have the stream's handle, which must not change under them.
    exposures: AtomicUsize,
    /// The first failure, after which nothing more is submitted.
    failure: Mutex<Option<Error>>,
}

impl Timeline {
    /// A timeline on our own lanes. One that may not share has no other queue's work before its own.
    pub fn new(engine: &Arc<Engine>, priority: Priority, may_share: bool) -> Self {
        let ((end, exposures, failure), state) =
            (Default::default(), Mutex::new(State { priority, may_share, ..State::default() }));
        Self { engine: engine.clone(), stream_use: StreamUse::Own, end, state, exposures, failure }
    }

    /// A timeline on the caller's stream.
    pub fn on(engine: &Arc<Engine>, stream: Arc<dyn Stream>, stream_use: StreamUse) -> Self {
        let mut timeline = Self::new(engine, Priority::Normal, false);
        (timeline.stream_use, *timeline.end.get_mut()) = (stream_use, Some(stream.clone() as _));
        timeline.state.get_mut().lane = Some(engine.resources.lanes.on(stream));
        timeline
    }

    /// The first failure so far.
    pub fn status(&self) -> Result<()> {
        self.engine.resources.process.check()?;
        self.failure.lock().clone().map_or(Ok(()), Err)
    }

    /// Remembers a failure, and gives the first.
    pub fn remember<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.failure.lock().get_or_insert(error).clone())
    }

    /// Runs `work` unless there has been a failure, and remembers its own.
    fn attempt<T>(&self, work: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        self.status()?;
        self.engine.resources.pools.note_traffic();
        let state = &mut *self.state.lock();
        self.remember(work(state))
    }

    /// The lane to submit to. A new one first waits for the work on the last.
    fn lane<'a>(&self, state: &'a mut State) -> Result<&'a mut Lane> {
        if state.lane.is_none() {
            let user = User(std::ptr::from_ref(self).addr());
            let mut lane = self.engine.resources.lanes.take(state.priority, user, state.may_share)?;
            lane.is_open_ended |= state.left_open_ended;
            let is_elsewhere = |mark: &&Arc<dyn Mark>| !lane.tail.iter().any(|tail| Arc::ptr_eq(tail, mark));
            state.left_at.iter().filter(is_elsewhere).try_for_each(|mark| lane.stream.follow(mark))?;
            (*self.end.lock(), state.left_at) = (Some(lane.stream.clone() as _), None);
            state.lane = Some(lane);
        }
        Ok(state.lane.as_mut().expect("it has a lane now"))
    }

    /// A mark after all that has been submitted, or `None` if that has ended. If the driver has none to give,
    /// this waits for the work instead.
    fn mark(&self, state: &mut State) -> Option<Arc<dyn Mark>> {
        let Some(lane) = &state.lane else { return state.left_at.clone() };
        self.remember(lane.stream.record()).inspect_err(|_| drop(self.settle(state))).ok()
    }

    fn leave_lane(&self, state: &mut State) {
        let mark = if state.in_flight.is_empty() { None } else { self.mark(state) };
        let Some(mut lane) = state.lane.take() else { return };
        (*self.end.lock(), state.left_at) = (mark.clone().map(|mark| mark as _), mark.clone());
        state.left_open_ended = mark.is_some() && lane.is_open_ended;
        lane.tail = mark.or(lane.tail);
        if self.status().is_ok() {
            self.engine.resources.lanes.give_back(lane);
        }
    }

    /// Stops using the stream. One of the caller's may then go on or be destroyed, and nothing more is submitted.
    pub fn leave(&self) {
        if !self.engine.resources.process.is_inherited() {
            self.leave_lane(&mut self.state.lock());
        }
    }

    /// Hands a lane of ours on if other queues need it.
    pub fn make_room(&self) {
        let state = &mut *self.state.lock();
        if state.may_share
            && self.exposures.load(Relaxed) == 0
            && self.engine.resources.lanes.is_crowded(state.priority)
        {
            self.leave_lane(state);
        }
    }

    /// Refuses a change of priority while the caller has the stream.
    pub fn check_own_stream(&self) -> Result<()> {
        // The state stays locked through a host step, which must not hold this up.
        if self.stream_use == StreamUse::Own && self.exposures.load(Relaxed) == 0 {
            return Ok(());
        }
        let handle =
            self.state.lock().lane.as_ref().and_then(|lane| lane.stream.raw()).map_or(0, |raw| raw.0);
        Err(Error::Stream { handle, cause: "the caller has it, so the queue cannot change its priority" })
    }

    /// Puts later steps on a lane of another priority. [`check_own_stream`](Self::check_own_stream) has passed.
    pub fn set_priority(&self, priority: Priority) -> Result<()> {
        let state = &mut *self.state.lock();
        self.leave_lane(state);
        state.priority = priority;
        self.status()
    }

    /// Waits for all that was submitted, and releases what its programs held.
    fn settle(&self, state: &mut State) -> Result<()> {
        let mut waited = Ok(());
        if self.has_work(state) {
            let end = self.end.lock().clone();
            waited = end.map_or(Ok(()), |end| end.wait());
            state.lane.iter_mut().for_each(Lane::note_idle);
            state.left_open_ended = false;
        }
        // SAFETY: the wait has shown that every program has ended.
        unsafe { state.in_flight.release_all(waited, &self.engine.learning) }
    }

    /// Whether there may be something to wait for. The caller's stream may have the caller's work.
    fn has_work(&self, state: &State) -> bool {
        !state.in_flight.is_empty() || self.stream_use != StreamUse::Own
    }

    /// # Safety
    /// As [`Stream::submit`].
    unsafe fn submit(&self, state: &mut State, op: &Op, label: Label) -> Result<()> {
        self.lane(state).map_err(|error| error.within(label))?.is_open_ended |=
            matches!(label.work, Work::Launch);
        state.in_flight.note(label);
        // SAFETY: the caller keeps what the step names until it has run.
        unsafe { self.lane(state)?.submit(op) }.map_err(|error| error.within(label))
    }

    /// Makes a step on this thread, after the earlier ones, and learns from it if it is its program's only one.
    ///
    /// # Safety
    /// All that the step names is valid and free of conflicting accesses for the whole call.
    unsafe fn make(&self, state: &mut State, program: &Program, step: &HostStep, label: Label) -> Result<()> {
        self.settle(state)?;
        let ticket = program.ticket.as_ref().filter(|_| program.steps.len() == 1);
        let start = ticket.map(|_| Instant::now());
        // SAFETY: the caller keeps the step's memory, and the earlier steps have ended.
        let run = || unsafe { self.engine.run(step) };
        let queued = Error::catch(|| "a CPU thread".into(), run).map_err(|error| error.within(label))?;
        self.engine.learning.learn(ticket, start.map_or(queued, |start| start.elapsed()) - queued);
        Ok(())
    }

    /// Submits a program's device steps from `next` on, and makes its other steps in their turn. If it pauses,
    /// `next` is the step that waits.
    ///
    /// # Safety
    /// All that the program names stays valid and free of conflicting accesses until it has ended.
    unsafe fn issue(
        &self,
        state: &mut State,
        program: &Program,
        label: Label,
        next: &mut usize,
        if_early: IfEarly,
    ) -> Result<()> {
        let tuning = &self.engine.resources.profile.tuning;
        let ends_soon =
            || spin(tuning, SHORT_WAIT, || Ok(()), || self.has_ended().then_some(())) == Ok(Some(()));
        while let Some(step) = program.steps.get(*next) {
            // SAFETY: the step is the program's, whose memory the caller keeps until it has ended.
            unsafe {
                match step {
                    Instruction::Device(op) => self.submit(state, op, label)?,
                    Instruction::Host(step) => match (self.stream_use == StreamUse::Visited)
                        .then(|| self.engine.as_call(step))
                        .flatten()
                    {
                        Some(call) => self.submit(state, &call, label)?,
                        None if if_early == IfEarly::Pause && self.has_work(state) && !ends_soon() => break,
                        None => self.make(state, program, step, label)?,
                    },
                }
            }
            *next += 1;
        }
        Ok(())
    }

    /// Starts a program from step `next` on, and keeps it until it has ended. If it pauses, `next` is the step
    /// that waits.
    ///
    /// # Safety
    /// All that the program names stays valid and free of conflicting accesses until it has ended.
    pub unsafe fn start(
        &self,
        program: &Arc<Program>,
        label: Label,
        next: &mut usize,
        if_early: IfEarly,
    ) -> Result<()> {
        self.attempt(|state| {
            let learning = &self.engine.learning;
            let is_on_stream =
                self.stream_use == StreamUse::Visited && program.steps.len() > 1 || !program.needs_host();
            let is_timed = program.ticket.is_some() && is_on_stream && *next == 0;
            let is_kept = is_timed || program.has_resources();
            // A host step releases everything, and an event before it would make it seem early again.
            let waits_first = !is_on_stream && matches!(program.steps.get(*next), Some(Instruction::Host(_)));
            if is_kept && !waits_first && !state.in_flight.is_empty() {
                let stream = self.lane(state)?.stream.clone();
                state.in_flight.release_ended(|| stream.record(), learning)?;
            }
            let time = |state: &mut State| {
                is_timed.then(|| self.lane(state).ok()?.stream.record_time().ok()).flatten()
            };
            let start = time(state);
            // SAFETY: the caller keeps the operands, and `in_flight` the program's own memory.
            let issued = unsafe { self.issue(state, program, label, next, if_early) };
            if is_kept && !state.in_flight.is_empty() {
                let end = time(state);
                let start = start.filter(|_| end.is_some() && issued.is_ok());
                state.in_flight.keep(Flight { program: program.clone(), label, start, end });
            } else if issued.is_ok() && *next == program.steps.len() && is_kept {
                // SAFETY: nothing is in flight, so the program has ended.
                unsafe { program.take_index_error() }.map_err(|error| error.within(label))?;
            }
            issued
        })
    }

    /// Runs a program and waits. There is no other work, and `doorbell` is the one that it was built with.
    ///
    /// # Safety
    /// All that the program names is valid and free of conflicting accesses for the whole call.
    pub unsafe fn run(&self, program: &Program, doorbell: &Doorbell, label: Label) -> Result<()> {
        let Engine { resources, learning, .. } = &*self.engine;
        let run = |state: &mut State| {
            // A lone host step times itself.
            let ticket = program.ticket.as_ref().filter(|_| program.steps.len() > 1 || !program.needs_host());
            let start = ticket.map(|_| Instant::now());
            if program.rings {
                doorbell.reset();
            }
            // SAFETY: the steps end, by the doorbell or by `settle`, before the caller's borrows do.
            let issued = unsafe { self.issue(state, program, label, &mut 0, IfEarly::Wait) };
            let has_rung = |lane: &Lane| doorbell.listen(&*lane.stream, &resources.profile.tuning);
            if issued.is_ok() && program.rings && state.lane.as_ref().is_some_and(has_rung) {
                state.in_flight = InFlight::default();
            }
            issued.and(self.settle(state))?;
            learning.learn(ticket, start.map(|start| start.elapsed()).unwrap_or_default());
            // SAFETY: the program has ended.
            unsafe { program.take_index_error() }.map_err(|error| error.within(label))
        };
        let mut result = Ok(());
        resources.backend.stay(&mut || result = self.attempt(run));
        // A failed run leaves nothing for a prepared program's next one to find.
        // SAFETY: the program has ended, or never began.
        result.inspect_err(|_| drop(unsafe { program.take_index_error() }))
    }

    /// Marks the end of what has been submitted, even after a failure.
    pub fn record(&self, event: &Event) -> Result<()> {
        let mark = self.mark(&mut self.state.lock());
        event.recorded.get_or_init(|| Recorded { mark, outcome: self.status() }).outcome.clone()
    }

    /// Makes later steps wait for an event. This itself waits until the event has been recorded.
    pub fn follow(&self, event: &Event) -> Result<()> {
        self.attempt(|state| {
            let Recorded { mark, outcome } = event.recorded.wait();
            outcome.clone()?;
            let Some(mark) = mark else { return Ok(()) };
            // Whatever comes next, a host step included, must first wait for the stream.
            if state.in_flight.is_empty() {
                state.in_flight.note(Label { work: Work::Wait, ..Label::LAUNCH });
            }
            let lane = self.lane(state)?;
            lane.is_open_ended = true;
            lane.stream.follow(mark)
        })
    }

    /// Lets `work` submit to the stream directly.
    pub fn with_stream<T>(&self, label: Label, work: impl FnOnce(&dyn Stream) -> Result<T>) -> Result<T> {
        /// Notes the work after it, since `work` may wait for the queue first, or panic.
        struct Exposure<'a>(&'a Timeline, Label);
        impl Drop for Exposure<'_> {
            fn drop(&mut self) {
                let mut state = self.0.state.lock();
                self.0.exposures.fetch_sub(1, Relaxed);
                state.in_flight.note(self.1);
                state.lane.iter_mut().for_each(|lane| lane.is_open_ended = true);
                drop(state);
                self.0.make_room();
            }
        }
        let stream = self.attempt(|state| {
            let stream = self.lane(state)?.stream.clone();
            self.exposures.fetch_add(1, Relaxed);
            Ok(stream)
        })?;
        let _exposure = Exposure(self, label);
        work(&*stream)
    }

    /// Waits for all that was submitted, even after a failure, and gives the first failure.
    pub fn wait(&self) -> Result<()> {
        self.engine.resources.process.check()?;
        let state = &mut *self.state.lock();
        self.remember(self.settle(state)).and(self.status())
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
