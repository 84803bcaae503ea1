//! The set of threads that share one piece of work.

use crate::arch::{self, WARP};

/// Loads that each thread keeps in flight. Four words a thread let a few blocks fill the link.
pub(crate) const DEPTH: usize = 4;

/// The threads that share one piece of work, as seen by one of them.
#[derive(Clone, Copy, Debug)]
pub struct Group {
    rank: usize,
    size: usize,
}

impl Group {
    #[inline(always)]
    fn new(rank: usize, size: usize) -> Self {
        Self { rank, size }
    }

    /// This thread alone.
    #[inline(always)]
    pub fn thread() -> Self {
        Self::new(0, 1)
    }

    /// This thread's warp, which is short if it is the last of an irregular block.
    #[inline(always)]
    pub fn warp() -> Self {
        let lane = arch::thread_index() % WARP;
        let left = arch::block_threads() - (arch::thread_index() - lane);
        Self::new(lane as usize, left.min(WARP) as usize)
    }

    /// This thread's block.
    #[inline(always)]
    pub fn block() -> Self {
        Self::new(arch::thread_index() as usize, arch::block_threads() as usize)
    }

    /// Every thread of the launch.
    #[inline(always)]
    pub fn grid() -> Self {
        let threads = arch::block_threads() as usize;
        let rank = arch::block_index() as usize * threads + arch::thread_index() as usize;
        Self::new(rank, arch::grid_blocks() as usize * threads)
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
