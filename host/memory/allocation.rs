//! Gets memory from the driver or the system, within a budget, and gives it back.

use super::available;
use super::pages::{HUGE, Pages};
use super::pinned_ranges::Listing;
use super::place::Place;
use crate::backend::device::{Backend, Mapping};
use crate::base::fork::Process;
use crate::base::terms::Memory;
use crate::base::threads::crew::Crew;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Where a pool's allocations come from and go back to, and how many bytes of them are out.
pub struct Supplier {
    pub memory: Memory,
    pub backend: Arc<dyn Backend>,
    pub crew: Crew,
    pub budget: usize,
    pub held: AtomicUsize,
    pub process: Process,
}

impl Supplier {
    /// A new allocation, or why there is none.
    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Allocation, String> {
        let within = |held: usize| held.checked_add(bytes).filter(|&total| total <= self.budget);
        let over = |held| format!("{held} bytes of a budget of {} are in use", self.budget);
        self.held.fetch_update(Relaxed, Relaxed, within).map_err(over)?;
        let (mapping, pages) = self.obtain(bytes).inspect_err(|_| _ = self.held.fetch_sub(bytes, Relaxed))?;
        let place = Place::new(self.memory, mapping, self.backend.context());
        let listing =
            (place.memory == Memory::Pinned).then(|| Listing::new(place.address..place.address + bytes));
        // SAFETY: a slice of a block borrows the buffer that owns it, so it cannot outlive the allocation.
        let listing = listing.flatten().inspect(|listing| unsafe { listing.open_to_slices(place) });
        Ok(Allocation { place, bytes, listing, pages, supplier: self.clone() })
    }

    fn obtain(&self, bytes: usize) -> Result<(Mapping, Option<Pages>), String> {
        let Supplier { memory, backend, .. } = self;
        let info = backend.info();
        if memory.is_host() || !info.is_gpu {
            available::require(bytes).map_err(|error| error.to_string())?;
        }
        if *memory == Memory::Pageable || *memory == Memory::Pinned && bytes >= HUGE && info.can_register {
            let pages = Pages::new(bytes, info.numa_node, &self.crew).map_err(|error| error.to_string())?;
            let address = pages.address;
            let device = match memory {
                // SAFETY: `Allocation` unregisters the pages before it drops them.
                Memory::Pinned => unsafe { backend.register(address, bytes, false) },
                _ => Ok(address),
            };
            if let Ok(device) = device {
                return Ok((Mapping { address, device }, Some(pages)));
            }
        }
        backend.allocate(*memory, bytes).map(|mapping| (mapping, None)).map_err(|error| error.to_string())
    }
}

/// Memory that is given back to the system when this is dropped.
pub struct Allocation {
    pub place: Place,
    pub bytes: usize,
    /// Set if it is pinned.
    listing: Option<Listing>,
    /// Set if the pages are ours rather than the driver's.
    pages: Option<Pages>,
    supplier: Arc<Supplier>,
}

impl Allocation {
    /// Whether it held only zeros when it was made.
    pub fn starts_zeroed(&self) -> bool {
        self.pages.is_some() || !self.supplier.backend.info().is_gpu
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let Supplier { memory, backend, held, process, .. } = &*self.supplier;
        if process.is_inherited() {
            return;
        }
        // Before the address can be given out again.
        self.listing = None;
        // SAFETY: the memory was obtained in the matching way, and work in flight holds its `Block`.
        unsafe {
            match (&self.pages, memory) {
                (None, _) => backend.free(*memory, self.place.address),
                (Some(_), Memory::Pinned) => backend.unregister(self.place.address),
                (Some(_), _) => {}
            }
        }
        held.fetch_sub(self.bytes, Relaxed);
    }
}
