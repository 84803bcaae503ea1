//! Permutations through shared memory, with wide contiguous accesses on both sides.
//!
//! A tile is a box of elements that consists of long lines in the source, and of other long lines in the
//! destination. A block reads the source lines into shared memory and then assembles each 16-byte word
//! of the destination lines from units, the widest pieces that stay together. Tables, built once for each
//! block, say where each line and unit is, so one kernel serves every element size and axis order.
//!
//! All tiles are the same size: along an axis that they do not divide, the last steps back and overlaps
//! its neighbour, and both write the same bytes there.

use super::strided::Bell;
use crate::Group;
use crate::arch::{self, SharedBase, Word};
use crate::group::DEPTH;
use crate::index::{Axes, Axis, Divisor, Pair};
use crate::slot::{self, Ends, Lead, Run, Slot};

/// The most axes in a line, or across the lines, of one side of a tile.
pub const TILE_AXES: usize = 8;

/// An axis of which a tile holds a part.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Cut {
    /// The number of tiles along it, and its strides for each element.
    pub axis: Axis,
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
    /// Bytes from one to the next in shared memory, a multiple of 16.
    pub pitch: u32,
    /// Whether slots follow this side's 128-byte lines.
    pub lead: Lead,
    /// The byte offset in shared memory of a table with 16 bytes for each line.
    pub table: u32,
    /// Where each starts: `src` in this side's memory, and `dst` in the loaded tile.
    pub starts: Axes<TILE_AXES>,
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
    pub ends: Ends,
    /// Tiles in all.
    pub count: u32,
    /// Bytes in a unit: 1, 2, 4, 8 or 16.
    pub unit: u32,
    /// The offset in the loaded tile of the first destination line's first unit.
    pub origin: u32,
    /// The offset bits from here on, at least 7, choose the bank of each loaded word.
    pub swizzle: u32,
    /// The byte offset in shared memory of a `u16` for each unit of a padded destination line.
    pub unit_table: u32,
    /// The byte offset in shared memory of the assembled lines, or 0 if they are aligned and go straight out.
    pub assembled: u32,
    /// The fastest axes of the grid of tiles.
    pub cuts: [Cut; 2],
    /// Its other axes.
    pub others: Axes<16>,
    /// The source's lines.
    pub source: Lines,
    /// The destination's lines.
    pub target: Lines,
    /// Where each unit of a destination line is in the loaded tile, as `dst`.
    pub units: Axes<{ TILE_AXES + 1 }>,
}

/// One block's view of the work. Its methods rely on the launcher's promise, and on the host having
/// given each table and tile its own part of shared memory.
struct Tiler<'a> {
    params: &'a Params,
    shared: usize,
    base: SharedBase,
    block: Group,
}

