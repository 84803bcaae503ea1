//! cuferry's CPU threads. All but a [`worker`] belong to the process, so every `Ferry` shares them.

pub mod crew;
pub mod errands;
pub mod timer;
pub mod wakeup;
pub mod worker;
