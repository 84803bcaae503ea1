//! What CPU threads do to host memory: the route `cpu`, and the packing of `staged`.

mod convert;
pub mod copy;
mod file;
mod processor;
mod runs;
