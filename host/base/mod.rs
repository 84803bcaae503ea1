//! What every other layer builds on: errors, shared terms, threads, files, and surviving `fork`.

pub mod error;
pub mod files;
pub mod fork;
pub mod terms;
pub mod threads;
