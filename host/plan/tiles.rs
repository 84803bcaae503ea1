//! Chooses the tile for a permutation, and lays out its kernel's shared memory.
//!
//! The tile starts as one element and doubles along whichever side has the shorter lines, until shared
//! memory is full. At most one axis for each side ends up cut.

use super::{Machine, kernel};
use crate::MAX_RANK;
use crate::layout::{End, Transfer};
use arrayvec::ArrayVec;
use cuferry_gpu::arch::Grid;
use cuferry_gpu::index::{Axes, Axis, Divisor, Pair};
use cuferry_gpu::kernels::strided::Bell;
use cuferry_gpu::kernels::tiles::{Cut, Lines, Params, TILE_AXES};
use cuferry_gpu::walk::{Columns, Lead, alignment};

/// Runs this long are efficient without tiles.
const LONGEST_RUN: usize = 127;
/// Smaller copies end before tiles pay for their tables.
const FEWEST_BYTES: usize = 16 << 10;
/// Each side needs contiguous stretches at least this long.
const SHORTEST_LINE: usize = 32;
/// Shared memory for one copy of a tile. The slack over 16 KiB lets an axis of 67 stay whole.
const TILE_BYTES: usize = 20 << 10;
const MOST_LINES: usize = 256;
/// Bounds the table of a destination line's units.
const MOST_UNITS: usize = 4096;

/// Whether tiles move this transfer faster than a walk.
pub fn suits(transfer: &Transfer) -> bool {
    if transfer.is_picked()
        || transfer.run > crate::tune!(LONGEST_RUN, LONGEST_RUN)
        || !(FEWEST_BYTES..1 << 36).contains(&transfer.bytes())
    {
        return false;
    }
    let long = |end| transfer.stretch(end) >= SHORTEST_LINE.max(2 * transfer.run);
    long(End::Src) && long(End::Dst) && transfer.axes.iter().all(|axis| axis.extent < 1 << 31)
}

type Numbers = ArrayVec<usize, MAX_RANK>;

struct Tile<'a> {
    transfer: &'a Transfer,
    /// The tile's extent along each axis.
    extents: Numbers,
    /// For each side, the axes from its fastest to its slowest.
    order: [Numbers; 2],
    /// For each side, how many of those are contiguous.
    chained: [usize; 2],
}

impl<'a> Tile<'a> {
    fn grown(transfer: &'a Transfer) -> Self {
        let chains = End::BOTH.map(|end| transfer.chain(end));
        let order = End::BOTH.map(|end| {
            let mut rest: Numbers = (0..transfer.axes.len()).filter(|i| !chains[end].contains(i)).collect();
            rest.sort_unstable_by_key(|&i| transfer.axes[i].stride[end].unsigned_abs());
            chains[end].iter().copied().chain(rest).collect()
        });
        let mut tile = Self {
            transfer,
            extents: transfer.axes.iter().map(|_| 1).collect(),
            order,
            chained: chains.map(|chain| chain.len()),
        };
        let mut growing = ArrayVec::from([End::Dst, End::Src]);
        while let Some(turn) = (0..growing.len()).min_by_key(|&turn| tile.satisfaction(growing[turn])) {
            if !tile.double(growing[turn]) {
                growing.remove(turn);
            }
        }
        tile.balance();
        tile
    }

    /// The place in a side's order of the first axis that the tile does not hold whole.
    fn first_cut(&self, end: End) -> Option<usize> {
        self.order[end].iter().position(|&i| self.extents[i] < self.transfer.axes[i].extent)
    }

    /// The axes along a side's lines, and the tile's other axes.
    fn split(&self, end: End) -> (&[usize], impl Iterator<Item = usize> + Clone + '_) {
        let along =
            &self.order[end][..self.first_cut(end).map_or(usize::MAX, |cut| cut + 1).min(self.chained[end])];
        (
            along,
            self.order[End::Dst].iter().copied().filter(move |i| !along.contains(i) && self.extents[*i] > 1),
        )
    }

    fn line_bytes(&self, end: End) -> usize {
        self.split(end).0.iter().fold(self.transfer.run, |bytes, &i| bytes * self.extents[i])
    }

