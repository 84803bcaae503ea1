//! Index lists for gathers and scatters, as callers give them.

use super::buffer::Buffer;
use super::describe::{List, Operand};
use super::operand::{Role, Sealed};
use super::view::{Shared, Strided, View};
use crate::layout::indices::Index;
use bytemuck::Pod;
use std::marker::PhantomData;

/// Indices that were checked and sorted once, and lie on both the host and the device. Every route uses
/// them at no further cost, and a kernel visits host rows in rising order, which for short rows is several
/// times as fast. [`Ferry::index_list`](crate::Ferry::index_list) makes one.
#[derive(Clone)]
pub struct IndexList(pub(crate) List);

/// Row numbers, borrowed for `'a`: a slice, `Vec` or buffer of [`Index`]es, a contiguous view of one axis,
/// or an [`IndexList`].
pub struct Indices<'a>(List, PhantomData<Shared<'a, u8>>);

macro_rules! index_sources {
    ($($ty:ty),*) => {$(
        impl<'a, I: Index> From<$ty> for Indices<'a> {
            fn from(list: $ty) -> Self {
                Self(List { view: list.operand().view, kind: I::KIND, stored: None, trusted: false }, PhantomData)
            }
        }
    )*};
}

index_sources!(View<'a, I>, Shared<'a, I>, &'a Buffer<I>, &'a [I], &'a Vec<I>);

impl<'a, I: Index, const N: usize> From<&'a [I; N]> for Indices<'a> {
    fn from(list: &'a [I; N]) -> Self {
        list[..].into()
    }
}

impl<'a> From<&'a IndexList> for Indices<'a> {
    fn from(list: &'a IndexList) -> Self {
        Self(list.0.clone(), PhantomData)
    }
}

/// Some rows of a view: a gather as a source, and a scatter as a destination. See [`Strided::rows`].
pub struct Rows<'a, T, A> {
    table: Strided<'a, T, A>,
    indices: Indices<'a>,
}

impl<'a, T: Pod, A> Strided<'a, T, A> {
    /// Picks the positions along axis 0 that `indices` name, in their order.
    ///
    /// An index out of range never touches memory, and the rows picked in a destination may not share a
    /// byte, though its table's other rows may. The error names the first bad position. Indices in
    /// host memory are refused before anything moves. Those in device memory, or in a [`Shared`] view, are
    /// checked when the copy runs, and reported by the wait.
    ///
    /// ```
    /// # let ferry = cuferry::Ferry::cpu();
    /// let table = ferry.pinned_from(&[0u32, 1, 10, 11, 20, 21][..])?.reshape(&[3, 2])?;
    /// let mut picked = ferry.device::<u32>(&[2, 2])?;
    /// ferry.copy(table.view().rows(&[2u32, 0]), &mut picked)?;
    /// assert_eq!(ferry.to_vec(&picked)?, [20, 21, 0, 1]);
    /// # Ok::<(), cuferry::Error>(())
    /// ```
    pub fn rows(self, indices: impl Into<Indices<'a>>) -> Rows<'a, T, A> {
        Rows { table: self, indices: indices.into() }
    }
}

impl<T, A> Rows<'_, T, A> {
    /// Skips the kernel that looks for repeats among a destination's indices in device memory. Their
    /// range is still checked, and so is all the rest if the table's rows interleave.
    ///
    /// # Safety
    /// No index is repeated. Otherwise threads race to write the same row.
    pub unsafe fn assume_distinct(mut self) -> Self {
        self.indices.0.trusted = true;
        self
    }
}

impl<T, A> Sealed for Rows<'_, T, A> {
    fn operand(self) -> Operand {
        Operand { view: self.table.raw, list: Some(Box::new(self.indices.0)) }
    }
}

impl<'a, 'b: 'a, T, A, R> Role<'a, T, R> for Rows<'b, T, A> where Strided<'b, T, A>: Role<'a, T, R> {}
