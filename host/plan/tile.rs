//! Chooses the tile for a permutation.
//!
//! A permutation's source and destination are contiguous along different axes. A tile is a small box of the
//! array that a block reads into shared memory in the source's order, and writes out in the destination's.
//! On each side the tile falls into *lines*: pieces that are contiguous there. Long lines are fast.
//!
//! The tile starts as one run, and doubles along whichever side has the shorter lines, until shared memory
//! is full. A side grows along its fastest axis until the tile holds that axis whole, and then along the
//! next. So at most one axis for each side ends up *cut*, with more than one step but not all.
//!
//! The last tile along a cut axis is moved back to end with the array, and copies some bytes twice.

use super::tuning::Tuning;
use crate::base::terms::MAX_RANK;
use crate::layout::side::End;
use crate::layout::transfer::Transfer;
use arrayvec::ArrayVec;
use cuferry_gpu::kernels::tiles::TILE_AXES;
use cuferry_gpu::walk::alignment;

/// The unit in which the device writes memory.
pub const SECTOR: usize = 32;

type PerAxis = ArrayVec<usize, MAX_RANK>;

pub struct Tile<'a> {
    transfer: &'a Transfer,
    tuning: &'a Tuning,
    /// Bytes in the widest piece that is aligned on both sides.
    pub unit: usize,
    /// It may take more shared memory than usual.
    is_roomy: bool,
    /// The axis along which neighbouring tiles overlap, and by how many steps; see [`Self::overlap`].
    pub seam: Option<(usize, usize)>,
    /// The tile's extent along each axis.
    pub extents: PerAxis,
    /// For each side, the axes from its fastest to its slowest.
    pub order: [PerAxis; 2],
    /// For each side, how many of those, from the first, continue each other with no gap.
    chained: [usize; 2],
}

