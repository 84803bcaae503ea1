//! ndarray's views, with their own shapes and strides.

use crate::base::error::{Error, Result};
use crate::layout::array::Layout;
use crate::memory::pinned_ranges;
use crate::memory::view::{Strided, View, ViewMut};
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
    let mut place = pinned_ranges::place_of(layout.reach().start, layout.reach().len());
    place.address = 0;
    // SAFETY: the layout names exactly the array's elements, whose borrow the caller hands over.
    Ok(unsafe { Strided::from_parts(place, layout) })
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
