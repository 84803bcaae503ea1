//! One launch of a copy kernel: which kernel, on how large a grid.

use super::kernel::{self, Access};
use super::options::Options;
use super::profile::Profile;
use super::quads::Lines;
use super::{compressed, sorting, tiling};
use crate::base::terms::{MOST_CALLS, Memory, Refusal};
use crate::layout::chunks::Chunks;
use crate::layout::transfer::Transfer;
use cuferry_gpu::arch::Grid;
use cuferry_gpu::kernels::tiles;
use cuferry_gpu::walk::{ITEMS_PER_THREAD, MAX_BYTES};

#[derive(Clone, Debug)]
pub struct Launch {
    pub access: Access,
    pub grid: Grid,
    /// With tiles, the kernel's parameters but for the addresses and the doorbell.
    pub tiling: Option<Box<tiles::Params>>,
}

/// Decides the launches that make a transfer, and gives each with its part. Only a gigabyte takes several.
pub fn launches(
    mut transfer: Transfer,
    profile: &Profile,
    options: &Options,
    mut each: impl FnMut(Transfer, Launch),
) -> Result<(), Refusal> {
    if transfer.touches(Memory::Pageable) {
        return Err(Refusal::Pageable);
    }
    if !transfer.touches(Memory::Device) && transfer.compressed_end().is_none() {
        return Err(Refusal::NoDevice);
    }
    sorting::use_stored_order(&mut transfer);
    let tuning = &profile.tuning;
    if Access::of(&transfer, tuning) == Access::Tiles {
        // Tiles access the host in lines of their own, so they get as many blocks as narrow words do.
        let (params, grid) =
            tiling::lay_out(&transfer, kernel::block_limit_for(&transfer, 4, options, tuning), profile);
        each(transfer, Launch { access: Access::Tiles, grid, tiling: Some(Box::new(params)) });
        return Ok(());
    }
    transfer.simplify(kernel::leading_end(&transfer));
    if transfer.compressed_end().is_some_and(|table| !compressed::is_direct(&transfer, table)) {
        return Err(Refusal::SplitsRows);
    }
    let mut launch = |mut part: Transfer| {
        let access = Access::without_tiles(&part, tuning);
        let limit = |width| kernel::block_limit_for(&transfer, width, options, tuning);
        let grid = match access {
            // Up to a line of idle columns at the start puts each warp on a line of the host's.
            Access::Words { columns, .. } | Access::Slots { columns } => {
                kernel::grid(part.runs() * columns + 128 / access.width(), limit(access.width()), profile)
            }
            Access::ShortRows => kernel::grid(
                part.runs() * kernel::short_row_lanes(&part) * ITEMS_PER_THREAD,
                limit(4),
                profile,
            ),
            Access::Compressed(_) => compressed::grid(&part, options, profile),
            _ => {
                Lines::reorder(&mut part);
                // A thread has one quad in flight, and not four words.
                let (lines, limit) = (Lines::of(&part), limit(access.width().div_ceil(ITEMS_PER_THREAD)));
                // Large blocks keep a row that is picked from in one multiprocessor's cache. Over the link, one for
                // each multiprocessor stays within the part of a sorted table whose translations are cached.
                let spread = profile.machine.multiprocessors.max(1);
                let is_sorted = part.picks.iter().any(|pick| pick.rising);
                let limit = limit.or(is_sorted.then_some(spread)).or(lines.is_listed().then_some(u32::MAX));
                let each = (lines.items() / tuning.quads_in_flight).clamp(1, tuning.most_quads_each);
                kernel::grid(lines.items().div_ceil(each) * ITEMS_PER_THREAD, limit, profile)
            }
        };
        each(part, Launch { access, grid, tiling: None });
    };
    if transfer.bytes() <= MAX_BYTES {
        launch(transfer.clone());
        return Ok(());
    }
    let parts = Chunks::new(&transfer, MAX_BYTES);
    if parts.len() > MOST_CALLS {
        return Err(Refusal::TooManyCalls { calls: parts.len() });
    }
    parts.iter().for_each(launch);
    Ok(())
}
