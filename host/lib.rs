//! Moves data to, from and within NVIDIA GPUs by whichever means is fastest: a kernel that reads and
//! writes mapped host memory, the DMA engines, or CPU threads.
//!
//! ```
//! use cuferry::Ferry;
//!
//! let ferry = Ferry::cpu(); // or Ferry::cuda(0)?, with the feature `cuda`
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
//! | Slice, permute, gather and scatter | [`Strided`], [`Strided::rows`] |
//! | Copy asynchronously | [`Ferry::scope`], [`Ferry::start`], [`Queue::pipeline`] |
//! | Make many copies at once, or one many times | [`Batch`], [`Prepared`] |
//! | Choose or understand the route | [`Options`], [`Ferry::explain`] |
//! | Run your own kernels | [`Ferry::load`], [`Queue::launch`], [`gpu`] |

mod backend;
mod batch;
mod calibration;
mod config;
mod engine;
mod error;
mod ferry;
mod files;
#[cfg(feature = "harness")]
pub mod harness;
mod interop;
mod launch;
mod layout;
mod memory;
mod plan;
mod prepared;
mod queue;
mod route;
mod signal;
mod threads;

pub use backend::{DeviceInfo, Fault, Simulation};
pub use batch::Batch;
pub use config::Config;
pub use cuferry_gpu as gpu;
pub use cuferry_gpu::arch::Grid;
pub use error::{Error, Result};
pub use ferry::Ferry;
pub use launch::{Kernel, Module, Ptx};
pub use layout::{Layout, MAX_RANK, Memory};
pub use memory::{
    Buffer, Index, IndexList, Indices, MappedFile, Rows, Shared, Source, Strided, Target, Usage, View,
    ViewMut, access,
};
pub use plan::{
    CpuCosts, DmaCosts, Estimate, Explanation, Goal, KernelCosts, Machine, Options, Outline, Profile,
    Refusal, Route, Ways,
};
pub use prepared::{Grant, Prepared};
pub use queue::{Chunk, Event, Failure, Pending, Pipeline, Queue};
pub use signal::{Flag, Ring};

/// The manual's examples run as tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/api.md")]
    struct Api;
    #[doc = include_str!("../docs/kernels.md")]
    struct Kernels;
    #[doc = include_str!("../docs/safety.md")]
    struct Safety;
}
