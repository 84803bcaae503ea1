//! Copies that handle each element by itself: conversions, and picks along the fastest axis.
//!
//! The copy is rows of one *line* each. A thread takes a *quad*, four elements in a row of the line. It finds
//! the row once for all four, and moves them in one access on a side where they are adjacent and aligned. Types
//! are chosen at run time, by branches that every thread takes alike, so one kernel serves every pair.

use super::strided::{Bell, is_vetoed};
use crate::arch::{self, Word};
use crate::convert::Dtype;
use crate::group::Group;
use crate::index::{Dimension, Dimensions, Divisor, Pair};
use crate::picks::{Address, Lookups};
use crate::rows::Rows;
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
    /// The same if a whole quad is one aligned access, of at most 16 bytes, and otherwise 0.
    pub packed_size: u32,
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
    /// Items in all, fewer than 2^31. An item is the same quad of `repeats` rows. Some lie past their line's end.
    pub items: u32,
    /// See `items`. The lists along the line are read once for all those rows.
    pub repeats: u32,
    /// Rows in all.
    pub row_count: u32,
    /// Items are numbered along `near` of a line's, then along `across` rows, then along `far` such groups of a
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
    pub table_step: i32,
    /// The line.
    pub line: Dimension,
    /// The lists that pick along the line.
    pub line_lookups: Lookups<2>,
    /// The rows, along the other axes.
    pub rows: Rows,
    /// Those axes, with the table's strides as `src`.
    pub table_rows: Dimensions<16>,
}

/// One quad's addresses, and which of its elements are copied.
#[derive(Clone, Copy)]
struct Quad {
    at: [Pair; QUAD],
    live: [bool; QUAD],
}

/// The bits of a quad's elements, in halves, so that all but the widest take one register each.
#[derive(Clone, Copy, Default)]
struct Bits {
    low: [u32; QUAD],
    high: [u32; QUAD],
}

impl Bits {
    #[inline(always)]
    fn get(&self, i: usize) -> u64 {
        u64::from(self.high[i]) << 32 | u64::from(self.low[i])
    }

    #[inline(always)]
    fn set(&mut self, i: usize, bits: u64) {
        (self.low[i], self.high[i]) = (bits as u32, (bits >> 32) as u32);
    }
}

impl Quad {
    /// The elements' size if the quad is one access, and otherwise 0.
    #[inline(always)]
    fn packed_size(&self, access: Access) -> u32 {
        if self.live[0] & self.live[1] & self.live[2] & self.live[3] { access.packed_size } else { 0 }
    }

    /// The caller vouches for the live elements of the source.
    #[inline(always)]
    unsafe fn load(&self, access: Access) -> Bits {
        let (first, mut bits) = (self.at[0].src, Bits::default());
        // SAFETY: each access is of live elements, and aligned as `Access` says.
        unsafe {
            match self.packed_size(access) {
                0 => with_bits!(access.size, Element => unroll!(i < 4, {
                    if self.live[i] {
                        bits.set(i, (self.at[i].src as *const Element).read() as _);
                    }
                })),
                1 => {
                    let all = (first as *const u32).read();
                    unroll!(i < 4, { bits.low[i] = all >> (8 * i) & 0xFF });
                }
                2 => {
                    let all = (first as *const u64).read();
                    unroll!(i < 4, { bits.low[i] = (all >> (16 * i)) as u32 & 0xFFFF });
                }
                _ => bits.low = arch::load_word(first, 0..16).quarters(),
            }
        }
        bits
    }

    /// The caller vouches for the live elements of the destination. No value has more bytes than an element.
    #[inline(always)]
    unsafe fn store(&self, access: Access, bits: Bits) {
        let (first, [a, b, c, d]) = (self.at[0].dst, bits.low);
        // SAFETY: each access is of live elements, and aligned as `Access` says.
        unsafe {
            match self.packed_size(access) {
                0 => with_bits!(access.size, Element => unroll!(i < 4, {
                    if self.live[i] {
                        (self.at[i].dst as *mut Element).write(bits.get(i) as _);
                    }
                })),
                1 => (first as *mut u32).write(a | b << 8 | c << 16 | d << 24),
                2 => (first as *mut u64).write(u64::from(a | b << 16) | u64::from(c | d << 16) << 32),
                _ => arch::store_word(first, Word::from_quarters(bits.low)),
            }
        }
    }
}

