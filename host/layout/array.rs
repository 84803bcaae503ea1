//! The layout of one array, and the views that can be derived from it.

use super::overlap::reach;
use crate::base::error::{Error, Result};
use crate::base::terms::MAX_RANK;
use arrayvec::ArrayVec;
use std::fmt;
use std::ops::{Bound, Range, RangeBounds};

/// Where an array's elements lie in an allocation: an offset, a shape and signed strides in bytes.
///
/// A layout is checked when it is made, and everything derived from it stays within its bytes.
///
/// ```
/// let tile = cuferry::Layout::dense(&[480, 640], 4)?.slice(0, 16..32)?.slice(1, 0..64)?;
/// assert_eq!((tile.offset(), tile.strides()), (16 * 640 * 4, &[2560, 4][..]));
/// # Ok::<(), cuferry::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Layout {
    offset: usize,
    elem: usize,
    rank: usize,
    shape: [usize; MAX_RANK],
    strides: [isize; MAX_RANK],
}

/// One axis's new extent, and the new offset.
pub(crate) struct Cut {
    axis: usize,
    extent: usize,
    offset: usize,
}

impl Layout {
    /// A row-major array with no gaps, of elements of `elem` bytes.
    ///
    /// # Errors
    /// If there are more than 16 axes or `isize::MAX` bytes, or the elements are empty.
    pub fn dense(shape: &[usize], elem: usize) -> Result<Self> {
        let rank = shape.len();
        if rank > MAX_RANK {
            return Err(Error::TooManyAxes { rank });
        }
        if elem == 0 {
            return Err(Error::EmptyElement);
        }
        let overflow = || Error::Overflow { shape: shape.to_vec(), elem };
        let mut layout = Self { offset: 0, elem, rank, shape: [1; MAX_RANK], strides: [0; MAX_RANK] };
        let mut stride = isize::try_from(elem).map_err(|_| overflow())?;
        for (axis, &extent) in shape.iter().enumerate().rev() {
            (layout.shape[axis], layout.strides[axis]) = (extent, stride);
            stride = isize::try_from(extent.max(1))
                .ok()
                .and_then(|n| stride.checked_mul(n))
                .ok_or_else(overflow)?;
        }
        Ok(layout)
    }

    /// An array whose element `[0, 0, ..]` is `offset` bytes into an allocation of `bytes` bytes.
    ///
    /// # Errors
    /// As [`dense`](Self::dense); and unless there is a stride for each axis, and every element lies within
    /// the allocation.
    pub fn strided(
        offset: usize,
        shape: &[usize],
        strides: &[isize],
        elem: usize,
        bytes: usize,
    ) -> Result<Self> {
        let mut layout = Self::dense(shape, elem)?;
        if strides.len() != shape.len() {
            return Err(Error::Rank {
                what: "the list of strides",
                expected: shape.len(),
                found: strides.len(),
            });
        }
        layout.offset = offset;
        // The extents' product fits in an `isize`, so these sums fit in an `i128`.
        let (mut start, mut end) = (offset as i128, offset as i128);
        // Nothing bounds an empty array's strides, so it keeps the dense ones.
        if !layout.is_empty() {
            layout.strides[..strides.len()].copy_from_slice(strides);
            end += elem as i128;
            for (&extent, &stride) in shape.iter().zip(strides) {
                let span = (extent as i128 - 1) * stride as i128;
                (start, end) = (start + span.min(0), end + span.max(0));
            }
        }
        if start < 0 || end > bytes.min(isize::MAX as usize) as i128 {
            return Err(Error::OutOfBounds { start, end, bytes });
        }
        Ok(layout)
    }

    /// The byte position of element `[0, 0, ..]`.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Bytes in an element.
    pub fn elem(&self) -> usize {
        self.elem
    }

