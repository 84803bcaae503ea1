//! Small kernels written with `cuferry-gpu`, to copy and start from. cuferry's lessons launch them.
//!
//! Each module holds one kernel, which has the module's name, and its `Params`. Compiled for the device it
//! is an entry point of the PTX; compiled for the host it is the function that the CPU back end runs.
//! `Module::kernel` takes both: `module.kernel("scramble", scramble::scramble)`.
//!
//! Every kernel requires that its views, flags and rings come from the queue that launches it.
#![no_std]
#![cfg_attr(all(target_arch = "nvptx64", not(feature = "rust-cuda")), feature(abi_ptx))]

pub mod copy_bytes;
pub mod copy_strided;
pub mod diffuse;
pub mod echo;
pub mod lookup;
pub mod ping_pong;
pub mod request_dma;
pub mod scramble;
pub mod thread_memcpy;

cuferry_gpu::panic_handler!();

/// The kernels' PTX, with the oldest compute capability that runs each version.
#[cfg(not(target_arch = "nvptx64"))]
pub const PTX: [(u32, &str); 2] =
    [(70, include_str!("../ptx/sm_70.ptx")), (90, include_str!("../ptx/sm_90.ptx"))];
