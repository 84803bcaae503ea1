//! Rows of a compressed host table, expanded by the kernel that wants them.

use cuferry_gpu::CompressedRows;
use cuferry_gpu::prelude::*;

kernel! {
    /// Each warp expands its share of `rows` to the same rows of `dst`. One that the table lacks is left as it is.
    ///
    /// # Safety
    /// Blocks are whole warps, with [`CompressedRows::ROOM`] bytes of shared memory for each. `dst` has a row of
    /// the table's width for each of `rows`, with no gaps, and overlaps nothing.
    pub unsafe fn compressed_lookup(dst: *mut bf16, table: CompressedRows, rows: &[u32]) {
        let (warp, width) = (Group::warp(), table.shape()[1]);
        let room = (arch::thread_index() / arch::WARP) as usize * CompressedRows::ROOM;
        for position in warp.part(rows.len(), 1) {
            let row = rows.get(position).map_or(usize::MAX, |&row| row as usize);
            // SAFETY: the row of `dst` and the room are this warp's, and nobody writes the table.
            unsafe { table.read_row(row, dst.add(position * width), arch::shared_memory().add(room)) };
        }
    }
}