    fn lines(&self, end: End) -> usize {
        self.split(end).1.map(|i| self.extents[i]).product()
    }

    /// How little a side needs to grow. The host's lines should be the longer ones.
    fn satisfaction(&self, end: End) -> usize {
        match self.first_cut(end) {
            Some(cut) if cut < self.chained[end] => {
                self.line_bytes(end) * if self.transfer.host_end() == Some(end) { 1 } else { 8 }
            }
            _ => usize::MAX,
        }
    }

    fn fits(&self) -> bool {
        let side_fits = |end| {
            self.lines(end) <= MOST_LINES
                && self.lines(end) * self.line_bytes(end).next_multiple_of(16)
                    <= crate::tune!(TILE_BYTES, TILE_BYTES)
        };
        self.extents.iter().filter(|&&extent| extent > 1).count() <= TILE_AXES
            && self.line_bytes(End::Dst) / alignment(self.transfer.run) <= MOST_UNITS
            && End::BOTH.into_iter().all(side_fits)
    }

    fn double(&mut self, end: End) -> bool {
        let Some(axis) = self.first_cut(end).map(|cut| self.order[end][cut]) else { return false };
        let before = self.extents[axis];
        self.extents[axis] = (2 * before).min(self.transfer.axes[axis].extent);
        let fits = self.fits();
        if !fits {
            self.extents[axis] = before;
        }
        fits
    }

    /// Shrinks the tile where that lessens the last one's overlap, keeping aligned tiles aligned.
    fn balance(&mut self) {
        for (extent, axis) in self.extents.iter_mut().zip(&self.transfer.axes) {
            let sector = 32 >> self.transfer.run.trailing_zeros().min(5);
            let unit = if (axis.extent * self.transfer.run).is_multiple_of(16) { sector } else { 1 };
            *extent = axis.extent.div_ceil(axis.extent.div_ceil(*extent)).next_multiple_of(unit).min(*extent);
        }
    }

    /// The OR of the addresses at which a side's lines can start.
    fn bits(&self, end: End, base: usize) -> usize {
        let along = self.split(end).0;
        self.transfer.axes.iter().zip(&self.extents).enumerate().fold(base, |bits, (i, (axis, &step))| {
            let steps = if !along.contains(&i) {
                1
            } else if step < axis.extent {
                step | (axis.extent - step)
            } else {
                0
            };
            bits | (axis.stride[end].unsigned_abs() << steps.trailing_zeros().min(7))
        })
    }
}

/// The swizzle that best spreads eight reads `stride` bytes apart over the banks.
fn swizzle(stride: usize) -> u32 {
    let clashes = |shift: u32| {
        let mut banks = [0u32; 8];
        (0..8).map(|lane| lane * stride).for_each(|at| banks[(at >> 4 ^ at >> shift) & 7] += 1);
        banks.into_iter().max()
    };
    (7..16).rev().min_by_key(|&shift| clashes(shift)).unwrap_or(15)
}

