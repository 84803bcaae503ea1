//! The types of index lists, and the host's check of one.

use super::picks::Pick;
use crate::base::error::{Error, Result};
use crate::base::terms::Memory;
use bytemuck::Pod;
use cuferry_gpu::picks::{IndexType, RowNumber};
use std::collections::{HashSet, TryReserveError};

/// Positions are 32-bit numbers.
pub const MOST_INDICES: usize = u32::MAX as usize;

/// An integer type that can hold row numbers: `u32`, `i32` or `i64`.
pub trait Index: Pod + Ord + Into<i64> + RowNumber + Send + Sync {}

impl<I: Ord + Into<i64> + RowNumber + Send + Sync> Index for I {}

/// What checking needs to know about a list.
#[derive(Clone, Copy)]
pub struct Summary {
    least: i64,
    most: i64,
}

/// The least and the greatest of some indices, of which `first` is one.
#[multiversion::multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn extremes<I: Index>(list: &[I], first: I) -> (I, I) {
    // A closure would be called for each index, since it has instructions that `fold` may not use.
    let (mut least, mut most) = (first, first);
    for &index in list {
        (least, most) = (least.min(index), most.max(index));
    }
    (least, most)
}

impl Summary {
    pub fn of<I: Index>(list: &[I]) -> Self {
        let Some(&first) = list.first() else { return Self { least: 0, most: -1 } };
        let (least, most) = extremes(list, first);
        Self { least: least.into(), most: most.into() }
    }

    /// Whether each index names one of a pick's rows, or asks to be skipped.
    pub fn suits(self, pick: &Pick) -> bool {
        (self.least >= 0 || pick.skips) && self.most < pick.rows as i64
    }

    pub fn has_negatives(self) -> bool {
        self.least < 0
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

fn out_of_memory(count: usize, error: TryReserveError) -> Error {
    let cause = format!("{error}, while checking the indices");
    Error::OutOfMemory { memory: Memory::Pageable, bytes: 8 * count, cause }
}

/// The first position whose row is an earlier one, or lies one of `clashes` away from one. Negative indices
/// name no row.
fn first_clash<I: Index>(
    list: &[I],
    Summary { least, most }: Summary,
    clashes: &[usize],
) -> Result<Option<usize>> {
    let least = least.max(0);
    let mut seen = Seen::new((most.max(least) - least) as usize, list.len())
        .map_err(|error| out_of_memory(list.len(), error))?;
    Ok(list.iter().position(|&index| {
        let Ok(row) = usize::try_from(index.into().saturating_sub(least)) else { return false };
        let near =
            |&distance: &usize| seen.contains(row + distance) || seen.contains(row.wrapping_sub(distance));
        let clashed = seen.contains(row) || clashes.iter().any(near);
        seen.insert(row);
        clashed
    }))
}

/// Checks a list, and gives whether it leaves any position out.
fn check<I: Index>(list: &[I], pick: &Pick, clashes: &[usize]) -> Result<bool> {
    let (mut summary, mut good) = (Summary::of(list), list);
    if !summary.suits(pick) {
        let suits = |&&index: &&I| Summary { least: index.into(), most: index.into() }.suits(pick);
        good = &list[..list.iter().take_while(suits).count()];
        summary = Summary::of(good);
    }
    let clash = if pick.distinct { first_clash(good, summary, clashes)? } else { None };
    let position = clash.unwrap_or(good.len());
    list.get(position).map_or(Ok(summary.has_negatives()), |&index| {
        Err(bad_index(position, index.into(), pick.rows, !clashes.is_empty()))
    })
}

fn collect(len: usize, entry: impl Fn(usize) -> i64) -> Result<Vec<i64>> {
    let mut entries = Vec::new();
    entries.try_reserve_exact(len).map_err(|error| out_of_memory(len, error))?;
    entries.extend((0..len).map(entry));
    Ok(entries)
}

/// # Safety
/// As [`check_picks`].
unsafe fn check_one(pick @ Pick { list, .. }: &Pick, clashes: &[usize]) -> Result<bool> {
    if list.len == 0 || list.has_gaps() {
        // SAFETY: the caller keeps the list readable.
        return check(&collect(list.len, |position| unsafe { list.get(position) })?, pick, clashes);
    }
    let first = list.host.expect("the list is in host memory").get() as *const u8;
    // SAFETY: the caller keeps the list readable and unchanged, and it has no gaps.
    let bytes = unsafe { std::slice::from_raw_parts(first, list.bytes()) };
    match list.kind {
        IndexType::U32 => check::<u32>(bytemuck::cast_slice(bytes), pick, clashes),
        IndexType::I32 => check::<i32>(bytemuck::cast_slice(bytes), pick, clashes),
        IndexType::I64 => check::<i64>(bytemuck::cast_slice(bytes), pick, clashes),
    }
}

/// Checks one end's list, or its pair of lists, and names a bad index. Gives whether any position is left out.
/// `clashes` are those of the copy's [`Request`](super::request::Request), and matter only to a list that must
/// be distinct.
///
/// # Safety
/// The lists are aligned and readable on the host, and do not change meanwhile.
pub unsafe fn check_picks(first: &Pick, second: Option<&Pick>, clashes: &[usize]) -> Result<bool> {
    // SAFETY: the caller keeps the lists readable and unchanged, and they are equally long.
    unsafe {
        let Some(second) = second else { return check_one(first, clashes) };
        let [a, b] = [first, second].map(|pick| check_one(&Pick { distinct: false, ..*pick }, &[]));
        let position =
            |error: &Error| if let Error::IndexRange { position, .. } = error { *position } else { 0 };
        let errors = [&a, &b].into_iter().filter_map(|checked| checked.as_ref().err());
        errors.min_by_key(|error| position(error)).cloned().map_or(Ok(()), Err)?;
        let skips = a? | b?;
        if first.distinct {
            let rows = collect(first.list.len, |at| match (first.list.get(at), second.list.get(at)) {
                (a @ 0.., b @ 0..) => a * second.rows as i64 + b,
                _ => -1,
            })?;
            if let Some(position) = first_clash(&rows, Summary::of(&rows), &[])? {
                return Err(Error::IndexRepeated { position, index: first.list.get(position) });
            }
        }
        Ok(skips)
    }
}
