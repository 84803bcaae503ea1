//! Verifies and times each method of an experiment.

use super::trial::Trial;
use super::{Case, Outcome, Point, Row, time};
use crate::{Error, Ferry, Options, Result};
use std::time::Duration;

/// What a method left behind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    /// zlib's CRC-32 of the destination.
    pub crc32: u32,
    /// The first thing that is wrong with it.
    pub wrong: Option<String>,
}

/// Gets a call that does a method's work once and waits, and calls it as often as it likes.
pub type Driver<'a> = &'a mut dyn FnMut(&mut dyn FnMut() -> Result<()>) -> Result<()>;

/// Several methods of doing the same work, with the memory for it.
pub trait Experiment {
    /// The bytes that one call moves.
    fn bytes(&self) -> usize;

    /// Each method, with only what is known before it runs: whether it applies, and any prediction.
    fn methods(&mut self, options: Options) -> Result<Vec<Outcome>>;

    /// Puts the memory in its starting state.
    fn reset(&mut self) -> Result<()>;

    /// Sets a method up, outside any timing, and hands it to `driver`.
    fn drive(&mut self, method: &str, options: Options, driver: Driver<'_>) -> Result<()>;

    /// Examines the result of one call after a reset.
    fn check(&mut self, method: &str) -> Result<Check>;

    /// Runs a method once from the starting state, and examines the result.
    fn verify(&mut self, method: &str, options: Options) -> Result<Check> {
        self.reset()?;
        self.drive(method, options, &mut |call| call())?;
        self.check(method)
    }
}

type Build = Box<dyn Fn(&Ferry) -> Result<Box<dyn Experiment>>>;

/// A named experiment whose memory is not allocated yet.
pub struct Entry {
    /// Its name in reports.
    pub name: String,
    /// Its place in a plot.
    pub point: Option<Point>,
    /// The copy, if it is a single one.
    pub case: Option<Case>,
    build: Build,
}

impl Entry {
    pub(super) fn new<E: Experiment + 'static>(
        name: impl Into<String>,
        build: impl Fn(&Ferry) -> Result<E> + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            point: None,
            case: None,
            build: Box::new(move |ferry| Ok(Box::new(build(ferry)?))),
        }
    }

    /// A case by every route, and with `by_rows` also by one driver copy for each row.
    pub(super) fn of_case(case: Case, by_rows: bool) -> Self {
        Self {
            case: Some(case.clone()),
            ..Self::new(case.name.clone(), move |ferry| Trial::new(ferry, &case, by_rows))
        }
    }

    /// Allocates and fills the experiment's memory.
    pub fn build(&self, ferry: &Ferry) -> Result<Box<dyn Experiment>> {
        (self.build)(ferry)
    }
}

impl From<Case> for Entry {
    /// The case by every route.
    fn from(case: Case) -> Self {
        Self::of_case(case, false)
    }
}

/// How to run entries. The default checks every method and times none.
#[derive(Clone, Debug, Default)]
pub struct Runner {
    /// How long to time each method, if at all.
    pub budget: Option<Duration>,
    /// The methods to run; all if empty.
    pub only: Vec<String>,
    /// The goal and multiprocessor limit for every copy.
    pub options: Options,
}

impl Runner {
    fn measure(&self, experiment: &mut dyn Experiment, outcome: &mut Outcome) -> Result<()> {
        let Check { crc32, wrong } = experiment.verify(&outcome.route, self.options)?;
        (outcome.crc32, outcome.wrong) = (Some(crc32), wrong);
        outcome.predicted_us.take_if(|_| self.budget.is_none());
        let Some(budget) = self.budget.filter(|_| outcome.wrong.is_none()) else { return Ok(()) };
        experiment.drive(&outcome.route.clone(), self.options, &mut |call| {
            let timing = time(budget, call)?;
            (outcome.median_us, outcome.spread, outcome.samples) =
                (Some(timing.median_us), Some(timing.spread), Some(timing.samples));
            Ok(())
        })
    }

    /// Runs one entry. A method that gets a byte wrong is not timed.
    pub fn run(&self, ferry: &Ferry, entry: &Entry) -> Row {
        let mut row = Row { name: entry.name.clone(), point: entry.point.clone(), ..Row::default() };
        let result = entry.build(ferry).and_then(|mut experiment| {
            (row.bytes, row.routes) = (experiment.bytes(), experiment.methods(self.options)?);
            row.routes.retain(|outcome| {
                self.only.is_empty() || self.only.iter().any(|only| only.eq_ignore_ascii_case(&outcome.route))
            });
            for outcome in row.routes.iter_mut().filter(|outcome| outcome.skipped.is_none()) {
                match self.measure(&mut *experiment, outcome) {
                    Err(error @ Error::OutOfMemory { .. }) => return Err(error),
                    Err(error) => outcome.wrong = Some(error.to_string()),
                    Ok(()) => {}
                }
            }
            Ok(())
        });
        row.error = result.err().map(|error| error.to_string());
        // Freeing in the background would disturb the next entry's timing.
        if self.budget.is_some()
            && crate::Memory::ALL
                .iter()
                .any(|&memory| ferry.usage(memory).held > ferry.usage(memory).cached + (64 << 20))
        {
            ferry.trim();
        }
        row
    }
}
