//! Freed allocations that wait for reuse, and when they go back to the system.
//!
//! What does not fit is freed by a background thread. But some frees wait for every running kernel, and the
//! driver holds up all other threads' copies meanwhile. Nothing harmless says whether a kernel is running:
//! a wait for the whole device spoils any graph that is being captured. So such memory stays, up to a bound,
//! until no copy has been made for a while.

use super::allocation::Allocation;
use crate::base::threads::{timer, worker::Worker};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Bounds the search for a block of the right size.
const MOST_BLOCKS: usize = 4096;
/// The most bytes that wait to be freed, unless one block is larger.
const MOST_BACKLOG: usize = 1 << 30;
/// A free that stalls copies is made after this long without one.
const LULL: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Janitor {
    worker: Worker,
    /// The bytes that it has yet to free.
    backlog: Arc<AtomicUsize>,
}

#[derive(Default)]
struct Shelf {
    /// The oldest first.
    blocks: VecDeque<Allocation>,
    bytes: usize,
    janitor: Arc<Janitor>,
    awaits_lull: bool,
}

impl Shelf {
    fn remove(&mut self, at: usize) -> Option<Allocation> {
        self.blocks.remove(at).inspect(|block| self.bytes -= block.bytes)
    }

    /// Has blocks freed until `most` bytes are left: those that are larger than that, and then the oldest.
    fn shrink(&mut self, most: usize) {
        while self.bytes > most || self.blocks.len() > MOST_BLOCKS {
            let at = self.blocks.iter().rposition(|block| block.bytes > most).unwrap_or(0);
            let block = self.remove(at).expect("the shelf is not empty");
            let (bytes, backlog) = (block.bytes, self.janitor.backlog.clone());
            backlog.fetch_add(bytes, Relaxed);
            self.janitor.worker.push(move || {
                drop(block);
                backlog.fetch_sub(bytes, Relaxed);
            });
        }
    }
}

pub struct Cache {
    shelf: Arc<Mutex<Shelf>>,
    /// The most bytes to keep for good.
    size: usize,
    /// If freeing stalls copies, the flag that each copy sets.
    traffic: Option<Arc<AtomicBool>>,
}

impl Cache {
    pub fn new(size: usize, freeing_stalls: bool) -> Self {
        Self { shelf: Arc::default(), size, traffic: freeing_stalls.then(Arc::default) }
    }

    /// Notes that work is starting, which puts off the frees that would stall it.
    #[inline]
    pub fn note_traffic(&self) {
        if let Some(traffic) = self.traffic.as_ref().filter(|traffic| !traffic.load(Relaxed)) {
            traffic.store(true, Relaxed);
        }
    }

    pub fn bytes(&self) -> usize {
        self.shelf.lock().bytes
    }

    /// A block of exactly this size. If there is none, the caller will allocate one, so this first waits for
    /// any long backlog of frees.
    pub fn take(&self, bytes: usize) -> Option<Allocation> {
        let mut shelf = self.shelf.lock();
        let found = shelf.blocks.iter().rposition(|block| block.bytes == bytes);
        if found.is_none() && shelf.janitor.backlog.load(Relaxed) > MOST_BACKLOG {
            let janitor = shelf.janitor.clone();
            drop(shelf);
            janitor.worker.drain();
            return None;
        }
        shelf.remove(found?)
    }

    /// Keeps a block, or has it or older ones freed. It never waits.
    pub fn put(&self, block: Allocation) {
        let mut shelf = self.shelf.lock();
        shelf.bytes += block.bytes;
        shelf.blocks.push_back(block);
        let Some(traffic) = self.traffic.as_ref().filter(|_| shelf.bytes > self.size) else {
            return shelf.shrink(self.size);
        };
        let surplus = shelf.blocks.iter().map(|block| block.bytes).fold(MOST_BACKLOG, usize::max);
        shelf.shrink(self.size.saturating_add(surplus));
        shelf.awaits_lull = shelf.awaits_lull || self.shrink_in_a_lull(traffic.clone());
    }

    #[must_use]
    fn shrink_in_a_lull(&self, traffic: Arc<AtomicBool>) -> bool {
        let (shelf, size, mut quiet_since) = (self.shelf.clone(), self.size, Instant::now());
        timer::repeat(move || {
            let mut shelf = shelf.lock();
            if traffic.swap(false, Relaxed) {
                quiet_since = Instant::now();
            } else if quiet_since.elapsed() >= LULL {
                shelf.shrink(size);
            }
            shelf.awaits_lull = shelf.bytes > size;
            shelf.awaits_lull.then_some(LULL / 4)
        })
    }

    /// Frees every block, and waits for those that are being freed.
    pub fn clear(&self) {
        let mut shelf = self.shelf.lock();
        let (blocks, janitor) = (std::mem::take(&mut shelf.blocks), shelf.janitor.clone());
        shelf.bytes = 0;
        drop((shelf, blocks));
        janitor.worker.drain();
    }
}
