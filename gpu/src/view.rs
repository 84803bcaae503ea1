//! Arrays as kernel arguments. The host makes them with `Queue::arg` and `Queue::arg_mut`.

use bytemuck::Pod;
use core::{marker::PhantomData, ops::Deref, ops::Range};

/// An `N`-dimensional array in device or mapped host memory, which a kernel may read.
///
/// It is valid for the launches of the queue that made it, and means nothing on the host.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct View<T, const N: usize> {
    address: usize,
    shape: [usize; N],
    strides: [isize; N],
    on_host: u64,
    element: PhantomData<T>,
}

impl<T: Pod, const N: usize> View<T, N> {
    /// Describes an array whose element `[0, 0, ..]` is at `address`. Strides are in bytes.
    ///
    /// # Safety
    /// Whenever the view is used, each element is aligned and valid where it is used, and all lie in one
    /// allocation.
    #[inline(always)]
    pub unsafe fn from_raw(address: usize, shape: [usize; N], strides: [isize; N], on_host: bool) -> Self {
        const { assert!(N <= 16, "a view has up to 16 axes") };
        Self { address, shape, strides, on_host: on_host.into(), element: PhantomData }
    }

    /// The extent of each axis.
    #[inline(always)]
    pub fn shape(&self) -> [usize; N] {
        self.shape
    }

    /// The stride of each axis, in bytes.
    #[inline(always)]
    pub fn strides(&self) -> [isize; N] {
        self.strides
    }

    /// The number of elements.
    #[inline(always)]
    pub fn len(&self) -> usize {
        let mut len = 1usize;
        unroll!(a < 16, {
            if a < N {
                len = len.wrapping_mul(self.shape[a]);
            }
        });
        len
    }

    /// Whether there are no elements.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether each access crosses the bus.
    #[inline(always)]
    pub fn is_on_host(&self) -> bool {
        self.on_host != 0
    }

    /// The address of element `[0, 0, ..]`.
    #[inline(always)]
    pub fn as_ptr(&self) -> *const T {
        self.address as *const T
    }

    #[inline(always)]
    fn element(&self, index: [usize; N]) -> Option<*mut T> {
        let (mut address, mut inside) = (self.address, true);
        unroll!(a < 16, {
            if a < N {
                inside &= index[a] < self.shape[a];
                address = address.wrapping_add(index[a].wrapping_mul(self.strides[a] as usize));
            }
        });
        inside.then_some(address as *mut T)
    }

    /// Reads an element, or returns `None` if the index is out of bounds.
    ///
    /// # Safety
    /// This runs in a kernel launched on the queue that made the view, and no other thread is writing
    /// the element.
    #[inline(always)]
    pub unsafe fn get(&self, index: [usize; N]) -> Option<T> {
        // SAFETY: the index is in bounds, and the queue keeps the memory alive.
        self.element(index).map(|element| unsafe { element.read() })
    }

    /// The part of axis `AXIS` in `range`, or `None` if that is out of bounds.
    #[inline(always)]
    pub fn slice<const AXIS: usize>(mut self, range: Range<usize>) -> Option<Self> {
        const { assert!(AXIS < N, "no such axis") };
        if range.start > range.end || range.end > self.shape[AXIS] {
            return None;
        }
        self.address = self.address.wrapping_add(range.start.wrapping_mul(self.strides[AXIS] as usize));
        self.shape[AXIS] = range.end - range.start;
        Some(self)
    }
}

impl<T: Pod> View<T, 2> {
    /// One row, or `None` if that is out of bounds.
    #[inline(always)]
    pub fn row(self, row: usize) -> Option<View<T, 1>> {
        let Self { address, shape, strides, on_host, element } = self.slice::<0>(row..row.wrapping_add(1))?;
        Some(View { address, shape: [shape[1]], strides: [strides[1]], on_host, element })
    }
}

/// A [`View`] that a kernel may also write.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct ViewMut<T, const N: usize>(View<T, N>);

impl<T: Pod, const N: usize> ViewMut<T, N> {
    /// Allows writes through `view`.
    ///
    /// # Safety
    /// Its elements are writable.
    #[inline(always)]
    pub unsafe fn from_view(view: View<T, N>) -> Self {
        Self(view)
    }

    /// A row-major array at the start of the block's shared memory. Its elements are not initialised.
    ///
    /// # Safety
    /// This runs in a kernel whose launch asked for that many bytes, and `T` is aligned to at most 16.
    #[inline(always)]
    pub unsafe fn in_shared_memory(shape: [usize; N]) -> Self {
        let mut strides = [size_of::<T>() as isize; N];
        unroll!(a < 16, {
            if a + 1 < N {
                strides[N - 2 - a] = strides[N - 1 - a] * shape[N - 1 - a] as isize;
            }
        });
        // SAFETY: the caller's launch has the bytes, and shared memory is aligned to 16.
        Self(unsafe { View::from_raw(crate::arch::shared_memory() as usize, shape, strides, false) })
    }

    /// The address of element `[0, 0, ..]`.
    #[inline(always)]
    pub fn as_mut_ptr(&self) -> *mut T {
        self.0.address as *mut T
    }

    /// Writes an element. Returns `false`, having written nothing, if the index is out of bounds.
    ///
    /// # Safety
    /// As [`View::get`], and no other thread is reading the element.
    #[inline(always)]
    pub unsafe fn set(&self, index: [usize; N], value: T) -> bool {
        // SAFETY: the index is in bounds, the queue keeps the memory alive, and this thread is alone.
        self.0.element(index).map(|element| unsafe { element.write(value) }).is_some()
    }

    /// The part of axis `AXIS` in `range`, or `None` if that is out of bounds.
    #[inline(always)]
    pub fn slice<const AXIS: usize>(self, range: Range<usize>) -> Option<Self> {
        self.0.slice::<AXIS>(range).map(Self)
    }
}

impl<T, const N: usize> Deref for ViewMut<T, N> {
    type Target = View<T, N>;

    #[inline(always)]
    fn deref(&self) -> &View<T, N> {
        &self.0
    }
}
