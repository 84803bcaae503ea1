//! Chooses the kernel for a transfer, its parameters, and the size of its grid.

use super::{Machine, Options, tiles};
use crate::layout::{End, Pick, Transfer};
use cuferry_gpu::arch::Grid;
use cuferry_gpu::index::{Dimension, Dimensions, Pair};
use cuferry_gpu::picks::Picks;
use cuferry_gpu::walk::{Columns, EdgeWords, ITEMS_PER_THREAD, Lead, Walk};

pub use tiles::{suits as suits_tiles, tiling};

/// Blocks that fill the link with 16-byte accesses.
const LINK_BLOCKS: u32 = 8;
/// A copy between host and device of at least this many bytes lasts long enough to be worth confining.
pub const LONG: usize = 4 << 20;
/// The largest block that every kernel's registers allow.
pub const LARGE_BLOCK: u32 = 512;
/// A block on the CPU back end, where each thread is a coroutine.
pub const CPU_BLOCK: u32 = 64;
/// More blocks than any card runs at once; each then loops.
const MOST_BLOCKS: usize = 1 << 24;

pub fn lead(transfer: &Transfer) -> Lead {
    let [from, to] = transfer.memory();
    Lead::of(from.is_host(), to.is_host())
}

pub fn columns(transfer: &Transfer) -> Columns {
    Columns::choose(
        transfer.run,
        Pair { src: transfer.bits(End::Src), dst: transfer.bits(End::Dst) },
        lead(transfer),
    )
}

/// The side whose order consecutive threads should follow.
pub fn leading_end(transfer: &Transfer) -> End {
    transfer.host_end().unwrap_or(End::Dst)
}

pub fn picks(pick: Option<Pick>, report: usize) -> Picks {
    pick.map_or(Picks::NONE, |pick| Picks {
        list: pick.device.try_into().ok(),
        rows: pick.rows,
        first: pick.first,
        report: report.try_into().ok(),
        kind: pick.kind,
    })
}

/// A walk of `transfer`, which has at most `MAX_BYTES` and `N + 1` axes. `reports` are where each side's bad
/// indices go.
pub fn walk<const N: usize>(transfer: &Transfer, reports: [usize; 2]) -> Walk<N> {
    let mut axes =
        transfer.axes.iter().map(|axis| Dimension::new(axis.extent as u32, axis.stride[0], axis.stride[1]));
    let outer = axes.next().unwrap_or(Dimension::UNIT);
    let inner = Dimensions::collect(axes.rev()).expect("a walk has room for every axis");
    let [src, dst] = transfer.sides;
    let mut walk = Walk::new(src.for_kernel(), dst.for_kernel(), transfer.run, inner, outer, lead(transfer));
    if transfer.is_picked() {
        walk.pick(picks(src.pick, reports[0]), picks(dst.pick, reports[1]), ends(transfer));
    }
    walk
}

/// The ends of the source's reach.
pub fn ends(transfer: &Transfer) -> EdgeWords {
    let (reach, shift) = (transfer.reach(End::Src), transfer.sides[End::Src].shift);
    EdgeWords::new(reach.start.wrapping_add(shift), reach.end.wrapping_add(shift))
}

/// The most blocks for a copy of `bytes` over the link in accesses of `width` bytes, if there is a limit.
pub fn budget(bytes: usize, width: usize, options: &Options) -> Option<u32> {
    options
        .multiprocessors
        .map(u32::from)
        .or((bytes >= LONG).then_some(LINK_BLOCKS * (16 / width.clamp(2, 16)) as u32))
}

/// The most blocks for a transfer in accesses of `width` bytes, if there is a limit.
pub fn budget_for(transfer: &Transfer, width: usize, options: &Options) -> Option<u32> {
    let (source, bytes) = (&transfer.sides[End::Src], transfer.bytes());
    match transfer.host_end() {
        None => budget(0, width, options),
        // Each short picked row first waits for an address translation, so it takes more blocks to fill the
        // link. Twice as many is all that other kernels do not notice, so only a very long copy is confined.
        Some(End::Src) if source.pick.is_some() && transfer.run < 2048 => {
            budget(bytes / 16, width.min(8), options)
        }
        Some(_) => budget(bytes, width, options),
    }
}

/// A grid for `items` columns: one round for each thread, or few large blocks that loop.
pub fn grid(items: usize, budget: Option<u32>, machine: &Machine) -> Grid {
    let threads = items.div_ceil(ITEMS_PER_THREAD);
    let block = match budget {
        _ if !machine.is_gpu => CPU_BLOCK,
        Some(_) => LARGE_BLOCK,
        // Small blocks spread a small copy over more multiprocessors.
        None => ((threads / machine.multiprocessors as usize).next_power_of_two().clamp(64, 128)) as u32,
    };
    let blocks = threads.div_ceil(block as usize).min(MOST_BLOCKS) as u32;
    Grid::new(budget.filter(|_| machine.is_gpu).map_or(blocks, |most| blocks.min(most)), block)
}
