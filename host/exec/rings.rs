//! The pinned rings that staged transfers take turns on.

use super::resources::Resources;
use crate::backend::device::Priority;
use crate::backend::stream::Stream;
use crate::base::error::Result;
use crate::memory::pool::Block;
use parking_lot::{Condvar, Mutex};
use std::ops::Deref;
use std::sync::Arc;

/// Segments in a ring.
pub const SLOTS: usize = 7;
/// What a slot shrinks to when pinned memory is short.
const SMALLEST_SLOT: usize = 16 << 10;

pub struct StagingRing {
    pub block: Block,
    pub slot_bytes: usize,
    pub stream: Arc<dyn Stream>,
}

impl StagingRing {
    /// Takes up to half of what the pinned budget has left, and less if the system refuses that.
    fn new(Resources { pools, profile, backend, .. }: &Resources) -> Result<Self> {
        let fitting = (pools.pinned.room() / 2 / SLOTS).clamp(SMALLEST_SLOT, profile.tuning.largest_segment);
        let mut slot_bytes = 1 << fitting.ilog2();
        let block = loop {
            match pools.pinned.take(SLOTS * slot_bytes) {
                Err(_) if slot_bytes > SMALLEST_SLOT => slot_bytes /= 2,
                result => break result?,
            }
        };
        Ok(Self { block, slot_bytes, stream: backend.stream(Priority::Normal)? })
    }
}

#[derive(Default)]
struct Stock {
    idle: Vec<StagingRing>,
    busy: usize,
}

/// The rings that all of a device's queues share. They are made on demand.
#[derive(Default)]
pub struct StagingRings {
    stock: Mutex<Stock>,
    returned: Condvar,
}

impl StagingRings {
    /// A ring, once one is free.
    pub fn lease(&self, resources: &Resources) -> Result<Lease<'_>> {
        let mut stock = self.stock.lock();
        loop {
            let may_add = stock.busy < resources.profile.tuning.staging_rings;
            match stock.idle.pop().map(Ok).or_else(|| may_add.then(|| StagingRing::new(resources))) {
                Some(Ok(ring)) => {
                    stock.busy += 1;
                    return Ok(Lease { rings: self, ring: Some(ring) });
                }
                Some(Err(error)) if stock.busy == 0 => return Err(error),
                _ => self.returned.wait(&mut stock),
            }
        }
    }

    /// Frees the rings that are not in use.
    pub fn trim(&self) {
        self.stock.lock().idle.clear();
    }
}

pub struct Lease<'a> {
    rings: &'a StagingRings,
    /// `None` only during `drop`.
    ring: Option<StagingRing>,
}

impl Deref for Lease<'_> {
    type Target = StagingRing;

    fn deref(&self) -> &StagingRing {
        self.ring.as_ref().expect("a lease has its ring until it is dropped")
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            // The panic is the failure to report.
            let _ = self.stream.wait();
        }
        let mut stock = self.rings.stock.lock();
        stock.busy -= 1;
        stock.idle.extend(self.ring.take());
        self.rings.returned.notify_all();
    }
}
