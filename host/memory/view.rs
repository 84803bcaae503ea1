//! Borrowed N-dimensional views of any kind of memory.

use super::pinned_ranges;
use super::place::Place;
use super::untyped::{Loan, UntypedView, row};
use crate::base::error::{Error, Result};
use crate::base::terms::Memory;
use crate::layout::array::Layout;
use crate::layout::overlap;
use bytemuck::Pod;
use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;

/// The three ways to borrow memory, as the last parameter of [`Strided`].
pub mod access {
    /// Like `&[T]`.
    #[derive(Clone, Copy, Debug)]
    pub struct Read;

    /// Like `&mut [T]`.
    #[derive(Debug)]
    pub struct Write;

    /// Like `&[Cell<T>]`: it can be copied and written, but stays on its thread.
    #[derive(Clone, Copy, Debug)]
    pub struct Cell(std::marker::PhantomData<*const ()>);
}

/// An N-dimensional view. Use it as [`View`], [`ViewMut`] or [`Shared`].
///
/// Deriving one view from another copies nothing and keeps the kind of memory, so a slice of pinned
/// memory is still pinned.
///
/// ```
/// # use cuferry::{Ferry, View};
/// let cube: Vec<u32> = (0..24).collect();
/// let plane = View::from(&cube[..]).reshape(&[2, 3, 4])?.index(2, 1)?.flip(0)?;
/// assert_eq!(Ferry::cpu().to_vec(plane)?, [13, 17, 21, 1, 5, 9]);
/// # Ok::<(), cuferry::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Strided<'a, T, A> {
    pub(crate) raw: UntypedView,
    borrow: PhantomData<(&'a [T], A)>,
}

/// A view that can be read.
pub type View<'a, T> = Strided<'a, T, access::Read>;

/// The only view of its elements, which can be written.
pub type ViewMut<'a, T> = Strided<'a, T, access::Write>;

/// A view that can be copied, and used as source and destination at once.
///
/// One from [`ViewMut::shared`] is for blocking calls. One from [`Queue::lend`](crate::Queue::lend) is
/// for that queue, whose order keeps its uses apart.
pub type Shared<'a, T> = Strided<'a, T, access::Cell>;

impl<'a, T: Pod, A> Strided<'a, T, A> {
    /// # Safety
    /// The layout's elements at `place` are `T`s that may be used as `A` says for `'a`.
    pub(crate) unsafe fn from_parts(place: Place, layout: Layout) -> Self {
        // SAFETY: the caller's `T`s may be used as `A` says, and only `shared` and `lend` make shared views.
        unsafe { Self::from_raw(UntypedView { place, layout, loan: Loan::Borrowed }) }
    }

    /// # Safety
    /// As [`from_parts`](Self::from_parts), and a `Shared` view's loan is not `Borrowed`.
    pub(crate) unsafe fn from_raw(raw: UntypedView) -> Self {
        Self { raw, borrow: PhantomData }
    }

    /// A view of the same borrow. `layout` reaches only this view's bytes.
    fn with<U>(self, layout: Layout) -> Strided<'a, U, A> {
        Strided { raw: UntypedView { layout, ..self.raw }, borrow: PhantomData }
    }

    fn derive(self, change: impl FnOnce(Layout) -> Result<Layout>) -> Result<Self> {
        change(self.raw.layout).map(|layout| self.with(layout))
    }

    /// In this form the compiler moves the view once and not three times, which halves a large batch's time.
    #[inline(always)]
    fn changed(self, change: impl FnOnce(&mut Layout)) -> Result<Self> {
        let mut changed = Ok(self);
        if let Ok(view) = &mut changed {
            change(&mut view.raw.layout);
        }
        changed
    }

    /// The kind of memory.
    pub fn memory(&self) -> Memory {
        self.raw.place.memory
    }

    /// The offset, shape and strides.
    pub fn layout(&self) -> &Layout {
        &self.raw.layout
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        self.raw.layout.shape()
    }

    /// The address of element `[0, 0, ..]`: the GPU's for device memory, the offset in a file, and otherwise
    /// the CPU's.
    pub fn as_ptr(&self) -> *const T {
        self.raw.address() as *const T
    }

    /// Keeps the part of `axis` in `range`.
    ///
    /// # Errors
    /// [`Error::NoSuchAxis`], or [`Error::Range`] if the range is not within the axis.
    #[inline]
    pub fn slice(self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
        let cut = self.raw.layout.cut(axis, range)?;
        self.changed(|layout| layout.apply(cut))
    }

    /// Keeps every `step`th element of `axis`, from the first.
    ///
    /// # Errors
    /// [`Error::NoSuchAxis`], or [`Error::ZeroStep`].
    pub fn step(self, axis: usize, step: usize) -> Result<Self> {
        self.derive(|layout| layout.step(axis, step))
    }

    /// Fixes `axis` at position `at`, and removes it.
    ///
    /// # Errors
    /// [`Error::NoSuchAxis`], or [`Error::Range`] if the position is past the axis's end.
    #[inline]
    pub fn index(self, axis: usize, at: usize) -> Result<Self> {
        let cut = self.raw.layout.cut(axis, at..=at)?;
        self.changed(|layout| layout.remove(cut))
    }

    /// Reverses `axis`.
    ///
    /// # Errors
    /// [`Error::NoSuchAxis`].
    pub fn flip(self, axis: usize) -> Result<Self> {
        self.derive(|layout| layout.flip(axis))
    }

    /// Reorders the axes: new axis `i` is old axis `order[i]`.
    ///
    /// # Errors
    /// [`Error::Permutation`] unless the order names each axis once.
    pub fn permute(self, order: &[usize]) -> Result<Self> {
        self.derive(|layout| layout.permute(order))
    }

    /// Repeats the view to fill `shape`, by NumPy's rules. A copy refuses repeats in its destination.
    ///
    /// # Errors
    /// [`Error::Broadcast`] if the shapes do not fit, or the new one is past the limits of a layout.
    pub fn broadcast(self, shape: &[usize]) -> Result<Self> {
        self.derive(|layout| layout.broadcast(shape))
    }

    /// Gives a contiguous view another shape with as many elements.
    ///
    /// # Errors
    /// [`Error::NotContiguous`], or [`Error::ShapeMismatch`] if the numbers of elements differ.
    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        let dense = Layout::dense(shape, size_of::<T>())?;
        if dense.len() != self.raw.layout.len() {
            return Err(Error::ShapeMismatch { src: self.shape().to_vec(), dst: shape.to_vec() });
        }
        self.as_strided(0, shape, dense.strides())
    }

    /// The bytes of a contiguous view, along one axis.
    ///
    /// # Errors
    /// [`Error::NotContiguous`].
    pub fn bytes(self) -> Result<Strided<'a, u8, A>> {
        let len = self.raw.layout.bytes();
        self.as_strided(0, &[len], &[1])
    }

    /// Any array of any element type inside a contiguous view. The offset and strides are in bytes.
    ///
    /// # Errors
    /// [`Error::NotContiguous`]; or as [`Layout::strided`].
    pub fn as_strided<U: Pod>(
        mut self,
        offset: usize,
        shape: &[usize],
        strides: &[isize],
    ) -> Result<Strided<'a, U, A>> {
        self.raw.layout.contiguous()?;
        let layout = Layout::strided(offset, shape, strides, size_of::<U>(), self.raw.layout.bytes())?;
        self.raw.place.address = self.raw.address();
        Ok(self.with(layout))
    }
}

