//! Index lists for gathers and scatters, as callers give them.

use super::buffer::Buffer;
use super::given::{GivenList, Operand, Picked};
use super::operand::{Role, Sealed};
use super::stack::Stack;
use super::view::{Shared, Strided, View};
use crate::layout::indices::Index;
use bytemuck::Pod;
use std::marker::PhantomData;
use std::sync::Arc;

/// Indices that were checked and sorted once, and lie on both the host and the device. Every route uses
/// them at no further cost. [`Ferry::index_list`](crate::Ferry::index_list) makes one.
#[derive(Clone)]
pub struct IndexList(pub(crate) GivenList);

/// Positions along an axis, for `'a`: a slice, buffer or any view of one axis of [`Index`]es, or an [`IndexList`].
///
/// A `Vec` or an `IndexList` that is given by value borrows nothing. The copy keeps it, so it can be made after
/// its queue has begun.
pub struct Indices<'a>(GivenList, PhantomData<Shared<'a, u8>>);

macro_rules! index_sources {
    ($($ty:ty),*) => {$(
        impl<'a, I: Index> From<$ty> for Indices<'a> {
            fn from(list: $ty) -> Self {
                Self(GivenList { view: list.operand().view, kind: I::KIND, owner: None }, PhantomData)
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

impl<I: Index> From<Vec<I>> for Indices<'_> {
    fn from(list: Vec<I>) -> Self {
        let list = Arc::new(list);
        Self(GivenList { view: (&*list).operand().view, kind: I::KIND, owner: Some(list) }, PhantomData)
    }
}

impl From<IndexList> for Indices<'_> {
    fn from(list: IndexList) -> Self {
        Self(list.0, PhantomData)
    }
}

impl From<&IndexList> for Indices<'_> {
    fn from(list: &IndexList) -> Self {
        list.clone().into()
    }
}

/// Some positions of a view or stack: a gather as a source, and a scatter as a destination. See [`Strided::pick`].
pub struct Rows<'a, T, A>(Operand, PhantomData<(Strided<'a, T, A>, Indices<'a>)>);

impl<'a, T, A> Rows<'a, T, A> {
    fn new(mut table: Operand, axis: usize, first: Indices<'a>, second: Option<Indices<'a>>) -> Self {
        let second = second.map(|second| Box::new(second.0));
        table.extras_mut().picked = Some(Picked { second, ..Picked::new(axis, first.0) });
        Self(table, PhantomData)
    }

    fn picked(&mut self) -> &mut Picked {
        self.0.extras_mut().picked.as_mut().expect("`new` has set it")
    }

    /// Leaves out each position whose index is negative, instead of refusing it. Nothing is written for such a
    /// position, whichever side it is on.
    ///
    /// ```
    /// # let ferry = cuferry::Ferry::cpu();
    /// let mut slots = ferry.device::<u8>(&[4])?;
    /// ferry.copy(&[7, 8, 9], slots.view_mut().rows(&[3, -1, 0]).skip_negative())?;
    /// assert_eq!(ferry.to_vec(&slots)?, [9, 0, 0, 7]);
    /// # Ok::<(), cuferry::Error>(())
    /// ```
    pub fn skip_negative(mut self) -> Self {
        self.picked().skips = true;
        self
    }

    /// Skips the kernel that looks for repeats among a destination's indices in device memory. Their
    /// range is still checked, and so is all the rest if the table's rows interleave.
    ///
    /// # Safety
    /// No index is repeated. Otherwise threads race to write the same row.
    pub unsafe fn assume_distinct(mut self) -> Self {
        self.picked().trusted = true;
        self
    }
}

macro_rules! picking {
    ($($table:ident),*) => {$(
        impl<'a, T: Pod, A> $table<'a, T, A> {
            /// Picks the positions along `axis` that `indices` name, in their order.
            ///
            /// An index out of range never touches memory, and the rows picked in a destination may not share
            /// a byte, though its table's other rows may. The error names the first bad position. Indices in
            /// host memory are refused before anything moves. Those in device memory, or in a [`Shared`] view,
            /// are checked when the copy runs, and reported by the wait.
            pub fn pick(self, axis: usize, indices: impl Into<Indices<'a>>) -> Rows<'a, T, A> {
                Rows::new(self.operand(), axis, indices.into(), None)
            }

            /// [`pick`](Self::pick) along axis 0.
            pub fn rows(self, indices: impl Into<Indices<'a>>) -> Rows<'a, T, A> {
                self.pick(0, indices)
            }

            /// Picks along `axis` and the next at once, such as a token's page and its place in the page. The
            /// lists are equally long, and the two axes become one of that length.
            pub fn pick_pairs(
                self,
                axis: usize,
                first: impl Into<Indices<'a>>,
                second: impl Into<Indices<'a>>,
            ) -> Rows<'a, T, A> {
                Rows::new(self.operand(), axis, first.into(), Some(second.into()))
            }
        }
    )*};
}

picking!(Strided, Stack);

impl<T, A> Sealed for Rows<'_, T, A> {
    fn operand(self) -> Operand {
        self.0
    }
}

impl<'a, 'b: 'a, T, A, R> Role<'a, T, R> for Rows<'b, T, A> where Strided<'b, T, A>: Role<'a, T, R> {}
