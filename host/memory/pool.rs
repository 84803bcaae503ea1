//! Hands out blocks of memory and takes them back, so that the steady state never calls the driver's allocator.

use super::allocation::{Allocation, Supplier};
use super::cache::Cache;
use super::pages::HUGE;
use super::place::Place;
use crate::backend::device::Backend;
use crate::base::error::{Error, Result};
use crate::base::terms::Memory;
use crate::base::threads::crew::Crew;
use crate::layout::side::Side;
use cuferry_gpu::picks::Address;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

const PAGEABLE_CACHE: usize = 64 << 20;

/// The bytes that a [`Ferry`](crate::Ferry) holds of one kind of memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Allocated in all: buffers, scratch and the cache.
    pub held: usize,
    /// The part that waits in the cache for reuse.
    pub cached: usize,
}

pub struct Pool {
    supplier: Arc<Supplier>,
    cache: Cache,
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
        let (cached, supplier) = (self.cache.take(size), &self.supplier);
        let fresh = cached.is_none();
        let allocate = || {
            supplier.allocate(size).or_else(|_| {
                self.trim();
                supplier.allocate(size).map_err(|cause| Error::OutOfMemory {
                    memory: supplier.memory,
                    bytes,
                    cause,
                })
            })
        };
        let allocation = cached.map_or_else(allocate, Ok)?;
        let zeroed = fresh && allocation.starts_zeroed();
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

    /// Frees the cache, and waits for blocks that are being freed.
    pub fn trim(&self) {
        if !self.supplier.process.is_inherited() {
            self.cache.clear();
        }
    }

    pub fn usage(&self) -> Usage {
        if self.supplier.process.is_inherited() {
            return Usage::default();
        }
        Usage { held: self.supplier.held.load(Relaxed), cached: self.cache.bytes() }
    }

    /// The bytes that the budget still allows, once the cache is freed.
    pub fn room(&self) -> usize {
        let Usage { held, cached } = self.usage();
        self.supplier.budget.saturating_sub(held.saturating_sub(cached))
    }
}

impl Drop for Pool {
    /// The timer may share the cache for a while yet, and must not be the one to free its blocks.
    fn drop(&mut self) {
        self.trim();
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
        if let Some(allocation) =
            self.allocation.take().filter(|_| !self.pool.supplier.process.is_inherited())
        {
            self.pool.cache.put(allocation);
        }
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
    pub fn new(backend: &Arc<dyn Backend>, crew: Crew, device: Allowance, pinned: Allowance) -> Self {
        let pool = |memory, Allowance { budget, cache }| {
            let ((held, process), budget) = (Default::default(), budget.unwrap_or(usize::MAX));
            Arc::new(Pool {
                supplier: Arc::new(Supplier {
                    memory,
                    backend: backend.clone(),
                    crew,
                    budget,
                    held,
                    process,
                }),
                cache: Cache::new(cache, backend.freeing_stalls(memory)),
            })
        };
        Self {
            device: pool(Memory::Device, device),
            pinned: pool(Memory::Pinned, pinned),
            pageable: pool(Memory::Pageable, Allowance { budget: None, cache: PAGEABLE_CACHE }),
        }
    }

    /// See [`Cache::note_traffic`].
    pub fn note_traffic(&self) {
        self.device.cache.note_traffic();
        self.pinned.cache.note_traffic();
    }

    /// A block of any kind of memory but registered, with unspecified contents.
    pub fn take(&self, memory: Memory, bytes: usize) -> Result<Block> {
        self.of(memory).expect("registered memory has no pool").take(bytes)
    }

    /// The pool for a kind of memory. Registered memory is the caller's, and has none.
    pub fn of(&self, memory: Memory) -> Option<&Arc<Pool>> {
        [Some(&self.device), Some(&self.pinned), None, Some(&self.pageable)][memory as usize]
    }
}
