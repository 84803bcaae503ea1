//! One strided copy in one launch, and the check that goes before a scatter.

use crate::walk::{Picks, Walk};
use crate::{Group, arch};

/// A walk with room for every axis of a view.
pub type FullWalk = Walk<15>;

/// Tells a spinning host that a kernel's work is done, sooner than the driver would.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Bell {
    /// A `u64` in mapped host memory that becomes 1, or 0 for no bell.
    pub flag: usize,
    /// A `u64` in device memory that counts finished blocks; 0 before and after.
    pub count: usize,
}

impl Bell {
    /// Every thread calls this last.
    #[inline(always)]
    pub(super) unsafe fn ring(self) {
        if self.flag == 0 {
            return;
        }
        arch::sync_block();
        if arch::thread_index() != 0 {
            return;
        }
        let others = u64::from(arch::grid_blocks() - 1);
        arch::fence_device();
        // SAFETY: the launcher vouches for both words. The fences order every block's writes before the flag.
        unsafe {
            if others == 0 || arch::fetch_add(self.count, 1) == others {
                arch::store_relaxed(self.count, 0);
                arch::fence_system();
                arch::store_relaxed(self.flag, 1);
            }
        }
    }
}

/// The parameters of [`words`] and [`slots`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params<const N: usize> {
    /// Rung at the end.
    pub bell: Bell,
    /// The address of a `u64` that cancels the copy unless it is 0, or 0.
    pub veto: usize,
    /// The copy.
    pub walk: Walk<N>,
}

impl<const N: usize> Params<N> {
    #[inline(always)]
    unsafe fn items(&self) -> u32 {
        // SAFETY: the launcher vouches for `veto`.
        let vetoed = self.veto != 0 && unsafe { (self.veto as *const u64).read() } != 0;
        if vetoed { 0 } else { self.walk.items() }
    }
}

/// Makes a walk whose columns are words. Apart from [`slots`], so that it needs few registers.
///
/// It is built twice: with less to fetch, the build for two axes starts sooner.
#[inline(always)]
pub unsafe fn words<const N: usize>(params: Params<N>) {
    // SAFETY: the launcher vouches for the parameters.
    unsafe {
        for items in Group::grid().rounds(params.items()) {
            params.walk.words(items);
        }
        params.bell.ring();
    }
}

/// Makes a walk whose columns are slots.
#[inline(always)]
pub unsafe fn slots(params: Params<15>) {
    // SAFETY: the launcher vouches for the parameters.
    unsafe {
        for items in Group::grid().rounds(params.items()) {
            params.walk.slots(items);
        }
        params.bell.ring();
    }
}

/// The parameters of [`distinct`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Distinct {
    /// The list to check.
    pub picks: Picks,
    /// Its length, below 2^32.
    pub count: usize,
    /// Zeroed `u64`s: the veto, then a hash set of `1 << log2_size` entries, more than `count`.
    pub table: usize,
    /// See `table`; at least 1.
    pub log2_size: u32,
}

/// Reports, and vetoes the copy, if an index is out of range or repeated.
#[inline(always)]
pub unsafe fn distinct(params: Distinct) {
    let Distinct { picks, count, table, log2_size } = params;
    for position in Group::grid().share(count) {
        // SAFETY: the launcher vouches for `count` indices, the report and the table; `entry` is masked.
        unsafe {
            let index = picks.kind.read(picks.list, position);
            let key = (index as u64).wrapping_add(1);
            let mut entry = key.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - log2_size);
            let mut bad = index as usize >= picks.rows;
            while !bad {
                match arch::compare_swap(table + 8 + 8 * entry as usize, 0, key) {
                    0 => break,
                    seen => bad = seen == key,
                }
                entry = (entry + 1) & ((1 << log2_size) - 1);
            }
            if bad && arch::compare_swap(table, 0, 1) == 0 {
                picks.complain(position as u32, index);
            }
        }
    }
}
