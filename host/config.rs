//! Settings that are fixed when a [`Ferry`] is made.

use crate::backend::cpu::Cpu;
use crate::{Ferry, Profile, Result, Simulation};
use std::sync::Arc;

/// More threads than this only contend for the link.
const MOST_THREADS: usize = 24;

/// Settings for a [`Ferry`].
///
/// ```
/// let config = cuferry::Config { pinned_budget: Some(16 << 20), ..Default::default() };
/// assert!(config.cpu().pinned::<u8>(&[32 << 20]).is_err());
/// ```
#[derive(Clone, Debug)]
pub struct Config {
    /// The most pinned bytes to hold, for buffers, staging and the cache together. No limit by default.
    pub pinned_budget: Option<usize>,
    /// The most device bytes to hold, likewise.
    pub device_budget: Option<usize>,
    /// The most freed pinned bytes to keep for reuse; 256 MiB by default.
    pub pinned_cache: usize,
    /// The most freed device bytes to keep for reuse; 512 MiB by default.
    pub device_cache: usize,
    /// CPU threads for one copy, the caller's included. By default the cores that the process may use, up to
    /// 24.
    pub threads: usize,
    /// The cost model's timings. By default those that `cuferry calibrate` stored, or else the built-in ones.
    pub profile: Option<Profile>,
    /// Loads the PTX for sm_70 even on a newer card.
    pub portable_ptx: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            pinned_budget: None,
            device_budget: None,
            pinned_cache: 256 << 20,
            device_cache: 512 << 20,
            threads: std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS),
            profile: None,
            portable_ptx: false,
        }
    }
}

impl Config {
    /// Opens a GPU; see [`Ferry::cuda`].
    pub fn cuda(&self, ordinal: u32) -> Result<Ferry> {
        #[cfg(feature = "cuda")]
        return Ferry::new(Arc::new(crate::backend::cuda::Cuda::new(ordinal)?), self);
        #[cfg(not(feature = "cuda"))]
        Err(crate::Error::NoDevice {
            cause: format!("this build cannot open device {ordinal}; rebuild with `--features cuda`"),
        })
    }

    /// Opens the CPU back end; see [`Ferry::cpu`].
    pub fn cpu(&self) -> Ferry {
        self.simulate(Simulation::default())
    }

    /// Opens the CPU back end with a pretended device that can be made to fail.
    pub fn simulate(&self, simulation: Simulation) -> Ferry {
        Ferry::new(Arc::new(Cpu::new(simulation, self.threads.max(1))), self)
            .expect("opening the CPU back end cannot fail")
    }
}
