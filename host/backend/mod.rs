//! What the rest of the library needs from a device, and the two things that provide it.

pub mod cpu;
pub mod cpu_stream;
#[cfg(feature = "cuda")]
pub mod cuda;
pub mod device;
pub mod info;
pub mod op;
pub mod signature;
pub mod simulation;
pub mod status;
pub mod stream;
