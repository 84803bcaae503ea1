//! The bytes that a source holds, and a plain reference for what a copy should leave.

use super::experiment::Check;
use crate::{Buffer, Dtype, Ferry, Layout, Memory, Result, Route, Strided};
use bytemuck::Pod;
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

/// Fills `out` with the numbers that a case's source holds from position `start` on, converted one by one.
pub fn fill_converted(out: &mut [u8], start: usize, [from, to]: [Dtype; 2]) {
    for (number, out) in out.chunks_mut(to.size()).enumerate() {
        let mut bits = [0; 8];
        fill_pattern(&mut bits[..from.size()], start + number * from.size());
        out.copy_from_slice(
            &from.convert_bits(u64::from_le_bytes(bits), to, None).to_le_bytes()[..to.size()],
        );
    }
}

/// The elements that `layout` names in a whole allocation.
pub fn part<'a, T: Pod, A>(all: Strided<'a, u8, A>, layout: &Layout) -> Result<Strided<'a, T, A>> {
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

/// How many rows a copy picks, and the row that each end, 0 or 1, has at each position.
pub type PickedRows<'a> = (usize, &'a dyn Fn(usize, usize) -> i64);

/// Writes into `after` what copying between two layouts, of bytes or of numbers of these `types`, leaves
/// there, if the source holds the
/// pattern. It shares no code with the routes: it visits each element, or each row that is contiguous on both
/// sides.
pub fn reference(
    after: &mut [u8],
    layouts: &[Layout; 2],
    picked: Option<PickedRows<'_>>,
    types: Option<[Dtype; 2]>,
) {
    let mut shape = layouts[0].shape().to_vec();
    if let Some((count, _)) = picked {
        shape[0] = count;
    }
    if shape.contains(&0) {
        return;
    }
    let (mut run, fixed) = (1, usize::from(picked.is_some()));
    while shape.len() > fixed
        && layouts.iter().all(|layout| layout.strides()[shape.len() - 1] == (run * layout.elem()) as isize)
    {
        run *= shape.pop().expect("the shape is not empty");
    }
    Reference { after, layouts, picked, shape: &shape, run, types }
        .visit(0, layouts.map(|layout| layout.offset()));
}

struct Reference<'a> {
    after: &'a mut [u8],
    layouts: &'a [Layout; 2],
    picked: Option<PickedRows<'a>>,
    shape: &'a [usize],
    run: usize,
    types: Option<[Dtype; 2]>,
}

impl Reference<'_> {
    /// Copies all that lies along the axes from `axis` on, starting at these two positions.
    fn visit(&mut self, axis: usize, at: [usize; 2]) {
        let Some(&extent) = self.shape.get(axis) else { return self.copy_run(at) };
        let (strides, picked) =
            (self.layouts.each_ref().map(|layout| layout.strides()[axis]), self.picked.filter(|_| axis == 0));
        for step in 0..extent {
            let row = |end: usize| picked.map_or(step as isize, |(_, row)| row(end, step) as isize);
            let at = [0, 1].map(|end| at[end].wrapping_add_signed(row(end) * strides[end]));
            if axis + 1 == self.shape.len() { self.copy_run(at) } else { self.visit(axis + 1, at) }
        }
    }

    #[inline]
    fn copy_run(&mut self, [from, to]: [usize; 2]) {
        match (self.run, self.types) {
            (run, Some(types)) => {
                fill_converted(&mut self.after[to..to + run * types[1].size()], from, types)
            }
            (1, None) => self.after[to] = word(from / 8)[from % 8],
            (run, None) => fill_pattern(&mut self.after[to..to + run], from),
        }
    }
}
