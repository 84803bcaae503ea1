//! Keeps freed memory for reuse, so that the steady state never calls the driver's allocator.
//!
//! The driver's free waits for every running kernel. A dropped block therefore always goes to the cache,
//! and a background thread frees the oldest blocks when the cache is over its size.

use super::available;
use super::pages::{HUGE, Pages};
use super::pinned_ranges::Listing;
use super::place::Place;
use crate::backend::device::{Backend, Mapping};
use crate::base::error::{Error, Result};
use crate::base::fork::Process;
use crate::base::terms::Memory;
use crate::base::threads::{crew::Crew, worker::Worker};
use crate::layout::side::Side;
use cuferry_gpu::picks::Address;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Bounds the search for a block of the right size.
const MOST_CACHED_BLOCKS: usize = 4096;
const PAGEABLE_CACHE: usize = 64 << 20;

/// The bytes that a [`Ferry`](crate::Ferry) holds of one kind of memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Allocated in all: buffers, scratch and the cache.
    pub held: usize,
    /// The part that waits in the cache for reuse.
    pub cached: usize,
}

/// Where a pool's allocations come from and go back to, and how many bytes of them are out.
struct Supplier {
    memory: Memory,
    backend: Arc<dyn Backend>,
    held: AtomicUsize,
    process: Process,
}

impl Supplier {
    fn place(&self, mapping: Mapping) -> Place {
        Place::new(self.memory, mapping, self.backend.context())
    }
}

/// Memory that is given back to the system when this is dropped.
struct Allocation {
    place: Place,
    bytes: usize,
    /// Set if it is pinned.
    listing: Option<Listing>,
    /// Set if the pages are ours rather than the driver's.
    pages: Option<Pages>,
    supplier: Arc<Supplier>,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let Supplier { memory, backend, held, process } = &*self.supplier;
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

#[derive(Default)]
struct Cache {
    /// The oldest first.
    blocks: VecDeque<Allocation>,
    bytes: usize,
}

pub struct Pool {
    supplier: Arc<Supplier>,
    crew: Arc<Crew>,
    budget: usize,
    cache_size: usize,
    cache: Mutex<Cache>,
    janitor: Worker,
}

/// Rounds a size up so that similar requests can share blocks, by less than 2 MiB.
fn size_class(bytes: usize) -> usize {
    match bytes {
        ..=0x1_0000 => bytes.next_power_of_two().max(512),
        0x1_0001..=HUGE => bytes.next_multiple_of(0x1_0000),
        _ => bytes.next_multiple_of(HUGE),
    }
}

impl Pool {
    /// A block of at least `bytes` bytes, at most `isize::MAX`, with unspecified contents.
    pub fn take(self: &Arc<Self>, bytes: usize) -> Result<Block> {
        self.supplier.process.check()?;
        let size = size_class(bytes);
        let cached = {
            let mut cache = self.cache.lock();
            let found = cache.blocks.iter().rposition(|block| block.bytes == size);
            cache.bytes -= found.map_or(0, |_| size);
            found.and_then(|at| cache.blocks.remove(at))
        };
        let fresh = cached.is_none();
        let allocation = cached.map(Ok).unwrap_or_else(|| {
            self.allocate(size).or_else(|_| {
                self.trim();
                self.allocate(size).map_err(|cause| Error::OutOfMemory {
                    memory: self.supplier.memory,
                    bytes,
                    cause,
                })
            })
        })?;
        let zeroed = fresh && (allocation.pages.is_some() || !self.supplier.backend.info().is_gpu);
        Ok(Block {
            place: allocation.place,
            bytes: size,
            zeroed,
            allocation: Some(allocation),
            pool: self.clone(),
        })
    }

    /// A block of host memory that starts with `contents`.
    pub fn holding<T: Copy>(self: &Arc<Self>, contents: &[T]) -> Result<Block> {
        assert!(self.supplier.memory.is_host());
        let block = self.take(size_of_val(contents))?;
        // SAFETY: the block is ours alone, in host memory, aligned to 256 and large enough.
        unsafe { (block.address() as *mut T).copy_from_nonoverlapping(contents.as_ptr(), contents.len()) };
        Ok(block)
    }

