//! The bytes that a source holds, and a plain reference for what a copy should leave.

use super::Check;
use crate::{Buffer, Ferry, Layout, Memory, Result, Route, Strided};
use rayon::prelude::*;

/// What a destination holds before a copy.
pub const UNTOUCHED: u8 = 0xA5;
/// Bytes after the views in an allocation, which must stay untouched.
pub const MARGIN: usize = 64;
/// Device memory is written and read back in pieces of this size, and threads take a 64th of one.
const PIECE: usize = 64 << 20;

fn word(number: usize) -> [u8; 8] {
    let x = (number as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (x ^ (x >> 32)).to_le_bytes()
}

/// Fills `bytes` with what a case's source holds from position `start` on. No two words of it are equal.
pub fn fill_pattern(bytes: &mut [u8], start: usize) {
    let (head, rest) = bytes.split_at_mut(bytes.len().min(start.wrapping_neg() % 8));
    head.iter_mut().zip(&word(start / 8)[start % 8..]).for_each(|(byte, value)| *byte = *value);
    let (words, tail) = rest.as_chunks_mut::<8>();
    let first = start.div_ceil(8);
    words.iter_mut().enumerate().for_each(|(i, bytes)| *bytes = word(first + i));
    tail.iter_mut().zip(word(first + words.len())).for_each(|(byte, value)| *byte = value);
}

/// The bytes that `layout` names in a whole allocation.
pub fn part<'a, A>(all: Strided<'a, u8, A>, layout: &Layout) -> Result<Strided<'a, u8, A>> {
    all.as_strided(layout.offset(), layout.shape(), layout.strides())
}

/// What an allocation starts with.
#[derive(Clone, Copy)]
pub enum Contents {
    Pattern,
    Untouched,
}

impl Contents {
    fn write(self, bytes: &mut [u8], start: usize) {
        bytes.par_chunks_mut(PIECE / 64).enumerate().for_each(|(i, part)| match self {
            Self::Pattern => fill_pattern(part, start + i * (PIECE / 64)),
            Self::Untouched => part.fill(UNTOUCHED),
        });
    }

    pub fn to_vec(self, ferry: &Ferry, len: usize) -> Result<Vec<u8>> {
        let mut bytes = ferry.buffer(Memory::Pageable, &[len])?.into_vec()?;
        self.write(&mut bytes, 0);
        Ok(bytes)
    }

    /// Fills a buffer of one axis.
    pub fn fill(self, ferry: &Ferry, buffer: &mut Buffer<u8>) -> Result<()> {
        if let Ok(bytes) = buffer.as_mut_slice() {
            self.write(bytes, 0);
            return Ok(());
        }
        let len = buffer.shape()[0];
        let mut piece = ferry.pinned(&[len.min(PIECE)])?;
        (0..len).step_by(PIECE).try_for_each(|start| {
            let count = PIECE.min(len - start);
            self.write(piece.as_mut_slice()?, start);
            ferry
                .copy_with(
                    piece.view().slice(0, ..count)?,
                    buffer.view_mut().slice(0, start..start + count)?,
                    Route::Dma,
                )
                .map(drop)
        })
    }

    pub fn buffer(self, ferry: &Ferry, memory: Memory, len: usize) -> Result<Buffer<u8>> {
        let mut buffer = ferry.buffer(memory, &[len])?;
        self.fill(ferry, &mut buffer).map(|()| buffer)
    }
}

/// Reads a whole buffer of one axis back, and compares it with `expected`.
pub fn compare(ferry: &Ferry, buffer: &Buffer<u8>, expected: &[u8]) -> Result<Check> {
    let (mut crc, mut wrong) = (crc32fast::Hasher::new(), None);
    let mut bounce =
        ferry.pinned(&[if buffer.memory().is_host() { 0 } else { expected.len().min(PIECE) }])?;
    for (start, expected) in (0..).step_by(PIECE).zip(expected.chunks(PIECE)) {
        let part = buffer.view().slice(0, start..start + expected.len())?;
        let found = match part.as_slice() {
            Ok(found) => found,
            Err(_) => {
                ferry.copy_with(part, bounce.view_mut().slice(0, ..expected.len())?, Route::Dma)?;
                &bounce.as_slice()?[..expected.len()]
            }
        };
        let examine = |(found, expected): (&[u8], &[u8])| {
            let mut crc = crc32fast::Hasher::new();
            crc.update(found);
            (crc, found == expected)
        };
        let parts: Vec<_> =
            found.par_chunks(PIECE / 64).zip(expected.par_chunks(PIECE / 64)).map(examine).collect();
        parts.iter().for_each(|(part, _)| crc.combine(part));
        if wrong.is_none() && parts.iter().any(|(_, equal)| !equal) {
            let at = found.iter().zip(expected).position(|(a, b)| a != b).expect("the parts differ");
            wrong = Some(format!("byte {} is {:#04x}, not {:#04x}", start + at, found[at], expected[at]));
        }
    }
    Ok(Check { crc32: crc.finalize(), wrong })
}

/// One side of the reference copy: a layout of bytes, and the rows that it picks.
pub type Side<'a> = (&'a Layout, Option<&'a [i64]>);

/// Writes into `after` what copying from a source that holds the pattern leaves there. It shares no code
/// with the routes: it visits each element, or each row that is contiguous on both sides.
pub fn reference(after: &mut [u8], src: Side<'_>, dst: Side<'_>) {
    let mut shape = src.0.shape().to_vec();
    if let Some(picked) = src.1 {
        shape[0] = picked.len();
    }
    let (mut run, fixed) = (1, usize::from(src.1.or(dst.1).is_some()));
    while shape.len() > fixed
        && [src.0, dst.0].iter().all(|layout| layout.strides()[shape.len() - 1] == run as isize)
    {
        run *= shape.pop().expect("the shape is not empty");
    }
    if run > 0 {
        visit(after, &shape, 0, run, [src, dst], [src.0.offset(), dst.0.offset()]);
    }
}

fn visit(after: &mut [u8], shape: &[usize], axis: usize, run: usize, sides: [Side<'_>; 2], at: [usize; 2]) {
    let Some(&extent) = shape.get(axis) else { return fill_pattern(&mut after[at[1]..at[1] + run], at[0]) };
    let strides = sides.map(|side| side.0.strides()[axis]);
    for step in (0..extent).take_while(|_| !shape.contains(&0)) {
        let row =
            |end: usize| sides[end].1.filter(|_| axis == 0).map_or(step as isize, |rows| rows[step] as isize);
        let at = [0, 1].map(|end| at[end].wrapping_add_signed(row(end) * strides[end]));
        match (axis + 1 == shape.len(), run) {
            (true, 1) => after[at[1]] = word(at[0] / 8)[at[0] % 8],
            (true, _) => fill_pattern(&mut after[at[1]..at[1] + run], at[0]),
            _ => visit(after, shape, axis + 1, run, sides, at),
        }
    }
}
