//! The three ways in which cuferry uses CPU threads.

pub mod crew;
pub mod spare;
pub mod worker;
