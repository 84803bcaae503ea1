//! Permutations through shared memory, with aligned 16-byte accesses on both sides.
//!
//! A tile is a box of elements that consists of long lines in the source, and of other long lines in the
//! destination. A block copies the source lines into shared memory, where every byte keeps its address
//! modulo 16, and then assembles each word of the destination lines from units, the widest pieces that
//! stay together. Tables, built once for each block, say where each line and unit is, so one kernel
//! serves every element size, alignment and axis order.
//!
//! All tiles are the same size: along an axis that they do not divide, the last steps back and overlaps
//! its neighbour, and both write the same bytes there.

use super::strided::Bell;
use crate::arch::{self, SharedBase, Word};
use crate::group::DEPTH;
use crate::group::Group;
use crate::index::{Dimension, Dimensions, Divisor, Pair, log2};
use crate::slot::{self, EdgeWords, Lead, Run, Slot};

/// The most axes of a tile.
pub const TILE_AXES: usize = 8;
/// Entries of the unit table beyond one period, so that a word's entries are adjacent.
pub const UNIT_MARGIN: u32 = 16;

/// The [`swizzle`](Params::swizzle) that moves nothing.
pub const NO_SWIZZLE: u32 = 31;

/// An axis of which a tile holds a part.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Cut {
    /// The number of tiles along it, and its strides for each element.
    pub axis: Dimension,
    /// Elements in a tile.
    pub step: u32,
    /// Where the last tile starts.
    pub last: u32,
}

/// One side's lines.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Lines {
    /// Lines in a tile.
    pub count: Divisor,
    /// Slots to visit in each.
    pub columns: Divisor,
    /// Bytes in each.
    pub bytes: u32,
    /// Whether slots follow this side's 128-byte lines.
    pub lead: Lead,
    /// The byte offset in shared memory of a table with 16 bytes for each line.
    pub table: u32,
    /// Where each starts: `src` in this side's memory, and `dst` in the loaded tile.
    pub starts: Dimensions<TILE_AXES>,
}

/// The parameters of [`tiles`]. Shared memory starts with the loaded tile.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// Rung at the end.
    pub bell: Bell,
    /// The lowest address of the first tile's first line on each side.
    pub base: Pair,
    /// The ends of the source.
    pub ends: EdgeWords,
    /// Tiles in all.
    pub count: u32,
    /// Bytes in a unit: 1, 2, 4, 8 or 16. It divides every address.
    pub unit: u32,
    /// The offset in the loaded tile of the first destination line's first unit.
    pub origin: u32,
    /// The offset bits from here on, at least 7, choose the bank of each loaded word. Or [`NO_SWIZZLE`].
    pub swizzle: u32,
    /// The banks from one quarter of a destination word to the next, or 0 if they are not to be spread.
    pub quarter_step: u32,
    /// The offset of the loaded tile's last unit.
    pub last_unit: u32,
    /// The byte offset in shared memory of an `i32` for each unit of `period`, and of the margin.
    pub unit_table: u32,
    /// The units in one step of a destination line's slowest axis, and that step in the loaded tile as `dst`.
    pub period: Dimension,
    /// 1 if destination lines may start or end inside a word, and otherwise 0.
    pub ragged: u32,
    /// If tiles overlap along the first cut, which continues destination lines, by at least this mask of
    /// address bits, each leaves the ragged part of an end to its neighbour. Otherwise 0.
    pub seam: u32,
    /// The fastest axes of the grid of tiles.
    pub cuts: [Cut; 2],
    /// Its other axes.
    pub others: Dimensions<16>,
    /// The source's lines.
    pub source: Lines,
    /// The destination's lines.
    pub target: Lines,
    /// Where each unit of a period is in the loaded tile, as `dst`.
    pub units: Dimensions<TILE_AXES>,
}

/// One block's view of the work. Its methods rely on the launcher's promise, and on the host having
/// given the tile and each table its own part of shared memory.
struct Tiler<'a> {
    params: &'a Params,
    shared: usize,
    base: SharedBase,
}

