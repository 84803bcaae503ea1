//! Borrowed N-dimensional views of any kind of memory.

use crate::layout::Side;
use crate::{Error, Layout, Memory, Result};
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

/// An allocation's kind and addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub memory: Memory,
    /// The CPU's address for host memory, the GPU's for device memory.
    pub address: usize,
    /// What to add to `address` for the GPU's.
    pub shift: usize,
    /// The back end's context that `shift` and the kind hold for.
    pub context: usize,
}

impl Place {
    pub fn new(memory: Memory, address: usize, device: usize, context: usize) -> Self {
        Self { memory, address, shift: device.wrapping_sub(address), context }
    }

    pub fn pageable(address: usize) -> Self {
        Self::new(Memory::Pageable, address, address, 0)
    }

    /// The same memory as another context sees it: pinned for one is ordinary host memory for the rest.
    pub fn seen_from(self, context: usize) -> Result<Self> {
        match self.memory {
            _ if self.context == context => Ok(self),
            Memory::Device => Err(Error::ForeignMemory { address: self.address }),
            _ => Ok(Self::pageable(self.address)),
        }
    }

    /// One end of a copy, `offset` bytes in.
    pub fn side(self, offset: usize) -> Side {
        Side::new(self.memory, self.address + offset, self.shift)
    }
}

/// Who may use a view.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loan {
    /// Anyone: the borrow checker rules out conflicts.
    Borrowed,
    /// Blocking calls only.
    Blocking,
    /// The queue that holds loan `number` of a scope.
    Lent { scope: u64, number: usize },
}

/// A view without its type and lifetime.
#[derive(Clone, Copy, Debug)]
pub struct RawView {
    pub place: Place,
    pub layout: Layout,
    pub loan: Loan,
}

impl RawView {
    /// The address of element `[0, 0, ..]`.
    pub fn address(&self) -> usize {
        self.place.address + self.layout.offset()
    }

    /// Checks that every element is aligned to `align`.
    pub fn aligned(&self, align: usize) -> Result<()> {
        let strides = self.layout.axes().filter(|axis| axis.0 > 1).map(|axis| axis.1 as usize);
        if self.layout.is_empty() || strides.fold(self.address(), |a, b| a | b).is_multiple_of(align) {
            return Ok(());
        }
        Err(Error::Misaligned { address: self.address(), strides: self.layout.strides().to_vec(), align })
    }

