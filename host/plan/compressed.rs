//! What the kernels that expand and compress rows need to know of a transfer.

use super::kernel;
use super::lookups::{Reports, rows};
use super::options::Options;
use super::profile::Profile;
use crate::base::terms::Memory;
use crate::layout::side::End;
use crate::layout::transfer::Transfer;
use cuferry_gpu::arch::{Grid, WARP};
use cuferry_gpu::compressed::{BLOCK, ROOM};
use cuferry_gpu::index::Divisor;
use cuferry_gpu::kernels::compressed::Params;
use cuferry_gpu::kernels::strided::Bell;
use cuferry_gpu::picks::Address;
use cuferry_gpu::walk::ITEMS_PER_THREAD;

/// The most blocks of a row that a warp takes at a time.
const MOST_TOGETHER: usize = 4;
/// It takes fewer if it would else have fewer turns than this, so that all warps end at about one time.
const FEWEST_TURNS: usize = 16;

/// Whether one kernel can make a transfer that is in the order of its `table`: the other side has plain,
/// contiguous rows of the same numbers, which the device can reach.
pub fn is_direct(transfer: &Transfer, table: End) -> bool {
    let other = &transfer.sides[table.other()];
    transfer.sides[table].compressed.is_some_and(|width| width.get() as usize == transfer.run)
        && other.compressed.is_none()
        && other.memory != Memory::Pageable
        && transfer.conversion.is_none()
        && transfer.bits(table.other()).is_multiple_of(2)
}

fn blocks(transfer: &Transfer) -> usize {
    transfer.runs() * transfer.run.div_ceil(BLOCK)
}

/// A warp for each block of a direct transfer, or for a long one the few that fill the link.
pub fn grid(transfer: &Transfer, options: &Options, profile: &Profile) -> Grid {
    let limit = kernel::block_limit(transfer.bytes(), 16, options, &profile.tuning);
    let grid = kernel::grid(blocks(transfer) * WARP as usize * ITEMS_PER_THREAD, limit, profile);
    Grid { shared: grid.threads / WARP * ROOM as u32, ..grid }
}

/// The parameters for a direct transfer whose lists the device can read.
pub fn params(
    transfer: &Transfer,
    grid: Grid,
    reports: &Reports,
    veto: Option<Address>,
    bell: Bell,
) -> Params {
    assert!(transfer.compressed_end().is_some_and(|table| is_direct(transfer, table)), "{transfer}");
    let (warps, per_row) = ((grid.blocks * (grid.threads / WARP)) as usize, transfer.run.div_ceil(BLOCK));
    let together = per_row.min(MOST_TOGETHER).min(blocks(transfer) / warps / FEWEST_TURNS).max(1);
    Params {
        bell,
        veto,
        items: blocks(transfer) as u32,
        together: Divisor::new(together as u32),
        width: transfer.run as u32,
        blocks: Divisor::new(per_row as u32),
        rows: rows(transfer, transfer.axes.len(), reports),
    }
}
