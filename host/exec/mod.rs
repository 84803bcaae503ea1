//! Runs programs: streams and their completion, staging, the resident kernel, and copies by CPU threads.

pub mod blocking;
pub mod cpu;
#[cfg(feature = "dlpack")]
pub mod departures;
pub mod doorbell;
pub mod engine;
pub mod event;
pub mod executor;
pub mod in_flight;
pub mod label;
pub mod lanes;
pub mod learning;
pub mod resident;
pub mod resources;
pub mod rings;
pub mod segments;
pub mod spin;
pub mod staging;
pub mod timeline;
pub mod turns;
