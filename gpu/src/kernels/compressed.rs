//! Copies whole rows out of and into a compressed table. Each warp takes one block at a time.

use super::strided::{Bell, is_vetoed};
use crate::arch::{self, WARP};
use crate::compressed::{BLOCK, Block, Numbers, ROOM};
use crate::index::{Divisor, Pair};
use crate::picks::Address;
use crate::rows::Rows;

/// The parameters of [`expand`] and [`compress`]. Their blocks are whole warps, with a [`ROOM`] for each.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// Rung at the end.
    pub bell: Bell,
    /// A `u64` that cancels the copy unless it is 0.
    pub veto: Option<Address>,
    /// Blocks of numbers in all, fewer than 2^31.
    pub items: u32,
    /// The warps that take them in turn. Any others idle.
    pub warps: u32,
    /// Numbers in a row.
    pub width: u32,
    /// Blocks in a row.
    pub blocks: Divisor,
    /// The rows.
    pub rows: Rows,
}

impl Params {
    #[inline(always)]
    unsafe fn turns(&self, expands: bool) -> Turns<'_> {
        let warp = arch::block_index() * (arch::block_threads() / WARP) + arch::thread_index() / WARP;
        // SAFETY: the launcher vouches for `veto`.
        let idles = warp >= self.warps || unsafe { is_vetoed(self.veto) };
        Turns { params: self, item: if idles { self.items } else { warp }, expands }
    }

    /// An item's block, which is empty if its row is left out, and the address of its plain numbers.
    #[inline(always)]
    unsafe fn locate(&self, item: u32, expands: bool) -> (Block, usize) {
        let (row, number) = self.blocks.split(item);
        // SAFETY: the launcher vouches for the lists, and the row is one of the copy's.
        let Some(Pair { src, dst }) = (unsafe { self.rows.locate(row) }) else { return Default::default() };
        let (slots, plain) = if expands { (src, dst) } else { (dst, src) };
        (Block::of_row(slots, self.width, number), plain + 2 * BLOCK * number as usize)
    }
}

/// One warp's items.
struct Turns<'a> {
    params: &'a Params,
    item: u32,
    expands: bool,
}

impl Turns<'_> {
    #[inline(always)]
    fn has_more(&self) -> bool {
        self.item < self.params.items
    }

    /// Locates the next item. After the last, the blocks are empty.
    #[inline(always)]
    unsafe fn next(&mut self) -> (Block, usize) {
        if !self.has_more() {
            return Default::default();
        }
        let item = self.item;
        self.item = arch::opaque(item + self.params.warps);
        // SAFETY: the launcher vouches for the parameters, and the item is one of theirs.
        unsafe { self.params.locate(item, self.expands) }
    }
}

#[inline(always)]
fn room() -> usize {
    arch::shared_memory() as usize + (arch::thread_index() / WARP) as usize * ROOM
}

/// Copies from a compressed table. Each block is fetched while the one before it is decoded.
#[inline(always)]
pub unsafe fn expand(params: Params) {
    let ((mut block, mut dst), mut fetched) = ((Block::default(), 0), Default::default());
    // SAFETY: the launcher vouches for the parameters. The threads of a warp take every branch alike.
    unsafe {
        let mut turns = params.turns(true);
        while turns.has_more() || block.len() > 0 {
            let next = turns.next();
            block.stash(fetched, room());
            fetched = next.0.fetch();
            if block.len() > 0 {
                block.expand(room()).store(dst, block.len());
            }
            (block, dst) = next;
        }
        params.bell.ring();
    }
}

/// Copies to a compressed table. Each block is loaded while the one before it is coded.
#[inline(always)]
pub unsafe fn compress(params: Params) {
    let (mut block, mut loading) = (Block::default(), Default::default());
    // SAFETY: the launcher vouches for the parameters. The threads of a warp take every branch alike.
    unsafe {
        let mut turns = params.turns(false);
        while turns.has_more() || block.len() > 0 {
            let ((next, src), numbers) = (turns.next(), Numbers::of(loading));
            loading = Numbers::load(src, next.len());
            if block.len() > 0 {
                block.compress(numbers, room());
            }
            block = next;
        }
        params.bell.ring();
    }
}
