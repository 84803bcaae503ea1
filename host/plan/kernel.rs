//! What the copy kernels need to know of a transfer: how they access it, and how large a grid that takes.

use super::lookups::{Reports, dimension, lookups, rows};
use super::options::Options;
use super::profile::Profile;
use super::quads::{self, Lines};
use super::tuning::Tuning;
use crate::layout::side::End;
use crate::layout::transfer::Transfer;
use cuferry_gpu::arch::{Grid, WARP};
use cuferry_gpu::index::{Dimension, Dimensions, Divisor, Pair};
use cuferry_gpu::kernels::short_rows;
use cuferry_gpu::kernels::strided::Bell;
use cuferry_gpu::picks::Address;
use cuferry_gpu::walk::{Columns, EdgeWords, ITEMS_PER_THREAD, Lead, Walk};

/// The largest block that every kernel's registers allow.
pub const LARGE_BLOCK: u32 = 512;
/// A block on the CPU back end, where each thread is a coroutine.
pub const CPU_BLOCK: u32 = 64;
/// More blocks than any card runs at once; each then loops.
const MOST_BLOCKS: usize = 1 << 24;
/// The tile kernel counts its tiles in 32 bits, which is enough for this many bytes.
const MOST_TILED_BYTES: usize = 1 << 36;

/// How a kernel's threads move a transfer's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Each run as `columns` words of `width` bytes.
    Words { width: usize, columns: usize },
    /// Each run as `columns` aligned words of 16 bytes, shifted into place.
    Slots { columns: usize },
    /// Each run as words of 4 bytes, of which a thread moves four.
    ShortRows,
    /// Through tiles in shared memory, so that each side is accessed in its own order.
    Tiles,
    /// Four elements at a time, each by itself, in accesses of `width` bytes on the leading side.
    Quads { width: usize },
    /// A warp codes each block of the compressed table at this end.
    Compressed(End),
}

impl Access {
    /// The fastest way.
    pub fn of(transfer: &Transfer, tuning: &Tuning) -> Self {
        let run = transfer.run_bytes();
        let has_lines = |end| transfer.stretch(end) >= tuning.tile_shortest_line.max(2 * run);
        let tiled = !transfer.is_picked()
            && transfer.compressed_end().is_none()
            && transfer.conversion.is_none()
            && run <= tuning.tile_longest_run
            && (tuning.tile_fewest_bytes..MOST_TILED_BYTES).contains(&transfer.bytes())
            && End::BOTH.into_iter().all(has_lines)
            && transfer.axes.iter().all(|axis| axis.extent < 1 << 31);
        if tiled { Self::Tiles } else { Self::without_tiles(transfer, tuning) }
    }

    pub fn without_tiles(transfer: &Transfer, tuning: &Tuning) -> Self {
        if let Some(table) = transfer.compressed_end() {
            return Self::Compressed(table);
        }
        if transfer.conversion.is_some() || quads::picks_within_rows(transfer) {
            return Self::Quads { width: Lines::of(transfer).width(leading_end(transfer)) };
        }
        let bits = Pair { src: transfer.bits(End::Src), dst: transfer.bits(End::Dst) };
        let run = transfer.run_bytes();
        let has_short_rows = transfer.host_end().is_none()
            && run <= tuning.short_device_row
            && (bits.src | bits.dst | run).is_multiple_of(4);
        match Columns::choose(run, bits, lead(transfer)) {
            Columns { width: 0, .. } if has_short_rows => Self::ShortRows,
            Columns { width: 0, count, .. } => Self::Slots { columns: count },
            Columns { width, count, .. } => Self::Words { width, columns: count },
        }
    }

    /// The bytes in each access to either side.
    pub fn width(self) -> usize {
        match self {
            Self::Words { width, .. } | Self::Quads { width } => width,
            Self::ShortRows => 4,
            _ => 16,
        }
    }
}

fn lead(transfer: &Transfer) -> Lead {
    let [from, to] = transfer.memory();
    Lead::of(from.is_host(), to.is_host())
}

/// The side whose order consecutive threads should follow.
pub fn leading_end(transfer: &Transfer) -> End {
    transfer.compressed_end().or(transfer.host_end()).unwrap_or(End::Dst)
}

