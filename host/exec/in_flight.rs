//! The programs that a queue has submitted and that may still be running.
//!
//! Work in flight is a program, with all that it keeps alive, and the event after which that can go.

use super::label::Label;
use super::learning::Learning;
use crate::backend::stream::Mark;
use crate::base::error::{Error, Result};
use crate::route::program::Program;
use std::collections::VecDeque;
use std::sync::Arc;

pub struct Flight {
    pub program: Arc<Program>,
    pub label: Label,
    /// Set if the program is being timed. Then `end` notes its time too.
    pub start: Option<Arc<dyn Mark>>,
    /// Otherwise this is recorded only once a later program needs to know.
    pub end: Option<Arc<dyn Mark>>,
}

#[derive(Default)]
pub struct InFlight {
    flights: VecDeque<Flight>,
    /// The first and last programs that may still be running.
    labels: Option<(Label, Label)>,
    /// A bad index in a program that has been released. It is kept for the next wait, so that which later
    /// steps run does not depend on timing.
    bad_index: Option<Error>,
}

impl InFlight {
    /// Whether nothing has been submitted since the last wait.
    pub fn is_empty(&self) -> bool {
        self.labels.is_none()
    }

    /// Notes that a step of this program is on the stream.
    pub fn note(&mut self, label: Label) {
        self.labels.get_or_insert((label, label)).1 = label;
    }

    /// Keeps a program until it has ended.
    pub fn keep(&mut self, flight: Flight) {
        self.flights.push_back(flight);
    }

    /// # Safety
    /// The program has ended. Unless it `runs_again`, no later run of it is in flight.
    unsafe fn release(
        &mut self,
        Flight { program, label, start, end }: Flight,
        runs_again: bool,
        learning: &Learning,
    ) {
        if let Some((start, end)) = start.zip(end) {
            learning.learn_between(program.ticket.as_ref(), &start, &end);
        }
        if !runs_again {
            // SAFETY: the caller has seen the program's last run end.
            let found = unsafe { program.take_index_error() }.map_err(|error| error.within(label));
            self.bad_index = self.bad_index.take().or(found.err());
        }
    }

    /// Releases the programs that have ended, so that a long queue holds no more than it must. `mark` records
    /// the end of all that has been submitted.
    pub fn release_ended(
        &mut self,
        mark: impl FnOnce() -> Result<Arc<dyn Mark>>,
        learning: &Learning,
    ) -> Result<()> {
        if let Some(last) = self.flights.back_mut().filter(|last| last.end.is_none()) {
            last.end = Some(mark()?);
        }
        while let Some(done) =
            self.flights.pop_front_if(|first| first.end.as_ref().is_some_and(|end| end.has_ended()))
        {
            // A prepared program may be in flight again, and then its last run takes the report.
            let runs_again = Arc::strong_count(&done.program) > 1
                && self.flights.iter().any(|later| Arc::ptr_eq(&later.program, &done.program));
            // SAFETY: the event shows that the program has ended.
            unsafe { self.release(done, runs_again, learning) };
        }
        Ok(())
    }

    /// Releases everything, and gives the first bad index, or else `waited` with the steps that it may be about.
    ///
    /// # Safety
    /// All that was submitted has ended, as `waited` says.
    pub unsafe fn release_all(&mut self, waited: Result<()>, learning: &Learning) -> Result<()> {
        let waited = waited.map_err(|error| match self.labels {
            Some((first, last)) if first.number == last.number => error.within(last),
            Some((first, last)) => error.within(format!("one of the steps from {} to {last}", first.number)),
            None => error,
        });
        let earlier = self.bad_index.take().map_or(waited, Err);
        self.labels = None;
        while let Some(done) = self.flights.pop_front() {
            // SAFETY: the caller has seen every program end.
            unsafe { self.release(done, false, learning) };
        }
        earlier.and(self.bad_index.take().map_or(Ok(()), Err))
    }
}
