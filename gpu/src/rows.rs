//! The rows of a copy whose threads find each row once, for several accesses.

use crate::index::{Dimensions, Pair};
use crate::picks::{Lookups, MOST_LOOKUPS};

/// Where each of fewer than 2^31 rows starts, on both sides.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Rows {
    /// The addresses of the first.
    pub base: Pair,
    /// The lists that pick along the axes.
    pub lookups: Lookups<MOST_LOOKUPS>,
    /// The axes.
    pub axes: Dimensions<16>,
}

impl Rows {
    /// A row's addresses, unless a list leaves it out.
    ///
    /// # Safety
    /// The row is one of these, and the lists have an entry for each position of their axes.
    #[inline(always)]
    pub(crate) unsafe fn locate(&self, row: u32) -> Option<Pair> {
        let (mut at, mut is_picked) = ([self.axes.offsets(row, self.base)], [true]);
        // SAFETY: the caller's lists have an entry at each of the row's positions.
        unsafe {
            self.lookups.follow::<false, 1>(
                #[inline(always)]
                |lookup| lookup.positions([row]),
                &mut at,
                &mut is_picked,
            )
        };
        is_picked[0].then_some(at[0])
    }
}
