//! Index lists as kernels read them, and how a kernel reports a bad index.

use crate::arch;
use crate::index::{Dimension, Divisor, Pair};

/// An address in a kernel's parameters. One that may be absent is an `Option`, which takes no more room.
pub type Address = core::num::NonZeroUsize;

/// Each side of a copy may have a stack, and a list for each of two axes.
pub const MOST_LOOKUPS: usize = 6;

/// The integer type of an index list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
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

    /// The index at an address.
    ///
    /// # Safety
    /// It is aligned and readable.
    #[inline(always)]
    pub unsafe fn read(self, at: usize) -> i64 {
        // SAFETY: the caller makes the entry aligned and readable, and `self` gives its width.
        unsafe {
            match self {
                Self::U32 => (at as *const u32).read().into(),
                Self::I32 => (at as *const i32).read().into(),
                Self::I64 => (at as *const i64).read(),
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

/// A list of rows of a table.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Picks {
    /// The address of the first index.
    pub list: usize,
    /// The bytes from one index to the next.
    pub step: isize,
    /// Rows in the table.
    pub rows: usize,
    /// Where to write a [`BadIndex`]: two zeroed `u64`s. A list that the host has checked needs none.
    pub report: Option<Address>,
    /// The position of `list` in the caller's whole list.
    pub first: u32,
    /// The indices' type.
    pub kind: IndexType,
    /// A negative index is no error.
    pub skips: bool,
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
    /// A list that nobody reads.
    pub const NONE: Self =
        Self { list: 0, step: 0, rows: 0, report: None, first: 0, kind: IndexType::U32, skips: false };

    #[inline(always)]
    fn address(&self, position: u32) -> usize {
        self.list.wrapping_add((position as usize).wrapping_mul(self.step as usize))
    }

    /// The index at a position.
    ///
    /// # Safety
    /// The list has that entry.
    #[inline(always)]
    pub(crate) unsafe fn index(&self, position: u32) -> i64 {
        // SAFETY: the caller's list has the entry.
        unsafe { self.kind.read(self.address(position)) }
    }

    /// Whether an index is an error, rather than a row or a request to skip its position.
    #[inline(always)]
    pub(crate) fn is_bad(&self, index: i64) -> bool {
        index as usize >= self.rows && !(self.skips && index < 0)
    }

    /// Tells the host that the index at `position` is bad, unless it knows of an earlier one.
    ///
    /// # Safety
    /// The list has that entry. The host leaves the report alone meanwhile.
    #[inline(always)]
    pub(crate) unsafe fn complain(&self, position: u32) {
        if let Some(report) = self.report {
            // SAFETY: the caller's list has the entry, and only this GPU's atomics touch the report.
            unsafe {
                arch::keep_highest(report.get(), !(self.first + position), self.index(position) as u64)
            };
        }
    }

    /// The row for each of up to four positions. An index that names none switches its item off, and is
    /// reported if it is bad.
    ///
    /// # Safety
    /// The list has an entry at each position, and the report is as for `complain`.
    #[inline(always)]
    pub(crate) unsafe fn rows<const K: usize>(
        &self,
        positions: [u32; K],
        live: &mut [bool; K],
    ) -> [usize; K] {
        let (mut rows, mut any_outside) = ([0; K], false);
        macro_rules! read {
            ($kind:ident) => {
                unroll!(i < 4, {
                    if i < K {
                        // SAFETY: the caller's list has an entry at each position.
                        rows[i] = unsafe { IndexType::$kind.read(self.address(positions[i])) } as usize;
                    }
                })
            };
        }
        match self.kind {
            IndexType::U32 => read!(U32),
            IndexType::I32 => read!(I32),
            IndexType::I64 => read!(I64),
        }
        unroll!(i < 4, { any_outside |= i < K && rows[i] >= self.rows });
        if any_outside {
            let mut first_bad = u32::MAX;
            unroll!(i < 4, {
                if i < K {
                    first_bad =
                        if self.is_bad(rows[i] as i64) { first_bad.min(positions[i]) } else { first_bad };
                    live[i] &= rows[i] < self.rows;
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

/// A list that moves one side of a copy along one axis.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Lookup {
    /// The list, with an entry for each position of the axis.
    pub picks: Picks,
    /// The axis's extent, and the bytes by which each row moves its side. The other side's stride is 0.
    pub axis: Dimension,
    /// The runs in one step of the axis.
    pub inner: Divisor,
    /// If the list names arrays of a stack, an `i64` for each of those: the row at which it starts.
    pub stack: Option<Address>,
}

impl Lookup {
    /// The positions along its axis of up to four runs.
    #[inline(always)]
    pub(crate) fn positions<const K: usize>(&self, mut runs: [u32; K]) -> [u32; K] {
        unroll!(i < 4, {
            if i < K {
                runs[i] = self.axis.extent.split(self.inner.split(runs[i]).0).1;
            }
        });
        runs
    }

    /// As [`Lookups::follow`], for this list.
    #[inline(always)]
    unsafe fn follow<const K: usize>(&self, positions: [u32; K], at: &mut [Pair; K], live: &mut [bool; K]) {
        // SAFETY: the caller's list has an entry at each position.
        let mut rows = unsafe { self.picks.rows(positions, live) };
        if let Some(starts) = self.stack {
            unroll!(i < 4, {
                if i < K && live[i] {
                    // SAFETY: a live item's row is one of the stack's arrays.
                    rows[i] = unsafe { (starts.get() as *const usize).add(rows[i]).read() };
                }
            });
        }
        macro_rules! advance {
            ($side:ident) => {
                unroll!(i < 4, {
                    if i < K {
                        at[i].$side =
                            at[i].$side.wrapping_add(rows[i].wrapping_mul(self.axis.$side as usize));
                    }
                })
            };
        }
        if self.axis.src != 0 { advance!(src) } else { advance!(dst) }
    }
}

/// Up to `N` lookups, at most 8.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Lookups<const N: usize> {
    /// How many are in use.
    pub count: u32,
    /// The lookups.
    pub all: [Lookup; N],
}

impl<const N: usize> Lookups<N> {
    /// None at all.
    pub const NONE: Self = Self {
        count: 0,
        all: [Lookup { picks: Picks::NONE, axis: Dimension::UNIT, inner: Divisor::new(1), stack: None }; N],
    };

    /// Collects lookups, or returns `None` if there are more than `N`.
    pub fn collect(lookups: impl IntoIterator<Item = Lookup>) -> Option<Self> {
        let mut collected = Self::NONE;
        for lookup in lookups {
            *collected.all.get_mut(collected.count as usize)? = lookup;
            collected.count += 1;
        }
        Some(collected)
    }

    /// The OR of each side's strides.
    #[inline(always)]
    pub(crate) fn bits(&self) -> Pair {
        let mut bits = Pair::default();
        unroll!(n < 8, {
            if n < N {
                let axis = self.all[n].axis;
                bits = Pair { src: bits.src | axis.src as usize, dst: bits.dst | axis.dst as usize };
            }
        });
        bits
    }

    /// Moves up to four items to the rows that the lists name at their `positions`, or switches them off.
    /// Lookups that lie `IN_MEMORY`, and not in a kernel's parameters, take a loop, which is quicker to compile.
    ///
    /// # Safety
    /// As [`Picks::rows`], for each list.
    #[inline(always)]
    pub(crate) unsafe fn follow<const IN_MEMORY: bool, const K: usize>(
        &self,
        positions: impl Fn(&Lookup) -> [u32; K],
        at: &mut [Pair; K],
        live: &mut [bool; K],
    ) {
        if IN_MEMORY {
            for lookup in self.all.iter().take(self.count as usize) {
                arch::keep_rolled();
                // SAFETY: the caller's lists have an entry at each position.
                unsafe { lookup.follow(positions(lookup), at, live) };
            }
            return;
        }
        unroll!(n < 8, {
            if n >= N || n as u32 >= self.count {
                return;
            }
            // SAFETY: the caller's lists have an entry at each position.
            unsafe { self.all[n].follow(positions(&self.all[n]), at, live) };
        });
    }
}
