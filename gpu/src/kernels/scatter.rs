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
    /// With a pair of lists, the second. Otherwise [`Picks::NONE`].
    pub second: Picks,
    /// Their length, below 2^32.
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
    /// The index at a position in each list. Without a second list, its index is 0.
    #[inline(always)]
    unsafe fn indices(&self, position: u64) -> (i64, i64) {
        let position = position as u32;
        // SAFETY: positions, those in the set too, are below `count`, which is the lists' length.
        unsafe {
            (self.picks.index(position), if self.second.list == 0 { 0 } else { self.second.index(position) })
        }
    }

    /// The row at a position, counting through both axes of a pair.
    #[inline(always)]
    unsafe fn index(&self, position: u64) -> i64 {
        // SAFETY: the position is below `count`.
        let (first, second) = unsafe { self.indices(position) };
        first.wrapping_mul(self.second.rows.max(1) as i64).wrapping_add(second)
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
    unsafe fn refuse(&self, list: &Picks, position: u64) {
        // SAFETY: the veto is the table's first word, and the launcher provides the report.
        unsafe {
            arch::store_relaxed(self.table, 1);
            list.complain(position as u32);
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
            let (first, second) = params.indices(position);
            if params.picks.is_bad(first) {
                params.refuse(&params.picks, position);
            } else if params.second.list != 0 && params.second.is_bad(second) {
                params.refuse(&params.second, position);
            } else {
                let is_skipped = first < 0 || second < 0;
                let repeated = if is_skipped { None } else { params.find(params.index(position), !position) };
                if let Some(entry) = repeated {
                    params.refuse(&params.picks, position.max(!arch::fetch_max(entry, !position)));
                }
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
            for number in 0..if index < 0 { 0 } else { params.distance_count } {
                let distance = (params.distances as *const i64).add(number).read();
                if let Some(entry) = params.find(index.wrapping_add(distance), 0) {
                    params.refuse(&params.picks, (position as u64).max(!arch::load_relaxed(entry)));
                }
            }
        }
    }
}
