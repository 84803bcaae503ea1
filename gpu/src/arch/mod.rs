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

/// [`shuffle`] for 64 bits.
#[inline(always)]
pub fn shuffle_wide(value: u64, lane: u32) -> u64 {
    u64::from(shuffle(value as u32, lane)) | u64::from(shuffle((value >> 32) as u32, lane)) << 32
}
