//! A copy reduced to its essentials: runs of contiguous elements along as few axes as possible.

use super::array::Layout;
use super::conversion::{Conversion, Scaling};
use super::overlap::{self, Runs};
use super::picks::{List, Pick, Role};
use super::side::{Element, End, Side};
use crate::base::error::{Error, Result};
use crate::base::terms::{MAX_RANK, Memory};
use arrayvec::ArrayVec;
use smallvec::SmallVec;
use std::cmp::Reverse;
use std::fmt;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub extent: usize,
    /// In bytes, on each side. It is 0 on a side that lists move.
    pub stride: [isize; 2],
    /// Its stride in a conversion's table of scales, which is shorter than 2 GiB.
    pub scale_stride: i32,
    /// Its number in the caller's shape, by which lists know it wherever it moves.
    pub label: u8,
}

impl Axis {
    /// An axis that has no list and no scales.
    pub const fn new(extent: usize, stride: [isize; 2]) -> Self {
        Self { extent, stride, scale_stride: 0, label: MAX_RANK as u8 }
    }
}

/// A non-empty copy of `run` contiguous elements at each point of `axes`, the slowest axis first.
///
/// An axis that has lists keeps its direction, and is neither dropped nor merged.
#[derive(Debug)]
pub struct Transfer {
    pub sides: [Side; 2],
    pub run: usize,
    /// Few copies have more than three once they are simplified, and a plan moves its transfers often.
    pub axes: SmallVec<[Axis; 3]>,
    pub picks: Vec<Pick>,
    pub conversion: Option<Box<Conversion>>,
}

impl Transfer {
    pub fn flat(sides: [Side; 2], elements: usize) -> Self {
        Self { sides, run: elements, axes: SmallVec::new(), picks: Vec::new(), conversion: None }
    }

    /// The copy between two arrays, with each of their axes as it is, or `None` if they are empty.
    #[inline(always)]
    pub fn between(sides: [Side; 2], layouts @ [src, dst]: [&Layout; 2]) -> Result<Option<Self>> {
        if src.shape() != dst.shape() {
            return Err(Error::ShapeMismatch { src: src.shape().to_vec(), dst: dst.shape().to_vec() });
        }
        let mut transfer = Self::flat(sides, 1);
        for end in End::BOTH {
            transfer.sides[end].element = Element { bytes: layouts[end].elem() };
        }
        for (label, ((extent, from), &to)) in (0..).zip(src.axes().zip(dst.strides())) {
            transfer.axes.push(Axis { label, ..Axis::new(extent, [from, to]) });
        }
        Ok((!src.is_empty()).then_some(transfer))
    }

    /// The end whose type a temporary between the two would hold. Sizes are counted in that type.
    fn middle(&self) -> End {
        self.conversion.as_ref().map_or(End::Src, |conversion| conversion.at.other())
    }

    /// The elements of such a temporary.
    pub fn element(&self) -> Element {
        self.sides[self.middle()].element
    }

    /// Has the leg at one end do any converting, if the copy is made in two.
    pub fn convert_at(&mut self, end: End) {
        self.conversion.iter_mut().for_each(|conversion| conversion.at = end);
    }

    pub fn runs(&self) -> usize {
        self.axes.iter().map(|axis| axis.extent).product()
    }

    pub fn run_bytes(&self) -> usize {
        self.run_bytes_at(self.middle())
    }

    pub fn run_bytes_at(&self, end: End) -> usize {
        self.run * self.sides[end].element.bytes
    }

    pub fn bytes(&self) -> usize {
        self.runs() * self.run_bytes()
    }

