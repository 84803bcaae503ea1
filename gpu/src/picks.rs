//! Index lists as kernels read them, and how a kernel reports a bad index.

use crate::arch;
use crate::group::DEPTH;

/// An address in a kernel's parameters. One that may be absent is an `Option`, which takes no more room.
pub type Address = core::num::NonZeroUsize;

/// The integer type of an index list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum IndexType {
    /// `u32`
    U32,
    /// `i32`
    I32,
    /// `i64`
    I64,
}

impl IndexType {
    /// Bytes in one index.
    #[inline(always)]
    pub fn size(self) -> usize {
        if self == Self::I64 { 8 } else { 4 }
    }

    /// Entry `position` of the list at `list`.
    ///
    /// # Safety
    /// That entry is aligned and readable.
    #[inline(always)]
    pub unsafe fn read(self, list: usize, position: usize) -> i64 {
        // SAFETY: the caller makes the entry aligned and readable, and `self` gives its width.
        unsafe {
            match self {
                Self::U32 => (list as *const u32).add(position).read().into(),
                Self::I32 => (list as *const i32).add(position).read().into(),
                Self::I64 => (list as *const i64).add(position).read(),
            }
        }
    }
}

/// An integer type that can hold row numbers: `u32`, `i32` or `i64`.
///
/// # Safety
/// `KIND` names the type itself.
pub unsafe trait RowNumber: bytemuck::Pod {
    /// Which of them it is.
    const KIND: IndexType;
}

macro_rules! row_numbers {
    ($($ty:ty = $kind:ident),*) => {$(
        // SAFETY: each is listed with its own kind.
        unsafe impl RowNumber for $ty {
            const KIND: IndexType = IndexType::$kind;
        }
    )*};
}

row_numbers!(u32 = U32, i32 = I32, i64 = I64);

/// The rows that one side of a copy takes from its table.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Picks {
    /// The address of the indices. Without them the rows are taken in order.
    pub list: Option<Address>,
    /// Rows in the table.
    pub rows: usize,
    /// The position of `list` in the caller's whole list.
    pub first: usize,
    /// Where to write a [`BadIndex`]: two zeroed `u64`s. A list that the host has checked needs none.
    pub report: Option<Address>,
    /// The indices' type.
    pub kind: IndexType,
}

/// What a kernel found wrong with an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadIndex {
    /// Where it stands in the list.
    pub position: usize,
    /// Its value.
    pub index: i64,
}

impl BadIndex {
    /// Decodes a report that started as zeros. Its rank is the inverted position, so the first one wins.
    pub fn decode([low, high]: [u64; 2]) -> Option<Self> {
        let (position, index) = (!(low >> 32) as u32 as usize, (high << 32 | u64::from(low as u32)) as i64);
        (low != 0).then_some(Self { position, index })
    }
}

impl Picks {
    /// The rows in order.
    pub const NONE: Self = Self { list: None, rows: 0, first: 0, report: None, kind: IndexType::U32 };

    /// Tells the host that the index at `position` is bad, unless it knows of an earlier one.
    ///
    /// # Safety
    /// The list has that entry. The host leaves the report alone meanwhile.
    #[inline(always)]
    pub(crate) unsafe fn complain(&self, position: u32) {
        if let (Some(report), Some(list)) = (self.report, self.list) {
            // SAFETY: the caller's list has the entry, and only this GPU's atomics touch the report.
            unsafe {
                let index = self.kind.read(list.get(), position as usize);
                arch::keep_highest(report.get(), !(self.first as u32 + position), index as u64);
            }
        }
    }

    /// The row for each of some rising positions. An index out of range is reported, and its item switched
    /// off.
    ///
    /// # Safety
    /// The list, if there is one, has an entry at each position, and the report is as for `complain`.
    #[inline(always)]
    pub(crate) unsafe fn rows(&self, positions: [u32; DEPTH], live: &mut [bool; DEPTH]) -> [usize; DEPTH] {
        let mut rows = [0; DEPTH];
        unroll!(i < 4, { rows[i] = positions[i] as usize });
        if let Some(list) = self.list {
            // SAFETY: the caller's list has an entry at each position.
            unroll!(i < 4, { rows[i] = unsafe { self.kind.read(list.get(), rows[i]) } as usize });
            let mut first_bad = u32::MAX;
            unroll!(i in [3 2 1 0], {
                if live[i] && rows[i] >= self.rows {
                    (live[i], first_bad) = (false, positions[i]);
                }
            });
            if first_bad != u32::MAX {
                // SAFETY: the position is one of the caller's, who provides the report too.
                unsafe { self.complain(first_bad) };
            }
        }
        rows
    }
}
