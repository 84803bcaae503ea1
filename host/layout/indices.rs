//! The types of index lists, and the host's check of one.

use super::side::Pick;
use crate::base::error::{Error, Result};
use crate::base::terms::Memory;
use bytemuck::Pod;
use cuferry_gpu::picks::{IndexType, RowNumber};
use std::collections::{HashSet, TryReserveError};

/// Positions are 32-bit numbers.
pub const MOST_INDICES: usize = u32::MAX as usize;

/// An integer type that can hold row numbers: `u32`, `i32` or `i64`.
pub trait Index: Pod + Ord + Into<i64> + RowNumber {}

impl<I: Ord + Into<i64> + RowNumber> Index for I {}

/// What checking needs to know about a list.
#[derive(Clone, Copy)]
pub struct Summary {
    least: i64,
    most: i64,
}

impl Summary {
    pub fn of<I: Index>(list: &[I]) -> Self {
        let Some(&first) = list.first() else { return Self { least: 0, most: -1 } };
        let (least, most) = list.iter().fold((first, first), |(least, most), &i| (least.min(i), most.max(i)));
        Self { least: least.into(), most: most.into() }
    }

    pub fn within(self, rows: usize) -> bool {
        self.least >= 0 && self.most < rows as i64
    }
}

/// The error for an index that a check has found bad, on the host or on the device. `interleaved` says that
/// different rows of the table can share bytes.
pub fn bad_index(position: usize, index: i64, rows: usize, interleaved: bool) -> Error {
    match (index as usize) < rows {
        false => Error::IndexRange { position, index, rows },
        true if interleaved => Error::RowsOverlap { position, index },
        true => Error::IndexRepeated { position, index },
    }
}

/// The rows seen so far, counted from the list's least, in whichever form takes less memory.
enum Seen {
    Bits(Vec<u64>),
    Hashed(HashSet<usize>),
}

impl Seen {
    fn new(span: usize, count: usize) -> Result<Self, TryReserveError> {
        let (words, mut bits, mut hashed) = (span / 64 + 1, Vec::new(), HashSet::new());
        if words > 8 * count {
            return hashed.try_reserve(count).map(|()| Self::Hashed(hashed));
        }
        bits.try_reserve_exact(words)?;
        bits.resize(words, 0);
        Ok(Self::Bits(bits))
    }

    fn contains(&self, row: usize) -> bool {
        match self {
            Self::Bits(bits) => bits.get(row / 64).is_some_and(|word| word >> (row % 64) & 1 != 0),
            Self::Hashed(rows) => rows.contains(&row),
        }
    }

    fn insert(&mut self, row: usize) {
        match self {
            Self::Bits(bits) => bits[row / 64] |= 1 << (row % 64),
            Self::Hashed(rows) => _ = rows.insert(row),
        }
    }
}

/// The first position whose row is an earlier one, or lies one of `clashes` away from one. No index is
/// negative.
fn first_clash<I: Index>(
    list: &[I],
    Summary { least, most }: Summary,
    clashes: &[usize],
) -> Result<Option<usize>> {
    let mut seen =
        Seen::new(most.abs_diff(least) as usize, list.len()).map_err(|error| Error::OutOfMemory {
            memory: Memory::Pageable,
            bytes: 8 * list.len(),
            cause: format!("{error}, while checking the indices"),
        })?;
    Ok(list.iter().position(|&index| {
        let row = least.abs_diff(index.into()) as usize;
        let near =
            |&distance: &usize| seen.contains(row + distance) || seen.contains(row.wrapping_sub(distance));
        let clashed = seen.contains(row) || clashes.iter().any(near);
        seen.insert(row);
        clashed
    }))
}

fn check<I: Index>(list: &[I], pick: &Pick, clashes: &[usize]) -> Result<()> {
    let (mut summary, mut good) = (Summary::of(list), list);
    if !summary.within(pick.rows) {
        let inside = |&&index: &&I| (0..pick.rows as i64).contains(&index.into());
        good = &list[..list.iter().take_while(inside).count()];
        summary = Summary::of(good);
    }
    let clash = if pick.distinct { first_clash(good, summary, clashes)? } else { None };
    let position = clash.unwrap_or(good.len());
    list.get(position)
        .map_or(Ok(()), |&index| Err(bad_index(position, index.into(), pick.rows, !clashes.is_empty())))
}

/// Checks a list of `count` indices, and names the first bad one. `clashes` are those of the copy's
/// [`Request`](super::request::Request), and matter only to a list that must be distinct.
///
/// # Safety
/// The list is aligned and readable at `pick.host`, and does not change meanwhile.
pub unsafe fn check_list(pick: &Pick, count: usize, clashes: &[usize]) -> Result<()> {
    if count == 0 {
        return Ok(());
    }
    // SAFETY: the caller keeps the list readable and unchanged for the call.
    let bytes = unsafe { pick.bytes(count) };
    match pick.kind {
        IndexType::U32 => check::<u32>(bytemuck::cast_slice(bytes), pick, clashes),
        IndexType::I32 => check::<i32>(bytemuck::cast_slice(bytes), pick, clashes),
        IndexType::I64 => check::<i64>(bytemuck::cast_slice(bytes), pick, clashes),
    }
}