    fn allocate(&self, bytes: usize) -> Result<Allocation, String> {
        let within = |held: usize| held.checked_add(bytes).filter(|&total| total <= self.budget);
        let over = |held| format!("{held} bytes of a budget of {} are in use", self.budget);
        self.supplier.held.fetch_update(Relaxed, Relaxed, within).map_err(over)?;
        let (mapping, pages) =
            self.obtain(bytes).inspect_err(|_| _ = self.supplier.held.fetch_sub(bytes, Relaxed))?;
        let place = self.supplier.place(mapping);
        let listing =
            (place.memory == Memory::Pinned).then(|| Listing::new(place.address..place.address + bytes));
        // SAFETY: a slice of a block borrows the buffer that owns it, so it cannot outlive the allocation.
        let listing = listing.flatten().inspect(|listing| unsafe { listing.open_to_slices(place) });
        Ok(Allocation { place, bytes, listing, pages, supplier: self.supplier.clone() })
    }

    fn obtain(&self, bytes: usize) -> Result<(Mapping, Option<Pages>), String> {
        let Supplier { memory, backend, .. } = &*self.supplier;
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

    fn give_back(&self, allocation: Allocation) {
        if self.supplier.process.is_inherited() {
            return;
        }
        let mut evicted = Vec::new();
        if allocation.bytes > self.cache_size {
            evicted.push(allocation);
        } else {
            let mut cache = self.cache.lock();
            cache.bytes += allocation.bytes;
            cache.blocks.push_back(allocation);
            while cache.bytes > self.cache_size || cache.blocks.len() > MOST_CACHED_BLOCKS {
                let oldest = cache.blocks.pop_front().expect("the cache is over its size");
                cache.bytes -= oldest.bytes;
                evicted.push(oldest);
            }
        }
        if !evicted.is_empty() {
            self.janitor.push(move || drop(evicted));
        }
    }

    /// Frees the cache, and waits for blocks that are being freed.
    pub fn trim(&self) {
        let cache = std::mem::take(&mut *self.cache.lock());
        drop(cache);
        self.janitor.drain();
    }

    pub fn usage(&self) -> Usage {
        if self.supplier.process.is_inherited() {
            return Usage::default();
        }
        Usage { held: self.supplier.held.load(Relaxed), cached: self.cache.lock().bytes }
    }

    /// The bytes that the budget still allows, once the cache is freed.
    pub fn room(&self) -> usize {
        let Usage { held, cached } = self.usage();
        self.budget.saturating_sub(held.saturating_sub(cached))
    }
}

/// Memory from a pool, aligned to 256 bytes. It must not be dropped while the device may use it.
pub struct Block {
    place: Place,
    pub bytes: usize,
    /// Whether it held only zeros when it was taken.
    pub zeroed: bool,
    allocation: Option<Allocation>,
    pool: Arc<Pool>,
}

impl Block {
    pub fn address(&self) -> usize {
        self.place.address
    }

    /// Its address in a kernel.
    pub fn device(&self) -> usize {
        self.side(0).for_kernel()
    }

    /// Its addresses for the CPU, if it is in host memory, and for a kernel, if it is not pageable.
    pub fn addresses(&self) -> [Option<Address>; 2] {
        self.side(0).addresses()
    }

    pub fn place(&self) -> Place {
        self.place
    }

    /// One end of a copy, `offset` bytes in.
    pub fn side(&self, offset: usize) -> Side {
        self.place().side(offset)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.allocation.take().into_iter().for_each(|allocation| self.pool.give_back(allocation));
    }
}

pub struct Pools {
    pub device: Arc<Pool>,
    pub pinned: Arc<Pool>,
    /// For temporaries only; a pageable buffer is a `Vec`.
    pub pageable: Arc<Pool>,
}

/// The most bytes that a pool may hold in all, and the most that it keeps for reuse.
#[derive(Clone, Copy)]
pub struct Allowance {
    pub budget: Option<usize>,
    pub cache: usize,
}

impl Pools {
    pub fn new(backend: &Arc<dyn Backend>, crew: &Arc<Crew>, device: Allowance, pinned: Allowance) -> Self {
        let pool = |memory, Allowance { budget, cache }| {
            let (held, process) = Default::default();
            Arc::new(Pool {
                supplier: Arc::new(Supplier { memory, backend: backend.clone(), held, process }),
                crew: crew.clone(),
                budget: budget.unwrap_or(usize::MAX),
                cache_size: cache,
                cache: Mutex::default(),
                janitor: Worker::default(),
            })
        };
        Self {
            device: pool(Memory::Device, device),
            pinned: pool(Memory::Pinned, pinned),
            pageable: pool(Memory::Pageable, Allowance { budget: None, cache: PAGEABLE_CACHE }),
        }
    }

    /// The pool for a kind of memory. Registered memory is the caller's, and has none.
    pub fn of(&self, memory: Memory) -> Option<&Arc<Pool>> {
        [Some(&self.device), Some(&self.pinned), None, Some(&self.pageable)][memory as usize]
    }
}
