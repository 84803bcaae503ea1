//! Index lists for gathers and scatters, and their checks.

use super::operand::Role;
use super::{Block, Buffer, Loan, Operand, RawView, Sealed, Shared, Strided, View};
use crate::layout::Pick;
use crate::{Error, Ferry, Memory, Result};
use bytemuck::Pod;
use cuferry_gpu::picks::IndexType;
use std::collections::HashSet;
use std::marker::PhantomData;
use std::sync::Arc;

/// Positions are 32-bit numbers.
const MOST_INDICES: usize = u32::MAX as usize;

mod private {
    pub trait Kind {
        const KIND: super::IndexType;
    }
}

/// An integer type that can hold row numbers: `u32`, `i32` or `i64`.
pub trait Index: Pod + Ord + Into<i64> + private::Kind {}

macro_rules! index_types {
    ($($ty:ty = $kind:ident),*) => {$(
        impl private::Kind for $ty {
            const KIND: IndexType = IndexType::$kind;
        }
        impl Index for $ty {}
    )*};
}

index_types!(u32 = U32, i32 = I32, i64 = I64);

/// What checking needs to know about a list.
#[derive(Clone, Copy)]
struct Summary {
    least: i64,
    most: i64,
}

impl Summary {
    fn of<I: Index>(list: &[I]) -> Self {
        let Some(&first) = list.first() else { return Self { least: 0, most: -1 } };
        let (least, most) = list.iter().fold((first, first), |(least, most), &i| (least.min(i), most.max(i)));
        Self { least: least.into(), most: most.into() }
    }

    fn within(self, rows: usize) -> bool {
        self.least >= 0 && self.most < rows as i64
    }
}

/// The first position whose index came before, in time and memory that grow only with the list.
fn first_repeat<I: Index>(list: &[I], Summary { least, most }: Summary) -> Option<usize> {
    let words = (most.abs_diff(least) / 64) as usize + 1;
    if words > 8 * list.len() {
        let mut seen = HashSet::with_capacity(list.len());
        return list.iter().position(|&index| !seen.insert(index.into()));
    }
    let mut seen = vec![0u64; words];
    list.iter().position(|&index| {
        let at = least.abs_diff(index.into()) as usize;
        let before = seen[at / 64];
        seen[at / 64] |= 1 << (at % 64);
        before == seen[at / 64]
    })
}

fn check<I: Index>(list: &[I], rows: usize, distinct: bool) -> Result<()> {
    let summary = Summary::of(list);
    let outside = |&index: &I| !(0..rows as i64).contains(&index.into());
    if let Some(position) = (!summary.within(rows)).then(|| list.iter().position(outside)).flatten() {
        return Err(Error::IndexRange { position, index: list[position].into(), rows });
    }
    match distinct.then(|| first_repeat(list, summary)).flatten() {
        Some(position) => Err(Error::IndexRepeated { position, index: list[position].into() }),
        None => Ok(()),
    }
}

/// The host's copy of a list of `count` indices.
///
/// # Safety
/// It is readable at `pick.host`, and stays so while the result is used.
pub unsafe fn list_bytes<'a>(pick: &Pick, count: usize) -> &'a [u8] {
    // SAFETY: exactly the caller's promise.
    unsafe { std::slice::from_raw_parts(pick.host as *const u8, count * pick.kind.size()) }
}

/// Checks a list of `count` indices, at least one, and marks it as checked.
///
/// # Safety
/// It is aligned and readable at `pick.host`, and does not change while `pick` is used.
pub unsafe fn check_list(pick: &mut Pick, count: usize) -> Result<()> {
    // SAFETY: exactly the caller's promise.
    let bytes = unsafe { list_bytes(pick, count) };
    match pick.kind {
        IndexType::U32 => check::<u32>(bytemuck::cast_slice(bytes), pick.rows, pick.distinct),
        IndexType::I32 => check::<i32>(bytemuck::cast_slice(bytes), pick.rows, pick.distinct),
        IndexType::I64 => check::<i64>(bytemuck::cast_slice(bytes), pick.rows, pick.distinct),
    }?;
    pick.checked = true;
    Ok(())
}

