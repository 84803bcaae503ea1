//! Lowers a plan to a program: real addresses, the driver's steps, and the memory that they need.
//!
//! Nothing is decided here, and nothing runs.

pub mod batch;
pub mod builder;
pub mod built_in;
pub mod dma;
pub mod guards;
pub mod kernel;
pub mod lists;
pub mod lower;
pub mod program;