impl Params {
    /// An item's number among the rows', and its first element's position in the line.
    #[inline(always)]
    fn place(&self, number: u32) -> (u32, u32) {
        let (mut row, mut column) = self.near.split(number);
        if self.far.get() > 1 {
            let (rest, step) = self.across.split(row);
            let (rest, group) = self.far.split(rest);
            (row, column) = (rest * self.across.get() + step, column + group * self.near.get());
        }
        (row, QUAD as u32 * column)
    }

    /// The positions of a quad's elements. Those past the line's end repeat the last.
    #[inline(always)]
    fn positions(&self, first: u32) -> [u32; QUAD] {
        let last = self.line.extent.get() - 1;
        [first.min(last), (first + 1).min(last), (first + 2).min(last), (first + 3).min(last)]
    }

    #[inline(always)]
    unsafe fn convert(&self, mut bits: Bits, row: u32, first: u32) -> Bits {
        let ([from, to], mut values) = (self.access, [0.0; QUAD]);
        let will_narrow = self.change == Change::Convert && to.dtype != Dtype::F32;
        with_dtype!(any from.dtype, FROM => unroll!(i < 4, { values[i] = FROM.decode(bits.get(i), will_narrow) }));
        if self.change != Change::Convert {
            let mut factors = [(self.factors[0], self.factors[1]); QUAD];
            if self.change == Change::ScaleEach {
                let start = self.table_rows.offsets(row, Pair { src: self.table, dst: 0 }).src;
                unroll!(i < 4, {
                    let at = start
                        .wrapping_add_signed(self.positions(first)[i] as isize * self.table_step as isize);
                    // SAFETY: the launcher's table has an aligned pair for each element.
                    let pair = unsafe { (at as *const u64).read() };
                    factors[i] = (f32::from_bits(pair as u32), f32::from_bits((pair >> 32) as u32));
                });
            }
            unroll!(i < 4, { values[i] = arch::fma_f32(values[i], factors[i].0, factors[i].1) });
        }
        with_dtype!(real to.dtype, TO => unroll!(i < 4, { bits.set(i, TO.encode(values[i])) }));
        bits
    }

    /// Copies one row's quad, given its elements' offsets in the row.
    #[inline(always)]
    unsafe fn copy_in_row(&self, row: u32, first: u32, mut quad: Quad) {
        // SAFETY: the launcher vouches for the lists, which have an entry for each position of their axes, and
        // for the elements that they name. Each quad has one thread.
        unsafe {
            let Some(start) = self.rows.locate(row) else { return };
            unroll!(i < 4, {
                let Pair { src, dst } = quad.at[i];
                quad.at[i] = Pair { src: src.wrapping_add(start.src), dst: dst.wrapping_add(start.dst) };
            });
            let bits = quad.load(self.access[0]);
            quad.store(
                self.access[1],
                if self.change == Change::None { bits } else { self.convert(bits, row, first) },
            );
        }
    }

    #[inline(always)]
    unsafe fn copy(&self, item: u32) {
        let (rows, first) = self.place(item);
        let at = self.line.advance(Pair::default(), first as usize, first as usize);
        let mut quad = Quad { at: [at; QUAD], live: [false; QUAD] };
        unroll!(i < 4, {
            (quad.at[i], quad.live[i]) =
                (self.line.advance(at, i, i), first + (i as u32) < self.line.extent.get());
        });
        let (mut row, end) = (rows * self.repeats, ((rows + 1) * self.repeats).min(self.row_count));
        // SAFETY: the launcher vouches for the lists and the rows.
        unsafe {
            self.line_lookups.follow::<false, QUAD>(
                #[inline(always)]
                |_| self.positions(first),
                &mut quad.at,
                &mut quad.live,
            );
            while row < end {
                arch::keep_rolled();
                self.copy_in_row(row, first, quad);
                row = arch::opaque(row + 1);
            }
        }
    }
}

/// Copies every quad.
#[inline(always)]
pub unsafe fn elements(params: Params) {
    let grid = Group::grid();
    // SAFETY: the launcher vouches for the parameters.
    unsafe {
        let (mut number, count) = (grid.rank() as u32, if is_vetoed(params.veto) { 0 } else { params.items });
        while number < count {
            params.copy(number);
            number = arch::opaque(number + grid.size() as u32);
        }
        params.bell.ring();
    }
}