impl<'a> Tile<'a> {
    /// The tile for a transfer that suits tiles, and whose destination strides are positive.
    pub fn grown(transfer: &'a Transfer, tuning: &'a Tuning) -> Self {
        let chains = End::BOTH.map(|end| transfer.chain(end));
        let order = End::BOTH.map(|end| {
            let mut rest: PerAxis = (0..transfer.axes.len()).filter(|i| !chains[end].contains(i)).collect();
            rest.sort_unstable_by_key(|&i| transfer.axes[i].stride[end].unsigned_abs());
            chains[end].iter().copied().chain(rest).collect()
        });
        let unit = alignment(transfer.run_bytes() | transfer.bits(End::Src) | transfer.bits(End::Dst));
        let is_ragged = |end: End| {
            let strides = transfer.axes.iter().map(|axis| axis.stride[end].unsigned_abs());
            strides.filter(|&stride| stride >= SECTOR).any(|stride| !stride.is_multiple_of(16))
        };
        let is_large = transfer.host_end().is_none() && transfer.bytes() >= tuning.roomy_fewest_bytes;
        let mut tile = Self {
            transfer,
            tuning,
            seam: None,
            unit,
            is_roomy: is_large && unit < 4 && End::BOTH.into_iter().any(is_ragged),
            extents: transfer.axes.iter().map(|_| 1).collect(),
            order,
            chained: chains.map(|chain| chain.len()),
        };
        let mut growing = ArrayVec::from([End::Dst, End::Src]);
        while let Some(turn) = (0..growing.len()).min_by_key(|&turn| tile.weighted_length(growing[turn])) {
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
    pub fn split(&self, end: End) -> (&[usize], impl Iterator<Item = usize> + Clone + '_) {
        let along =
            &self.order[end][..self.first_cut(end).map_or(usize::MAX, |cut| cut + 1).min(self.chained[end])];
        (
            along,
            self.order[End::Dst].iter().copied().filter(move |i| !along.contains(i) && self.extents[*i] > 1),
        )
    }

    pub fn line_bytes(&self, end: End) -> usize {
        self.split(end).0.iter().fold(self.transfer.run_bytes(), |bytes, &i| bytes * self.extents[i])
    }

    /// How many lines the tile has on a side.
    pub fn lines(&self, end: End) -> usize {
        self.split(end).1.map(|i| self.extents[i]).product()
    }

    /// The length of a side's lines, weighted by how little length matters there. The lower side grows next.
    fn weighted_length(&self, end: End) -> usize {
        if self.first_cut(end).is_none_or(|cut| cut >= self.chained[end]) {
            // Its lines are as long as the array allows.
            return usize::MAX;
        }
        // A destination line that is not aligned wastes part of a sector at each end, so it should be long,
        // and the source gives way. That stops paying with narrow units, which crowd shared memory's banks.
        let yields = end == End::Src && self.unit >= 4 && !self.bits(End::Dst).is_multiple_of(16);
        let on_device = self.transfer.host_end() != Some(end);
        self.line_bytes(end)
            * if yields { self.tuning.tile_ragged_bias } else { 1 }
            * if on_device { self.tuning.tile_host_bias } else { 1 }
    }

    /// The strides of the tile in shared memory, and the bytes that it spans there.
    ///
    /// Source lines lie as they do in the source. Each further axis gets the next stride that keeps its
    /// alignment, and leaves the last word of a line to that line alone.
    pub fn in_shared(&self) -> ([isize; MAX_RANK], usize) {
        let (mut strides, (along, across), line) =
            ([0; MAX_RANK], self.split(End::Src), self.line_bytes(End::Src));
        along.iter().for_each(|&i| strides[i] = self.transfer.axes[i].stride[End::Src]);
        // Lines are loaded in whole 16-byte words, so a misaligned one spills up to this far at each end.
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
    pub fn along_target(&self) -> impl DoubleEndedIterator<Item = usize> + '_ {
        self.split(End::Dst).0.iter().copied().filter(|&i| self.extents[i] > 1)
    }

    /// The units in one step of a destination line's slowest axis. Where in shared memory a line's units
    /// come from repeats with this period, so the kernel keeps a table of one period.
    pub fn period(&self) -> usize {
        self.along_target()
            .rev()
            .skip(1)
            .fold(self.transfer.run_bytes() / self.unit, |units, i| units * self.extents[i])
    }

    fn fits(&self) -> bool {
        if self.extents.iter().filter(|&&extent| extent > 1).count() > TILE_AXES {
            return false;
        }
        if self.is_roomy {
            // The tile, with the most padding that a line can have; the three tables; and the rounding of each.
            let [sources, targets] = End::BOTH.map(|end| self.lines(end));
            let tables = 16 * (sources + targets) + 4 * self.period();
            return sources * (self.line_bytes(End::Src) + 30) + tables + 1024
                <= self.tuning.roomy_tile_bytes;
        }
        End::BOTH.into_iter().all(|end| self.lines(end) <= self.tuning.tile_most_lines)
            && self.period() <= self.tuning.tile_longest_period
            && self.lines(End::Src) * self.line_bytes(End::Src).next_multiple_of(16) <= self.tuning.tile_bytes
    }

    /// Doubles the tile along the first axis of a side that it does not hold whole, if the result fits.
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
    pub fn step(&self, axis: usize) -> usize {
        self.extents[axis] - self.seam_along(axis)
    }

    /// The tiles along an axis.
    pub fn count(&self, axis: usize) -> usize {
        (self.transfer.axes[axis].extent - self.seam_along(axis)).div_ceil(self.step(axis))
    }

    /// Shrinks the tile as far as the same number of tiles still covers each axis, so that the last one
    /// copies less twice. Along an axis whose rows are aligned, it stays a whole number of sectors.
    fn balance(&mut self) {
        for (i, axis) in self.transfer.axes.iter().enumerate() {
            let sector = SECTOR >> self.transfer.run_bytes().trailing_zeros().min(SECTOR.ilog2());
            let unit = if (axis.extent * self.transfer.run_bytes()).is_multiple_of(16) { sector } else { 1 };
            let step = (axis.extent - self.seam_along(i)).div_ceil(self.count(i));
            self.extents[i] = (step + self.seam_along(i)).next_multiple_of(unit).min(self.extents[i]);
        }
    }

    /// How far a source line's first element lies after its lowest byte, which is not 0 along a flipped axis.
    pub fn origin(&self) -> usize {
        let backwards =
            |&i: &usize| (self.extents[i] - 1) * (-self.transfer.axes[i].stride[End::Src]).max(0) as usize;
        self.split(End::Src).0.iter().map(backwards).sum()
    }

    /// The lowest address of the first tile's first line.
    fn base(&self, end: End) -> usize {
        self.transfer.sides[end].for_kernel().wrapping_sub(if end == End::Src { self.origin() } else { 0 })
    }

    /// The OR of the addresses at which a side's lines can start, whose low bits give their alignment.
    ///
    /// Across lines, every step of an axis starts one. Along them, only each tile's start does: a multiple of
    /// the tiles' distance, or the last tile's position.
    pub fn bits(&self, end: End) -> usize {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::terms::Memory::{self, Device, Pinned};
    use crate::layout::array::Layout;
    use crate::layout::side::Side;
    use crate::plan::kernel::Access;
    use crate::plan::profile::Profile;
    use crate::plan::tiling::lay_out;

    fn permutation(memory: [Memory; 2], shape: &[usize], elem: usize, order: &[usize]) -> Transfer {
        let src = Layout::dense(shape, elem).and_then(|dense| dense.permute(order)).unwrap();
        let (dst, sides) =
            (Layout::dense(src.shape(), elem).unwrap(), memory.map(|memory| Side::new(memory, 1 << 20, 0)));
        let mut transfer = Transfer::between(sides, [&src, &dst]).unwrap().unwrap();
        transfer.simplify(End::Dst);
        transfer
    }

    fn line_bytes(transfer: &Transfer) -> [usize; 2] {
        End::BOTH.map(|end| Tile::grown(transfer, &Tuning::default()).line_bytes(end))
    }

    #[test]
    fn a_transpose_gets_square_tiles_unless_one_side_is_on_the_host() {
        let transpose = |memory| line_bytes(&permutation(memory, &[1024, 1024], 4, &[1, 0]));
        assert_eq!(transpose([Device; 2]), [256, 256]);
        let ([host_reads, device_writes], [device_reads, host_writes]) =
            (transpose([Pinned, Device]), transpose([Device, Pinned]));
        assert!(host_reads >= 4 * device_writes && host_writes >= 4 * device_reads);
    }

    #[test]
    fn a_short_axis_stays_whole_and_the_line_goes_on_along_the_next() {
        let [pixels, plane] = line_bytes(&permutation([Device; 2], &[1 << 20, 3], 1, &[1, 0]));
        assert_eq!((pixels, plane), (3 * 4096, 4096));
    }

    #[test]
    fn tiles_overlap_only_along_ragged_destination_lines() {
        let tuning = Tuning::default();
        let seam = |rows| Tile::grown(&permutation([Device; 2], &[rows, 1024], 4, &[1, 0]), &tuning).seam;
        assert_eq!((seam(1024), seam(1021)), (None, Some((1, 7))));
    }

    #[test]
    fn every_tile_fits_and_covers_its_array() {
        let (mut rng, tuning, mut tried) = (fastrand::Rng::with_seed(5), Tuning::default(), 0);
        while tried < 2000 {
            let mut order = Vec::from_iter(0..rng.usize(2..=6));
            let shape: Vec<_> =
                order.iter().map(|_| rng.usize(..700) % [5, 70, 700][rng.usize(..3)] + 1).collect();
            rng.shuffle(&mut order);
            let transfer = permutation([Device; 2], &shape, [1, 2, 3, 4, 8, 24][rng.usize(..6)], &order);
            if Access::of(&transfer, &tuning) != Access::Tiles {
                continue;
            }
            let tile = Tile::grown(&transfer, &tuning);
            let extents = || transfer.axes.iter().map(|axis| axis.extent).zip(tile.extents.iter().copied());
            assert!(
                tile.fits() && extents().filter(|&(whole, own)| 1 < own && own < whole).count() <= 2,
                "{transfer}"
            );
            for (axis, (whole, own)) in extents().enumerate() {
                assert!(tile.step(axis) <= own && own <= whole, "{transfer}");
                assert!((tile.count(axis) - 1) * tile.step(axis) + own >= whole, "{transfer}");
            }
            let bytes = End::BOTH.map(|end| tile.lines(end) * tile.line_bytes(end));
            assert!(bytes[0] == bytes[1] && bytes[0] <= tile.in_shared().1, "{transfer}");
            let profile = Profile { tuning: tuning.clone(), ..Profile::default() };
            assert!(lay_out(&transfer, None, &profile).1.shared <= 64 << 10, "{transfer}");
            tried += 1;
        }
    }
}
