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
    /// A warp takes this many in a row, so that it need not look each one's row up.
    pub together: Divisor,
    /// Numbers in a row.
    pub width: u32,
    /// Blocks in a row.
    pub blocks: Divisor,
    /// The rows.
    pub rows: Rows,
}

/// One warp's items.
struct Turns<'a> {
    params: &'a Params,
    expands: bool,
    item: u32,
    /// The last item's row, and its addresses unless it is left out.
    row: u32,
    at: Option<Pair>,
}

impl<'a> Turns<'a> {
    #[inline(always)]
    unsafe fn new(params: &'a Params, expands: bool) -> Self {
        let warp = arch::block_index() * (arch::block_threads() / WARP) + arch::thread_index() / WARP;
        // SAFETY: the launcher vouches for `veto`.
        let item =
            if unsafe { is_vetoed(params.veto) } { params.items } else { warp * params.together.get() };
        Self { params, expands, item, row: u32::MAX, at: None }
    }

    #[inline(always)]
    fn has_more(&self) -> bool {
        self.item < self.params.items
    }

    /// The next block, and the address of its plain numbers. It is empty if its row is left out, or none is left.
    #[inline(always)]
    unsafe fn next(&mut self) -> (Block, usize) {
        if !self.has_more() {
            return Default::default();
        }
        let (Params { together, width, blocks, rows, .. }, next) = (self.params, self.item + 1);
        let (row, number) = blocks.split(self.item);
        let others = (arch::grid_blocks() * (arch::block_threads() / WARP) - 1) * together.get();
        self.item = arch::opaque(if together.split(next).1 == 0 { next + others } else { next });
        if row != self.row {
            // SAFETY: the launcher vouches for the lists, and the row is one of the copy's.
            (self.row, self.at) = (row, unsafe { rows.locate(row) });
        }
        let Some(Pair { src, dst }) = self.at else { return Default::default() };
        let (slots, plain) = if self.expands { (src, dst) } else { (dst, src) };
        (Block::of_row(slots, *width, number), plain + 2 * BLOCK * number as usize)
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
        let mut turns = Turns::new(&params, true);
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
        let mut turns = Turns::new(&params, false);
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
