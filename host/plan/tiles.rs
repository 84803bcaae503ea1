//! Chooses the tile for a permutation, and lays out its kernel's shared memory.
//!
//! The tile starts as one element and doubles along whichever side has the shorter lines, until shared
//! memory is full. At most one axis for each side ends up cut.

use super::{Machine, kernel};
use crate::MAX_RANK;
use crate::layout::{End, Transfer};
use arrayvec::ArrayVec;
use cuferry_gpu::arch::{Grid, WARP};
use cuferry_gpu::index::{Dimension, Dimensions, Divisor, Pair};
use cuferry_gpu::kernels::strided::Bell;
use cuferry_gpu::kernels::tiles::{Cut, Lines, Params, TILE_AXES, UNIT_MARGIN};
use cuferry_gpu::walk::{Columns, ITEMS_PER_THREAD, Lead, alignment};

/// Runs this long are efficient without tiles.
const LONGEST_RUN: usize = 127;
/// Smaller copies end before tiles pay for their planning and tables.
const FEWEST_BYTES: usize = 128 << 10;
/// Each side needs contiguous stretches at least this long.
const SHORTEST_LINE: usize = 32;
/// Shared memory for one copy of a tile. The slack over 16 KiB lets an axis of 67 stay whole.
const TILE_BYTES: usize = 20 << 10;
const MOST_LINES: usize = 512;
/// The unit in which the device writes memory.
const SECTOR: usize = 32;
/// Bounds the table of the units in one step of a destination line's slowest axis.
const LONGEST_PERIOD: usize = 1024;

