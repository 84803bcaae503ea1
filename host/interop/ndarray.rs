//! ndarray's views, as pageable memory with their own shapes and strides.

use crate::memory::Place;
use crate::{Error, Layout, Result, Strided, View, ViewMut};
use bytemuck::Pod;
use ndarray::{ArrayView, ArrayViewMut, Dimension};

/// # Safety
/// The array's elements may be used as `A` says for `'a`.
unsafe fn convert<'a, T: Pod, A>(
    first: *const T,
    shape: &[usize],
    strides: &[isize],
) -> Result<Strided<'a, T, A>> {
    let strides: Vec<_> = strides.iter().map(|stride| stride.wrapping_mul(size_of::<T>() as isize)).collect();
    // With the whole address space as the allocation, the offset is the address.
    let layout = Layout::strided(first as usize, shape, &strides, size_of::<T>(), usize::MAX)?;
    // SAFETY: exactly the caller's promise.
    Ok(unsafe { Strided::from_parts(Place::pageable(0), layout) })
}

impl<'a, T: Pod, D: Dimension> TryFrom<ArrayView<'a, T, D>> for View<'a, T> {
    type Error = Error;

    fn try_from(array: ArrayView<'a, T, D>) -> Result<Self> {
        // SAFETY: the view takes over the array's borrow of the same elements.
        unsafe { convert(array.as_ptr(), array.shape(), array.strides()) }
    }
}

impl<'a, T: Pod, D: Dimension> TryFrom<ArrayViewMut<'a, T, D>> for ViewMut<'a, T> {
    type Error = Error;

    fn try_from(mut array: ArrayViewMut<'a, T, D>) -> Result<Self> {
        // SAFETY: the view takes over the array's exclusive borrow of the same elements.
        unsafe { convert(array.as_mut_ptr(), array.shape(), array.strides()) }
    }
}