    pub fn bytes_at(&self, end: End) -> usize {
        self.runs() * self.run_bytes_at(end)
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

    pub fn is_picked(&self) -> bool {
        !self.picks.is_empty()
    }

    /// The lists along one axis.
    pub fn picks_along(&self, axis: usize) -> impl Iterator<Item = &Pick> + Clone {
        let label = self.axes[axis].label;
        self.picks.iter().filter(move |pick| pick.label == label)
    }

    pub fn is_listed(&self, axis: usize) -> bool {
        self.picks_along(axis).next().is_some()
    }

    /// The lists that move one end.
    pub fn picks_of(&self, end: End) -> impl Iterator<Item = &Pick> + Clone {
        self.picks.iter().filter(move |pick| pick.end == Some(end))
    }

    /// The list that scatters one end's rows over their table, or the first of a pair.
    pub fn index_of(&self, end: End) -> Option<&Pick> {
        self.picks_of(end).find(|pick| pick.role != Role::Stack)
    }

    /// The number of a list's axis.
    pub fn axis_of(&self, pick: &Pick) -> usize {
        self.axes.iter().position(|axis| axis.label == pick.label).expect("a listed axis is never dropped")
    }

    /// Whether some indices can only be checked when the copy's turn comes.
    pub fn has_unchecked_picks(&self) -> bool {
        self.picks.iter().any(|pick| !pick.list.checked)
    }

    pub fn reads_a_file(&self) -> bool {
        self.sides[End::Src].file.is_some()
    }

    /// The first end that is a compressed table, if one is.
    #[inline]
    pub fn compressed_end(&self) -> Option<End> {
        End::BOTH.into_iter().find(|&end| self.sides[end].compressed.is_some())
    }

    /// Whether CPU threads can fail at it, so that one of ours must be there to see that.
    pub fn can_fail(&self) -> bool {
        self.has_unchecked_picks() || self.reads_a_file()
    }

    /// Every list and table that it reads.
    pub fn lists(&self) -> impl Iterator<Item = &List> {
        let scales = self.conversion.as_ref().and_then(|conversion| match &conversion.scaling {
            Scaling::Each(table, _) => Some(table),
            _ => None,
        });
        self.picks.iter().flat_map(Pick::lists).chain(scales)
    }

    /// Replaces each of those by where it has `moved`.
    pub fn redirect(&mut self, moved: impl Fn(&List) -> List) {
        let redirect = |list: &mut List| *list = moved(list);
        for pick in &mut self.picks {
            redirect(&mut pick.list);
            pick.stack.iter_mut().for_each(|(starts, _)| redirect(starts));
        }
        if let Some(Conversion { scaling: Scaling::Each(table, _), .. }) = self.conversion.as_deref_mut() {
            redirect(table);
        }
    }

    /// How far each side moves from the start of an axis to `position`, unless that is left out.
    ///
    /// # Safety
    /// The transfer's lists are checked and alive, and the position is on the axis.
    #[inline(always)]
    pub unsafe fn offsets(&self, axis: usize, position: usize) -> Option<[isize; 2]> {
        let [from, to] = self.axes[axis].stride;
        let mut offsets = [position as isize * from, position as isize * to];
        for pick in self.picks_along(axis) {
            // SAFETY: a list has an entry for each position of its axis.
            let row = unsafe { pick.row(position) }?;
            pick.end.into_iter().for_each(|end| offsets[end] += row as isize * pick.stride);
        }
        Some(offsets)
    }

    /// The addresses of point `number` of the axes for which `looped` is true, unless it is left out.
    ///
    /// # Safety
    /// The transfer's lists are checked and alive.
    pub unsafe fn addresses(&self, mut number: usize, looped: impl Fn(usize) -> bool) -> Option<[usize; 2]> {
        let [mut src, mut dst] = [self.sides[0].address, self.sides[1].address];
        for (i, axis) in self.axes.iter().enumerate().rev().filter(|(i, _)| looped(*i)) {
            // SAFETY: the caller's lists are checked and alive, and the position is below the extent.
            let [from, to] = unsafe { self.offsets(i, number % axis.extent) }?;
            (src, dst) = (src.wrapping_add_signed(from), dst.wrapping_add_signed(to));
            number /= axis.extent;
        }
        Some([src, dst])
    }

    /// The extents and strides of one side's axes that no list moves it along.
    pub fn strided_axes(&self, end: End) -> impl Iterator<Item = (usize, isize)> + Clone + '_ {
        let is_strided = move |axis: &&Axis| self.picks_of(end).all(|pick| pick.label != axis.label);
        self.axes.iter().filter(is_strided).map(move |axis| (axis.extent, axis.stride[end]))
    }

