//! The general strided copy: runs of contiguous bytes along any number of axes.
//!
//! Each run is cut into columns, and consecutive threads take consecutive columns. A column is either one
//! word of the width that every address allows, or a realigning slot. Any axis may take its rows
//! from index lists.

use crate::arch::{self, Word};
use crate::group::DEPTH;
use crate::group::Group;
use crate::index::{Dimension, Dimensions, Divisor, Pair, log2};
use crate::picks::Lookups;
use crate::slot::{self, LINE, Run, Slot};
pub use crate::slot::{EdgeWords, Lead};

/// The most bytes in one walk, which keeps its item numbers below 2^31.
pub const MAX_BYTES: usize = 1 << 30;
/// Items that one thread moves in a round.
pub const ITEMS_PER_THREAD: usize = DEPTH;

/// A strided copy of at most [`MAX_BYTES`], with up to `N` axes inside the outermost, and `L` index lists.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Walk<const N: usize, const L: usize> {
    base: Pair,
    run: u32,
    /// Bytes in a column, or 0 for slots.
    width: u32,
    items: u32,
    /// Idle items at the start, which put each warp's first word on a line of a contiguous host side.
    skew: u32,
    lead: Lead,
    columns: Divisor,
    ends: EdgeWords,
    outer: Dimension,
    lookups: Lookups<L>,
    inner: Dimensions<N>,
}

/// For each of some items its run's addresses, its column, and whether it is to be copied.
type Located = ([Pair; DEPTH], [u32; DEPTH], [bool; DEPTH]);

/// How a run is cut into columns.
#[derive(Clone, Copy, Debug)]
pub struct Columns {
    /// Bytes in a column, or 0 for slots.
    pub width: usize,
    /// Columns in a run.
    pub count: usize,
    /// The side whose lines slots follow.
    pub lead: Lead,
}

/// The largest power of two, up to 16, that divides `bits`.
#[inline(always)]
pub fn alignment(bits: usize) -> usize {
    1 << log2(bits | 16)
}

impl Columns {
    /// Slots for runs of `run` bytes. `bits` is the OR of each side's address and strides.
    #[inline(always)]
    pub fn slots(run: usize, bits: Pair, lead: Lead) -> Self {
        let host_bits = if lead == Lead::Source { bits.src } else { bits.dst };
        let reach = 16 - alignment(bits.dst) + run;
        if lead != Lead::Neither && run > LINE && (host_bits | run) & (LINE - 1) != 0 {
            Self { width: 0, count: (LINE - 16 + reach).div_ceil(LINE) * (LINE / 16), lead }
        } else {
            Self { width: 0, count: reach.div_ceil(16), lead: Lead::Neither }
        }
    }

    /// Slots or words, whichever suits such runs.
    #[inline(always)]
    pub fn choose(run: usize, bits: Pair, lead: Lead) -> Self {
        let (slots, width) = (Self::slots(run, bits, lead), alignment(bits.src | bits.dst | run));
        // A slot costs several times a word's instructions, so it must replace several words.
        if slots.lead == Lead::Neither && (width == 16 || run < 16 * width) {
            return Self { width, count: run >> log2(width), lead };
        }
        slots
    }
}

impl<const N: usize, const L: usize> Walk<N, L> {
    /// Describes a copy of `run` contiguous bytes at each point of the axes. With `lookups`, it needs
    /// [`reaching`](Self::reaching) too.
    #[inline(always)]
    pub fn new(
        src: usize,
        dst: usize,
        run: usize,
        inner: Dimensions<N>,
        outer: Dimension,
        lookups: Lookups<L>,
        lead: Lead,
    ) -> Self {
        let listed = lookups.bits();
        let mut bits =
            Pair { src: src | outer.src as usize | listed.src, dst: dst | outer.dst as usize | listed.dst };
        let mut reach = along((src, src + run), outer);
        let mut runs = outer.extent.get();
        unroll!(a < 16, {
            if a < N && (a as u32) < inner.rank {
                let axis = inner.axes[a];
                bits = Pair { src: bits.src | axis.src as usize, dst: bits.dst | axis.dst as usize };
                reach = along(reach, axis);
                runs *= axis.extent.get();
            }
        });
        let columns = Columns::choose(run, bits, lead);
        let skew = match (columns.width, columns.lead) {
            (0, _) | (_, Lead::Neither) => 0,
            (width, lead) => ((if lead == Lead::Source { src } else { dst } % LINE) >> log2(width)) as u32,
        };
        Self {
            base: Pair { src, dst },
            run: run as u32,
            width: columns.width as u32,
            items: skew + runs * columns.count as u32,
            skew,
            lead: columns.lead,
            columns: Divisor::new(columns.count as u32),
            ends: EdgeWords::new(reach.0, reach.1),
            outer,
            lookups,
            inner,
        }
    }

