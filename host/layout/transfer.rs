//! A copy reduced to its essentials: runs of contiguous elements along as few axes as possible.

use super::array::Layout;
use super::overlap::{self, Runs};
use super::side::{Element, End, Pick, Side};
use crate::base::error::{Error, Result};
use crate::base::terms::{MAX_RANK, Memory};
use arrayvec::ArrayVec;
use cuferry_gpu::picks::IndexType;
use smallvec::SmallVec;
use std::fmt;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub extent: usize,
    /// In bytes, on each side.
    pub stride: [isize; 2],
}

/// How one side moves along one axis.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    /// By so many bytes for each position.
    Stride(isize),
    /// By so many bytes for each row, of which a list names one for each position.
    Listed(isize, &'a Pick),
}

/// A non-empty copy of `run` contiguous elements at each point of `axes`, the slowest axis first.
///
/// If a side picks rows, axis 0 is the picked axis, and it keeps its place and direction.
#[derive(Debug)]
pub struct Transfer {
    pub sides: [Side; 2],
    pub run: usize,
    /// Few copies have more than three once they are simplified, and a plan moves its transfers often.
    pub axes: SmallVec<[Axis; 3]>,
}

impl Transfer {
    pub fn flat(sides: [Side; 2], elements: usize) -> Self {
        Self { sides, run: elements, axes: SmallVec::new() }
    }

    /// Checks the shapes and simplifies a copy, which is `None` if it is empty. `counts` replaces the extent
    /// of axis 0 on a side that picks rows. The layouts' elements have one size.
    #[inline(always)]
    pub fn new(sides: &[Side; 2], layouts: [&Layout; 2], counts: [Option<usize>; 2]) -> Result<Option<Self>> {
        let shape = |end: End| {
            counts[end].into_iter().chain(layouts[end].shape().iter().copied().skip(counts[end].iter().len()))
        };
        let same = match counts {
            [None, None] => layouts[End::Src].shape() == layouts[End::Dst].shape(),
            _ => shape(End::Src).eq(shape(End::Dst)),
        };
        if !same {
            return Err(Error::ShapeMismatch {
                src: shape(End::Src).collect(),
                dst: shape(End::Dst).collect(),
            });
        }
        let ([src, dst], mut transfer) = (layouts, Self::flat(*sides, 1));
        for end in End::BOTH {
            transfer.sides[end].element = Element { bytes: layouts[end].elem() };
        }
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
        Ok(Some(transfer))
    }

    /// The bytes in a run, which are as many on both sides.
    pub fn run_bytes(&self) -> usize {
        self.run * self.sides[End::Src].element.bytes
    }

