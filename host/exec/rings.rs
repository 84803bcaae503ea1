//! The pinned rings that staged transfers take turns on.

use super::resources::Resources;
use crate::base::error::Result;
use crate::memory::pool::Block;
use parking_lot::{Condvar, Mutex};
use std::collections::VecDeque;

/// Segments in a ring.
pub const SLOTS: usize = 7;
/// What a slot shrinks to when pinned memory is short.
const SMALLEST_SLOT: usize = 16 << 10;
/// A transfer does not wait for one that is this many times as long.
const OVERTAKING: usize = 8;

pub struct StagingRing {
    pub block: Block,
    pub slot_bytes: usize,
    /// It was made for a transfer that overtakes others, and goes back to the pool afterwards.
    is_spare: bool,
}

impl StagingRing {
    /// Takes up to half of what the pinned budget has left, and less if the system refuses that.
    fn new(Resources { pools, profile, .. }: &Resources, is_spare: bool) -> Result<Self> {
        let most = if is_spare { profile.tuning.smallest_segment } else { profile.tuning.largest_segment };
        let mut slot_bytes = 1 << (pools.pinned.room() / 2 / SLOTS).clamp(SMALLEST_SLOT, most).ilog2();
        let block = loop {
            match pools.pinned.take(SLOTS * slot_bytes) {
                Err(_) if slot_bytes > SMALLEST_SLOT => slot_bytes /= 2,
                result => break result?,
            }
        };
        Ok(Self { block, slot_bytes, is_spare })
    }
}

#[derive(Default)]
struct Stock {
    idle: Vec<StagingRing>,
    /// The rings that exist, not counting spare ones.
    made: usize,
    /// The bytes of each transfer that has a ring.
    running: Vec<usize>,
    /// The number and bytes of each transfer that waits for one, in the order of their arrival.
    waiting: VecDeque<(u64, usize)>,
    arrivals: u64,
}

impl Stock {
    /// Whether fewer than `most` transfers are ahead of a waiting one, of those that it does not overtake.
    fn admits(&self, number: u64, bytes: usize, most: usize) -> bool {
        let earlier = self.waiting.iter().take_while(|other| other.0 != number).map(|other| &other.1);
        self.running.iter().chain(earlier).filter(|&other| other / OVERTAKING < bytes).count() < most
    }
}

/// The rings that all of a device's queues share. They are made on demand.
#[derive(Default)]
pub struct StagingRings {
    stock: Mutex<Stock>,
    returned: Condvar,
}

impl StagingRings {
    /// Makes sure that there is a ring, so that a lack of memory shows while another route can still be taken.
    pub fn provide(&self, resources: &Resources) -> Result<()> {
        let mut stock = self.stock.lock();
        if stock.made == 0 {
            stock.idle.push(StagingRing::new(resources, false)?);
            stock.made = 1;
        }
        Ok(())
    }

    /// A ring for a transfer of `bytes`, once it is that one's turn.
    pub fn lease(&self, resources: &Resources, bytes: usize) -> Result<Lease<'_>> {
        let (mut stock, most) = (self.stock.lock(), resources.profile.tuning.staging_rings);
        let number = stock.arrivals;
        stock.arrivals += 1;
        stock.waiting.push_back((number, bytes));
        let ring = loop {
            let is_spare = stock.made >= most;
            let make = |stock: &mut Stock| {
                StagingRing::new(resources, is_spare).inspect(|_| stock.made += usize::from(!is_spare))
            };
            match stock
                .admits(number, bytes, most)
                .then(|| stock.idle.pop().map_or_else(|| make(&mut stock), Ok))
            {
                Some(ring) if ring.is_ok() || stock.running.is_empty() => break ring,
                _ => self.returned.wait(&mut stock),
            }
        };
        stock.waiting.retain(|other| other.0 != number);
        let ring = ring.inspect_err(|_| _ = self.returned.notify_all())?;
        stock.running.push(bytes);
        Ok(Lease { rings: self, ring: Some(ring), bytes })
    }

    /// Frees the rings that are not in use.
    pub fn trim(&self) {
        let mut stock = self.stock.lock();
        stock.made -= stock.idle.drain(..).count();
    }
}

pub struct Lease<'a> {
    rings: &'a StagingRings,
    /// `None` only during `drop`.
    ring: Option<StagingRing>,
    bytes: usize,
}

impl Lease<'_> {
    pub fn ring(&self) -> &StagingRing {
        self.ring.as_ref().expect("a lease has its ring until it is dropped")
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let mut stock = self.rings.stock.lock();
        let at =
            stock.running.iter().position(|&bytes| bytes == self.bytes).expect("the transfer is running");
        stock.running.swap_remove(at);
        stock.idle.extend(self.ring.take().filter(|ring| !ring.is_spare));
        self.rings.returned.notify_all();
    }
}