/// Whether tiles move this transfer faster than a walk.
pub fn suits(transfer: &Transfer) -> bool {
    if transfer.is_picked()
        || transfer.run > LONGEST_RUN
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
    /// Bytes in the widest piece that is aligned on both sides.
    unit: usize,
    /// The axis along which neighbours overlap, and by how many steps.
    seam: Option<(usize, usize)>,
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
            seam: None,
            unit: alignment(transfer.run | transfer.bits(End::Src) | transfer.bits(End::Dst)),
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
        tile.overlap();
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
        // Ragged destination lines waste less when they are long, until single bytes crowd the banks.
        let bias =
            if end == End::Src && self.unit >= 4 && !self.bits(End::Dst).is_multiple_of(16) { 4 } else { 1 };
        match self.first_cut(end) {
            Some(cut) if cut < self.chained[end] => {
                self.line_bytes(end) * bias * if self.transfer.host_end() == Some(end) { 1 } else { 8 }
            }
            _ => usize::MAX,
        }
    }

    /// The strides of the tile in shared memory, and the bytes that it spans there.
    ///
    /// Source lines lie as they do in the source. Each further axis gets the next stride that keeps its
    /// alignment, and leaves the last word of a line to that line alone.
    fn in_shared(&self) -> ([isize; MAX_RANK], usize) {
        let (mut strides, (along, across), line) =
            ([0; MAX_RANK], self.split(End::Src), self.line_bytes(End::Src));
        along.iter().for_each(|&i| strides[i] = self.transfer.axes[i].stride[End::Src]);
        let gap = 16 - alignment(self.bits(End::Src) | line);
        let span = across.fold(line, |span, i| {
            let least = span + gap;
            let stride = least + (self.transfer.axes[i].stride[End::Src] as usize).wrapping_sub(least) % 16;
            strides[i] = stride as isize;
            span + (self.extents[i] - 1) * stride
        });
        (strides, span + 2 * gap)
    }

    /// The axes along a destination line, from the fastest, that have more than one step.
    fn along_target(&self) -> impl DoubleEndedIterator<Item = usize> + '_ {
        self.split(End::Dst).0.iter().copied().filter(|&i| self.extents[i] > 1)
    }

    /// The units in one step of a destination line's slowest axis.
    fn period(&self) -> usize {
        self.along_target()
            .rev()
            .skip(1)
            .fold(self.transfer.run / self.unit, |units, i| units * self.extents[i])
    }

    fn fits(&self) -> bool {
        self.extents.iter().filter(|&&extent| extent > 1).count() <= TILE_AXES
            && End::BOTH.into_iter().all(|end| self.lines(end) <= MOST_LINES)
            && self.period() <= LONGEST_PERIOD
            && self.lines(End::Src) * self.line_bytes(End::Src).next_multiple_of(16) <= TILE_BYTES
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

    /// Lets tiles overlap along ragged destination lines, so that they meet on whole sectors. A partly
    /// written sector costs the cache a read, and the host a bus request for each store.
    fn overlap(&mut self) {
        let Some(axis) = self.along_target().next_back() else { return };
        let (bytes, extent) = (self.line_bytes(End::Dst), self.extents[axis]);
        let steps = (SECTOR - self.unit).div_ceil(bytes / extent);
        if extent < self.transfer.axes[axis].extent
            && !self.bits(End::Dst).is_multiple_of(16)
            && 4 * steps <= extent
        {
            self.seam = Some((axis, steps));
        }
    }

    /// The steps by which neighbouring tiles overlap along an axis.
    fn seam_along(&self, axis: usize) -> usize {
        self.seam.filter(|seam| seam.0 == axis).map_or(0, |seam| seam.1)
    }

    /// The distance from one tile to the next along an axis.
    fn step(&self, axis: usize) -> usize {
        self.extents[axis] - self.seam_along(axis)
    }

    fn count(&self, axis: usize) -> usize {
        (self.transfer.axes[axis].extent - self.seam_along(axis)).div_ceil(self.step(axis))
    }

    /// Shrinks the tile where that lessens the last one's overlap, keeping aligned tiles aligned.
    fn balance(&mut self) {
        for (i, axis) in self.transfer.axes.iter().enumerate() {
            let sector = SECTOR >> self.transfer.run.trailing_zeros().min(SECTOR.ilog2());
            let unit = if (axis.extent * self.transfer.run).is_multiple_of(16) { sector } else { 1 };
            let step = (axis.extent - self.seam_along(i)).div_ceil(self.count(i));
            self.extents[i] = (step + self.seam_along(i)).next_multiple_of(unit).min(self.extents[i]);
        }
    }

    /// How far the first element of a source line lies after the line's lowest byte.
    fn origin(&self) -> usize {
        let backwards =
            |&i: &usize| (self.extents[i] - 1) * (-self.transfer.axes[i].stride[End::Src]).max(0) as usize;
        self.split(End::Src).0.iter().map(backwards).sum()
    }

    /// The lowest address of the first tile's first line.
    fn base(&self, end: End) -> usize {
        self.transfer.sides[end].for_kernel().wrapping_sub(if end == End::Src { self.origin() } else { 0 })
    }

    /// The OR of the addresses at which a side's lines can start.
    fn bits(&self, end: End) -> usize {
        let along = self.split(end).0;
        self.transfer.axes.iter().zip(&self.extents).enumerate().fold(
            self.base(end),
            |bits, (i, (axis, &step))| {
                let steps = match along.contains(&i) {
                    false => 1,
                    true if step < axis.extent => self.step(i) | (axis.extent - step),
                    true => 0,
                };
                bits | (axis.stride[end].unsigned_abs() << steps.trailing_zeros().min(7))
            },
        )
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
    let (tile, axes) = (Tile::grown(transfer), &transfer.axes);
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
    let within_run = Dimension::new((transfer.run / unit) as u32, 0, unit as isize);
    let units = [within_run].into_iter().chain(along.map(|i| axis(i, End::Dst)));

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
        base: Pair { src: tile.base(End::Src), dst: tile.base(End::Dst) },
        ends: kernel::ends(transfer),
        count: total,
        unit: unit as u32,
        origin: tile.origin() as u32,
        swizzle: swizzle((16 / transfer.run).max(1) * in_tile[fastest].unsigned_abs()),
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
    (params, Grid { blocks: budget.map_or(total, |most| most.min(total)), threads, shared: shared as u32 })
}
