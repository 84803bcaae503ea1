//! Copies rows within the device that are aligned to four bytes but not to sixteen.
//!
//! Realigning such rows, and finding the row anew for every word, takes longer than memory does. Here a thread finds
//! its row once, and moves four plain words of it.

use super::strided::{Bell, is_vetoed};
use crate::arch;
use crate::group::{DEPTH, Group};
use crate::index::{Divisor, Pair};
use crate::picks::Address;
use crate::rows::Rows;

/// The unit in which the device writes memory.
const SECTOR: usize = 32;

/// The parameters of [`short_rows`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// Rung at the end.
    pub bell: Bell,
    /// A `u64` that cancels the copy unless it is 0.
    pub veto: Option<Address>,
    /// Items in all, fewer than 2^31. An item is one thread's part of one row.
    pub items: u32,
    /// The `u32`s in a row.
    pub words: u32,
    /// The items in a row: at least a quarter of its words.
    pub lanes: Divisor,
    /// Whether the destination has gaps between its rows.
    pub has_gaps: bool,
    /// The rows.
    pub rows: Rows,
}

impl Params {
    #[inline(always)]
    unsafe fn copy(&self, item: u32) {
        let (row, lane) = self.lanes.split(item);
        // SAFETY: the launcher vouches for the lists, and the row is one of the copy's.
        let Some(Pair { src, dst }) = (unsafe { self.rows.locate(row) }) else { return };
        // The cache must read a sector that is written in part. That is quicker now than when it evicts it.
        let edge = dst + if lane == 0 { 0 } else { 4 * self.words as usize };
        if self.has_gaps && lane < 2 && !edge.is_multiple_of(SECTOR) {
            arch::prefetch(edge);
        }
        let (word, mut values) = (|i: usize| (lane + i as u32 * self.lanes.get()) as usize, [0; DEPTH]);
        // SAFETY: each word is in the launcher's row, is aligned, and has one thread.
        unsafe {
            unroll!(i < 4, {
                if word(i) < self.words as usize {
                    values[i] = (src as *const u32).add(word(i)).read();
                }
            });
            unroll!(i < 4, {
                if word(i) < self.words as usize {
                    (dst as *mut u32).add(word(i)).write(values[i]);
                }
            });
        }
    }
}

/// Copies every row.
#[inline(always)]
pub unsafe fn short_rows(params: Params) {
    let grid = Group::grid();
    // SAFETY: the launcher vouches for the parameters.
    unsafe {
        let (mut item, count) = (grid.rank() as u32, if is_vetoed(params.veto) { 0 } else { params.items });
        while item < count {
            params.copy(item);
            item = arch::opaque(item + grid.size() as u32);
        }
        params.bell.ring();
    }
}