/// A walk of `transfer`, which has at most `MAX_BYTES`, `N + 1` axes, and `L` lists that the device can read.
pub fn walk<const N: usize, const L: usize>(transfer: &Transfer, reports: &Reports) -> Walk<N, L> {
    let mut axes = transfer.axes.iter().map(dimension);
    let outer = axes.next().unwrap_or(Dimension::UNIT);
    let inner = Dimensions::collect(axes.rev()).expect("a walk has room for every axis");
    let [src, dst] = transfer.sides.each_ref().map(|side| side.for_kernel());
    let lookups = lookups(transfer, 0..transfer.axes.len(), reports);
    let walk = Walk::new(src, dst, transfer.run_bytes(), inner, outer, lookups, lead(transfer));
    if transfer.is_picked() { walk.reaching(edge_words(transfer)) } else { walk }
}

/// The threads that share each run with [`Access::ShortRows`].
pub fn short_row_lanes(transfer: &Transfer) -> usize {
    // Each of their accesses then starts as far into a sector as the row does.
    (transfer.run_bytes() / 4).div_ceil(ITEMS_PER_THREAD).next_multiple_of(8)
}

/// The parameters for that access, for a transfer whose lists the device can read.
pub fn short_rows(
    transfer: &Transfer,
    reports: &Reports,
    veto: Option<Address>,
    bell: Bell,
) -> short_rows::Params {
    let (lanes, run) = (short_row_lanes(transfer), transfer.run_bytes());
    short_rows::Params {
        bell,
        veto,
        items: (transfer.runs() * lanes) as u32,
        words: (run / 4) as u32,
        lanes: Divisor::new(lanes as u32),
        has_gaps: transfer.stretch(End::Dst) == run,
        rows: rows(transfer, transfer.axes.len(), reports),
    }
}

/// The words at the two ends of the source's reach.
pub fn edge_words(transfer: &Transfer) -> EdgeWords {
    let (reach, shift) = (transfer.reach(End::Src), transfer.sides[End::Src].shift);
    EdgeWords::new(reach.start.wrapping_add(shift), reach.end.wrapping_add(shift))
}

/// The most blocks for `link_bytes` over the link in accesses of `width` bytes, if there is a limit.
pub fn block_limit(link_bytes: usize, width: usize, options: &Options, tuning: &Tuning) -> Option<u32> {
    let filling = tuning.link_blocks * (16 / width.clamp(2, 16)) as u32;
    options.multiprocessors.map(u32::from).or((link_bytes >= tuning.long_copy_bytes).then_some(filling))
}

/// The most blocks for a transfer in accesses of `width` bytes, if there is a limit.
pub fn block_limit_for(transfer: &Transfer, width: usize, options: &Options, tuning: &Tuning) -> Option<u32> {
    let bytes = transfer.bytes();
    match transfer.host_end() {
        None => block_limit(0, width, options, tuning),
        // Each short picked row first waits for an address translation, so it takes more blocks to fill the
        // link. Twice as many is all that other kernels do not notice, so only a very long copy is confined.
        Some(End::Src)
            if transfer.index_of(End::Src).is_some() && transfer.run_bytes() < tuning.short_row_bytes =>
        {
            block_limit(bytes / tuning.short_row_patience, width.min(8), options, tuning)
        }
        Some(_) => block_limit(bytes, width, options, tuning),
    }
}

/// A grid for `items` columns: one round for each thread, or with a `limit` few large blocks that loop.
pub fn grid(items: usize, limit: Option<u32>, Profile { machine, tuning, .. }: &Profile) -> Grid {
    let threads = items.div_ceil(ITEMS_PER_THREAD);
    let block = match limit {
        _ if !machine.is_gpu => CPU_BLOCK,
        Some(_) => LARGE_BLOCK,
        None => {
            let spread = (threads / machine.multiprocessors.max(1) as usize).next_power_of_two();
            (spread.clamp(tuning.smallest_block, tuning.usual_block) as u32).next_multiple_of(WARP)
        }
    };
    let blocks = threads.div_ceil(block as usize).min(MOST_BLOCKS) as u32;
    Grid::new(limit.filter(|_| machine.is_gpu).map_or(blocks, |most| blocks.min(most)), block)
}
