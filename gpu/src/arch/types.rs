//! What is the same under every compiler: warps, grids and words.

/// Threads in a warp.
pub const WARP: u32 = 32;

/// The size of a launch along one dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    /// Blocks in the grid.
    pub blocks: u32,
    /// Threads in each block.
    pub threads: u32,
    /// Bytes of shared memory for each block; see [`shared_memory`](super::shared_memory).
    pub shared: u32,
}

impl Grid {
    /// A grid with no shared memory.
    pub const fn new(blocks: u32, threads: u32) -> Self {
        Self { blocks, threads, shared: 0 }
    }
}

/// The size of a launch along x, y and z.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid3 {
    /// Blocks in the grid.
    pub blocks: [u32; 3],
    /// Threads in each block.
    pub threads: [u32; 3],
    /// Bytes of shared memory for each block.
    pub shared: u32,
}

impl Grid3 {
    /// A grid with no shared memory.
    pub const fn new(blocks: [u32; 3], threads: [u32; 3]) -> Self {
        Self { blocks, threads, shared: 0 }
    }
}

impl From<Grid> for Grid3 {
    fn from(Grid { blocks, threads, shared }: Grid) -> Self {
        Self { blocks: [blocks, 1, 1], threads: [threads, 1, 1], shared }
    }
}

/// Sixteen bytes, the widest access that one thread can make. Little-endian.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Word {
    /// Bytes 0 to 7.
    pub lo: u64,
    /// Bytes 8 to 15.
    pub hi: u64,
}

impl Word {
    /// Its four little-endian `u32`s.
    #[inline(always)]
    pub fn quarters(self) -> [u32; 4] {
        [self.lo as u32, (self.lo >> 32) as u32, self.hi as u32, (self.hi >> 32) as u32]
    }

    /// The word of four little-endian `u32`s.
    #[inline(always)]
    pub fn from_quarters([a, b, c, d]: [u32; 4]) -> Self {
        Self { lo: u64::from(a) | u64::from(b) << 32, hi: u64::from(c) | u64::from(d) << 32 }
    }
}
