//! Work that is left on a caller's stream with no queue to watch it, and what it keeps alive.
//!
//! An event after each small copy would take longer than the copy. So on a stream that lasts, the timer's thread
//! records one for all that have left within some milliseconds.

use super::label::{Label, Work};
use crate::backend::op::Op;
use crate::backend::status::is_sticky;
use crate::backend::stream::{Mark, RawStream, Stream};
use crate::base::error::{Error, Result};
use crate::base::threads::errands::DESTRUCTORS;
use crate::base::threads::timer;
use crate::route::program::{Instruction, Program};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The time between looks at the events. Each takes the driver's lock from the caller.
const PERIOD: Duration = Duration::from_millis(1);
/// How long small copies gather before their event is recorded.
const GATHERING: Duration = Duration::from_millis(10);
/// Only copies of at most this many bytes wait for a shared event.
const MOST_SHARING_BYTES: usize = 64 << 10;

/// What some work needs until it has ended.
pub struct Departure {
    /// `None` for plain DMA, which needs nothing of its program.
    program: Option<Box<(Program, Label)>>,
    is_small: bool,
    /// The caller's own, whose destructor may do anything.
    _kept: Box<dyn Send>,
}

impl Departure {
    pub fn new(program: Program, label: Label, kept: Box<dyn Send>) -> Self {
        let is_plain = program.holds.is_empty()
            && program.reports.is_empty()
            && matches!(program.steps[..], [] | [Instruction::Device(Op::Copy(_))]);
        let is_small = matches!(label.work, Work::Copy { bytes: ..=MOST_SHARING_BYTES, .. });
        Self { program: (!is_plain).then(|| Box::new((program, label))), is_small, _kept: kept }
    }
}

/// What shows that a group has ended.
enum Proof {
    /// A mark has yet to be recorded on this stream, which lasts. The group began at this time.
    Owed(Arc<dyn Stream>, Instant),
    Mark(Arc<dyn Mark>),
}

struct Group {
    stream: Option<RawStream>,
    proof: Proof,
    departures: Vec<Departure>,
}

impl Group {
    /// Its mark, which is recorded now if it is owed. That fails while the stream captures a graph.
    fn mark(&mut self) -> Result<Arc<dyn Mark>> {
        let mark = match &self.proof {
            Proof::Mark(mark) => return Ok(mark.clone()),
            // The second look catches a capture that began meanwhile, whose mark would show nothing.
            Proof::Owed(stream, _) => stream
                .check_usable()
                .and_then(|()| stream.record())
                .and_then(|mark| stream.check_usable().map(|()| mark))?,
        };
        self.proof = Proof::Mark(mark.clone());
        Ok(mark)
    }

    fn is_gathering(&self) -> bool {
        matches!(self.proof, Proof::Owed(_, began) if began.elapsed() < GATHERING)
    }

    /// How it ended, if it has.
    fn outcome(&mut self) -> Option<Result<()>> {
        let fault = match self.mark() {
            Ok(mark) => mark.has_ended().then(|| mark.fault())?,
            Err(error) if is_sticky(&error) => Err(error),
            Err(_) => return None,
        };
        let mut programs = self.departures.iter().filter_map(|departure| departure.program.as_deref());
        let reported = |(program, label): &(Program, Label)| {
            // SAFETY: each program has ended.
            unsafe { program.take_index_error() }.map_err(|error| error.within(*label))
        };
        Some(fault.and_then(|()| programs.try_for_each(reported)))
    }
}

#[derive(Default)]
struct Board {
    groups: VecDeque<Group>,
    is_watched: bool,
    failure: Option<Error>,
}

impl Board {
    /// Takes out the groups that have ended, and notes their first failure.
    fn take_ended(&mut self) -> Vec<Group> {
        let (mut ended, mut busy) = (Vec::new(), Vec::new());
        for mut group in std::mem::take(&mut self.groups) {
            // Only the first that has not ended is asked about on each stream.
            let is_left = group.is_gathering() || busy.contains(&group.stream);
            let Some(outcome) = (!is_left).then(|| group.outcome()).flatten() else {
                busy.extend((!is_left).then_some(group.stream));
                self.groups.push_back(group);
                continue;
            };
            self.failure = self.failure.take().or(outcome.err());
            ended.push(group);
        }
        ended
    }
}

#[derive(Default)]
pub struct Departures(Arc<Mutex<Board>>);

impl Departures {
    /// Keeps a departure until all that is now on its stream has ended. If the driver has no event to show that,
    /// this waits.
    ///
    /// A stream that `lasts` may be used for as long as the departure is kept.
    pub fn keep(&self, stream: &Arc<dyn Stream>, lasts: bool, departure: Departure) {
        let (mut board, handle) = (self.0.lock(), stream.raw());
        // That handle names another stream on each thread.
        let can_owe = lasts && departure.is_small && handle != Some(RawStream::PER_THREAD);
        let is_open = |group: &&mut Group| group.stream == handle && matches!(group.proof, Proof::Owed(..));
        if let Some(group) = board.groups.back_mut().filter(is_open).filter(|_| can_owe) {
            return group.departures.push(departure);
        }
        let proof = if can_owe {
            Ok(Proof::Owed(stream.clone(), Instant::now()))
        } else {
            stream.record().map(Proof::Mark)
        };
        let Ok(proof) = proof else {
            drop(board);
            return drop(stream.wait());
        };
        // A mark recorded later would wait for later work too.
        if let (Some(group), Proof::Mark(mark)) = (board.groups.back_mut().filter(is_open), &proof) {
            group.proof = Proof::Mark(mark.clone());
        }
        board.groups.push_back(Group { stream: handle, proof, departures: vec![departure] });
        let shared = self.0.clone();
        board.is_watched = board.is_watched || timer::repeat(move || Self::look(&shared));
    }

    fn look(board: &Mutex<Board>) -> Option<Duration> {
        let mut board = board.lock();
        let ended = board.take_ended();
        board.is_watched = !board.groups.is_empty();
        let pause = board.is_watched.then_some(PERIOD);
        drop(board);
        if !ended.is_empty() {
            DESTRUCTORS.run(|| drop(ended));
        }
        pause
    }

    /// Waits for every departure so far, and drops them.
    ///
    /// # Errors
    /// If a stream that owes a mark is capturing a graph, so that nothing can wait for its earlier work.
    pub fn wait(&self) -> Result<()> {
        let marks = Vec::from_iter(self.0.lock().groups.iter_mut().map(Group::mark));
        marks.iter().flatten().for_each(|mark| drop(mark.wait()));
        let ended = self.0.lock().take_ended();
        drop(ended);
        marks.into_iter().try_for_each(|mark| mark.map(drop))
    }

    /// The first failure since this was last asked.
    pub fn take_failure(&self) -> Result<()> {
        self.0.lock().failure.take().map_or(Ok(()), Err)
    }
}
