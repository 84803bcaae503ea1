//! cuferry's C interface. `include/cuferry.h` is generated from this crate, and docs/c.md is its manual.

pub mod copies;
pub mod device;
pub mod status;
