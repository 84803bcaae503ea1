//! Copies that handle each element by itself: conversions, and picks along the fastest axis.
//!
//! The copy is rows of one *line* each. A thread takes a *quad*, four elements in a row of the line. It finds
//! the row once for all four, and moves them in one access on a side where they are adjacent and aligned. Types
//! are chosen at run time, by branches that every thread takes alike, so one kernel serves every pair.

use super::strided::{Bell, MOST_LOOKUPS, is_vetoed};
use crate::arch::{self, Word};
use crate::convert::Dtype;
use crate::group::Group;
use crate::index::{Dimension, Dimensions, Divisor, Pair};
use crate::picks::{Address, Lookup, Lookups};
use crate::{with_bits, with_dtype};

/// Elements that a thread moves at once.
pub const QUAD: usize = 4;

/// How one side's elements are accessed.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Access {
    /// Their type, if the copy converts.
    pub dtype: Dtype,
    /// Bytes in each: 1, 2, 4 or 8. They are aligned to that.
    pub size: u32,
    /// A whole quad is one aligned access, of at most 16 bytes.
    pub is_packed: bool,
}

/// What happens to each element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Change {
    /// Nothing.
    None,
    /// It is converted.
    Convert,
    /// It is converted, with one scale and shift for all.
    Scale,
    /// It is converted, with a scale and shift from a table.
    ScaleEach,
}

/// The parameters of [`elements`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// Rung at the end.
    pub bell: Bell,
    /// A `u64` that cancels the copy unless it is 0.
    pub veto: Option<Address>,
    /// The addresses of the first element.
    pub base: Pair,
    /// Quads in all, fewer than 2^31. Some may lie past the end of their line.
    pub quads: u32,
    /// Quads are numbered along `near` of a line's, then along `across` rows, then along `far` such groups of a
    /// line. In a transposition that has a warp use whole sectors on both sides.
    pub near: Divisor,
    /// See `near`.
    pub across: Divisor,
    /// See `near`.
    pub far: Divisor,
    /// The source's and the destination's.
    pub access: [Access; 2],
    /// What happens to each element.
    pub change: Change,
    /// For [`Change::Scale`], the scale and the shift.
    pub factors: [f32; 2],
    /// For [`Change::ScaleEach`], the address of the first element's scale, which its shift follows.
    pub table: usize,
    /// The table's stride along the line.
    pub table_step: isize,
    /// The line.
    pub line: Dimension,
    /// The lists that pick along the line.
    pub line_lookups: Lookups<2>,
    /// The lists that pick along the other axes.
    pub lookups: Lookups<MOST_LOOKUPS>,
    /// The other axes.
    pub rows: Dimensions<16>,
    /// The same, with the table's strides as `src`.
    pub table_rows: Dimensions<16>,
}

/// One quad's addresses, and which of its elements are copied.
struct Quad {
    at: [Pair; QUAD],
    live: [bool; QUAD],
}

impl Quad {
    #[inline(always)]
    fn is_whole(&self) -> bool {
        self.live[0] & self.live[1] & self.live[2] & self.live[3]
    }

    /// The caller vouches for the live elements of the source.
    #[inline(always)]
    unsafe fn load(&self, Access { size, is_packed, .. }: Access) -> [u64; QUAD] {
        let (first, mut bits) = (self.at[0].src, [0; QUAD]);
        // SAFETY: each access is of live elements, and aligned as `Access` says.
        unsafe {
            match if is_packed && self.is_whole() { size } else { 0 } {
                1 => {
                    let all = (first as *const u32).read();
                    unroll!(i < 4, { bits[i] = (all >> (8 * i) & 0xFF).into() });
                }
                2 => {
                    let all = (first as *const u64).read();
                    unroll!(i < 4, { bits[i] = all >> (16 * i) & 0xFFFF });
                }
                4 => {
                    let Word { lo, hi } = arch::load_word(first, 0..16);
                    bits = [lo & 0xFFFF_FFFF, lo >> 32, hi & 0xFFFF_FFFF, hi >> 32];
                }
                _ => with_bits!(size, Bits => unroll!(i < 4, {
                    if self.live[i] {
                        bits[i] = (self.at[i].src as *const Bits).read() as _;
                    }
                })),
            }
        }
        bits
    }

