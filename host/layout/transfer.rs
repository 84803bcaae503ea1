//! A copy reduced to its essentials: runs of contiguous bytes along as few axes as possible.

use super::overlap::{self, Runs};
use super::{Layout, MAX_RANK, Memory};
use crate::{Error, Result};
use arrayvec::ArrayVec;
use cuferry_gpu::picks::IndexType;
use std::fmt;
use std::ops::{Index, IndexMut, Range};

/// One end of a copy. It indexes pairs that hold the source's value first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Src,
    Dst,
}

impl End {
    pub const BOTH: [Self; 2] = [Self::Src, Self::Dst];

    pub fn other(self) -> Self {
        [Self::Dst, Self::Src][self]
    }
}

impl<T> Index<End> for [T; 2] {
    type Output = T;

    fn index(&self, end: End) -> &T {
        &self[end as usize]
    }
}

impl<T> IndexMut<End> for [T; 2] {
    fn index_mut(&mut self, end: End) -> &mut T {
        &mut self[end as usize]
    }
}

/// The rows that a side takes from its table along axis 0.
#[derive(Clone, Copy, Debug)]
pub struct Pick {
    /// The list's address for the CPU, or 0.
    pub host: usize,
    /// Its address for the GPU, or 0.
    pub device: usize,
    pub kind: IndexType,
    /// Rows in the table.
    pub rows: usize,
    /// The position of this list in the caller's.
    pub first: usize,
    /// The list is known to be good, and the CPU can read it now. Otherwise earlier work may still write it.
    pub checked: bool,
    /// `device` is in device memory, and the list outlives any program that holds its owner.
    pub stored: bool,
    /// Where the device has the whole list in rising order, and then each entry's position as a `u32`.
    pub sorted: Option<[usize; 2]>,
    /// Repeats are an error.
    pub distinct: bool,
}

impl Pick {
    /// The row at `position`.
    ///
    /// # Safety
    /// The list is checked, still alive, and that long.
    #[inline]
    pub unsafe fn row(&self, position: usize) -> usize {
        // SAFETY: a checked list is readable at `host`.
        unsafe { self.kind.read(self.host, position) as usize }
    }
}

/// Where one end of a copy lies.
#[derive(Clone, Copy, Debug)]
pub struct Side {
    pub memory: Memory,
    /// The first run's address: the CPU's for host memory, the GPU's for device memory.
    pub address: usize,
    /// What to add to `address` for the GPU's.
    pub shift: usize,
    pub pick: Option<Pick>,
}

impl Side {
    pub fn new(memory: Memory, address: usize, shift: usize) -> Self {
        Self { memory, address, shift, pick: None }
    }

    /// The first run's address in a kernel.
    pub fn for_kernel(&self) -> usize {
        self.address.wrapping_add(self.shift)
    }

    pub fn advance(&mut self, steps: usize, stride: isize) {
        self.address = self.address.wrapping_add_signed(steps as isize * stride);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub extent: usize,
    pub stride: [isize; 2],
}

/// A non-empty copy of `run` contiguous bytes at each point of `axes`, the slowest axis first.
///
/// If a side picks rows, axis 0 is the picked axis, and it keeps its place and direction.
#[derive(Clone, Debug)]
pub struct Transfer {
    pub sides: [Side; 2],
    pub run: usize,
    pub axes: ArrayVec<Axis, MAX_RANK>,
}

impl Transfer {
    pub fn flat(sides: [Side; 2], bytes: usize) -> Self {
        Self { sides, run: bytes, axes: ArrayVec::new() }
    }

