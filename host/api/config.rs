//! Opens a [`Ferry`], with the settings that are fixed for its life.

use super::ferry::Ferry;
use crate::backend::cpu::Cpu;
#[cfg(feature = "cuda")]
use crate::backend::cuda::{device::Cuda, driver};
use crate::backend::device::Backend;
use crate::backend::simulation::Simulation;
use crate::base::error::Result;
use crate::exec::engine::Engine;
use crate::exec::resources::Resources;
use crate::memory::pool::Allowance;
use crate::plan::profile::{Machine, Profile};
use crate::route::built_in::BuiltIn;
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
    /// The most freed pinned bytes to keep for reuse; 256 MiB by default. Freeing pinned memory stalls copies
    /// while a kernel runs, so up to 1 GiB more, or one larger buffer, stays until a second passes with no copy.
    pub pinned_cache: usize,
    /// The most freed device bytes to keep for reuse; 512 MiB by default.
    pub device_cache: usize,
    /// CPU threads for one copy, the caller's included. By default the cores that the process may use, up to
    /// 24. All `Ferry`s share the same threads.
    pub threads: usize,
    /// The cost model's timings. By default those that `cuferry calibrate` stored, or else the built-in ones.
    pub profile: Option<Profile>,
    /// Loads the PTX for sm_70 even on a newer card.
    pub portable_ptx: bool,
    /// [`Route::Auto`](crate::Route::Auto) corrects the model by the times of its recent copies; on by default.
    /// Without that, its choice depends only on the copy, the options and the profile.
    pub learning: bool,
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
            learning: true,
        }
    }
}

impl Config {
    /// `teaches` says that the back end's times are worth learning from.
    fn open(&self, backend: Arc<dyn Backend>, teaches: bool) -> Result<Ferry> {
        let (info, threads) = (backend.info(), self.threads.max(1));
        let (given, fault) =
            match self.profile.clone().map_or_else(|| Profile::stored(info), |given| Ok(Some(given))) {
                Ok(given) => (given, None),
                Err(fault) => (None, Some(fault)),
            };
        let profile = Profile {
            machine: Machine::new(info, threads),
            ..given.unwrap_or_else(|| Profile::built_in(info, threads))
        };
        let kernels = BuiltIn::load(&*backend, self.portable_ptx)?;
        let device = Allowance { budget: self.device_budget, cache: self.device_cache };
        let pinned = Allowance { budget: self.pinned_budget, cache: self.pinned_cache };
        let resources = Resources::new(backend, kernels, profile, device, pinned)?;
        Ok(Ferry::new(Engine::new(resources, self.learning && teaches), fault))
    }

    /// Opens a GPU; see [`Ferry::cuda`].
    ///
    /// # Errors
    /// As that.
    pub fn cuda(&self, ordinal: u32) -> Result<Ferry> {
        #[cfg(feature = "cuda")]
        return self.open(Arc::new(Cuda::new(ordinal)?), true);
        #[cfg(not(feature = "cuda"))]
        Err(crate::base::error::Error::NoDevice {
            cause: format!("this build cannot open device {ordinal}; rebuild with `--features cuda`"),
        })
    }

    /// Opens the thread's current CUDA context. A primary context needs only [`cuda`](Self::cuda).
    ///
    /// # Errors
    /// As [`Ferry::cuda`], and if the thread has no context.
    ///
    /// # Safety
    /// The context outlives the result and everything made from it, also the work of a dropped [`Pending`](crate::Pending).
    #[cfg(feature = "cuda")]
    pub unsafe fn current_context(&self) -> Result<Ferry> {
        // SAFETY: only the `Ferry` and what is made from it hold the back end, and the context outlives those.
        self.open(Arc::new(unsafe { Cuda::current() }?), true)
    }

    /// Opens the CPU back end; see [`Ferry::cpu`].
    pub fn cpu(&self) -> Ferry {
        self.simulate(Simulation::default())
    }

    /// Opens the CPU back end with a pretended device that can be made to fail.
    ///
    /// # Panics
    /// If the pretended driver reads none of cuferry's PTX, the oldest of which is of version 7.0.
    pub fn simulate(&self, simulation: Simulation) -> Ferry {
        let teaches = simulation.teaches;
        self.open(Arc::new(Cpu::new(simulation, self.threads.max(1))), teaches)
            .expect("the CPU back end opens")
    }
}

impl Ferry {
    /// Opens GPU number `ordinal`, in its primary context. It never falls back to the CPU.
    ///
    /// # Errors
    /// [`Error::NoDevice`](crate::Error::NoDevice) if the driver is absent, too old or broken, or has no such
    /// card of sm_70 or later.
    pub fn cuda(ordinal: u32) -> Result<Self> {
        Config::default().cuda(ordinal)
    }

    /// Opens the CPU back end, which runs the same kernels on threads. Its times say nothing about a GPU.
    pub fn cpu() -> Self {
        Config::default().cpu()
    }

    /// Whether this build has the feature `cuda`, and this machine an NVIDIA driver, working or not.
    pub fn has_driver() -> bool {
        #[cfg(feature = "cuda")]
        return driver::is_present();
        #[cfg(not(feature = "cuda"))]
        false
    }

    /// The first GPU if there [is a driver](Self::has_driver), and otherwise the CPU back end.
    ///
    /// ```
    /// let ferry = cuferry::Ferry::for_this_build()?;
    /// assert_eq!(ferry.info().is_gpu, cuferry::Ferry::has_driver());
    /// # Ok::<(), cuferry::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`cuda`](Self::cuda). A driver that fails is never a reason to use the CPU.
    pub fn for_this_build() -> Result<Self> {
        if Self::has_driver() { Self::cuda(0) } else { Ok(Self::cpu()) }
    }
}
