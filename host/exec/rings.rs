//! The pinned rings that staged transfers take turns on.

use super::resources::Resources;
use crate::base::error::Result;
use crate::layout::side::End;
use crate::memory::pool::Block;
use parking_lot::{Condvar, Mutex};
use std::cell::Cell;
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

/// What a transfer asks of the machine.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Demand {
    pub bytes: usize,
    /// Its host end, if it takes all that the link or the cores have in that direction. Two such at once would
    /// only take the cache and the threads from each other.
    pub fills: Option<End>,
}

#[derive(Default)]
struct Stock {
    idle: Vec<StagingRing>,
    /// The rings that exist, not counting spare ones.
    made: usize,
    /// The transfers that have a ring.
    running: Vec<Demand>,
    /// Those that wait for one, with their numbers, in the order of their arrival.
    waiting: VecDeque<(u64, Demand)>,
    arrivals: u64,
}

impl Stock {
    fn remove(&mut self, running: Demand) {
        let at = self.running.iter().position(|&other| other == running).expect("the transfer is running");
        self.running.swap_remove(at);
    }

    /// Whether fewer than `most` transfers are ahead of a waiting one, of those that it does not overtake, and
    /// none fills its direction if it would too. All that fill one direction share a ring, so they count once.
    fn admits(&self, number: u64, Demand { bytes, fills }: Demand, most: usize) -> bool {
        let earlier = self.waiting.iter().take_while(|other| other.0 != number).map(|other| &other.1);
        let ahead = self.running.iter().chain(earlier).filter(|other| other.bytes / OVERTAKING < bytes);
        let is_filled = |end: End| ahead.clone().any(|other| other.fills == Some(end));
        let rings = ahead.clone().filter(|other| other.fills.is_none()).count()
            + End::BOTH.into_iter().filter(|&end| is_filled(end)).count();
        rings < most && !fills.is_some_and(is_filled)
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

    /// A ring for a transfer, once it is that one's turn.
    pub fn lease(&self, resources: &Resources, demand: Demand) -> Result<Lease<'_>> {
        let (mut stock, most) = (self.stock.lock(), resources.profile.tuning.staging_rings);
        let number = stock.arrivals;
        stock.arrivals += 1;
        stock.waiting.push_back((number, demand));
        let ring = loop {
            let is_spare = stock.made >= most;
            let make = |stock: &mut Stock| {
                StagingRing::new(resources, is_spare).inspect(|_| stock.made += usize::from(!is_spare))
            };
            match stock
                .admits(number, demand, most)
                .then(|| stock.idle.pop().map_or_else(|| make(&mut stock), Ok))
            {
                Some(ring) if ring.is_ok() || stock.running.is_empty() => break ring,
                _ => self.returned.wait(&mut stock),
            }
        };
        stock.waiting.retain(|other| other.0 != number);
        let ring = ring.inspect_err(|_| _ = self.returned.notify_all())?;
        stock.running.push(demand);
        Ok(Lease { rings: self, ring: Some(ring), demand: demand.into() })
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
    demand: Cell<Demand>,
}

impl Lease<'_> {
    /// Lets the next transfer in this direction start packing, since this one has nearly ended.
    pub fn make_way(&self) {
        let old = self.demand.get();
        if old.fills.is_some() {
            self.demand.set(Demand { fills: None, ..old });
            let mut stock = self.rings.stock.lock();
            stock.remove(old);
            stock.running.push(self.demand.get());
            self.rings.returned.notify_all();
        }
    }

    pub fn ring(&self) -> &StagingRing {
        self.ring.as_ref().expect("a lease has its ring until it is dropped")
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let mut stock = self.rings.stock.lock();
        stock.remove(self.demand.get());
        stock.idle.extend(self.ring.take().filter(|ring| !ring.is_spare));
        self.rings.returned.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_uploads_take_turns_and_let_others_pass() {
        let [up, down, short] = [(64, Some(End::Src)), (64, Some(End::Dst)), (4, Some(End::Src))]
            .map(|(mib, fills)| Demand { bytes: mib << 20, fills });
        let waiting = (0..).zip([up, up, down, down, short, Demand { fills: None, ..up }]).collect();
        let stock = Stock { running: vec![up], waiting, ..Stock::default() };
        let admitted = stock.waiting.iter().map(|&(number, demand)| stock.admits(number, demand, 2));
        assert_eq!(Vec::from_iter(admitted), [false, false, true, false, true, false]);
    }
}