    /// One side's extents and strides, with all the rows of the tables that it picks from.
    pub fn table(&self, end: End) -> impl Iterator<Item = (usize, isize)> + Clone + '_ {
        self.strided_axes(end).chain(self.picks_of(end).map(Pick::table))
    }

    /// The addresses that one side may touch.
    pub fn reach(&self, end: End) -> Range<usize> {
        overlap::reach(self.sides[end].address, self.run_bytes_at(end), self.table(end))
    }

    /// The OR of one side's address and strides, whose low bits give its alignment.
    pub fn bits(&self, end: End) -> usize {
        self.table(end).fold(self.sides[end].for_kernel(), |bits, (_, stride)| bits | stride as usize)
    }

    /// Whether the two sides may share a byte.
    pub fn overlaps(&self) -> bool {
        let runs = |end: End| Runs {
            base: self.sides[end].address,
            run: self.run_bytes_at(end),
            axes: self.table(end),
        };
        self.host_end().is_none() && overlap::between(runs(End::Src), runs(End::Dst))
    }

    /// The free axes that continue the run on one side, in either direction, the fastest first.
    pub fn chain(&self, end: End) -> ArrayVec<usize, MAX_RANK> {
        let (mut chain, mut span) = (ArrayVec::new(), self.run_bytes_at(end));
        while let Some(i) =
            self.axes.iter().position(|axis| axis.stride[end].unsigned_abs() == span && axis.extent > 1)
        {
            chain.push(i);
            span *= self.axes[i].extent;
        }
        chain
    }

    /// The bytes in each contiguous stretch of one side.
    pub fn stretch(&self, end: End) -> usize {
        self.chain(end).iter().fold(self.run_bytes_at(end), |span, &i| span * self.axes[i].extent)
    }

    /// Moves the start by so many steps of an axis, as far as its strides go.
    #[inline]
    pub fn advance(&mut self, steps: usize, axis: Axis) {
        for end in End::BOTH {
            self.sides[end].advance(steps, axis.stride[end]);
        }
        if let Some(Conversion { scaling: Scaling::Each(_, offset), .. }) = self.conversion.as_deref_mut() {
            *offset += steps as isize * axis.scale_stride as isize;
        }
    }

    /// Drops unit axes, orders the rest as they lie on one side, and merges those that continue each other.
    pub fn simplify(&mut self, by: End) {
        let labels = self.picks.iter().fold(0u32, |labels, pick| labels | 1 << pick.label);
        let is_listed = |axis: &Axis| labels >> axis.label & 1 != 0;
        let mut kept = 0;
        for i in 0..self.axes.len() {
            let mut axis = self.axes[i];
            if axis.extent == 1 && !is_listed(&axis) {
                continue;
            }
            if axis.stride[by] < 0 && !is_listed(&axis) {
                self.advance(axis.extent - 1, axis);
                (axis.stride, axis.scale_stride) = ([-axis.stride[0], -axis.stride[1]], -axis.scale_stride);
            }
            self.axes[kept] = axis;
            kept += 1;
        }
        self.axes.truncate(kept);
        let picks = &self.picks;
        let pitch = |axis: &Axis| {
            let moving = picks.iter().filter(|pick| pick.label == axis.label && pick.end == Some(by));
            let stride = moving.map(|pick| if pick.is_of_stack() { 0 } else { pick.stride }).next_back();
            if axis.extent == 1 { 0 } else { stride.unwrap_or(axis.stride[by]).unsigned_abs() }
        };
        // An axis of pitch 0, such as a broadcast one, has no place in the side's order; it goes outside.
        self.axes.sort_unstable_by_key(|axis| Reverse(pitch(axis).wrapping_sub(1)));
        for i in (1..self.axes.len()).rev() {
            let (outer, inner) = (self.axes[i - 1], self.axes[i]);
            let continues = |inner_stride: isize, outer_stride| {
                inner_stride.checked_mul(inner.extent as isize) == Some(outer_stride)
            };
            if continues(inner.stride[0], outer.stride[0])
                && continues(inner.stride[1], outer.stride[1])
                && continues(inner.scale_stride as isize, outer.scale_stride as isize)
                && !is_listed(&outer)
                && !is_listed(&inner)
            {
                self.axes[i - 1] = Axis { extent: outer.extent * inner.extent, ..inner };
                self.axes.remove(i);
            }
        }
        // Only a table whose rows interleave has a listed axis after the one that continues the run.
        if let Some(last) = self.axes.iter().rposition(|axis| !is_listed(axis))
            && self.axes[last].stride == End::BOTH.map(|end| self.run_bytes_at(end) as isize)
            && self.axes[last].scale_stride == 0
        {
            self.run *= self.axes.remove(last).extent;
        }
    }

    /// The copy between one end and a dense array at `middle`, in the current order of the axes.
    ///
    /// The leg to the destination leaves out what the whole copy would. The other may fill in more.
    pub fn leg(&self, end: End, middle: Side) -> Self {
        let mut leg = self.clone();
        leg.sides[end.other()] = Side { element: self.element(), ..middle };
        leg.conversion.take_if(|conversion| conversion.at != end);
        leg.picks.retain_mut(|pick| {
            pick.end == Some(end) || end == End::Dst && pick.as_mask().map(|mask| *pick = mask).is_some()
        });
        let keeps_scales = leg.conversion.is_some();
        leg.axes.iter_mut().rev().fold(self.run_bytes(), |stride, axis| {
            axis.stride[end.other()] = stride as isize;
            axis.scale_stride *= i32::from(keeps_scales);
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

impl Clone for Transfer {
    /// The derived one would copy the axes one by one.
    #[inline]
    fn clone(&self) -> Self {
        let Self { sides, run, axes, picks, conversion } = self;
        let (picks, conversion) =
            (if picks.is_empty() { Vec::new() } else { picks.clone() }, conversion.clone());
        Self { sides: *sides, run: *run, axes: SmallVec::from_slice(axes), picks, conversion }
    }
}

impl fmt::Display for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [from, to] = self.sides.each_ref().map(Side::name);
        write!(f, "{} bytes from {from} to {to} memory", self.bytes())?;
        let extents: Vec<_> = self.axes.iter().map(|axis| axis.extent).collect();
        let pitch = |axis: usize, end: End| {
            let listed = self.picks_along(axis).filter(|pick| pick.end == Some(end) && !pick.is_of_stack());
            listed.last().map_or(self.axes[axis].stride[end], |pick| pick.stride)
        };
        let [from, to] = End::BOTH.map(|end| Vec::from_iter((0..extents.len()).map(|axis| pitch(axis, end))));
        match self.axes.len() {
            0 => write!(f, ", contiguous")?,
            _ => {
                write!(f, ", in {extents:?} runs of {} bytes, strides {from:?} to {to:?}", self.run_bytes())?
            }
        }
        for pick in &self.picks {
            let [verb, preposition] = [["gathered", "from"], ["scattered", "to"]][pick.owner];
            match pick.role {
                Role::Stack => write!(f, ", {preposition} a stack of {} arrays", pick.list.len)?,
                Role::Second => write!(f, " of {}", pick.rows)?,
                _ => write!(f, ", {verb} {preposition} {} rows", pick.rows)?,
            }
        }
        self.conversion.iter().try_for_each(|conversion| write!(f, ", {conversion}"))
    }
}
