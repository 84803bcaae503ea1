//! What programs call: typed, borrowing, and thin over the layers below.

pub mod arguments;
pub mod batch;
pub mod buffers;
pub mod calibration;
pub mod choice;
pub mod config;
pub mod copy;
#[cfg(feature = "dlpack")]
pub mod dlpack;
pub mod ferry;
pub mod interop;
pub mod launch;
pub mod pending;
pub mod pipeline;
pub mod prepared;
pub mod queue;
pub mod scope;
pub mod signal;
pub mod small;
pub mod uses;
