//! Verifies and times each method of an experiment.

use super::case::Case;
use super::experiment::{Check, Experiment, Listed};
use super::results::{Outcome, Point, Row};
use super::trial::{BY_ROWS, Trial};
use crate::{Error, Ferry, Options, Result};
use std::time::Duration;

/// A route that is predicted to take longer is run only if it is asked for by name.
const MOST_PREDICTED_SECONDS: f64 = 30.0;

type Build = Box<dyn Fn(&Ferry) -> Result<Box<dyn Experiment>>>;

/// A named experiment whose memory is not allocated yet.
pub struct Entry {
    /// Its name in reports.
    pub name: String,
    /// Its place in a plot.
    pub point: Option<Point>,
    /// The copy, if it is a single one.
    pub case: Option<Case>,
    methods: Vec<&'static str>,
    build: Build,
}

impl Entry {
    pub(super) fn new<E: Listed + 'static>(
        name: impl Into<String>,
        build: impl Fn(&Ferry) -> Result<E> + 'static,
    ) -> Self {
        Self::with_methods(name, E::METHODS, build)
    }

    pub(super) fn with_methods<E: Experiment + 'static>(
        name: impl Into<String>,
        methods: &[&'static str],
        build: impl Fn(&Ferry) -> Result<E> + 'static,
    ) -> Self {
        let build: Build = Box::new(move |ferry| Ok(Box::new(build(ferry)?)));
        Self { name: name.into(), point: None, case: None, methods: methods.to_vec(), build }
    }

    /// A case by every route, and with `by_rows` also by one driver copy for each row.
    pub(super) fn of_case(case: Case, by_rows: bool) -> Self {
        let (name, described) = (case.name.clone(), Some(case.clone()));
        let mut entry = Self::new(name, move |ferry| Trial::new(ferry, &case, by_rows));
        entry.methods.extend(by_rows.then_some(BY_ROWS));
        Self { case: described, ..entry }
    }

    /// Whether it has a route or method of this name, in any letter case.
    pub fn has_method(&self, name: &str) -> bool {
        self.methods.iter().any(|method| method.eq_ignore_ascii_case(name))
    }

    /// Allocates and fills the experiment's memory.
    ///
    /// # Errors
    /// If the case is not valid, or there is not enough memory.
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
    /// The methods to run; if empty, all but the routes that are predicted to take over 30 seconds.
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
        experiment.measure(outcome, self.options, budget)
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
                let seconds = outcome.predicted_us.unwrap_or(0.0) / 1e6;
                if self.only.is_empty() && seconds > MOST_PREDICTED_SECONDS {
                    outcome.skipped =
                        Some(format!("it is predicted to take {seconds:.0} s; name the route to run it"));
                    continue;
                }
                match self.measure(&mut *experiment, outcome) {
                    // Both are the case's fault and not the route's. Random rows are checked only as they are copied.
                    Err(error)
                        if matches!(error.root(), Error::OutOfMemory { .. } | Error::RowsOverlap { .. }) =>
                    {
                        return Err(error);
                    }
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
                .map(|&memory| ferry.usage(memory))
                .any(|usage| usage.held > usage.cached.min(512 << 20) + (64 << 20))
        {
            ferry.trim();
        }
        row
    }
}
