//! Runs programs in order: device steps on a stream, and host steps on a thread.
//!
//! While only device steps are queued, the caller submits them itself. From a host step on, the lane's
//! thread takes over until it has caught up. The stream therefore never waits for the host, and no driver
//! call that waits for the stream can deadlock.

use crate::backend::{Mark, Stream};
use crate::engine::Engine;
use crate::plan::Problem;
use crate::route::{Doorbell, Program, Step};
use crate::threads::Worker;
use crate::{Error, Memory, Result, Route};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, OnceLock};

#[derive(Clone, Copy)]
pub enum Work {
    Copy { bytes: usize, memory: [Memory; 2] },
    Batch { pieces: usize },
    Launch,
    Wait,
}

/// Names a program in an error.
#[derive(Clone, Copy)]
pub struct Label {
    pub work: Work,
    pub route: Route,
    /// Its place in its queue, from 1; 0 in a blocking call.
    pub number: usize,
}

impl Label {
    pub const LAUNCH: Self = Self { work: Work::Launch, route: Route::Auto, number: 0 };

    pub fn copy(Problem { transfer, .. }: &Problem, route: Route) -> Self {
        Self { work: Work::Copy { bytes: transfer.bytes(), memory: transfer.memory() }, route, number: 0 }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { work, route, number } = self;
        if *number > 0 {
            write!(f, "step {number} of the queue, ")?;
        }
        match work {
            Work::Copy { bytes, memory: [from, to] } => {
                write!(f, "a copy of {bytes} bytes from {from} to {to} memory by `{route}`")
            }
            Work::Batch { pieces } => write!(f, "a batch of {pieces} pieces by `{route}`"),
            Work::Launch => write!(f, "a kernel launch"),
            Work::Wait => write!(f, "a wait for another queue"),
        }
    }
}

/// A point in a queue, which another can wait for. See [`Queue::record`](crate::Queue::record).
#[derive(Clone, Default)]
pub struct Event(Arc<OnceLock<Result<Arc<dyn Mark>>>>);

impl Event {
    /// Whether the work before the event has ended, well or badly.
    pub fn is_reached(&self) -> bool {
        self.0.get().is_some_and(|mark| mark.as_ref().map_or(true, |mark| mark.is_reached()))
    }

    /// Waits for the work before the event.
    pub fn wait(&self) -> Result<()> {
        self.0.wait().clone()?.sync()
    }
}

struct InFlight {
    program: Arc<Program>,
    label: Label,
    /// Recorded only once a later program needs to know.
    end: Option<Arc<dyn Mark>>,
}

#[derive(Default)]
struct Ledger {
    in_flight: VecDeque<InFlight>,
    /// The first and last programs that were submitted since the stream was last seen idle.
    unsettled: Option<(Label, Label)>,
}

/// The part of a lane that its thread shares.
struct Line {
    engine: Arc<Engine>,
    stream: Arc<dyn Stream>,
    /// Whether only this lane submits to the stream.
    private: bool,
    ledger: Mutex<Ledger>,
    /// The first failure, after which nothing more is submitted.
    failure: Mutex<Option<Error>>,
}

impl Line {
    /// Runs `work` unless the lane has failed, and remembers its failure.
    fn attempt<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.failure.lock().clone().map_or(Ok(()), Err)?;
        work().map_err(|error| self.failure.lock().get_or_insert(error).clone())
    }

    /// Waits for the stream, and releases what its programs held.
    fn settle(&self, ledger: &mut Ledger) -> Result<()> {
        let synced = match ledger.unsettled.take() {
            Some((first, last)) if first.number == last.number => {
                self.stream.sync().map_err(|error| error.within(last))
            }
            Some((first, last)) => self
                .stream
                .sync()
                .map_err(|error| error.within(format!("one of the steps from {} to {last}", first.number))),
            None if self.private => Ok(()),
            None => self.stream.sync(),
        };
        // SAFETY: the stream is idle.
        ledger.in_flight.drain(..).fold(synced, |result, done| result.and(unsafe { done.verdict() }))
    }

    /// Releases the programs that have ended, so that a long queue holds no more than it must.
    fn reap(&self, ledger: &mut Ledger) -> Result<()> {
        if let Some(last) = ledger.in_flight.back_mut().filter(|last| last.end.is_none()) {
            last.end = Some(self.stream.record()?);
        }
        while ledger
            .in_flight
            .front()
            .is_some_and(|first| first.end.as_ref().is_some_and(|end| end.is_reached()))
        {
            let done = ledger.in_flight.pop_front().expect("there is a first");
            // A prepared program may be in flight again, and its last run gives the verdict.
            if !ledger.in_flight.iter().any(|later| Arc::ptr_eq(&later.program, &done.program)) {
                // SAFETY: the program has ended.
                unsafe { done.verdict() }?;
            }
        }
        Ok(())
    }

    /// # Safety
    /// All that the program names stays valid and free of conflicting accesses until the line is settled.
    unsafe fn steps(&self, ledger: &mut Ledger, program: &Program, label: Label) -> Result<()> {
        program.steps.iter().try_for_each(|step| {
            let result = match step {
                Step::Device(op) => {
                    ledger.unsettled.get_or_insert((label, label)).1 = label;
                    // SAFETY: exactly the caller's promise.
                    unsafe { self.stream.submit(op) }
                }
                Step::Host(work) => {
                    self.settle(ledger)?;
                    // SAFETY: the caller's promise, and the earlier steps are done.
                    Error::catch(
                        || "a CPU thread".into(),
                        || unsafe { work.run(&self.engine, &*self.stream) },
                    )
                }
            };
            result.map_err(|error| error.within(label))
        })
    }

    /// # Safety
    /// As [`steps`](Self::steps).
    unsafe fn execute(&self, program: Arc<Program>, label: Label) -> Result<()> {
        self.attempt(|| {
            let ledger = &mut *self.ledger.lock();
            if program.has_resources() {
                self.reap(ledger)?;
            }
            // SAFETY: exactly the caller's promise.
            let result = unsafe { self.steps(ledger, &program, label) };
            if program.has_resources() {
                ledger.in_flight.push_back(InFlight { program, label, end: None });
            }
            result
        })
    }

    /// Waits for the stream, even after a failure, and gives the first failure.
    fn finish(&self) -> Result<()> {
        let settled = self.settle(&mut self.ledger.lock());
        self.attempt(|| settled)
    }
}