    /// The caller vouches for the live elements of the destination. No value has more bytes than an element.
    #[inline(always)]
    unsafe fn store(&self, Access { size, is_packed, .. }: Access, bits @ [a, b, c, d]: [u64; QUAD]) {
        let first = self.at[0].dst;
        // SAFETY: each access is of live elements, and aligned as `Access` says.
        unsafe {
            match if is_packed && self.is_whole() { size } else { 0 } {
                1 => (first as *mut u32).write((a | b << 8 | c << 16 | d << 24) as u32),
                2 => (first as *mut u64).write(a | b << 16 | c << 32 | d << 48),
                4 => arch::store_word(first, Word { lo: a | b << 32, hi: c | d << 32 }),
                _ => with_bits!(size, Bits => unroll!(i < 4, {
                    if self.live[i] {
                        (self.at[i].dst as *mut Bits).write(bits[i] as _);
                    }
                })),
            }
        }
    }
}

impl Params {
    /// A quad's row, and its elements' positions in the line. Those past its end repeat the last.
    #[inline(always)]
    fn place(&self, number: u32) -> (u32, [u32; QUAD], [bool; QUAD]) {
        let (mut row, mut column) = self.near.split(number);
        if self.far.get() > 1 {
            let (rest, step) = self.across.split(row);
            let (rest, group) = self.far.split(rest);
            (row, column) = (rest * self.across.get() + step, column + group * self.near.get());
        }
        let (len, mut positions, mut live) = (self.line.extent.get(), [0; QUAD], [false; QUAD]);
        unroll!(i < 4, {
            let position = QUAD as u32 * column + i as u32;
            (positions[i], live[i]) = (position.min(len - 1), position < len);
        });
        (row, positions, live)
    }

    #[inline(always)]
    unsafe fn convert(&self, bits: [u64; QUAD], row: u32, positions: [u32; QUAD]) -> [u64; QUAD] {
        let ([from, to], mut values, mut bits) = (self.access, [0.0; QUAD], bits);
        let will_narrow = self.change == Change::Convert && to.dtype != Dtype::F32;
        with_dtype!(any from.dtype, FROM => unroll!(i < 4, { values[i] = FROM.decode(bits[i], will_narrow) }));
        if self.change == Change::ScaleEach {
            let first = self.table_rows.offsets(row, Pair { src: self.table, dst: 0 }).src;
            unroll!(i < 4, {
                let at = first.wrapping_add_signed(positions[i] as isize * self.table_step);
                // SAFETY: the launcher's table has an aligned pair for each element.
                let pair = unsafe { (at as *const u64).read() };
                values[i] = arch::fma_f32(
                    values[i],
                    f32::from_bits(pair as u32),
                    f32::from_bits((pair >> 32) as u32),
                );
            });
        } else if self.change == Change::Scale {
            unroll!(i < 4, { values[i] = arch::fma_f32(values[i], self.factors[0], self.factors[1]) });
        }
        with_dtype!(real to.dtype, TO => unroll!(i < 4, { bits[i] = TO.encode(values[i]) }));
        bits
    }

    #[inline(always)]
    unsafe fn copy(&self, number: u32) {
        let (row, positions, live) = self.place(number);
        let (mut start, mut is_picked) = ([self.rows.offsets(row, self.base)], [true]);
        // SAFETY: the launcher vouches for the lists, which have an entry for each position of their axes, and
        // for the elements that they name. Each quad has one thread.
        unsafe {
            self.lookups.follow(|lookup| lookup.positions([row]), &mut start, &mut is_picked);
            if !is_picked[0] {
                return;
            }
            let mut quad = Quad { at: [start[0]; QUAD], live };
            unroll!(i < 4, {
                quad.at[i] = self.line.advance(start[0], positions[i] as usize, positions[i] as usize);
            });
            self.line_lookups.follow(|_: &Lookup| positions, &mut quad.at, &mut quad.live);
            let bits = quad.load(self.access[0]);
            let bits = if self.change == Change::None { bits } else { self.convert(bits, row, positions) };
            quad.store(self.access[1], bits);
        }
    }
}

/// Copies every quad.
#[inline(always)]
pub unsafe fn elements(params: Params) {
    let grid = Group::grid();
    // SAFETY: the launcher vouches for the parameters.
    unsafe {
        let (mut number, count) = (grid.rank() as u32, if is_vetoed(params.veto) { 0 } else { params.quads });
        while number < count {
            params.copy(number);
            number = arch::opaque(number + grid.size() as u32);
        }
        params.bell.ring();
    }
}
