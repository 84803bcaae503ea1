//! The architecture layer: everything that differs between the two device compilers and the CPU.
//!
//! Addresses are generic, so they may name device, mapped host or shared memory.

#[cfg(not(target_arch = "nvptx64"))]
mod cpu;
#[cfg(not(target_arch = "nvptx64"))]
mod cpu_block;
#[cfg(all(target_arch = "nvptx64", not(feature = "rust-cuda")))]
mod nvptx;
#[cfg(all(target_arch = "nvptx64", feature = "rust-cuda"))]
mod nvvm;
#[cfg(target_arch = "nvptx64")]
mod ptx;
mod types;

#[cfg(all(target_arch = "nvptx64", not(feature = "rust-cuda")))]
pub use nvptx::*;
#[cfg(all(target_arch = "nvptx64", feature = "rust-cuda"))]
pub use nvvm::*;
#[cfg(target_arch = "nvptx64")]
pub use ptx::*;
pub use types::*;
#[cfg(not(target_arch = "nvptx64"))]
pub use {cpu::*, cpu_block::*};

/// cuferry's own modules are only launched along x, so their kernels need not read the other two dimensions.
const ALONG_X: bool = cfg!(any(feature = "kernels", feature = "lab"));

/// The number of a position in a shape, with x the fastest.
#[inline(always)]
fn number([x, y, z]: [u32; 3], [width, height, _]: [u32; 3]) -> u32 {
    if ALONG_X { x } else { x + width * (y + height * z) }
}

#[inline(always)]
fn volume([width, height, depth]: [u32; 3]) -> u32 {
    if ALONG_X { width } else { width * height * depth }
}

/// This thread's number in its block, counting all three dimensions. Each 32 in a row are a warp.
#[inline(always)]
pub fn thread_index() -> u32 {
    number(thread_position(), block_shape())
}

/// Threads in a block.
#[inline(always)]
pub fn block_threads() -> u32 {
    volume(block_shape())
}

/// This block's number in the grid, counting all three dimensions.
#[inline(always)]
pub fn block_index() -> u32 {
    number(block_position(), grid_shape())
}

/// Blocks in the grid.
#[inline(always)]
pub fn grid_blocks() -> u32 {
    volume(grid_shape())
}

/// This thread's x, y and z among all the threads of the launch.
#[inline(always)]
pub fn position() -> [usize; 3] {
    let (thread, shape, block) = (thread_position(), block_shape(), block_position());
    let along = |axis: usize| block[axis] as usize * shape[axis] as usize + thread[axis] as usize;
    [along(0), along(1), along(2)]
}

/// [`shuffle`] for 64 bits.
#[inline(always)]
pub fn shuffle_wide(value: u64, lane: u32) -> u64 {
    u64::from(shuffle(value as u32, lane)) | u64::from(shuffle((value >> 32) as u32, lane)) << 32
}