impl InFlight {
    /// # Safety
    /// The program is not running.
    unsafe fn verdict(&self) -> Result<()> {
        // SAFETY: exactly the caller's promise.
        unsafe { self.program.verdict() }.map_err(|error| error.within(self.label))
    }
}

pub struct Lane(Box<Parts>);

struct Parts {
    worker: Worker,
    line: Arc<Line>,
    doorbell: Doorbell,
}

impl Lane {
    pub fn new(engine: &Arc<Engine>, stream: Arc<dyn Stream>, private: bool) -> Result<Self> {
        let line = Line {
            engine: engine.clone(),
            stream,
            private,
            ledger: Mutex::default(),
            failure: Mutex::default(),
        };
        Ok(Self(Box::new(Parts {
            worker: Worker::default(),
            line: Arc::new(line),
            doorbell: Doorbell::new(engine)?,
        })))
    }

    pub fn doorbell(&self) -> &Doorbell {
        &self.0.doorbell
    }

    /// Whether a lane with no work left can serve another caller.
    pub fn reset(&self) -> bool {
        self.0.line.private && self.0.line.failure.lock().is_none()
    }

    /// Runs a program on this thread and waits. The lane has no other work, and `doorbell` is the program's.
    ///
    /// # Safety
    /// All that the program names is valid and free of conflicting accesses for the whole call.
    pub unsafe fn run_now(&self, program: &Program, doorbell: &Doorbell, label: Label) -> Result<()> {
        let line = &*self.0.line;
        line.attempt(|| {
            let ledger = &mut *line.ledger.lock();
            if program.rings {
                doorbell.reset();
            }
            // SAFETY: exactly the caller's promise; the steps end before this returns.
            let submitted = unsafe { line.steps(ledger, program, label) };
            if submitted.is_ok() && program.rings && doorbell.listen() {
                ledger.unsettled = None;
            }
            let ended = submitted.and(line.settle(ledger));
            // SAFETY: the program has ended.
            ended.and(unsafe { program.verdict() }.map_err(|error| error.within(label)))
        })
    }

    /// Runs `job` here if the lane's thread is idle and `may_block` is false, and otherwise on that thread.
    fn dispatch(
        &self,
        may_block: bool,
        job: impl FnOnce(&Line) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let Parts { worker, line, .. } = &*self.0;
        if !may_block && worker.is_idle() {
            return job(line);
        }
        let shared = line.clone();
        // The line remembers a failure.
        worker.push(move || drop(job(&shared)));
        line.attempt(|| Ok(()))
    }

    /// # Safety
    /// All that the program names stays valid and free of conflicting accesses until [`wait`](Self::wait).
    pub unsafe fn submit(&self, program: Arc<Program>, label: Label) -> Result<()> {
        // SAFETY: exactly the caller's promise.
        self.dispatch(program.needs_host(), move |line| unsafe { line.execute(program, label) })
    }

    pub fn record(&self) -> Result<Event> {
        let event = Event::default();
        let recorded = event.clone();
        self.dispatch(false, move |line| {
            recorded.0.get_or_init(|| line.attempt(|| line.stream.record())).clone().map(drop)
        })?;
        Ok(event)
    }

    pub fn wait_for(&self, event: &Event) -> Result<()> {
        let event = event.clone();
        self.dispatch(event.0.get().is_none(), move |line| {
            line.attempt(|| {
                // Whatever comes next, a host step included, must first wait for the stream.
                let label = Label { work: Work::Wait, ..Label::LAUNCH };
                line.ledger.lock().unsettled.get_or_insert((label, label));
                line.stream.wait(&event.0.wait().clone()?)
            })
        })
    }

    pub fn wait(&self) -> Result<()> {
        self.0.worker.drain();
        self.0.line.finish()
    }

    pub fn is_done(&self) -> bool {
        self.0.worker.is_idle() && self.0.line.stream.is_idle()
    }

    /// Calls `done` from the lane's thread once everything queued has ended.
    pub fn notify(&self, done: impl FnOnce() + Send + 'static) {
        let line = self.0.line.clone();
        self.0.worker.push(move || {
            // The line remembers a failure.
            let _ = line.finish();
            drop(line);
            done();
        });
    }

    /// Lets the caller submit to the stream directly, after everything queued so far.
    #[cfg(feature = "cuda")]
    pub fn with_stream<T>(&self, label: Label, work: impl FnOnce(&dyn Stream) -> Result<T>) -> Result<T> {
        self.0.worker.drain();
        self.0.line.attempt(|| Ok(()))?;
        self.0.line.ledger.lock().unsettled.get_or_insert((label, label)).1 = label;
        work(&*self.0.line.stream)
    }
}
