//! Copies whole rows out of and into a compressed table. Each warp takes one block at a time.

use super::strided::{Bell, MOST_LOOKUPS, is_vetoed};
use crate::arch::{self, WARP};
use crate::compressed::{BLOCK, Block, Numbers, ROOM};
use crate::index::{Dimensions, Divisor, Pair};
use crate::picks::{Address, Lookups};

/// The parameters of [`expand`] and [`compress`]. Their blocks are whole warps, with a [`ROOM`] for each.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// Rung at the end.
    pub bell: Bell,
    /// A `u64` that cancels the copy unless it is 0.
    pub veto: Option<Address>,
    /// The addresses of the first row.
    pub base: Pair,
    /// Blocks of numbers in all, fewer than 2^31.
    pub items: u32,
    /// Numbers in a row.
    pub width: u32,
    /// Blocks in a row.
    pub blocks: Divisor,
    /// The lists that pick rows.
    pub lookups: Lookups<MOST_LOOKUPS>,
    /// The axes of rows.
    pub rows: Dimensions<16>,
}

/// This warp's first item, the step to its next, and its room.
#[inline(always)]
fn warp() -> (u32, u32, usize) {
    let (own, warps) = (arch::thread_index() / WARP, arch::block_threads() / WARP);
    let room = arch::shared_memory() as usize + own as usize * ROOM;
    (arch::block_index() * warps + own, arch::grid_blocks() * warps, room)
}

impl Params {
    #[inline(always)]
    unsafe fn items(&self) -> u32 {
        // SAFETY: the launcher vouches for `veto`.
        if unsafe { is_vetoed(self.veto) } { 0 } else { self.items }
    }

    /// An item's block, which is empty if its row is left out, and the address of its plain numbers.
    #[inline(always)]
    unsafe fn locate(&self, item: u32, expands: bool) -> (Block, usize) {
        let (row, number) = self.blocks.split(item);
        let (mut at, mut is_picked) = ([self.rows.offsets(row, self.base)], [true]);
        // SAFETY: the launcher vouches for the lists, which have an entry for each position of their axes.
        unsafe {
            self.lookups.follow::<false, 1>(
                #[inline(always)]
                |lookup| lookup.positions([row]),
                &mut at,
                &mut is_picked,
            )
        };
        let (slots, plain) = if expands { (at[0].src, at[0].dst) } else { (at[0].dst, at[0].src) };
        if is_picked[0] {
            (Block::of_row(slots, self.width, number), plain + 2 * BLOCK * number as usize)
        } else {
            Default::default()
        }
    }
}

/// Copies from a compressed table. Each block is fetched while the one before it is decoded.
#[inline(always)]
pub unsafe fn expand(params: Params) {
    let (mut item, step, room) = warp();
    let ((mut block, mut dst), mut fetched) = ((Block::default(), 0), Default::default());
    // SAFETY: the launcher vouches for the parameters. The threads of a warp take every branch alike.
    unsafe {
        let count = params.items();
        while item < count || block.len() > 0 {
            let next = if item < count { params.locate(item, true) } else { Default::default() };
            block.stash(fetched, room);
            fetched = next.0.fetch();
            if block.len() > 0 {
                block.expand(room).store(dst, block.len());
            }
            ((block, dst), item) = (next, arch::opaque(item + step));
        }
        params.bell.ring();
    }
}

/// Copies to a compressed table.
#[inline(always)]
pub unsafe fn compress(params: Params) {
    let (mut item, step, room) = warp();
    // SAFETY: the launcher vouches for the parameters. The threads of a warp take every branch alike.
    unsafe {
        let count = params.items();
        while item < count {
            let (block, src) = params.locate(item, false);
            if block.len() > 0 {
                block.compress(Numbers::load(src, block.len()), room);
            }
            item = arch::opaque(item + step);
        }
        params.bell.ring();
    }
}
