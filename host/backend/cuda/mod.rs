//! The CUDA back end, on a driver that is loaded at run time.

mod code;
mod context;
mod describe;
pub mod device;
pub mod driver;
mod pool;
mod stream;
mod types;
