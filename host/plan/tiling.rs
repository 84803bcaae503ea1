//! Turns a [`Tile`] into the tile kernel's parameters, and lays out its shared memory.
//!
//! Shared memory holds the tile itself, then the table of one period of a destination line, then a table of
//! each side's lines.

use super::kernel;
use super::profile::Profile;
use super::tile::{SECTOR, Tile};
use crate::layout::side::End;
use crate::layout::transfer::Transfer;
use cuferry_gpu::arch::{Grid, WARP};
use cuferry_gpu::index::{Dimension, Dimensions, Divisor, Pair};
use cuferry_gpu::kernels::strided::Bell;
use cuferry_gpu::kernels::tiles::{Cut, Lines, NO_SWIZZLE, Params, UNIT_MARGIN};
use cuferry_gpu::walk::{Columns, EdgeWords, ITEMS_PER_THREAD, Lead};

/// The swizzle that best spreads eight reads `stride` bytes apart over shared memory's banks.
///
/// The kernel stores each 16-byte word at its address with three higher bits, from the returned one on,
/// XORed into the three that choose its bank.
fn swizzle(stride: usize) -> u32 {
    let clashes = |shift: u32| {
        let mut banks = [0u32; 8];
        (0..8).map(|lane| lane * stride).for_each(|at| banks[(at >> 4 ^ at >> shift) & 7] += 1);
        banks.into_iter().max()
    };
    (7..16).chain([NO_SWIZZLE]).rev().min_by_key(|&shift| clashes(shift)).unwrap_or(NO_SWIZZLE)
}

/// The kernel's parameters, but for what [`addressed`] adds, and its grid of at most `limit` blocks.
pub fn lay_out(
    transfer: &Transfer,
    limit: Option<u32>,
    Profile { machine, tuning, .. }: &Profile,
) -> (Params, Grid) {
    let (tile, axes) = (Tile::grown(transfer, tuning), &transfer.axes);
    let (bytes, count) = (End::BOTH.map(|end| tile.line_bytes(end)), End::BOTH.map(|end| tile.lines(end)));
    let (unit, (in_tile, tile_bytes), bits) =
        (tile.unit, tile.in_shared(), End::BOTH.map(|end| tile.bits(end)));
    let on_host = transfer.memory().map(|memory| memory.is_host());
    let columns = [
        Columns::slots(bytes[0], Pair { src: bits[0], dst: bits[0] }, Lead::of(on_host[0], false)),
        Columns::slots(bytes[1], Pair { src: bits[1], dst: bits[1] }, Lead::of(false, on_host[1])),
    ];

    let mut shared = 0;
    let mut reserve = |bytes: usize| {
        let start = shared;
        shared += bytes.next_multiple_of(128);
        start as u32
    };
    reserve(tile_bytes);
    let unit_table = reserve(4 * (tile.period() + UNIT_MARGIN as usize));
    let axis = |i: usize, end: End| Dimension::new(tile.extents[i] as u32, axes[i].stride[end], in_tile[i]);
    let [source, target] = End::BOTH.map(|end| Lines {
        count: Divisor::new(count[end] as u32),
        columns: Divisor::new(columns[end].count as u32),
        bytes: bytes[end] as u32,
        lead: columns[end].lead,
        table: reserve(16 * count[end]),
        starts: Dimensions::collect(tile.split(end).1.map(|i| axis(i, end))).expect("a tile has few axes"),
    });
    let mut along = tile.along_target();
    let period =
        Dimension::new(tile.period() as u32, 0, along.next_back().map_or(0, |slowest| in_tile[slowest]));
    let within_run = Dimension::new((transfer.run_bytes() / unit) as u32, 0, unit as isize);
    let units = [within_run].into_iter().chain(along.map(|i| axis(i, End::Dst)));

    // Tiles are numbered along the cut axes first, and then along those of which a tile has one step.
    let mut cuts = [Cut { axis: Dimension::UNIT, step: 0, last: 0 }; 2];
    let tiles = |i: usize| Dimension::new(tile.count(i) as u32, axes[i].stride[0], axes[i].stride[1]);
    let outer = tile.order[End::Dst].iter().copied().filter(|&i| tile.extents[i] < axes[i].extent);
    for (n, i) in outer.clone().filter(|&i| tile.extents[i] > 1).enumerate() {
        cuts[n] = Cut {
            axis: tiles(i),
            step: tile.step(i) as u32,
            last: (axes[i].extent - tile.extents[i]) as u32,
        };
    }
    let total: u32 = outer.clone().map(|i| tiles(i).extent.get()).product();
    let fastest = tile.order[End::Dst][0];
    let params = Params {
        bell: Bell::default(),
        base: Pair::default(),
        ends: EdgeWords::new(0, 0),
        count: total,
        unit: unit as u32,
        origin: tile.origin() as u32,
        swizzle: swizzle((16 / transfer.run_bytes()).max(1) * in_tile[fastest].unsigned_abs()),
        quarter_step: (in_tile[fastest] / unit as isize) as u32,
        last_unit: (tile_bytes - unit) as u32,
        unit_table,
        period,
        ragged: (!(bits[1] | bytes[1]).is_multiple_of(16)).into(),
        seam: if tile.seam.is_some() { SECTOR as u32 - 1 } else { 0 },
        cuts,
        others: Dimensions::collect(outer.filter(|&i| tile.extents[i] == 1).map(tiles))
            .expect("there is room for every axis"),
        source,
        target,
        units: Dimensions::collect(units.filter(|axis| axis.extent.get() > 1)).expect("a tile has few axes"),
    };

    let slots = count[0] * columns[0].count;
    let threads = if machine.is_gpu {
        (slots.div_ceil(ITEMS_PER_THREAD) as u32).next_multiple_of(WARP).min(kernel::LARGE_BLOCK)
    } else {
        kernel::CPU_BLOCK
    };
    // One tile for each block keeps neighbours close in time, so that the cache merges their writes.
    (params, Grid { blocks: limit.map_or(total, |most| most.min(total)), threads, shared: shared as u32 })
}

/// The parameters with the addresses of `transfer`, which is the one that they were laid out for, or the
/// same with its temporary in place.
pub fn addressed(params: &Params, transfer: &Transfer, bell: Bell) -> Params {
    let [src, dst] = transfer.sides.each_ref().map(|side| side.for_kernel());
    let base = Pair { src: src.wrapping_sub(params.origin as usize), dst };
    Params { bell, base, ends: kernel::edge_words(transfer), ..*params }
}
