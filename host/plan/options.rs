//! What a caller can ask of a copy.

use super::lessons::Means;
use super::tuning::Tuning;
use crate::base::terms::Route;

/// What [`Route::Auto`] aims for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Goal {
    /// DMA, which needs no multiprocessor and no CPU thread, unless another route is 15% faster.
    #[default]
    Balanced,
    /// The fastest route.
    Latency,
    /// A route that launches no kernel, unless one that does is ten times as fast.
    Quiet,
}

impl Goal {
    /// How much faster than the others a means must be.
    pub(super) fn handicap(self, means: Means, tuning: &Tuning) -> f64 {
        match (self, means) {
            (Self::Latency, _) | (_, Means::Dma) => 1.0,
            (Self::Quiet, _) if means.launches() => tuning.quiet_margin,
            (_, Means::StagedByDma | Means::StagedByKernel) => tuning.staged_margin,
            _ => tuning.kernel_margin,
        }
    }
}

/// How to make a copy. A [`Route`] or a [`Goal`] alone converts into this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// The route.
    pub route: Route,
    /// What `Auto` aims for.
    pub goal: Goal,
    /// The most multiprocessors that a kernel may take. By default a long copy between host and device
    /// takes the few that fill the link, and any other takes all.
    pub multiprocessors: Option<std::num::NonZeroU32>,
    /// Keeps `Auto` to routes that run on a stream alone, so that a CUDA graph can capture them.
    pub capturable: bool,
}

impl From<Route> for Options {
    fn from(route: Route) -> Self {
        Self { route, ..Self::default() }
    }
}

impl From<Goal> for Options {
    fn from(goal: Goal) -> Self {
        Self { goal, ..Self::default() }
    }
}