    /// The extent of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape[..self.rank]
    }

    /// The stride of each axis, in bytes.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides[..self.rank]
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.shape().contains(&0)
    }

    /// The bytes in all the elements.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.len() * self.elem
    }

    pub(crate) fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + Clone + '_ {
        self.shape().iter().copied().zip(self.strides().iter().copied())
    }

    /// The axes along which it moves, each as if it ran upwards.
    pub(crate) fn rising_axes(&self) -> impl Iterator<Item = (usize, isize)> + '_ {
        self.axes()
            .filter(|&(extent, stride)| extent > 1 && stride != 0)
            .map(|(extent, stride)| (extent, stride.abs()))
    }

    /// The position of each element, in row-major order.
    pub(crate) fn offsets(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.len()).map(|number| {
            let step = |(offset, rest): (usize, usize), (extent, stride): (usize, isize)| {
                (offset.wrapping_add_signed((rest % extent) as isize * stride), rest / extent)
            };
            self.axes().rev().fold((self.offset, number), step).0
        })
    }

    /// The same array in an allocation that starts at its lowest byte.
    pub(crate) fn rebased(self) -> Self {
        Self { offset: self.offset - self.reach().start, ..self }
    }

    /// Puts one axis of stride 0 in place of `count` axes from `axis` on.
    pub(crate) fn replace_axes(&self, axis: usize, count: usize, extent: usize) -> Result<Self> {
        let Some(after) = axis.checked_add(count).filter(|&after| after <= self.rank) else {
            return Err(Error::NoSuchAxis { axis: axis.max(self.rank), rank: self.rank });
        };
        let axes = self.axes().take(axis).chain([(extent, 0)]).chain(self.axes().skip(after));
        let (shape, strides): (ArrayVec<_, { MAX_RANK + 1 }>, ArrayVec<_, { MAX_RANK + 1 }>) = axes.unzip();
        let mut layout = Self { offset: self.offset, ..Self::dense(&shape, self.elem)? };
        layout.strides[..strides.len()].copy_from_slice(&strides);
        Ok(layout)
    }

    /// The positions from the lowest byte to the highest.
    pub fn reach(&self) -> Range<usize> {
        if self.is_empty() { self.offset..self.offset } else { reach(self.offset, self.elem, self.axes()) }
    }

    /// Whether the elements are in row-major order with no gaps.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        let (mut next, mut is_dense) = (self.elem, true);
        for axis in (0..self.rank).rev() {
            is_dense &= self.shape[axis] == 1 || self.strides[axis] == next as isize;
            next *= self.shape[axis];
        }
        is_dense || next == 0
    }

    /// Its length, if it has one axis and no gaps.
    #[inline(always)]
    pub(crate) fn as_row(&self) -> Option<usize> {
        (self.rank == 1 && self.strides[0] == self.elem as isize).then_some(self.shape[0])
    }

    pub(crate) fn contiguous(&self) -> Result<()> {
        let refuse =
            || Error::NotContiguous { shape: self.shape().to_vec(), strides: self.strides().to_vec() };
        self.is_contiguous().then_some(()).ok_or_else(refuse)
    }

    #[inline]
    pub(crate) fn extent(&self, axis: usize) -> Result<usize> {
        match self.shape().get(axis) {
            Some(&extent) => Ok(extent),
            None => Err(Error::NoSuchAxis { axis, rank: self.rank }),
        }
    }

    /// Keeps the part of `axis` in `range`.
    ///
    /// # Errors
    /// [`Error::NoSuchAxis`], or [`Error::Range`] if the range is not within the axis.
    pub fn slice(mut self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
        self.apply(self.cut(axis, range)?);
        Ok(self)
    }

    /// What [`slice`](Self::slice) changes.
    #[inline]
    pub(crate) fn cut(&self, axis: usize, range: impl RangeBounds<usize>) -> Result<Cut> {
        let extent = self.extent(axis)?;
        let start = match range.start_bound() {
            Bound::Included(&at) => at,
            Bound::Excluded(&at) => at.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&at) => at.saturating_add(1),
            Bound::Excluded(&at) => at,
            Bound::Unbounded => extent,
        };
        if start > end || end > extent {
            return Err(Error::Range { axis, start, end, extent });
        }
        let moved = if start == end || self.rank > 1 && self.is_empty() {
            0
        } else {
            start as isize * self.strides[axis]
        };
        Ok(Cut { axis, extent: end - start, offset: self.offset.wrapping_add_signed(moved) })
    }

    #[inline]
    pub(crate) fn apply(&mut self, Cut { axis, extent, offset }: Cut) {
        (self.shape[axis], self.offset) = (extent, offset);
    }

    /// Keeps every `step`th element of `axis`, from the first.
    ///
    /// # Errors
    /// [`Error::NoSuchAxis`], or [`Error::ZeroStep`].
    pub fn step(mut self, axis: usize, step: usize) -> Result<Self> {
        let extent = self.extent(axis)?;
        if step == 0 {
            return Err(Error::ZeroStep { axis });
        }
        self.shape[axis] = extent.div_ceil(step);
        if self.shape[axis] > 1 && !self.is_empty() {
            self.strides[axis] *= step as isize;
        }
        Ok(self)
    }

    /// Fixes `axis` at position `at`, and removes it.
    ///
    /// # Errors
    /// [`Error::NoSuchAxis`], or [`Error::Range`] if the position is past the axis's end.
    pub fn index(mut self, axis: usize, at: usize) -> Result<Self> {
        self.remove(self.cut(axis, at..=at)?);
        Ok(self)
    }

    /// Applies a cut that leaves one position, and removes its axis.
    #[inline]
    pub(crate) fn remove(&mut self, Cut { axis, offset, .. }: Cut) {
        for later in axis + 1..self.rank {
            (self.shape[later - 1], self.strides[later - 1]) = (self.shape[later], self.strides[later]);
        }
        (self.rank, self.offset) = (self.rank - 1, offset);
    }

    /// Reverses `axis`.
    ///
    /// # Errors
    /// [`Error::NoSuchAxis`].
    pub fn flip(mut self, axis: usize) -> Result<Self> {
        let last = self.extent(axis)?.saturating_sub(1);
        if last > 0 && !self.is_empty() {
            self.offset = self.offset.wrapping_add_signed(last as isize * self.strides[axis]);
            self.strides[axis] = -self.strides[axis];
        }
        Ok(self)
    }

    /// Reorders the axes: new axis `i` is old axis `order[i]`.
    ///
    /// # Errors
    /// [`Error::Permutation`] unless the order names each axis once.
    pub fn permute(self, order: &[usize]) -> Result<Self> {
        if order.len() != self.rank || !(0..self.rank).all(|axis| order.contains(&axis)) {
            return Err(Error::Permutation { order: order.to_vec(), rank: self.rank });
        }
        let mut layout = self;
        for (new, &old) in order.iter().enumerate() {
            (layout.shape[new], layout.strides[new]) = (self.shape[old], self.strides[old]);
        }
        Ok(layout)
    }

    /// Repeats the array to fill `shape`, by NumPy's rules.
    ///
    /// # Errors
    /// [`Error::Broadcast`] if the shapes do not fit, or the new one is past the limits of a layout.
    pub fn broadcast(self, shape: &[usize]) -> Result<Self> {
        let refuse = || Error::Broadcast { from: self.shape().to_vec(), to: shape.to_vec() };
        let mut layout =
            Self { offset: self.offset, strides: [0; MAX_RANK], ..Self::dense(shape, self.elem)? };
        let added = shape.len().checked_sub(self.rank).ok_or_else(refuse)?;
        for (axis, (extent, stride)) in self.axes().enumerate() {
            match extent {
                _ if extent == shape[added + axis] => layout.strides[added + axis] = stride,
                1 => {}
                _ => return Err(refuse()),
            }
        }
        Ok(layout)
    }
}

impl PartialEq for Layout {
    fn eq(&self, other: &Self) -> bool {
        (self.offset, self.elem) == (other.offset, other.elem) && self.axes().eq(other.axes())
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { offset, elem, .. } = self;
        write!(f, "{:?} of {elem} B at {offset}, strides {:?}", self.shape(), self.strides())
    }
}