    /// The same walk, given the ends of the whole table that the source picks from.
    #[inline(always)]
    pub fn reaching(self, ends: EdgeWords) -> Self {
        Self { ends, ..self }
    }

    /// Columns in the whole walk.
    #[inline(always)]
    pub fn items(&self) -> u32 {
        self.items
    }

    /// Bytes in a column, or 0 for slots.
    #[inline(always)]
    pub fn width(&self) -> usize {
        self.width as usize
    }

    /// Finds some items. The caller vouches for the lists. See [`Lookups::follow`] for `IN_MEMORY`.
    #[inline(always)]
    pub(crate) unsafe fn locate<const IN_MEMORY: bool>(&self, items: [u32; DEPTH]) -> Located {
        let (mut at, mut columns, mut live) = ([self.base; DEPTH], [0; DEPTH], [false; DEPTH]);
        let mut rest = [0; DEPTH];
        unroll!(i < 4, {
            live[i] = items[i] >= self.skew && items[i] < self.items;
            (rest[i], columns[i]) = self.columns.split(if live[i] { items[i] - self.skew } else { 0 });
        });
        let runs = rest;
        // SAFETY: the caller vouches for the lists, and each run is one of the walk's.
        unsafe {
            self.lookups.follow::<IN_MEMORY, DEPTH>(
                #[inline(always)]
                |lookup| lookup.positions(runs),
                &mut at,
                &mut live,
            )
        };
        self.inner.locate(&mut rest, &mut at);
        unroll!(i < 4, { at[i] = self.outer.advance(at[i], rest[i] as usize, rest[i] as usize) });
        (at, columns, live)
    }

    /// Copies some items of a walk in words.
    #[inline(always)]
    pub(crate) unsafe fn words(&self, (mut at, columns, live): Located) {
        unroll!(i < 4, {
            let offset = (columns[i] * self.width) as usize;
            at[i] = Pair { src: at[i].src.wrapping_add(offset), dst: at[i].dst.wrapping_add(offset) };
        });
        macro_rules! each {
            ($zero:expr, $load:expr, $store:expr) => {{
                let mut values = [$zero; DEPTH];
                unroll!(i < 4, {
                    if live[i] {
                        values[i] = $load(at[i].src)
                    }
                });
                unroll!(i < 4, {
                    if live[i] {
                        $store(at[i].dst, values[i])
                    }
                });
            }};
            ($ty:ty) => {
                each!(0, |at| (at as *const $ty).read(), |at, value| (at as *mut $ty).write(value))
            };
        }
        // SAFETY: a live item is a column of the walk, which the caller vouches for; `width` divides
        // every address; and each item has one thread.
        unsafe {
            match self.width {
                16 => each!(Word::default(), |at| arch::load_word(at, 0..16), arch::store_word),
                8 => each!(u64),
                4 => each!(u32),
                2 => each!(u16),
                _ => each!(u8),
            }
        }
    }

    /// Copies some items of a walk in slots.
    #[inline(always)]
    pub(crate) unsafe fn slots(&self, (at, columns, live): Located) {
        let mut slots = [Slot::default(); DEPTH];
        unroll!(i < 4, {
            let run = Run { src: at[i].src, dst: at[i].dst, len: if live[i] { self.run } else { 0 } };
            slots[i] = run.slot(columns[i], self.lead);
        });
        // SAFETY: the slots lie in the walk's runs, and those between `ends`.
        unsafe { slot::transfer::<false>(self.ends, slots) };
    }

    /// Copies some items, of either kind.
    #[inline(always)]
    pub(crate) unsafe fn either<const IN_MEMORY: bool>(&self, items: [u32; DEPTH]) {
        // SAFETY: the caller vouches for the walk.
        unsafe {
            let located = self.locate::<IN_MEMORY>(items);
            if self.width == 0 { self.slots(located) } else { self.words(located) }
        }
    }

    /// Makes the whole copy. The caller vouches for every address that the walk names.
    #[inline(always)]
    pub(crate) unsafe fn copy(&self, group: Group) {
        for items in group.rounds(self.items()) {
            // SAFETY: the caller vouches for the walk's addresses, and `rounds` gives each item one thread.
            unsafe { self.either::<false>(items) };
        }
    }
}

/// The source's reach, from its start to its end, when it is repeated along `axis`.
#[inline(always)]
fn along(reach: (usize, usize), axis: Dimension) -> (usize, usize) {
    repeated(reach, axis.extent.get() as usize, axis.src)
}

/// A reach, when it is repeated `extent` times, `stride` bytes apart.
#[inline(always)]
pub(crate) fn repeated((start, end): (usize, usize), extent: usize, stride: isize) -> (usize, usize) {
    let span = (extent as isize - 1).wrapping_mul(stride);
    (start.wrapping_add_signed(span.min(0)), end.wrapping_add_signed(span.max(0)))
}