pub struct Stored {
    host: Block,
    /// The list, the same in rising order, and the position of each of those.
    _device: Buffer<u8>,
    summary: Summary,
    distinct: bool,
}

/// Indices that were checked and sorted once, and lie on both the host and the device. Every route uses
/// them at no further cost, and a kernel visits host rows in rising order, which for short rows is several
/// times as fast. [`Ferry::index_list`] makes one.
#[derive(Clone)]
pub struct IndexList(List);

impl Ferry {
    /// Prepares row numbers for gathers and scatters that use them more than once, or that are known early.
    pub fn index_list<I: Index>(&self, list: &[I]) -> Result<IndexList> {
        Error::limit("the number of indices", list.len(), 0, MOST_INDICES)?;
        let mut order: Vec<(I, u32)> = list.iter().copied().zip(0..).collect();
        order.sort_unstable();
        let (sorted, positions): (Vec<I>, Vec<u32>) = order.into_iter().unzip();
        let parts: [&[u8]; 3] =
            [bytemuck::cast_slice(list), bytemuck::cast_slice(&sorted), bytemuck::cast_slice(&positions)];
        let (host, device) = (self.engine().pools.pinned.holding(list)?, self.device_from(&parts.concat())?);
        let view = RawView { layout: super::view::row::<I>(list.len()), ..device.view().raw };
        let stored = Stored {
            host,
            _device: device,
            summary: Summary::of(list),
            distinct: sorted.is_sorted_by(|a, b| a < b),
        };
        Ok(IndexList(List { view, kind: I::KIND, stored: Some(Arc::new(stored)), trusted: false }))
    }
}

/// An index list without its lifetime.
#[derive(Clone)]
pub struct List {
    pub view: RawView,
    kind: IndexType,
    pub stored: Option<Arc<Stored>>,
    trusted: bool,
}

impl List {
    /// Describes the rows picked from a table, and their number. Indices that the host can read are checked.
    ///
    /// # Safety
    /// The list's borrow is still in force.
    pub unsafe fn pick(&self, rows: usize, destination: bool, context: usize) -> Result<(Pick, usize)> {
        let RawView { place, layout, loan } = &self.view;
        let &[count] = layout.shape() else {
            return Err(Error::Rank { what: "the index list", expected: 1, found: layout.shape().len() });
        };
        Error::limit("the number of indices", count, 0, MOST_INDICES)?;
        layout.contiguous()?;
        self.view.aligned(self.kind.size())?;
        let side = place.seen_from(context)?.side(layout.offset());
        let mut pick = Pick {
            host: if side.memory.is_host() { side.address } else { 0 },
            device: if side.memory == Memory::Pageable { 0 } else { side.for_kernel() },
            kind: self.kind,
            rows,
            first: 0,
            sorted: None,
            checked: count == 0,
            stored: self.stored.is_some(),
            distinct: destination,
        };
        if let Some(stored) = &self.stored {
            (pick.host, pick.sorted) =
                (stored.host.address(), Some([1, 2].map(|part| pick.device + part * layout.bytes())));
            pick.checked = stored.summary.within(rows) && (stored.distinct || !destination);
        }
        match (pick.checked, pick.host != 0 && *loan == Loan::Borrowed) {
            (true, _) => {}
            // SAFETY: the list is aligned and borrowed for reading, or ours.
            (false, true) => unsafe { check_list(&mut pick, count) }?,
            (false, false) if pick.device == 0 => {
                return Err(Error::WrongMemory {
                    what: "a shared index list",
                    needed: "device or pinned",
                    found: side.memory,
                });
            }
            (false, false) => pick.distinct &= !self.trusted,
        }
        Ok((pick, count))
    }
}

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
    /// An index out of range never touches memory, and a destination may not name a row twice. Indices in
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
    /// range is still checked.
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