/// Calls `each` with this thread's part of `0..count`.
#[inline(always)]
fn for_each(count: u32, each: impl Fn(u32)) {
    let mut item = arch::thread_index();
    while item < count {
        each(item);
        item = arch::opaque(item + arch::block_threads());
    }
}

impl Tiler<'_> {
    /// Spreads a column of the loaded tile over the banks, by moving words within each 128 bytes.
    #[inline(always)]
    fn swizzled(&self, offset: u32) -> u32 {
        offset ^ (offset >> (self.params.swizzle - 4)) & 0x70
    }

    #[inline(always)]
    unsafe fn list_lines(&self, lines: &Lines, origin: u32) {
        for line in Group::block().share(lines.count.get() as usize) {
            let at = lines.starts.offsets(line as u32, Pair { src: 0, dst: origin as usize });
            // SAFETY: the table has an entry for each line.
            unsafe {
                arch::store_word(
                    self.shared + lines.table as usize + 16 * line,
                    Word { lo: at.src as u64, hi: at.dst as u64 },
                )
            };
        }
    }

    #[inline(always)]
    unsafe fn list_units(&self) {
        let Params { units, unit_table, period, .. } = self.params;
        for entry in Group::block().share((period.extent.get() + UNIT_MARGIN) as usize) {
            let (steps, number) = period.extent.split(entry as u32);
            let offset = units.offsets(number, period.advance(Pair::default(), 0, steps as usize)).dst;
            // SAFETY: the table has an entry for each unit of the period and the margin.
            unsafe { ((self.shared + *unit_table as usize) as *mut u32).add(entry).write(offset as u32) };
        }
    }

    #[inline(always)]
    fn corner(&self, tile: u32) -> Pair {
        let (mut at, mut rest) = (self.params.base, tile);
        unroll!(i in [0 1], {
            let cut = self.params.cuts[i];
            let (next, number) = cut.axis.extent.split(rest);
            let start = (number * cut.step).min(cut.last) as usize;
            (at, rest) = (cut.axis.advance(at, start, start), next);
        });
        self.params.others.offsets(rest, at)
    }

    /// A line's address in its side's memory, and its offset in the loaded tile.
    #[inline(always)]
    unsafe fn line(&self, lines: &Lines, line: u32, corner: usize, skew: u32) -> (usize, u32) {
        let entry = lines.table + 16 * line;
        // SAFETY: the table has an entry for each line.
        unsafe {
            (
                corner.wrapping_add(self.base.load::<8>(entry) as usize),
                self.base.load::<4>(entry + 8) as u32 + skew,
            )
        }
    }

    #[inline(always)]
    unsafe fn load(&self, corner: usize) {
        let lines = &self.params.source;
        for items in Group::block().rounds(lines.count.get() * lines.columns.get()) {
            let mut slots = [Slot::default(); DEPTH];
            unroll!(i < 4, {
                let (line, column) = lines.columns.split(items[i]);
                let live = line < lines.count.get();
                // SAFETY: the line is in the table.
                let (src, dst) =
                    unsafe { self.line(lines, if live { line } else { 0 }, corner, corner as u32 % 16) };
                let slot = Run { src, dst: dst as usize, len: if live { lines.bytes } else { 0 } }
                    .slot(column, lines.lead);
                // The source is aligned already; saying so removes the realigning code.
                slots[i] = Slot {
                    src: slot.src & !15,
                    dst: self.shared.wrapping_add(self.swizzled(slot.dst as u32) as usize),
                    ..slot
                };
            });
            // SAFETY: the lines are the source's, and no two share a word of shared memory.
            unsafe { slot::transfer::<true>(self.params.ends, slots) };
        }
    }

    /// The word whose unit number `i` is at `offset(i)` in the loaded tile, before that is swizzled.
    #[inline(always)]
    unsafe fn gather<const UNIT: usize, const WHOLE: bool>(&self, offset: impl Fn(u32) -> u32) -> Word {
        // SAFETY: the caller vouches that each offset is an aligned unit of the loaded tile.
        unsafe {
            // With narrow units, swizzling would be half of the work.
            if WHOLE && UNIT < 4 && self.params.swizzle == NO_SWIZZLE {
                // Eight neighbouring words lie in eight different banks. Each eight of a warp start with another
                // quarter of their words, to find the three banks between those.
                let quarter = 4 / UNIT as u32;
                let turn = (arch::thread_index() / 8)
                    .wrapping_sub(offset(0) / 4)
                    .wrapping_mul(self.params.quarter_step)
                    % 4;
                let turned = self.assemble::<UNIT>(
                    #[inline(always)]
                    |i| offset((i / quarter + turn) % 4 * quarter + i % quarter),
                );
                let [a, b, c, d] = turned.quarters();
                let [a, b, c, d] = if turn & 1 != 0 { [d, a, b, c] } else { [a, b, c, d] };
                return Word::from_quarters(if turn & 2 != 0 { [c, d, a, b] } else { [a, b, c, d] });
            }
            self.assemble::<UNIT>(
                #[inline(always)]
                |i| self.swizzled(offset(i)),
            )
        }
    }

    /// The word whose unit number `i` is at `offset(i)` in shared memory.
    #[inline(always)]
    unsafe fn assemble<const UNIT: usize>(&self, offset: impl Fn(u32) -> u32) -> Word {
        let mut parts = [0u32; 4];
        // SAFETY: the caller vouches that each offset is an aligned unit of the loaded tile.
        unsafe {
            match UNIT {
                16 => return arch::load_word(self.shared + offset(0) as usize, 0..16),
                8 => {
                    return Word { lo: self.base.load::<8>(offset(0)), hi: self.base.load::<8>(offset(1)) };
                }
                _ => {}
            }
            unroll!(i < 16, {
                if i * UNIT < 16 {
                    parts[i * UNIT / 4] |=
                        (self.base.load::<UNIT>(offset(i as u32)) as u32) << (i * UNIT % 4 * 8);
                }
            });
        }
        Word::from_quarters(parts)
    }

    /// The word that starts `at` bytes into the destination line whose first unit is at `line`. Only a
    /// word that is `WHOLE` lies entirely inside the line.
    #[inline(always)]
    unsafe fn word<const UNIT: usize, const WHOLE: bool>(&self, line: u32, at: i32) -> Word {
        let Params { unit_table, period, last_unit, .. } = self.params;
        if WHOLE && period.extent.get() == 1 {
            // The usual line, along one axis, needs no table.
            let (first, stride) = (at as u32 / UNIT as u32, period.dst as u32);
            // SAFETY: the units are inside the line.
            return unsafe {
                self.gather::<UNIT, WHOLE>(|i| line.wrapping_add((first + i).wrapping_mul(stride)))
            };
        }
        // Whole periods are added to keep the dividend positive, and taken off again.
        let bias = if WHOLE { 0 } else { UNIT_MARGIN };
        let (steps, first) =
            period.extent.split((bias * period.extent.get()).wrapping_add_signed(at >> log2(UNIT)));
        let start = line.wrapping_add(steps.wrapping_sub(bias).wrapping_mul(period.dst as u32));
        let (fastest, last) = (self.params.units.axes[0], 16 / UNIT as u32 - 1);
        if WHOLE && UNIT < 4 && fastest.extent.get() >= last {
            // The word leaves the line's fastest axis at most once, so its two ends tell where all its units are.
            let (before, stride) = (fastest.extent.get() - fastest.extent.split(first).1, fastest.dst as u32);
            // SAFETY: both entries are in the table, and the units inside the line.
            return unsafe {
                let at =
                    |i: u32| start.wrapping_add(self.base.load::<4>(unit_table + 4 * (first + i)) as u32);
                let (early, late) = (at(0), at(last).wrapping_sub(last.wrapping_mul(stride)));
                self.gather::<UNIT, WHOLE>(|i| {
                    (if i < before { early } else { late }).wrapping_add(i.wrapping_mul(stride))
                })
            };
        }
        // SAFETY: the entries are in the table, and units outside the line are kept inside the tile.
        unsafe {
            self.gather::<UNIT, WHOLE>(|i| {
                let offset = start.wrapping_add(self.base.load::<4>(unit_table + 4 * (first + i)) as u32);
                if WHOLE { offset } else { offset.min(*last_unit) }
            })
        }
    }

    #[inline(always)]
    unsafe fn store<const UNIT: usize>(&self, corner: Pair, tile: u32) {
        let (lines, skew) = (&self.params.target, corner.src as u32 % 16);
        let along = self.params.cuts[0].axis.extent;
        let seam = |inner: bool| if inner { self.params.seam } else { 0 };
        let (head, tail) = (seam(along.split(tile).1 != 0), seam(along.split(tile).1 + 1 != along.get()));
        // A warp takes eight words of each of four lines, which lie in different banks.
        for_each(
            ((lines.columns.get() + 7) & !7) * lines.count.get(),
            #[inline(always)]
            |item| {
                let (group, line) = lines.count.split(item / 8);
                // SAFETY: the line is in the table, and the word inside the line.
                unsafe {
                    let (dst, line) = self.line(lines, line, corner.dst, skew);
                    let at = Run { src: dst, dst, len: lines.bytes }.start(group * 8 + item % 8, lines.lead);
                    let (first, end) = (
                        (dst as u32).wrapping_neg() & head,
                        lines.bytes - ((dst as u32).wrapping_add(lines.bytes) & tail),
                    );
                    if at >= first as i32 && at + 16 <= end as i32 {
                        arch::store_word(dst + at as usize, self.word::<UNIT, true>(line, at));
                    }
                }
            },
        );
        // Partial words cost several times as much, so they get warps of their own.
        for_each(
            if UNIT < 16 && head & tail == 0 { self.params.ragged * 2 * lines.count.get() } else { 0 },
            #[inline(always)]
            |item| {
                // SAFETY: the line is in the table, and the slot's bytes inside the line.
                unsafe {
                    let (dst, line) = self.line(lines, item / 2, corner.dst, skew);
                    let run = Run { src: dst, dst, len: lines.bytes };
                    let column = if item % 2 == 0 { 0 } else { run.columns(Lead::Neither).max(2) - 1 };
                    let Slot { dst, from, to, .. } = run.slot(column, Lead::Neither);
                    if from < to && to - from < 16 && (if item % 2 == 0 { head } else { tail }) == 0 {
                        slot::store_part(
                            dst,
                            from,
                            to,
                            self.word::<UNIT, false>(line, run.start(column, Lead::Neither)),
                        );
                    }
                }
            },
        );
    }
}

/// Copies every tile.
#[inline(always)]
pub unsafe fn tiles(params: Params) {
    let shared = arch::shared_memory() as usize;
    let tiler = Tiler { params: &params, shared, base: SharedBase::new(shared) };
    // SAFETY: the launcher vouches for the parameters, and a barrier parts each writer of shared memory
    // from its readers.
    unsafe {
        tiler.list_lines(&params.source, 0);
        tiler.list_lines(&params.target, params.origin);
        tiler.list_units();
        let mut tile = arch::block_index();
        while tile < params.count {
            let corner = tiler.corner(tile);
            arch::sync_block();
            tiler.load(corner.src);
            arch::sync_block();
            match params.unit {
                16 => tiler.store::<16>(corner, tile),
                8 => tiler.store::<8>(corner, tile),
                4 => tiler.store::<4>(corner, tile),
                2 => tiler.store::<2>(corner, tile),
                _ => tiler.store::<1>(corner, tile),
            }
            tile += arch::grid_blocks();
        }
        params.bell.ring();
    }
}
