//! Work that is left on a caller's stream with no queue to watch it, and what it keeps alive.
//!
//! A call may take only a few microseconds, so small ones in a row on one stream share an event.

use super::label::{Label, Work};
use crate::backend::stream::{Mark, RawStream, Stream};
use crate::base::error::{Error, Result};
use crate::base::threads::errands::DESTRUCTORS;
use crate::base::threads::timer;
use crate::route::program::Program;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

/// The time between looks at the events. Each takes the driver's lock from the caller.
const PERIOD: Duration = Duration::from_millis(1);
/// Departures share an event up to this many, if each copies at most this many bytes.
const MOST_SHARING: usize = 128;
const MOST_SHARING_BYTES: usize = 64 << 10;

pub struct Departure {
    pub program: Program,
    pub label: Label,
    /// The caller's own, whose destructor may do anything.
    pub _kept: Box<dyn Send>,
}

impl Departure {
    fn is_small(&self) -> bool {
        matches!(self.label.work, Work::Copy { bytes: ..=MOST_SHARING_BYTES, .. })
    }
}

struct Group {
    stream: Option<RawStream>,
    mark: Arc<dyn Mark>,
    departures: Vec<Departure>,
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
        for group in std::mem::take(&mut self.groups) {
            // Only the first that has not ended is asked about on each stream.
            if busy.contains(&group.stream) || !group.mark.has_ended() {
                busy.extend((!busy.contains(&group.stream)).then_some(group.stream));
                self.groups.push_back(group);
                continue;
            }
            let reported = |it: &Departure| {
                // SAFETY: the mark shows that each program has ended.
                unsafe { it.program.take_index_error() }.map_err(|error| error.within(it.label))
            };
            let outcome = group.mark.fault().and_then(|()| group.departures.iter().try_for_each(reported));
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
    pub fn keep(&self, stream: &dyn Stream, departure: Departure) {
        let (mut board, handle) = (self.0.lock(), stream.raw());
        // That handle names another stream on each thread.
        let is_shared = |group: &&mut Group| {
            let is_open = group.departures.len() < MOST_SHARING
                && group.departures[0].is_small()
                && departure.is_small();
            is_open
                && group.stream == handle
                && handle != Some(RawStream::PER_THREAD)
                && stream.move_mark(&*group.mark)
        };
        if let Some(group) = board.groups.back_mut().filter(is_shared) {
            return group.departures.push(departure);
        }
        let Ok(mark) = stream.record() else {
            drop(board);
            return drop(stream.wait());
        };
        board.groups.push_back(Group { stream: handle, mark, departures: vec![departure] });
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
    pub fn wait(&self) {
        let marks = Vec::from_iter(self.0.lock().groups.iter().map(|group| group.mark.clone()));
        marks.iter().for_each(|mark| drop(mark.wait()));
        let ended = self.0.lock().take_ended();
        drop(ended);
    }

    /// The first failure since this was last asked.
    pub fn take_failure(&self) -> Result<()> {
        self.0.lock().failure.take().map_or(Ok(()), Err)
    }
}