/// The kernel's parameters and grid for a transfer that [`suits`] tiles, with positive destination strides.
pub fn tiling(transfer: &Transfer, budget: Option<u32>, machine: &Machine) -> (Params, Grid) {
    let (tile, axes, unit) = (Tile::grown(transfer), &transfer.axes, alignment(transfer.run));
    let (bytes, count) = (End::BOTH.map(|end| tile.line_bytes(end)), End::BOTH.map(|end| tile.lines(end)));
    let pitch = bytes.map(|bytes| bytes.next_multiple_of(16));

    // Source lines lie in shared memory as they do in the source, reversed axes included.
    let mut in_tile = [0isize; MAX_RANK];
    let (along, across) = tile.split(End::Src);
    across.fold(pitch[0], |stride, i| {
        in_tile[i] = stride as isize;
        stride * tile.extents[i]
    });
    along.iter().for_each(|&i| in_tile[i] = axes[i].stride[End::Src]);
    let origin: usize = along.iter().map(|&i| (tile.extents[i] - 1) * (-in_tile[i]).max(0) as usize).sum();
    let base = [transfer.sides[0].for_kernel().wrapping_sub(origin), transfer.sides[1].for_kernel()];

    let bits = End::BOTH.map(|end| tile.bits(end, base[end]));
    let on_host = transfer.memory().map(|memory| memory.is_host());
    let columns = [
        Columns::slots(bytes[0], Pair { src: bits[0], dst: 0 }, Lead::of(on_host[0], false)),
        Columns::slots(bytes[1], Pair { src: 0, dst: bits[1] }, Lead::of(false, on_host[1])),
    ];
    let direct = (bits[1] | bytes[1]).is_multiple_of(16) && columns[1].lead == Lead::Neither;

    let mut shared = 0;
    let mut reserve = |bytes: usize| {
        shared += bytes.next_multiple_of(128);
        (shared - bytes.next_multiple_of(128)) as u32
    };
    reserve(count[0] * pitch[0]);
    let assembled = if direct { 0 } else { reserve(count[1] * pitch[1]) };
    let unit_table = reserve(pitch[1] / 16 * (16 / unit).div_ceil(4) * 8);
    let axis = |i: usize, end: End| Axis::new(tile.extents[i] as u32, axes[i].stride[end], in_tile[i]);
    let [source, target] = End::BOTH.map(|end| Lines {
        count: Divisor::new(count[end] as u32),
        columns: Divisor::new(columns[end].count as u32),
        bytes: bytes[end] as u32,
        pitch: pitch[end] as u32,
        lead: columns[end].lead,
        table: reserve(16 * count[end]),
        starts: Axes::collect(tile.split(end).1.map(|i| axis(i, end))).expect("a tile has few axes"),
    });
    let within_run = Axis::new((transfer.run / unit) as u32, 0, unit as isize);
    let units = [within_run].into_iter().chain(tile.split(End::Dst).0.iter().map(|&i| axis(i, End::Dst)));

    let mut cuts = [Cut { axis: Axis::UNIT, step: 0, last: 0 }; 2];
    let tiles = |i: usize| {
        Axis::new(axes[i].extent.div_ceil(tile.extents[i]) as u32, axes[i].stride[0], axes[i].stride[1])
    };
    let outer = tile.order[if crate::tune!(TORDER, 1) == 1 { End::Dst } else { End::Src }]
        .iter()
        .copied()
        .filter(|&i| tile.extents[i] < axes[i].extent);
    for (n, i) in outer.clone().filter(|&i| tile.extents[i] > 1).enumerate() {
        cuts[n] = Cut {
            axis: tiles(i),
            step: tile.extents[i] as u32,
            last: (axes[i].extent - tile.extents[i]) as u32,
        };
    }
    let total: u32 = outer.clone().map(|i| tiles(i).extent.get()).product();
    let fastest = tile.order[End::Dst][0];
    let params = Params {
        bell: Bell::default(),
        base: Pair { src: base[0], dst: base[1] },
        ends: kernel::ends(transfer),
        count: total,
        unit: unit as u32,
        origin: origin as u32,
        swizzle: swizzle((16 / transfer.run).max(1) * in_tile[fastest].unsigned_abs()),
        unit_table,
        assembled,
        cuts,
        others: Axes::collect(outer.filter(|&i| tile.extents[i] == 1).map(tiles))
            .expect("there is room for every axis"),
        source,
        target,
        units: Axes::collect(units.filter(|axis| axis.extent.get() > 1)).expect("a tile has few axes"),
    };

    let slots = count[0] * columns[0].count;
    let threads = if machine.is_gpu {
        slots.div_ceil(4 * crate::tune!(TROUNDS, 1)).next_multiple_of(32).min(512) as u32
    } else {
        kernel::CPU_BLOCK
    };
    // Each block takes several tiles to pay for its tables, but every multiprocessor gets work first.
    let spread =
        (total / crate::tune!(TPB, 8)).max(total.min(machine.multiprocessors * crate::tune!(TSM, 6)));
    (params, Grid { blocks: budget.map_or(spread, |most| most.min(total)), threads, shared: shared as u32 })
}
