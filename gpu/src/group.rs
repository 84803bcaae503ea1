//! The set of threads that share one piece of work.

use crate::arch::{self, WARP};

/// Loads that each thread keeps in flight. Four words a thread let a few blocks fill the link.
pub(crate) const DEPTH: usize = 4;

/// The threads that share one piece of work, as seen by one of them.
#[derive(Clone, Copy, Debug)]
pub struct Group {
    rank: usize,
    size: usize,
    index: usize,
    count: usize,
}

impl Group {
    /// This thread alone.
    #[inline(always)]
    pub fn thread() -> Self {
        let grid = Self::grid();
        Self { rank: 0, size: 1, index: grid.rank, count: grid.size }
    }

    /// This thread's warp, which is short if it is the last of an irregular block.
    #[inline(always)]
    pub fn warp() -> Self {
        let (block, warp) = (Self::block(), WARP as usize);
        let (rank, warps) = (block.rank % warp, block.size.div_ceil(warp));
        Self {
            rank,
            size: warp.min(block.size - (block.rank - rank)),
            index: block.index * warps + block.rank / warp,
            count: block.count * warps,
        }
    }

    /// This thread's block.
    #[inline(always)]
    pub fn block() -> Self {
        Self {
            rank: arch::thread_index() as usize,
            size: arch::block_threads() as usize,
            index: arch::block_index() as usize,
            count: arch::grid_blocks() as usize,
        }
    }

    /// Every thread of the launch.
    #[inline(always)]
    pub fn grid() -> Self {
        let block = Self::block();
        Self {
            rank: block.index * block.size + block.rank,
            size: block.count * block.size,
            index: 0,
            count: 1,
        }
    }

    /// The same threads, numbered round from one of them.
    #[inline(always)]
    pub(crate) fn starting_at(self, first: usize) -> Self {
        Self {
            rank: if self.rank >= first { self.rank - first } else { self.rank + self.size - first },
            ..self
        }
    }

    /// This group's number among the launch's groups of its kind.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.index
    }

    /// How many groups of this kind the launch has.
    #[inline(always)]
    pub fn count(self) -> usize {
        self.count
    }

    /// This group's part of `0..len`, when every group of its kind takes one. Parts start at multiples of
    /// `unit`, which is not 0.
    #[inline(always)]
    pub fn part(self, len: usize, unit: usize) -> core::ops::Range<usize> {
        let each = len.div_ceil(self.count.max(1)).next_multiple_of(unit);
        len.min(self.index * each)..len.min((self.index + 1) * each)
    }

    /// This thread's number in the group.
    #[inline(always)]
    pub fn rank(self) -> usize {
        self.rank
    }

    /// Threads in the group.
    #[inline(always)]
    pub fn size(self) -> usize {
        self.size
    }

    /// This thread's part of `0..count`. Neighbouring threads get neighbouring numbers.
    #[inline(always)]
    pub fn share(self, count: usize) -> impl Iterator<Item = usize> {
        let mut next = self.rank;
        core::iter::from_fn(move || {
            let current = next;
            next += self.size;
            (current < count).then_some(current)
        })
    }

    /// This thread's part of `0..count`, for a count below 2^31, [`DEPTH`] numbers at a time. All but
    /// the first of a round may be past the end. A warp's round is one unbroken stretch.
    #[inline(always)]
    pub(crate) fn rounds(self, count: u32) -> impl Iterator<Item = [u32; DEPTH]> {
        let whole_warps = self.size.is_multiple_of(WARP as usize);
        let (lane, lanes) = if whole_warps { (self.rank % WARP as usize, WARP) } else { (0, 1) };
        let mut next = ((self.rank - lane) * DEPTH + lane).min(1 << 31) as u32;
        let step = (self.size * DEPTH).min(1 << 31) as u32;
        core::iter::from_fn(move || {
            let at = arch::opaque(next);
            next = at.wrapping_add(step);
            (at < count).then(|| [at, at + lanes, at + 2 * lanes, at + 3 * lanes])
        })
    }
}
