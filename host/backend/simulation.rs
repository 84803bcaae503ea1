//! What the CPU back end pretends about its device, and the failures that it injects.

use super::status;
use crate::base::error::{Error, Result};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;

/// A driver call that the CPU back end can make fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Allocating device or pinned memory from the driver.
    Allocation,
    /// Pinning memory in place.
    Registration,
    /// Queueing a copy or a kernel.
    Submission,
    /// Running one, which only a later wait reports.
    Execution,
    /// Waiting for work or asking about it, as while another thread captures a graph. The work runs on, so
    /// cuferry tries again until the failures are used up.
    Wait,
}

#[derive(Debug, Default)]
pub(super) struct Injected {
    /// For each fault, how many calls succeed first, and how many then fail.
    plans: [(usize, usize); 5],
    pub device_address: Option<usize>,
    pub allocations: usize,
    pub queries: usize,
    pub launch_delay: Duration,
}

/// The CPU back end's pretended device. Clones share their injected failures and counts.
///
/// ```
/// use cuferry::{Config, Error, Fault, Simulation};
///
/// let simulation = Simulation::default();
/// let ferry = Config::default().simulate(simulation.clone());
/// simulation.fail(Fault::Allocation, 0, usize::MAX);
/// assert!(matches!(ferry.device::<u8>(&[4096]), Err(Error::OutOfMemory { .. })));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Simulation {
    /// The device cannot pin memory in place.
    pub no_registration: bool,
    /// It cannot pin read-only pages, so it refuses memory that is only borrowed for reading.
    pub no_read_only_registration: bool,
    /// Work starts only when the host waits for it or asks about it, which is all that CUDA promises.
    pub starts_on_query: bool,
    /// The newest version of PTX that the driver reads, such as `(8, 0)`. By default it reads any.
    pub newest_ptx: Option<(u32, u32)>,
    /// `Route::Auto` learns from this device's times, as it would from a GPU's. By default it does not, so that
    /// it chooses what it would on an idle GPU.
    pub teaches: bool,
    pub(super) state: Arc<Mutex<Injected>>,
}

impl Simulation {
    /// Lets `after` more calls of this kind succeed, then fails `times` of them.
    pub fn fail(&self, fault: Fault, after: usize, times: usize) {
        self.state.lock().plans[fault as usize] = (after, times);
    }

    /// Makes every kernel from now on wait this long before it starts, as on a busy GPU.
    pub fn delay_launches(&self, delay: Duration) {
        self.state.lock().launch_delay = delay;
    }

    /// How many allocations and registrations the device has been asked for.
    pub fn allocations(&self) -> usize {
        self.state.lock().allocations
    }

    /// How often the host has asked whether a stream is done, without waiting for it.
    pub fn queries(&self) -> usize {
        self.state.lock().queries
    }

    /// Gives the next registration this device address instead of its host address, as under WSL2. A batch
    /// of driver copies that names the host address then faults.
    ///
    /// # Safety
    /// As many bytes as that registration has are valid there while it lasts, for kernels to use as they
    /// would use the registered ones.
    pub unsafe fn map_next_registration_at(&self, address: *mut u8) {
        self.state.lock().device_address = Some(address as usize);
    }

    pub(super) fn attempt(&self, fault: Fault) -> Result<()> {
        match &mut self.state.lock().plans[fault as usize] {
            (_, 0) => return Ok(()),
            (0, times) => *times -= 1,
            (after, _) => {
                *after -= 1;
                return Ok(());
            }
        }
        let code = match fault {
            Fault::Allocation => status::OUT_OF_MEMORY,
            Fault::Registration => status::NOT_SUPPORTED,
            Fault::Submission => status::INVALID_VALUE,
            Fault::Execution => status::LAUNCH_FAILED,
            Fault::Wait => status::REFUSED_DURING_CAPTURE,
        };
        Err(refuse(code, format!("an injected {fault:?} fault")))
    }
}

/// The error of a driver that returned `code`.
pub(super) fn refuse(code: u32, message: impl ToString) -> Error {
    Error::Driver { call: "the CPU back end", code, message: message.to_string() }
}
