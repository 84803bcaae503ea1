//! Rows of `bf16` that cross the link in about 0.72 of their bytes, with every bit kept.
//!
//! A row is cut into *blocks* of up to 1,024 numbers, and one warp codes each. Signs and mantissas look random, and
//! keep a byte. But most exponents of a block lie in a *window* of seven, and take three bits; the eighth code is an
//! *escape* to a list of whole exponents. A block that this would not shorten is kept *raw*.
//!
//! Each block has a *slot* with room for its raw form, of which only the used start is read or written.

mod block;
mod exponents;
mod numbers;

pub use block::{BLOCK, Block, ROOM, row_pitch};
pub(crate) use numbers::Numbers;

use crate::math::bf16;

/// A table of compressed rows in host memory, which a kernel may read. `launch_with` makes it from a view of two
/// axes of a `cuferry::Compressed`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct CompressedRows {
    address: usize,
    rows: usize,
    width: usize,
    stride: isize,
}

impl CompressedRows {
    /// The bytes of shared memory that a warp needs to read.
    pub const ROOM: usize = ROOM;

    /// Describes `rows` rows of `width` numbers, whose slots start at `address` and are `stride` bytes apart.
    ///
    /// # Safety
    /// Whenever the result is used, those are rows of one compressed table.
    #[inline(always)]
    pub unsafe fn from_raw(address: usize, [rows, width]: [usize; 2], stride: isize) -> Self {
        Self { address, rows, width, stride }
    }

    /// The number of rows, and of numbers in each.
    #[inline(always)]
    pub fn shape(&self) -> [usize; 2] {
        [self.rows, self.width]
    }

    /// Expands a row to `dst`, in any memory. Returns `false`, having written nothing, if there is no such row.
    ///
    /// All 32 threads of a warp make the same call. Each writes a part, so a barrier must come before they read `dst`.
    ///
    /// # Safety
    /// This runs in a kernel that was given the table, and nobody is writing the row. `dst` has room for a row.
    /// `room` is [`ROOM`](Self::ROOM) bytes of shared memory, aligned to 16. Only this warp uses either.
    #[inline(always)]
    pub unsafe fn read_row(&self, row: usize, dst: *mut bf16, room: *mut u8) -> bool {
        let slots = self.address.wrapping_add(row.wrapping_mul(self.stride as usize));
        let (mut number, count) = (0, if row < self.rows { self.width.div_ceil(BLOCK) } else { 0 });
        while number < count {
            let block = Block::of_row(slots, self.width as u32, number as u32);
            // SAFETY: the block is one of the row's, and the caller provides its part of `dst`, and the room.
            unsafe {
                block.stash(block.fetch(), room as usize);
                block.expand(room as usize).store(dst.add(number * BLOCK) as usize, block.len());
            }
            number += 1;
        }
        row < self.rows
    }
}
