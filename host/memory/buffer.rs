//! Arrays that own their memory.

use super::place::Place;
use super::pool::Block;
use super::registration::Registration;
use super::untyped::row;
use super::view::{View, ViewMut};
use crate::base::error::{Error, Result};
use crate::base::terms::Memory;
use crate::layout::array::Layout;
use bytemuck::Pod;
use std::fmt;

enum Storage<T> {
    Pooled {
        _block: Block,
    },
    /// The registration, if any, is dropped before the elements.
    Owned(Option<Registration>, Vec<T>),
}

/// A row-major array that owns its memory, of any of the four kinds. A [`Ferry`](crate::Ferry) makes it.
///
/// Dropping a device or pinned buffer returns it to a pool, and never waits for the GPU. Dropping a
/// registered one may wait for running kernels.
pub struct Buffer<T> {
    place: Place,
    layout: Layout,
    storage: Storage<T>,
}

impl<T: Pod> Buffer<T> {
    /// `block` is large enough for `layout`, which is dense, and is filled before anybody reads it.
    pub(crate) fn pooled(block: Block, layout: Layout) -> Self {
        const { assert!(align_of::<T>() <= 256, "pooled memory is aligned to 256 bytes") };
        Self { place: block.place(), layout, storage: Storage::Pooled { _block: block } }
    }

    /// `registration` is of all of `elements`.
    pub(crate) fn owned(mut elements: Vec<T>, registration: Option<Registration>) -> Self {
        let pageable = Place::pageable(elements.as_mut_ptr() as usize);
        let place = registration.as_ref().map_or(pageable, |pinned| pinned.place);
        Self { place, layout: row::<T>(elements.len()), storage: Storage::Owned(registration, elements) }
    }

    /// Gives the buffer another shape with as many elements.
    ///
    /// # Errors
    /// [`Error::ShapeMismatch`] if the numbers of elements differ. The buffer is then dropped.
    pub fn reshape(mut self, shape: &[usize]) -> Result<Self> {
        self.layout = *self.view().reshape(shape)?.layout();
        Ok(self)
    }

    /// The kind of memory.
    pub fn memory(&self) -> Memory {
        self.place.memory
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// Borrows the whole buffer for reading.
    pub fn view(&self) -> View<'_, T> {
        // SAFETY: the layout covers the storage, which the view borrows.
        unsafe { View::from_parts(self.place, self.layout) }
    }

    /// Borrows the whole buffer for writing.
    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        // SAFETY: the layout covers the storage, which the view borrows exclusively.
        unsafe { ViewMut::from_parts(self.place, self.layout) }
    }

    /// The elements of a host buffer. A slice of a pinned or registered one is still so to a copy.
    ///
    /// # Errors
    /// [`Error::WrongMemory`] for device memory; [`Error::Forked`] for pinned memory in a child.
    pub fn as_slice(&self) -> Result<&[T]> {
        self.view().as_slice()
    }

    /// The elements of a host buffer, for writing.
    ///
    /// # Errors
    /// As [`as_slice`](Self::as_slice).
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        self.view_mut().into_slice()
    }

    /// Gives back the `Vec` of a pageable or registered buffer, no longer pinned.
    ///
    /// # Errors
    /// [`Error::WrongMemory`] for device or pinned memory.
    pub fn into_vec(self) -> Result<Vec<T>> {
        let Storage::Owned(registration, elements) = self.storage else {
            return Err(Error::WrongMemory {
                what: "`into_vec`",
                needed: "pageable or registered",
                found: self.place.memory,
            });
        };
        drop(registration);
        Ok(elements)
    }
}

impl<T: Pod> From<Vec<T>> for Buffer<T> {
    /// A pageable buffer of one axis.
    fn from(elements: Vec<T>) -> Self {
        Self::owned(elements, None)
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} buffer {:?}", self.place.memory, self.layout.shape())
    }
}
