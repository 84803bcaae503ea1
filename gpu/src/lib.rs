//! The device half of cuferry: what a CUDA kernel written in Rust needs to read host memory in place,
//! copy from inside the kernel, and talk to the host while it runs.
//!
//! | Need | Use |
//! |---|---|
//! | Declare a kernel | [`kernel!`], with the [`prelude`] |
//! | Compute with floats | [`math`] |
//! | Change a number's type as copies do | [`convert`] |
//! | Index an array that the host passed | [`View`], [`ViewMut`] |
//! | Copy at thread, warp, block or grid scope | [`copy`], [`Group`] |
//! | Stream host memory through shared memory | [`Reader`] |
//! | Expand rows of a compressed table | [`CompressedRows`] |
//! | Signal and message the host | [`Flag`], [`Ring`], [`Deadline`] |
//! | Ask the host for a DMA transfer | [`DmaPort`] |
//!
//! The same source compiles with Rust-CUDA, with rustc's NVPTX target, and for the host, where cuferry's
//! CPU back end runs it. Only [`arch`] differs.
//!
//! ```
//! use cuferry_gpu::{Group, arch, copy};
//!
//! let (src, mut dst) = ([7u8; 1000], [0u8; 1000]);
//! let (from, to) = (src.as_ptr(), dst.as_mut_ptr());
//! let grid = arch::Grid { blocks: 1, threads: 64, shared: 0 };
//! // SAFETY: both arrays hold 1,000 bytes, and every thread of the block makes the same call.
//! arch::run_block(grid, 0, &|| unsafe { copy::bytes(Group::block(), to.add(3), from, 997) });
//! assert_eq!((dst[2], dst[3], dst[999]), (0, 7, 7));
//! ```
#![no_std]
#![cfg_attr(target_arch = "nvptx64", feature(asm_experimental_arch))]
#![cfg_attr(
    all(target_arch = "nvptx64", not(feature = "rust-cuda")),
    feature(allow_internal_unstable, stdarch_nvptx)
)]

#[cfg(not(target_arch = "nvptx64"))]
extern crate std;

/// Repeats a block with a constant in place of a loop counter. An array indexed at run time would move
/// from registers or parameter space to local memory, and no compiler promises to unroll a loop.
macro_rules! unroll {
    ($i:ident < 4, $body:block) => { { unroll!($i in [0 1 2 3], $body); } };
    ($i:ident < 8, $body:block) => { unroll!($i in [0 1 2 3 4 5 6 7], $body) };
    ($i:ident < 16, $body:block) => { unroll!($i in [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15], $body) };
    ($i:ident in [$($n:literal)*], $body:block) => { $({ let $i: usize = $n; $body })* };
}

pub mod arch;
#[doc(hidden)]
pub mod compressed;
pub mod convert;
pub mod copy;
mod dma;
mod flag;
mod group;
#[doc(hidden)]
pub mod index;
#[doc(hidden)]
pub mod kernels;
pub mod math;
#[doc(hidden)]
pub mod picks;
mod reader;
mod ring;
#[doc(hidden)]
pub mod rows;
mod slot;
mod view;
#[doc(hidden)]
pub mod walk;

pub use compressed::CompressedRows;
pub use dma::{DmaError, DmaPort};
pub use flag::{Deadline, Flag, TimedOut};
pub use group::Group;
pub use reader::Reader;
pub use ring::{Message, Ring};
pub use view::{View, ViewMut};

/// What most kernels need: `use cuferry_gpu::prelude::*`.
pub mod prelude {
    pub use crate::convert::{F8E4M3, F8E5M2, convert, convert_scaled};
    pub use crate::math::{Float, Half, bf16, f16};
    pub use crate::{Group, View, ViewMut, arch, copy, kernel};
}

/// Does nothing: this crate has the panic handler, which stops the kernel with an error.
#[macro_export]
macro_rules! panic_handler {
    () => {};
}
