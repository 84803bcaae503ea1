//! Every range of host memory that cuferry has pinned. Like the driver's own list, it is one for the process.
//!
//! It lets a plain slice keep its pinning. That is sound where each borrow of the memory ends before the
//! pinning does: because a buffer owns both, or because a closure has the only borrow. It is not sound for a
//! slice that was only shared for the length of a closure, whose other borrows may go on.

use super::place::Place;
use crate::base::fork::{PerProcess, Process};
use parking_lot::RwLock;
use std::collections::BTreeMap;
use std::ops::Range;

struct PinnedRange {
    end: usize,
    /// What a slice inside it counts as, if not pageable.
    for_slices: Option<Place>,
}

/// By their starts. They do not overlap.
type Ranges = BTreeMap<usize, PinnedRange>;

static RANGES: PerProcess<RwLock<Ranges>> = PerProcess::new();

/// The last range that has some of `wanted`.
fn touching<'a>(ranges: &'a Ranges, wanted: &Range<usize>) -> Option<(usize, &'a PinnedRange)> {
    let (&start, range) = ranges.range(..wanted.end).next_back()?;
    (range.end > wanted.start).then_some((start, range))
}

/// Whether some of `range` is pinned. The driver refuses to copy a range that is only partly so.
pub fn touches(range: &Range<usize>) -> bool {
    touching(&RANGES.get().read(), range).is_some()
}

/// What the borrowed host memory at `address` is.
pub fn place_of(address: usize, bytes: usize) -> Place {
    let ranges = RANGES.get().read();
    let found = touching(&ranges, &(address..address + bytes));
    let containing =
        found.filter(|(start, range)| bytes > 0 && *start <= address && address + bytes <= range.end);
    let mut place =
        containing.and_then(|(_, range)| range.for_slices).unwrap_or_else(|| Place::pageable(address));
    place.address = address;
    place
}

/// An entry in the list, which goes when this is dropped.
pub struct Listing(usize, Process);

impl Listing {
    /// Lists a range that is not empty, unless some of it is listed already.
    pub fn new(range: Range<usize>) -> Option<Self> {
        let mut ranges = RANGES.get().write();
        touching(&ranges, &range).is_none().then(|| {
            ranges.insert(range.start, PinnedRange { end: range.end, for_slices: None });
            Self(range.start, Default::default())
        })
    }

    /// Lets slices inside the range count as `place`.
    ///
    /// # Safety
    /// The range stays pinned as `place` says until every borrow of any of its memory has ended.
    pub unsafe fn open_to_slices(&self, place: Place) {
        RANGES.get().write().entry(self.0).and_modify(|range| range.for_slices = Some(place));
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        if !self.1.is_inherited() {
            RANGES.get().write().remove(&self.0);
        }
    }
}
