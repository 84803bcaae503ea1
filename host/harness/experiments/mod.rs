//! Comparisons that are more than one copy by each route.

pub mod batches;
pub mod ends;
pub mod in_kernel;
pub mod overlap;
pub mod pinning;