impl Tiler<'_> {
    /// Spreads a column of the loaded tile over the banks, by moving words within each 128 bytes.
    #[inline(always)]
    fn swizzled(&self, offset: u32) -> u32 {
        offset ^ (offset >> (self.params.swizzle - 4)) & 0x70
    }

    /// Words in a destination line.
    #[inline(always)]
    fn words(&self) -> u32 {
        self.params.target.pitch / 16
    }

    #[inline(always)]
    unsafe fn list_lines(&self, lines: &Lines) {
        for line in self.block.share(lines.count.get() as usize) {
            let at = lines.starts.offsets(line as u32, Pair { src: 0, dst: self.params.origin as usize });
            let entry = Word { lo: at.src as u64, hi: at.dst as u64 };
            // SAFETY: the table has an entry for each line.
            unsafe { arch::store_word(self.shared + lines.table as usize + 16 * line, entry) };
        }
    }

    /// Each word's entries are in groups of four, and a group's words are adjacent, so that
    /// neighbouring threads read neighbouring banks.
    #[inline(always)]
    unsafe fn list_units(&self) {
        let Params { unit, target, units, unit_table, .. } = self.params;
        let log2_per_word = 4 - unit.trailing_zeros();
        for number in self.block.share((self.words() << log2_per_word) as usize) {
            let number = number as u32;
            let offset =
                if number * unit < target.bytes { units.offsets(number, Pair::default()).dst } else { 0 };
            let (word, within) = (number >> log2_per_word, number & ((1 << log2_per_word) - 1));
            let at = unit_table + (within / 4 * self.words() + word) * 8 + within % 4 * 2;
            // SAFETY: the table has 8 bytes for each group of each word.
            unsafe { ((self.shared + at as usize) as *mut u16).write(offset as u16) };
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

    /// The slots of some items of one side's lines. `run` makes a line's run from its offsets in that
    /// side's memory and among the lines in shared memory.
    #[inline(always)]
    unsafe fn slots(
        &self,
        lines: &Lines,
        items: [u32; DEPTH],
        run: impl Fn(usize, usize) -> Pair,
    ) -> [Slot; DEPTH] {
        let mut slots = [Slot::default(); DEPTH];
        unroll!(i < 4, {
            let (line, column) = lines.columns.split(items[i]);
            let live = line < lines.count.get();
            // SAFETY: the table has an entry for each line.
            let start = unsafe { self.base.load::<8>(lines.table + if live { 16 * line } else { 0 }) };
            let Pair { src, dst } = run(start as usize, (line * lines.pitch) as usize);
            let len = if live { lines.bytes } else { 0 };
            slots[i] = Run { src, dst, len }.slot(column, lines.lead);
        });
        slots
    }

    #[inline(always)]
    unsafe fn load(&self, corner: usize) {
        let lines = &self.params.source;
        for items in self.block.rounds(lines.count.get() * lines.columns.get()) {
            // SAFETY: the lines are the source's, and each is padded to whole words in shared memory.
            unsafe {
                let mut slots =
                    self.slots(lines, items, |start, dst| Pair { src: corner.wrapping_add(start), dst });
                unroll!(i < 4, {
                    slots[i].dst = self.shared.wrapping_add(self.swizzled(slots[i].dst as u32) as usize)
                });
                slot::transfer::<true>(self.params.ends, slots);
            }
        }
    }

    /// Word number `word` of the destination line whose first unit is at `line` in the loaded tile.
    #[inline(always)]
    unsafe fn word<const UNIT: usize>(&self, line: u32, word: u32) -> Word {
        let (mut entries, mut halves) = (0, [0u64; 2]);
        unroll!(i < 16, {
            if i * UNIT < 16 {
                if i.is_multiple_of(4) {
                    let group = self.params.unit_table + (i as u32 / 4 * self.words() + word) * 8;
                    // SAFETY: `list_units` wrote this group.
                    entries = unsafe { self.base.load::<8>(group) };
                }
                let at = self.swizzled(line.wrapping_add((entries >> (i % 4 * 16)) as u32) & 0xFFFF);
                // SAFETY: the tables lead to an aligned unit of the loaded tile.
                unsafe {
                    if UNIT == 16 {
                        return arch::load_word(self.shared + at as usize, 0..16);
                    }
                    halves[i * UNIT / 8] |= self.base.load::<UNIT>(at) << (i * UNIT % 8 * 8);
                }
            }
        });
        Word { lo: halves[0], hi: halves[1] }
    }

    /// A warp takes eight words of each of four lines, which lie in different banks.
    #[inline(always)]
    unsafe fn assemble<const UNIT: usize>(&self, corner: usize) {
        let Params { target, assembled, .. } = self.params;
        let (mut item, count) = (arch::thread_index(), ((self.words() + 7) & !7) * target.count.get());
        while item < count {
            let (group, line) = target.count.split(item / 8);
            let word = group * 8 + item % 8;
            item = arch::opaque(item + arch::block_threads());
            if word < self.words() {
                // SAFETY: the word is in a line, which is aligned whole words if it goes straight out.
                unsafe {
                    let entry = target.table + 16 * line;
                    let start = match assembled {
                        0 => corner.wrapping_add(self.base.load::<8>(entry) as usize),
                        _ => self.shared + (assembled + line * target.pitch) as usize,
                    };
                    let value = self.word::<UNIT>(self.base.load::<4>(entry + 8) as u32, word);
                    arch::store_word(start + 16 * word as usize, value);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn store(&self, corner: usize) {
        let (lines, assembled) = (&self.params.target, self.shared + self.params.assembled as usize);
        for items in self.block.rounds(lines.count.get() * lines.columns.get()) {
            // SAFETY: the lines are the destination's, and each is padded to whole words in shared memory.
            unsafe {
                let run = |start, line| Pair { src: assembled + line, dst: corner.wrapping_add(start) };
                slot::transfer::<false>(Ends::NONE, self.slots(lines, items, run));
            }
        }
    }
}

/// Copies every tile.
#[inline(always)]
pub unsafe fn tiles(params: Params) {
    let shared = arch::shared_memory() as usize;
    let tiler = Tiler { params: &params, shared, base: SharedBase::new(shared), block: Group::block() };
    // SAFETY: the launcher vouches for the parameters, and a barrier parts each writer of shared memory
    // from its readers.
    unsafe {
        tiler.list_lines(&params.source);
        tiler.list_lines(&params.target);
        tiler.list_units();
        let mut tile = arch::block_index();
        while tile < params.count {
            let corner = tiler.corner(tile);
            arch::sync_block();
            tiler.load(corner.src);
            arch::sync_block();
            match params.unit {
                16 => tiler.assemble::<16>(corner.dst),
                8 => tiler.assemble::<8>(corner.dst),
                4 => tiler.assemble::<4>(corner.dst),
                2 => tiler.assemble::<2>(corner.dst),
                _ => tiler.assemble::<1>(corner.dst),
            }
            if params.assembled != 0 {
                arch::sync_block();
                tiler.store(corner.dst);
            }
            tile += arch::grid_blocks();
        }
        params.bell.ring();
    }
}
