//! Lays a transfer out for the element kernel, which converts, and picks along the fastest axis.

use super::lookups::{Reports, dimension, lookups, rows};
use crate::layout::conversion::Scaling;
use crate::layout::side::End;
use crate::layout::transfer::{Axis, Transfer};
use cuferry_gpu::convert::Dtype;
use cuferry_gpu::index::{Dimension, Dimensions, Divisor};
use cuferry_gpu::kernels::elements::{Access, Change, Params, QUAD};
use cuferry_gpu::kernels::strided::Bell;
use cuferry_gpu::picks::Address;

/// In a transposition, neighbouring threads take this many quads of a line, and then those of the next.
const NEAR_QUADS: usize = 8;
/// A thread picks the same quad from up to this many rows.
const MOST_REPEATS: usize = 16;
/// But it leaves this many items, which keep a card busy.
const FEWEST_ITEMS: usize = 1 << 15;

/// Whether a copy that does not convert gains from the kernel: each of many rows has the same short runs picked.
pub fn picks_within_rows(transfer: &Transfer) -> bool {
    let (run, rank) = (transfer.run_bytes(), transfer.axes.len());
    rank > 1
        && (1..=2).contains(&transfer.picks_along(rank - 1).count())
        && transfer.axes[rank - 1].extent >= QUAD
        && [1, 2, 4, 8].contains(&run)
        && (transfer.bits(End::Src) | transfer.bits(End::Dst)).is_multiple_of(run)
}

/// A transfer as rows of one line each.
pub struct Lines<'a> {
    transfer: &'a Transfer,
    line: Axis,
    /// How many of the transfer's axes, from the first, count the rows.
    rank: usize,
    /// The bytes in each side's elements.
    sizes: [usize; 2],
}

impl<'a> Lines<'a> {
    pub fn of(transfer: &'a Transfer) -> Self {
        let (rank, converts) = (transfer.axes.len(), transfer.conversion.is_some());
        let sizes = End::BOTH
            .map(|end| if converts { transfer.sides[end].element.bytes } else { transfer.run_bytes() });
        if converts && transfer.run > 1 || rank == 0 || transfer.picks_along(rank - 1).count() > 2 {
            return Self {
                transfer,
                line: Axis::new(transfer.run, sizes.map(|size| size as isize)),
                rank,
                sizes,
            };
        }
        Self { transfer, line: transfer.axes[rank - 1], rank: rank - 1, sizes }
    }

    fn rows(&self) -> &'a [Axis] {
        &self.transfer.axes[..self.rank]
    }

    /// The axis of the rows along which the source's elements lie closest, if that is closer than along the line.
    /// It matters only within the device: across the link, threads follow the host's order.
    pub fn across(&self) -> Option<usize> {
        let pitch = |axis: &Axis| axis.stride[End::Src].unsigned_abs();
        let closer =
            (0..self.rank).filter(|&axis| (1..pitch(&self.line)).contains(&pitch(&self.rows()[axis])));
        closer.min_by_key(|&axis| pitch(&self.rows()[axis])).filter(|_| self.transfer.host_end().is_none())
    }

    /// The order of the transfer's axes that the kernel needs: that one last among the rows'.
    pub fn reorder(transfer: &mut Transfer) {
        let lines = Lines::of(transfer);
        if let (Some(across), rank) = (lines.across(), lines.rank) {
            transfer.axes[across..rank].rotate_left(1);
        }
    }

    /// The kernel's `near`, `across` and `far`.
    fn numbering(&self) -> [usize; 3] {
        let columns = self.line.extent.div_ceil(QUAD);
        match self.across().filter(|_| columns > NEAR_QUADS) {
            Some(_) => [NEAR_QUADS, self.rows()[self.rank - 1].extent, columns.div_ceil(NEAR_QUADS)],
            None => [columns, 1, 1],
        }
    }

    fn row_count(&self) -> usize {
        self.rows().iter().map(|axis| axis.extent).product()
    }

    /// The rows in each of the kernel's items. Several share a line's lists, if enough items are left.
    fn repeats(&self) -> usize {
        let quads = self.row_count() * self.line.extent.div_ceil(QUAD);
        let most =
            if self.is_listed() && self.across().is_none() { self.row_count().min(MOST_REPEATS) } else { 1 };
        (quads / FEWEST_ITEMS).clamp(1, most)
    }

    pub fn items(&self) -> usize {
        let [near, _, far] = self.numbering();
        self.row_count().div_ceil(self.repeats()) * near * far
    }

    pub fn is_listed(&self) -> bool {
        self.rank < self.transfer.axes.len() && self.transfer.is_listed(self.rank)
    }

    /// The bytes in each of the kernel's accesses to one side.
    pub fn width(&self, end: End) -> usize {
        let (size, side) = (self.sizes[end], &self.transfer.sides[end]);
        let rows = self.rows().iter().map(|axis| axis.stride[end]);
        let strides = rows.chain(self.transfer.picks_of(end).map(|pick| pick.stride));
        let bits = strides.fold(side.for_kernel(), |bits, stride| bits | stride as usize);
        let is_packed =
            size < 8 && self.line.stride[end] == size as isize && bits.is_multiple_of(QUAD * size);
        if is_packed { QUAD * size } else { size }
    }

    /// The kernel's parameters, for a transfer whose lists the device can read.
    pub fn params(&self, reports: &Reports, veto: Option<Address>, bell: Bell) -> Params {
        let (transfer, [near, across, far]) = (self.transfer, self.numbering());
        let (types, scaling) = transfer.conversion.as_ref().map(|it| (it.types, it.scaling)).unzip();
        let (change, factors, table) = match scaling {
            None => (Change::None, [0.0; 2], 0),
            Some(Scaling::None) => (Change::Convert, [0.0; 2], 0),
            Some(Scaling::Same(factors)) => (Change::Scale, factors, 0),
            Some(Scaling::Each(table, offset)) => {
                let table = table.device.expect("a kernel's scales are in device or pinned memory").get();
                (Change::ScaleEach, [0.0; 2], table.wrapping_add_signed(offset))
            }
        };
        let access = |end: End| Access {
            dtype: types.map_or(Dtype::U8, |types| types[end]),
            size: self.sizes[end] as u32,
            packed_size: if self.width(end) > self.sizes[end] { self.sizes[end] as u32 } else { 0 },
        };
        let in_table = |axis: &Axis| Dimension::new(axis.extent as u32, axis.scale_stride as isize, 0);
        Params {
            bell,
            veto,
            items: self.items() as u32,
            repeats: self.repeats() as u32,
            row_count: self.row_count() as u32,
            near: Divisor::new(near as u32),
            across: Divisor::new(across as u32),
            far: Divisor::new(far as u32),
            access: End::BOTH.map(access),
            change,
            factors,
            table,
            table_step: self.line.scale_stride,
            line: dimension(&self.line),
            line_lookups: lookups(transfer, self.rank..transfer.axes.len(), reports),
            rows: rows(transfer, self.rank, reports),
            table_rows: Dimensions::collect(self.rows().iter().rev().map(in_table))
                .expect("there is room for every axis"),
        }
    }
}