    /// Checks and simplifies a copy, which is `None` if it is empty. `counts` replaces the extent of axis 0
    /// on a side that picks rows.
    pub fn new(sides: [Side; 2], layouts: [&Layout; 2], counts: [Option<usize>; 2]) -> Result<Option<Self>> {
        let shape = |end: End| {
            counts[end].into_iter().chain(layouts[end].shape().iter().copied().skip(counts[end].iter().len()))
        };
        if !shape(End::Src).eq(shape(End::Dst)) {
            return Err(Error::ShapeMismatch {
                src: shape(End::Src).collect(),
                dst: shape(End::Dst).collect(),
            });
        }
        let [src, dst] = layouts;
        let mut transfer = Self::flat(sides, src.elem());
        for ((extent, &from), &to) in shape(End::Src).zip(src.strides()).zip(dst.strides()) {
            transfer.axes.push(Axis { extent, stride: [from, to] });
        }
        if transfer.axes.iter().any(|axis| axis.extent == 0) {
            return Ok(None);
        }
        if transfer.is_picked() {
            Layout::dense(&shape(End::Src).collect::<ArrayVec<_, MAX_RANK>>(), src.elem())?;
        }
        transfer.simplify(End::Dst);
        let (shape, strides) = (|| dst.shape().to_vec(), || dst.strides().to_vec());
        match overlap::with_itself(transfer.run, transfer.table(End::Dst)) {
            Some(false) => Ok(Some(transfer)),
            Some(true) => Err(Error::SelfOverlap { shape: shape(), strides: strides(), elem: dst.elem() }),
            None => Err(Error::Tangled { shape: shape(), strides: strides(), steps: overlap::SELF_STEPS }),
        }
    }

    pub fn is_picked(&self) -> bool {
        self.sides.iter().any(|side| side.pick.is_some())
    }

    /// Whether some indices can only be checked when the copy's turn comes.
    pub fn has_unchecked_picks(&self) -> bool {
        self.sides.iter().any(|side| side.pick.is_some_and(|pick| !pick.checked))
    }

    /// The end whose rows a kernel can visit in rising order, which spares most address translations.
    pub fn sortable_end(&self) -> Option<End> {
        let host = self.host_end()?;
        (self.sides[host].pick?.sorted.is_some() && self.sides[host.other()].pick.is_none()).then_some(host)
    }

    /// Reorders the rows so, if it can. Only a kernel can read the resulting lists.
    pub fn sort_rows(&mut self) {
        let Some(host) = self.sortable_end() else { return };
        if let Some(pick @ Pick { sorted: Some([list, positions]), .. }) = self.sides[host].pick {
            let sorted = Pick { host: 0, device: list, sorted: None, ..pick };
            self.sides[host].pick = Some(sorted);
            self.sides[host.other()].pick =
                Some(Pick { device: positions, kind: IndexType::U32, rows: self.axes[0].extent, ..sorted });
        }
    }

    /// The number of the first axis that may be reordered.
    pub fn first_free(&self) -> usize {
        self.is_picked().into()
    }

    pub fn runs(&self) -> usize {
        self.axes.iter().map(|axis| axis.extent).product()
    }

    pub fn bytes(&self) -> usize {
        self.runs() * self.run
    }

    pub fn memory(&self) -> [Memory; 2] {
        [self.sides[0].memory, self.sides[1].memory]
    }

    /// Whether either end is in this kind of memory.
    pub fn touches(&self, memory: Memory) -> bool {
        self.memory().contains(&memory)
    }

    /// The end in host memory, if exactly one is.
    pub fn host_end(&self) -> Option<End> {
        match self.memory().map(Memory::is_host) {
            [true, false] => Some(End::Src),
            [false, true] => Some(End::Dst),
            _ => None,
        }
    }

    /// One side's extents and strides, with all the rows of a table that it picks from.
    fn table(&self, end: End) -> impl Iterator<Item = (usize, isize)> + Clone + '_ {
        let rows = self.sides[end].pick.map(|pick| pick.rows.max(1));
        self.axes
            .iter()
            .enumerate()
            .map(move |(i, axis)| (rows.filter(|_| i == 0).unwrap_or(axis.extent), axis.stride[end]))
    }

    /// The addresses that one side may touch.
    pub fn reach(&self, end: End) -> Range<usize> {
        super::reach(self.sides[end].address, self.run, self.table(end))
    }

    /// The OR of one side's address and strides, whose low bits give its alignment.
    pub fn bits(&self, end: End) -> usize {
        self.axes.iter().fold(self.sides[end].for_kernel(), |bits, axis| bits | axis.stride[end] as usize)
    }