    pub fn step(&self, axis: usize, end: End) -> Step<'_> {
        let stride = self.axes[axis].stride[end];
        match &self.sides[end].pick {
            Some(pick) if axis == 0 => Step::Listed(stride, pick),
            _ => Step::Stride(stride),
        }
    }

    /// How far one side moves from the start of an axis to `position`.
    ///
    /// # Safety
    /// The transfer's index lists are checked and alive.
    #[inline(always)]
    pub unsafe fn offset(&self, axis: usize, end: End, position: usize) -> isize {
        match self.step(axis, end) {
            Step::Stride(stride) => position as isize * stride,
            // SAFETY: a list has an entry for each position of its axis.
            Step::Listed(stride, pick) => stride * unsafe { pick.row(position) } as isize,
        }
    }

    /// The addresses of point `number` of the axes for which `looped` is true.
    ///
    /// # Safety
    /// The transfer's index lists are checked and alive.
    pub unsafe fn addresses(&self, mut number: usize, looped: impl Fn(usize) -> bool) -> [usize; 2] {
        let mut addresses = End::BOTH.map(|end| self.sides[end].address);
        for (i, axis) in self.axes.iter().enumerate().rev().filter(|(i, _)| looped(*i)) {
            for end in End::BOTH {
                // SAFETY: the caller's lists are checked and alive, and the position is below the extent.
                let offset = unsafe { self.offset(i, end, number % axis.extent) };
                addresses[end] = addresses[end].wrapping_add_signed(offset);
            }
            number /= axis.extent;
        }
        addresses
    }

    pub fn is_picked(&self) -> bool {
        self.sides.iter().any(|side| side.pick.is_some())
    }

    /// Whether some indices can only be checked when the copy's turn comes.
    pub fn has_unchecked_picks(&self) -> bool {
        self.sides.iter().any(|side| side.pick.is_some_and(|pick| !pick.checked))
    }

    /// Reorders the rows so that the host's rise, if their list was sorted beforehand. That spares a kernel
    /// most address translations. Only a kernel can read the resulting lists.
    pub fn sort_rows(&mut self) {
        let Some(host) = self.host_end().filter(|host| self.sides[host.other()].pick.is_none()) else {
            return;
        };
        if let Some(pick @ Pick { sorted: Some([list, positions]), .. }) = self.sides[host].pick {
            let on_device = |list| Pick { host: None, device: Some(list), sorted: None, ..pick };
            self.sides[host].pick = Some(Pick { rising: true, ..on_device(list) });
            self.sides[host.other()].pick =
                Some(Pick { kind: IndexType::U32, rows: self.axes[0].extent, ..on_device(positions) });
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
        self.runs() * self.run_bytes()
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
    pub fn table(&self, end: End) -> impl Iterator<Item = (usize, isize)> + Clone + '_ {
        (0..self.axes.len()).map(move |axis| match self.step(axis, end) {
            Step::Stride(stride) => (self.axes[axis].extent, stride),
            Step::Listed(stride, pick) => (pick.rows.max(1), stride),
        })
    }

    /// The addresses that one side may touch.
    pub fn reach(&self, end: End) -> Range<usize> {
        overlap::reach(self.sides[end].address, self.run_bytes(), self.table(end))
    }

    /// The OR of one side's address and strides, whose low bits give its alignment.
    pub fn bits(&self, end: End) -> usize {
        self.axes.iter().fold(self.sides[end].for_kernel(), |bits, axis| bits | axis.stride[end] as usize)
    }

    /// Whether the two sides may share a byte.
    pub fn overlaps(&self) -> bool {
        let runs =
            |end: End| Runs { base: self.sides[end].address, run: self.run_bytes(), axes: self.table(end) };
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
        if let Some(&last) =
            self.axes[free..].last().filter(|last| last.stride == [self.run_bytes() as isize; 2])
        {
            self.run *= last.extent;
            self.axes.pop();
        }
    }

    /// The free axes that continue the run on one side, in either direction, the fastest first.
    pub fn chain(&self, end: End) -> ArrayVec<usize, MAX_RANK> {
        let (mut chain, mut span) = (ArrayVec::new(), self.run_bytes());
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
        self.chain(end).iter().fold(self.run_bytes(), |span, &i| span * self.axes[i].extent)
    }

    /// The copy between one end and a dense array at `middle`, in the current order of the axes.
    pub fn leg(&self, end: End, middle: Side) -> Self {
        let mut leg = self.clone();
        leg.sides[end.other()] = Side { element: self.sides[end].element, ..middle };
        leg.axes.iter_mut().rev().fold(self.run_bytes(), |stride, axis| {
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

    /// The copy in the other direction.
    pub fn reversed(&self) -> Self {
        let mut reversed = self.clone();
        reversed.sides.reverse();
        reversed.axes.iter_mut().for_each(|axis| axis.stride.reverse());
        reversed.simplify(End::Dst);
        reversed
    }
}

impl Clone for Transfer {
    /// The derived one would copy the axes one by one.
    #[inline]
    fn clone(&self) -> Self {
        Self { sides: self.sides, run: self.run, axes: SmallVec::from_slice(&self.axes) }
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
            self.run_bytes(),
            strides(End::Src),
            strides(End::Dst)
        )?;
        for (side, verb) in self.sides.iter().zip(["gathered from", "scattered to"]) {
            side.pick.map_or(Ok(()), |pick| write!(f, ", {verb} {} rows", pick.rows))?;
        }
        Ok(())
    }
}
