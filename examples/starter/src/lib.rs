//! Small kernels written with `cuferry-gpu`, to copy and start from. cuferry's lessons launch them.
//!
//! Each module holds one kernel, which has the module's name. Compiled for the device it is an entry point of
//! the PTX; compiled for the host it is the function that the CPU back end runs. `cuferry::entry!` finds both.
//!
//! Every kernel requires that its views, flags and rings come from the queue that launches it.
#![no_std]

pub mod axpy;
pub mod compressed_lookup;
pub mod copy_bytes;
pub mod copy_strided;
pub mod diffuse;
pub mod echo;
pub mod embedding_bag;
pub mod lookup;
pub mod ping_pong;
pub mod request_dma;
pub mod scramble;
pub mod thread_memcpy;
pub mod tone_map;

/// The kernels' PTX, with the oldest compute capability that runs each version.
#[cfg(not(target_arch = "nvptx64"))]
pub const PTX: [(u32, &str); 2] = include!(concat!(env!("OUT_DIR"), "/kernels.ptx.rs"));
