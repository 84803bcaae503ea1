//! One strided copy in one launch.

use crate::arch;
use crate::group::Group;
use crate::picks::{Address, MOST_LOOKUPS};
use crate::walk::Walk;

/// A walk with room for every axis of a view, and every list.
pub type FullWalk = Walk<15, MOST_LOOKUPS>;
/// The parameters for such a walk.
pub type FullParams = Params<15, MOST_LOOKUPS>;
/// The parameters for a walk of two axes and two lists at most.
pub type PlaneParams = Params<1, 2>;

/// Tells a spinning host that a kernel's work is done, sooner than the driver would.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Bell {
    /// A `u64` in mapped host memory that becomes 1. Without one, nothing rings.
    pub flag: Option<Address>,
    /// A `u64` in device memory that counts finished blocks; 0 before and after.
    pub count: usize,
}

impl Bell {
    /// Every thread calls this last.
    #[inline(always)]
    pub(super) unsafe fn ring(self) {
        let Some(flag) = self.flag else { return };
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
                arch::store_relaxed(flag.get(), 1);
            }
        }
    }
}

/// The parameters of [`words`] and [`slots`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params<const N: usize, const L: usize> {
    /// Rung at the end.
    pub bell: Bell,
    /// A `u64` that cancels the copy unless it is 0.
    pub veto: Option<Address>,
    /// The copy.
    pub walk: Walk<N, L>,
}

/// Whether the check before a scatter has cancelled it. The launcher vouches for `veto`.
#[inline(always)]
pub(super) unsafe fn is_vetoed(veto: Option<Address>) -> bool {
    // SAFETY: the launcher vouches for the word.
    veto.is_some_and(|veto| unsafe { (veto.get() as *const u64).read() } != 0)
}

impl<const N: usize, const L: usize> Params<N, L> {
    #[inline(always)]
    unsafe fn items(&self) -> u32 {
        // SAFETY: the launcher vouches for `veto`.
        if unsafe { is_vetoed(self.veto) } { 0 } else { self.walk.items() }
    }
}

/// Makes a walk whose columns are words. Apart from [`slots`], so that it needs few registers.
///
/// It is built twice: with less to fetch, the build for two axes starts sooner.
#[inline(always)]
pub unsafe fn words<const N: usize, const L: usize>(params: Params<N, L>) {
    // SAFETY: the launcher vouches for the parameters.
    unsafe {
        for items in Group::grid().rounds(params.items()) {
            params.walk.words(params.walk.locate::<false>(items));
        }
        params.bell.ring();
    }
}

/// Makes a walk whose columns are slots.
#[inline(always)]
pub unsafe fn slots(params: FullParams) {
    // SAFETY: the launcher vouches for the parameters.
    unsafe {
        for items in Group::grid().rounds(params.items()) {
            params.walk.slots(params.walk.locate::<false>(items));
        }
        params.bell.ring();
    }
}