    /// The elements, if they are contiguous and aligned in host memory. `T` has the layout's size.
    pub fn host_slice<T>(&self) -> Result<*mut [T]> {
        if !self.place.memory.is_host() {
            return Err(Error::WrongMemory { what: "a slice", needed: "host", found: self.place.memory });
        }
        self.layout.contiguous()?;
        self.aligned(align_of::<T>())?;
        let start = if self.layout.is_empty() { std::ptr::dangling_mut() } else { self.address() as *mut T };
        Ok(std::ptr::slice_from_raw_parts_mut(start, self.layout.len()))
    }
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
    pub(crate) raw: RawView,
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
        // SAFETY: exactly the caller's promise.
        unsafe { Self::from_raw(RawView { place, layout, loan: Loan::Borrowed }) }
    }

    /// # Safety
    /// As [`from_parts`](Self::from_parts), and a `Shared` view's loan is not `Borrowed`.
    pub(crate) unsafe fn from_raw(raw: RawView) -> Self {
        Self { raw, borrow: PhantomData }
    }

    /// A view of the same borrow. `layout` reaches only this view's bytes.
    fn with<U>(self, layout: Layout) -> Strided<'a, U, A> {
        Strided { raw: RawView { layout, ..self.raw }, borrow: PhantomData }
    }

    fn derive(self, change: impl FnOnce(Layout) -> Result<Layout>) -> Result<Self> {
        change(self.raw.layout).map(|layout| self.with(layout))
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

    /// The address of element `[0, 0, ..]`: the GPU's for device memory, and otherwise the CPU's.
    pub fn as_ptr(&self) -> *const T {
        self.raw.address() as *const T
    }

    /// Keeps the part of `axis` in `range`.
    pub fn slice(self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
        self.derive(|layout| layout.slice(axis, range))
    }

    /// Keeps every `step`th element of `axis`, from the first.
    pub fn step(self, axis: usize, step: usize) -> Result<Self> {
        self.derive(|layout| layout.step(axis, step))
    }

    /// Fixes `axis` at position `at`, and removes it.
    pub fn index(self, axis: usize, at: usize) -> Result<Self> {
        self.derive(|layout| layout.index(axis, at))
    }

    /// Reverses `axis`.
    pub fn flip(self, axis: usize) -> Result<Self> {
        self.derive(|layout| layout.flip(axis))
    }

    /// Reorders the axes: new axis `i` is old axis `order[i]`.
    pub fn permute(self, order: &[usize]) -> Result<Self> {
        self.derive(|layout| layout.permute(order))
    }

    /// Repeats the view to fill `shape`, by NumPy's rules. A copy refuses repeats in its destination.
    pub fn broadcast(self, shape: &[usize]) -> Result<Self> {
        self.derive(|layout| layout.broadcast(shape))
    }

    /// Gives a contiguous view another shape with as many elements.
    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        let dense = Layout::dense(shape, size_of::<T>())?;
        if dense.len() != self.raw.layout.len() {
            return Err(Error::ShapeMismatch { src: self.shape().to_vec(), dst: shape.to_vec() });
        }
        self.as_strided(0, shape, dense.strides())
    }

    /// The bytes of a contiguous view, along one axis.
    pub fn bytes(self) -> Result<Strided<'a, u8, A>> {
        let len = self.raw.layout.bytes();
        self.as_strided(0, &[len], &[1])
    }

    /// Any array of any element type inside a contiguous view. The offset and strides are in bytes.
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
    pub fn into_slice(self) -> Result<&'a mut [T]> {
        // SAFETY: the view was the only borrow of these elements, and is gone.
        self.raw.host_slice().map(|slice| unsafe { &mut *slice })
    }

    /// Splits the view into the parts before and from position `at` of `axis`.
    pub fn split_at(self, axis: usize, at: usize) -> Result<(Self, Self)> {
        let layout = self.raw.layout;
        let parts = [layout.slice(axis, ..at)?, layout.slice(axis, at..)?];
        if !layout.is_empty()
            && crate::layout::overlap::with_itself(layout.elem(), layout.axes()) != Some(false)
        {
            let (shape, strides) = (layout.shape().to_vec(), layout.strides().to_vec());
            return Err(Error::SelfOverlap { shape, strides, elem: layout.elem() });
        }
        let [first, second] =
            parts.map(|layout| Strided { raw: RawView { layout, ..self.raw }, borrow: PhantomData });
        Ok((first, second))
    }

    /// Turns the view into one that can be copied, for blocking calls that use several parts of it.
    pub fn shared(self) -> Shared<'a, T> {
        Strided { raw: RawView { loan: Loan::Blocking, ..self.raw }, borrow: PhantomData }
    }
}

/// The layout of `len` elements in a row.
pub(crate) fn row<T>(len: usize) -> Layout {
    const { assert!(size_of::<T>() > 0, "elements need at least one byte") };
    Layout::dense(&[len], size_of::<T>()).expect("a slice's size fits in an isize")
}

impl<'a, T: Pod> From<&'a [T]> for View<'a, T> {
    /// A pageable view. A slice does not know whether its memory is pinned.
    fn from(slice: &'a [T]) -> Self {
        // SAFETY: the view covers the slice, and takes over its borrow.
        unsafe { Self::from_parts(Place::pageable(slice.as_ptr() as usize), row::<T>(slice.len())) }
    }
}

impl<'a, T: Pod> From<&'a mut [T]> for ViewMut<'a, T> {
    /// A pageable view. A slice does not know whether its memory is pinned.
    fn from(slice: &'a mut [T]) -> Self {
        // SAFETY: the view covers the slice, and takes over its borrow.
        unsafe { Self::from_parts(Place::pageable(slice.as_mut_ptr() as usize), row::<T>(slice.len())) }
    }
}

impl<T, A> fmt::Debug for Strided<'_, T, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} view {:?}", self.raw.place.memory, self.raw.layout)
    }
}
