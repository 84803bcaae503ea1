//! What the CPU back end pretends about its device, and the failures that it injects.

use crate::{Error, Result};
use parking_lot::Mutex;
use std::sync::Arc;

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
}

#[derive(Debug, Default)]
pub(super) struct State {
    /// For each fault, how many calls succeed first, and how many then fail.
    plans: [(usize, usize); 4],
    pub device_address: Option<usize>,
    pub allocations: usize,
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
    pub(super) state: Arc<Mutex<State>>,
}

impl Simulation {
    /// Lets `after` more calls of this kind succeed, then fails `times` of them.
    pub fn fail(&self, fault: Fault, after: usize, times: usize) {
        self.state.lock().plans[fault as usize] = (after, times);
    }

    /// How many allocations and registrations the device has been asked for.
    pub fn allocations(&self) -> usize {
        self.state.lock().allocations
    }

    /// Gives the next registration this device address instead of its host address.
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
        let code = [2, 801, 1, 719][fault as usize];
        Err(Error::Driver { call: "the CPU back end", code, message: format!("an injected {fault:?} fault") })
    }
}
