//! Chooses a route for a simplified copy from a device's profile. Pure arithmetic.

mod batch;
mod cost;
pub(crate) mod dma;
mod explain;
pub(crate) mod kernel;
mod profile;
mod tiles;

pub(crate) use batch::BatchCosts;
pub(crate) use cost::staging_threads;
pub use explain::{Estimate, Explanation, Outline};
pub use profile::{CpuCosts, DmaCosts, KernelCosts, Machine, Profile, Ways};

use crate::layout::{End, Side, Transfer};
use crate::{Error, Memory, Result};
use std::{fmt, str::FromStr};

/// The most bytes that the resident kernel takes; one warp moves more no faster than a launch would.
pub(crate) const RESIDENT_BYTES: usize = 4096;

/// A way to move bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Route {
    /// Whichever of the others the cost model chooses, but never `Resident`.
    #[default]
    Auto,
    /// The best that the driver's 1D, 3D and batch copies can do.
    Dma,
    /// A kernel that reads and writes both sides directly.
    Kernel,
    /// A kernel packs or unpacks on the device, and DMA crosses the link.
    Pack,
    /// CPU threads pack or unpack through a pinned ring while the link is busy.
    Staged,
    /// A kernel that is already running, for the smallest copies.
    Resident,
    /// CPU threads, from host memory to host memory.
    Cpu,
}

impl Route {
    /// Every route.
    pub const ALL: [Self; 7] =
        [Self::Auto, Self::Dma, Self::Kernel, Self::Pack, Self::Staged, Self::Resident, Self::Cpu];

    /// The name that the command uses.
    pub fn name(self) -> &'static str {
        ["auto", "dma", "kernel", "pack", "staged", "resident", "cpu"][self as usize]
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Route {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let unknown = || format!("`{name}` is not one of {}", Self::ALL.map(Self::name).join(", "));
        Self::ALL.into_iter().find(|route| route.name().eq_ignore_ascii_case(name)).ok_or_else(unknown)
    }
}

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
    /// How much faster than the others a route must be.
    fn handicap(self, route: Route) -> f64 {
        match (self, route) {
            (Self::Latency, _) | (_, Route::Dma) => 1.0,
            (Self::Quiet, Route::Kernel | Route::Pack) => 10.0,
            // Many CPU threads are not worth a gain that is within the model's error.
            (_, Route::Staged) => 1.2,
            _ => 1.15,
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

/// Why a route cannot make a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains it")]
pub enum Refusal {
    #[error("a kernel cannot reach pageable memory")]
    Pageable,
    #[error("neither side is on the device")]
    NoDevice,
    #[error("one side is on the device")]
    OnDevice,
    #[error("it needs one side on the host and one on the device")]
    NoLink,
    #[error("the device side is already in the host side's order")]
    NothingToPack,
    #[error("it would take {calls} driver copies, and the limit is {}", dma::MOST_CALLS)]
    TooManyCalls { calls: usize },
    #[error("the host cannot read the indices before the copy's turn comes")]
    DeviceIndices,
    #[error("the driver refuses pageable memory of which a part is registered")]
    PartlyRegistered,
    #[error("it takes up to {most} contiguous bytes, not {runs} runs of {run}")]
    NotSmall { most: usize, runs: usize, run: usize },
    #[error("it needs CPU threads, which a graph cannot capture")]
    NotCapturable,
}

/// A copy, with what else decides its route.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub transfer: Transfer,
    /// The sides may share bytes, so the copy goes through a temporary.
    pub overlaps: bool,
    pub partly_registered: bool,
}

impl Problem {
    pub fn new(transfer: Transfer, may_overlap: bool) -> Self {
        Self { overlaps: may_overlap && transfer.overlaps(), transfer, partly_registered: false }
    }

    /// The kind of memory for the temporary.
    pub fn temporary(&self) -> Memory {
        if self.transfer.sides[End::Src].memory.is_host() { Memory::Pageable } else { Memory::Device }
    }

    /// The predicted time in microseconds.
    pub fn predict(&self, route: Route, profile: &Profile, options: &Options) -> Result<f64, Refusal> {
        let pageable = self.transfer.touches(Memory::Pageable);
        let time = match self.overlaps {
            false => cost::predict(&self.transfer, route, profile)?,
            true => {
                let legs = self.transfer.through(Side::new(self.temporary(), 0, 0));
                legs.iter().map(|leg| cost::predict(leg, route, profile)).sum::<Result<f64, _>>()?
            }
        };
        match route {
            Route::Dma if self.partly_registered => Err(Refusal::PartlyRegistered),
            Route::Dma | Route::Kernel | Route::Pack if !pageable => Ok(time),
            _ if options.capturable => Err(Refusal::NotCapturable),
            _ => Ok(time),
        }
    }

    /// The route to take, and its predicted time. Both copying and explaining call this.
    pub fn choose(&self, profile: &Profile, options: &Options) -> Result<(Route, f64)> {
        let estimate = |route| self.predict(route, profile, options).map(|time| (route, time));
        let chosen = match options.route {
            Route::Auto => {
                let score = |&(route, time): &(Route, f64)| time * options.goal.handicap(route);
                let (mut best, bytes) = (None, self.transfer.bytes());
                let floor = |route| (route, cost::floor(route, self.transfer.memory(), bytes, profile));
                // Skipping the routes that would lose even at the floor keeps small copies cheap to plan.
                for route in [Route::Dma, Route::Kernel, Route::Pack, Route::Staged, Route::Cpu] {
                    if best.as_ref().is_none_or(|best| score(best) > score(&floor(route))) {
                        best = best
                            .into_iter()
                            .chain(estimate(route))
                            .min_by(|a, b| score(a).total_cmp(&score(b)));
                    }
                }
                // One of `kernel`, `staged` and `cpu` fits any memory, so only this can rule all out.
                best.ok_or(Refusal::NotCapturable)
            }
            route => estimate(route),
        };
        chosen.map_err(|reason| Error::Route { route: options.route, reason })
    }
}
