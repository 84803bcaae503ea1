//! Several ways of doing the same work.

use super::results::Outcome;
use super::timing::time;
use crate::{Options, Result};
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
    ///
    /// # Errors
    /// If the options' route cannot do the work.
    fn methods(&mut self, options: Options) -> Result<Vec<Outcome>>;

    /// Puts the memory in its starting state.
    ///
    /// # Errors
    /// If a copy fails.
    fn reset(&mut self) -> Result<()>;

    /// Sets a method up, outside any timing, and hands it to `driver`.
    ///
    /// # Errors
    /// If the set-up or `driver` fails.
    fn drive(&mut self, method: &str, options: Options, driver: Driver<'_>) -> Result<()>;

    /// Examines the result of one call after a reset.
    ///
    /// # Errors
    /// If the result cannot be read back. A wrong one is no error.
    fn check(&mut self, method: &str) -> Result<Check>;

    /// Runs a method once from the starting state, and examines the result.
    ///
    /// # Errors
    /// If the method fails. A wrong result is no error.
    fn verify(&mut self, method: &str, options: Options) -> Result<Check> {
        self.reset()?;
        self.drive(method, options, &mut |call| call())?;
        self.check(method)
    }

    /// Times the method that `outcome` names for about `budget`, and puts the figures there.
    ///
    /// # Errors
    /// If the method fails.
    fn measure(&mut self, outcome: &mut Outcome, options: Options, budget: Duration) -> Result<()> {
        time_calls(self, outcome, options, budget)
    }
}

/// The usual way to [`measure`](Experiment::measure): whole calls, one after another.
pub(super) fn time_calls(
    experiment: &mut (impl Experiment + ?Sized),
    outcome: &mut Outcome,
    options: Options,
    budget: Duration,
) -> Result<()> {
    experiment.drive(&outcome.route.clone(), options, &mut |call| {
        time(budget, call).map(|timing| outcome.set_timing(timing))
    })
}

/// An experiment whose methods' names are known before its memory is allocated.
pub(super) trait Listed: Experiment {
    const METHODS: &[&str];

    /// All of them, for an experiment to which each always applies.
    fn all_methods() -> Result<Vec<Outcome>> {
        Ok(Self::METHODS.iter().copied().map(Outcome::named).collect())
    }
}
