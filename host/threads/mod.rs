//! The two ways in which cuferry uses CPU threads.

mod crew;
mod worker;

pub use crew::Crew;
pub use worker::Worker;