impl<'a, T: Pod> View<'a, T> {
    /// The elements of a contiguous view of host memory.
    ///
    /// # Errors
    /// If the view is on the device or in a file, has gaps or is misaligned; or is of pinned memory in a child.
    pub fn as_slice(self) -> Result<&'a [T]> {
        // SAFETY: the view borrows these elements for reading.
        self.raw.host_slice().map(|slice| unsafe { &*slice })
    }
}

impl<'a, T: Pod> ViewMut<'a, T> {
    /// Borrows the view for reading.
    pub fn view(&self) -> View<'_, T> {
        Strided { raw: self.raw, borrow: PhantomData }
    }

    /// Borrows the view for a shorter time, so that it can be used again afterwards.
    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        Strided { raw: self.raw, borrow: PhantomData }
    }

    /// The elements of a contiguous view of host memory.
    ///
    /// # Errors
    /// As [`View::as_slice`].
    pub fn into_slice(self) -> Result<&'a mut [T]> {
        // SAFETY: the view was the only borrow of these elements, and is gone.
        self.raw.host_slice().map(|slice| unsafe { &mut *slice })
    }

    /// Splits the view into the parts before and from position `at` of `axis`.
    ///
    /// # Errors
    /// As [`slice`](Self::slice); and [`Error::SelfOverlap`] if the view repeats elements.
    pub fn split_at(self, axis: usize, at: usize) -> Result<(Self, Self)> {
        let layout = self.raw.layout;
        let parts = [layout.slice(axis, ..at)?, layout.slice(axis, at..)?];
        if !layout.is_empty() && overlap::with_itself(layout.elem(), layout.axes()) != Some(false) {
            let (shape, strides) = (layout.shape().to_vec(), layout.strides().to_vec());
            return Err(Error::SelfOverlap { shape, strides, elem: layout.elem() });
        }
        let [first, second] =
            parts.map(|layout| Strided { raw: UntypedView { layout, ..self.raw }, borrow: PhantomData });
        Ok((first, second))
    }

    /// Turns the view into one that can be copied, for blocking calls that use several parts of it.
    pub fn shared(self) -> Shared<'a, T> {
        Strided { raw: UntypedView { loan: Loan::Blocking, ..self.raw }, borrow: PhantomData }
    }
}

impl<'a, T: Pod> From<&'a [T]> for View<'a, T> {
    /// A view of the slice: pinned or registered if cuferry keeps it so for as long as it is borrowed, and
    /// otherwise pageable.
    fn from(slice: &'a [T]) -> Self {
        let place = pinned_ranges::place_of(slice.as_ptr() as usize, size_of_val(slice));
        // SAFETY: the view covers the slice, and takes over its borrow.
        unsafe { Self::from_parts(place, row::<T>(slice.len())) }
    }
}

impl<'a, T: Pod> From<&'a mut [T]> for ViewMut<'a, T> {
    /// A view of the slice: pinned or registered if cuferry keeps it so for as long as it is borrowed, and
    /// otherwise pageable.
    fn from(slice: &'a mut [T]) -> Self {
        let place = pinned_ranges::place_of(slice.as_mut_ptr() as usize, size_of_val(slice));
        // SAFETY: the view covers the slice, and takes over its borrow.
        unsafe { Self::from_parts(place, row::<T>(slice.len())) }
    }
}

impl<T, A> fmt::Debug for Strided<'_, T, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} view {:?}", self.raw.place.memory, self.raw.layout)
    }
}
