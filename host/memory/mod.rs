//! Buffers, views and the pools behind them.

pub mod allocation;
pub mod available;
pub mod buffer;
pub mod cache;
pub mod compressed;
pub mod converted;
pub mod describe;
pub mod file;
pub mod given;
pub mod indices;
pub mod leases;
pub mod members;
pub mod operand;
pub mod pages;
pub mod pinned_ranges;
pub mod place;
pub mod pool;
pub mod registration;
pub mod scales;
pub mod stack;
pub mod untyped;
pub mod view;
