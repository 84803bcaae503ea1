//! Moves data to, from and within NVIDIA GPUs by whichever means is fastest: a kernel that reads and
//! writes mapped host memory, the DMA engines, or CPU threads.
//!
//! ```
//! use cuferry::Ferry;
//!
//! let ferry = Ferry::for_this_build()?; // the first GPU, or the CPU back end if there is no driver
//! let values: Vec<f32> = (0..64 * 64 * 64).map(|i| i as f32).collect();
//! let field = ferry.device_from(&values)?.reshape(&[64, 64, 64])?;
//! let mut face = ferry.pinned::<f32>(&[64, 64])?;
//! ferry.copy(field.view().index(2, 1)?, &mut face)?; // one strided plane, by the best route
//! assert_eq!(face.as_slice()?[..2], [1.0, 65.0]);
//! # Ok::<(), cuferry::Error>(())
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | Allocate, register and copy | [`Ferry`] |
//! | Slice, permute, gather and scatter | [`Strided`], [`Strided::pick`] |
//! | Treat many allocations as one, or share a pool's blocks | [`Stack`], [`BlockPool`] |
//! | Change type on the way, or read a file | [`convert`], [`SourceFile`] |
//! | Move `bf16` faster than the link | [`Compressed`] |
//! | Copy asynchronously | [`Ferry::scope`], [`Ferry::start`], [`Queue::pipeline`] |
//! | Copy on a stream of your own | [`Ferry::start_on_raw`], [`Ferry::scope_on_raw`] |
//! | Make many copies at once, or one many times | [`Batch`], [`Prepared`] |
//! | Choose or understand the route | [`Options`], [`Ferry::explain`] |
//! | Run your own kernels | [`Ferry::load`], [`entry!`], [`Queue::launch_with`], [`gpu`] |

mod api;
mod backend;
mod base;
mod exec;
#[cfg(feature = "harness")]
pub mod harness;
mod layout;
mod memory;
mod plan;
mod route;

pub use api::arguments::{Arguments, Parameters};
pub use api::batch::Batch;
pub use api::config::Config;
#[cfg(feature = "dlpack")]
pub use api::dlpack;
pub use api::ferry::Ferry;
#[cfg(feature = "cust")]
pub use api::interop::cust::CustArg;
pub use api::launch::{Kernel, Module};
pub use api::pending::{Failure, Pending};
pub use api::pipeline::{Chunk, Pipeline};
pub use api::prepared::{Grant, Prepared};
pub use api::queue::Queue;
pub use api::signal::{Flag, Ring};
pub use backend::device::{Priority, Ptx};
pub use backend::info::DeviceInfo;
pub use backend::simulation::{Fault, Simulation};
pub use base::error::{Error, Result};
pub use base::terms::{MAX_RANK, Memory, Refusal, Route};
pub use cuferry_gpu as gpu;
pub use cuferry_gpu::arch::{Grid, Grid3};
pub use cuferry_gpu::convert::{Dtype, F8E4M3, F8E5M2, Number, bf16, f16};
pub use exec::event::Event;
pub use layout::array::Layout;
pub use layout::indices::Index;
pub use memory::buffer::Buffer;
pub use memory::compressed::Compressed;
pub use memory::converted::{Converted, Factors, convert};
pub use memory::file::SourceFile;
pub use memory::indices::{IndexList, Indices, Rows};
pub use memory::leases::{BlockPool, Lease};
pub use memory::operand::{Source, Target};
pub use memory::pool::Usage;
pub use memory::registration::MappedFile;
pub use memory::stack::Stack;
pub use memory::view::{Shared, Strided, View, ViewMut, access};
pub use plan::explain::{Estimate, Explanation, Outline};
pub use plan::options::{Goal, Options};
pub use plan::profile::{CpuCosts, DmaCosts, KernelCosts, Machine, Profile, Ways};
pub use plan::tuning::{Basis, Setting, Tuning};

/// The manual's examples run as tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/api.md")]
    struct Api;
    #[doc = include_str!("../docs/jobs.md")]
    struct Jobs;
    #[doc = include_str!("../docs/compression.md")]
    struct Compression;
    #[doc = include_str!("../docs/kernels.md")]
    struct Kernels;
    #[doc = include_str!("../docs/load.md")]
    struct Load;
    #[doc = include_str!("../docs/safety.md")]
    struct Safety;
}