    /// Whether the two sides may share a byte.
    pub fn overlaps(&self) -> bool {
        let runs = |end: End| Runs { base: self.sides[end].address, run: self.run, axes: self.table(end) };
        self.host_end().is_none() && overlap::between(runs(End::Src), runs(End::Dst))
    }

    /// Drops unit axes, orders the rest as they lie on one side, and merges those that continue each other.
    pub fn simplify(&mut self, by: End) {
        let free = self.first_free();
        let mut kept = free;
        for i in free..self.axes.len() {
            let mut axis = self.axes[i];
            if axis.extent == 1 {
                continue;
            }
            if axis.stride[by] < 0 {
                for end in End::BOTH {
                    self.sides[end].advance(axis.extent - 1, axis.stride[end]);
                    axis.stride[end] = -axis.stride[end];
                }
            }
            self.axes[kept] = axis;
            kept += 1;
        }
        self.axes.truncate(kept);
        // A broadcast axis has no place in the source's order; it goes outside.
        self.axes[free..]
            .sort_unstable_by_key(|axis| std::cmp::Reverse((axis.stride[by] as usize).wrapping_sub(1)));
        for i in (free + 1..self.axes.len()).rev() {
            let (outer, inner) = (self.axes[i - 1], self.axes[i]);
            if inner.stride.map(|stride| stride.checked_mul(inner.extent as isize)) == outer.stride.map(Some)
            {
                self.axes[i - 1] = Axis { extent: outer.extent * inner.extent, stride: inner.stride };
                self.axes.remove(i);
            }
        }
        if let Some(&last) = self.axes[free..].last().filter(|last| last.stride == [self.run as isize; 2]) {
            self.run *= last.extent;
            self.axes.pop();
        }
    }

    /// The free axes that continue the run on one side, in either direction, the fastest first.
    pub fn chain(&self, end: End) -> ArrayVec<usize, MAX_RANK> {
        let (mut chain, mut span) = (ArrayVec::new(), self.run);
        let free = if self.sides[end].pick.is_some() { 1 } else { 0 };
        while let Some(i) = (free..self.axes.len())
            .find(|&i| self.axes[i].stride[end].unsigned_abs() == span && self.axes[i].extent > 1)
        {
            chain.push(i);
            span *= self.axes[i].extent;
        }
        chain
    }

    /// The bytes in each contiguous stretch of one side.
    pub fn stretch(&self, end: End) -> usize {
        self.chain(end).iter().fold(self.run, |span, &i| span * self.axes[i].extent)
    }

    /// The copy between one end and a dense array at `middle`, in the current order of the axes.
    pub fn leg(&self, end: End, middle: Side) -> Self {
        let mut leg = self.clone();
        leg.sides[end.other()] = middle;
        leg.axes.iter_mut().rev().fold(self.run, |stride, axis| {
            axis.stride[end.other()] = stride as isize;
            stride * axis.extent
        });
        leg.simplify(End::Dst);
        leg
    }

    /// The same copy in two legs, through a dense array at `middle`.
    pub fn through(&self, middle: Side) -> [Self; 2] {
        End::BOTH.map(|end| self.leg(end, middle))
    }
}

impl fmt::Display for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [from, to] = self.memory();
        write!(f, "{} bytes from {from} to {to} memory", self.bytes())?;
        if self.axes.is_empty() {
            return write!(f, ", contiguous");
        }
        let extents: Vec<_> = self.axes.iter().map(|axis| axis.extent).collect();
        let strides = |end| self.axes.iter().map(|axis| axis.stride[end]).collect::<Vec<_>>();
        write!(
            f,
            ", in {extents:?} runs of {} bytes, strides {:?} to {:?}",
            self.run,
            strides(End::Src),
            strides(End::Dst)
        )?;
        for (side, verb) in self.sides.iter().zip(["gathered from", "scattered to"]) {
            side.pick.map_or(Ok(()), |pick| write!(f, ", {verb} {} rows", pick.rows))?;
        }
        Ok(())
    }
}
