//! The results of a run, as `--json` prints them.

use super::timing::Timing;
use crate::{DeviceInfo, Ferry, Result};
use serde::{Deserialize, Serialize};
use std::path::Path;

/// One method's result on one case.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// The route, or another method's name.
    pub route: String,
    /// Why it does not apply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<String>,
    /// The route that `auto` took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chose: Option<String>,
    /// zlib's CRC-32 of the whole destination allocation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub crc32: Option<u32>,
    /// The first wrong byte, or the failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wrong: Option<String>,
    /// The median time from the call until the data is visible.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub median_us: Option<f64>,
    /// The range of the middle half of the times, as a fraction of the median.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread: Option<f64>,
    /// How many calls were timed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub samples: Option<usize>,
    /// The cores that the process kept busy meanwhile, where that is what the case is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cores: Option<f64>,
    /// The cost model's prediction, beside a measured time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub predicted_us: Option<f64>,
}

impl Outcome {
    pub(super) fn named(route: &str) -> Self {
        Self { route: route.into(), ..Self::default() }
    }

    pub(super) fn set_timing(&mut self, Timing { median_us, spread, samples }: Timing) {
        (self.median_us, self.spread, self.samples) = (Some(median_us), Some(spread), Some(samples));
    }
}

/// A case's place in a plot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    /// The plot: `size-`, `device-run-` or `host-run-`, then `h2d`, `d2h` or `d2d`.
    pub series: String,
    /// The size or run length, in bytes.
    pub x: usize,
}

/// One case's results.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// The case's name.
    pub name: String,
    /// Why it was refused.
    pub error: Option<String>,
    /// The bytes that one call moves.
    pub bytes: usize,
    /// Its place in a plot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub point: Option<Point>,
    /// Each method's result.
    pub routes: Vec<Outcome>,
}

impl Row {
    /// Whether it was accepted and every method that ran got every byte right.
    pub fn is_right(&self) -> bool {
        self.error.is_none() && self.routes.iter().all(|outcome| outcome.wrong.is_none())
    }

    /// A method's median time, if it was timed.
    pub fn micros(&self, route: &str) -> Option<f64> {
        self.routes.iter().find(|outcome| outcome.route == route)?.median_us
    }

    /// The rate for a time, in GB/s.
    pub fn rate(&self, micros: f64) -> f64 {
        self.bytes as f64 / micros / 1e3
    }

    /// The fastest method. `auto` is only a choice among the others, and `alone` moves nothing.
    pub fn winner(&self) -> Option<&Outcome> {
        let timed = self.routes.iter().filter(|outcome| !["auto", "alone"].contains(&&*outcome.route));
        timed
            .filter_map(|outcome| Some((outcome.median_us?, outcome)))
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .map(|best| best.1)
    }

    /// What the others are compared with: the first timed method whose name starts with `dma`.
    pub fn baseline(&self) -> Option<f64> {
        self.routes
            .iter()
            .filter(|outcome| outcome.route.starts_with("dma"))
            .find_map(|outcome| outcome.median_us)
    }
}

/// A whole run, with the machine that made it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The format's version.
    pub version: u32,
    /// The version of cuferry.
    pub cuferry: String,
    /// The device's name.
    pub device: String,
    /// The rest of its description.
    pub info: DeviceInfo,
    /// CPU threads for one copy.
    pub threads: usize,
    /// The operating system and processor architecture.
    pub system: String,
    /// Where the cost model's timings came from.
    pub profile: String,
    /// The results.
    pub cases: Vec<Row>,
}

impl Report {
    const VERSION: u32 = 1;

    /// A report with no results yet.
    pub fn new(ferry: &Ferry) -> Self {
        Self {
            version: Self::VERSION,
            cuferry: env!("CARGO_PKG_VERSION").into(),
            device: ferry.info().name.clone(),
            info: ferry.info().clone(),
            threads: ferry.profile().machine.threads,
            system: format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
            profile: ferry.profile().origin.clone(),
            cases: Vec::new(),
        }
    }

    /// Reads what `--json` printed.
    ///
    /// # Errors
    /// [`Error::File`](crate::Error::File) if it cannot be read, is damaged or is of a later version.
    pub fn read(path: &Path) -> Result<Self> {
        crate::base::files::read_versioned(path, "report", Self::VERSION)
    }
}
