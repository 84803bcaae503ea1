//! The checks that go before a scatter whose indices only the device knows.
//!
//! [`distinct`] puts every index in a hash set, and so finds repeats. Where a table's rows interleave,
//! [`apart`] then looks in that set for the rows that would share bytes with each picked one. Both report
//! the later position of a clashing pair, and veto the copy.

use crate::arch;
use crate::group::Group;
use crate::picks::Picks;

/// The parameters of [`distinct`] and [`apart`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// The list to check.
    pub picks: Picks,
    /// Its length, below 2^32.
    pub count: usize,
    /// Zeroed `u64`s: the veto, then a hash set of `1 << log2_size` entries, more than `count`. An entry
    /// holds the first position of its index, inverted so that it is not 0.
    pub table: usize,
    /// See `table`; at least 1.
    pub log2_size: u32,
    /// For [`apart`], the address of `u64`s: the distances between rows that share bytes.
    pub distances: usize,
    /// How many there are.
    pub distance_count: usize,
}

impl Params {
    #[inline(always)]
    unsafe fn index(&self, position: u64) -> i64 {
        // SAFETY: positions, those in the set too, are below `count`, which is the list's length.
        self.picks
            .list
            .map_or(position as i64, |list| unsafe { self.picks.kind.read(list.get(), position as usize) })
    }

    /// The address of the entry that holds `index`, if one does. An empty entry gets `claim`.
    #[inline(always)]
    unsafe fn find(&self, index: i64, claim: u64) -> Option<usize> {
        let mut entry = (index as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - self.log2_size);
        loop {
            let address = self.table + 8 + 8 * entry as usize;
            // SAFETY: `entry` is masked to the set, whose entries are 0 or inverted positions.
            unsafe {
                match arch::compare_swap(address, 0, claim) {
                    0 => return None,
                    held if self.index(!held) == index => return Some(address),
                    _ => entry = (entry + 1) & ((1 << self.log2_size) - 1),
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn refuse(&self, position: u64) {
        // SAFETY: the veto is the table's first word, and the launcher provides the report.
        unsafe {
            arch::store_relaxed(self.table, 1);
            self.picks.complain(position as u32);
        }
    }
}

/// Finds indices that are out of range or repeated.
#[inline(always)]
pub unsafe fn distinct(params: Params) {
    for position in Group::grid().share(params.count) {
        let position = position as u64;
        // SAFETY: the launcher provides `count` indices, the report and the table.
        unsafe {
            let index = params.index(position);
            let bad = match index as usize >= params.picks.rows {
                true => Some(position),
                false => params
                    .find(index, !position)
                    .map(|entry| position.max(!arch::fetch_max(entry, !position))),
            };
            if let Some(position) = bad {
                params.refuse(position);
            }
        }
    }
}

/// Finds picked rows that share bytes. It runs after [`distinct`], on the same table.
#[inline(always)]
pub unsafe fn apart(params: Params) {
    for position in Group::grid().share(params.count) {
        // SAFETY: the launcher provides `count` indices, the distances, the report and the filled table.
        unsafe {
            let index = params.index(position as u64);
            for number in 0..params.distance_count {
                let distance = (params.distances as *const i64).add(number).read();
                if let Some(entry) = params.find(index.wrapping_add(distance), 0) {
                    params.refuse((position as u64).max(!arch::load_relaxed(entry)));
                }
            }
        }
    }
}
