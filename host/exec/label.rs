//! Names a program in an error.

use crate::base::terms::{Memory, Route};
use crate::layout::transfer::Transfer;
use std::fmt;

#[derive(Clone, Copy)]
pub enum Work {
    Copy { bytes: usize, memory: [Memory; 2] },
    Batch { pieces: usize },
    Launch,
    Wait,
}

#[derive(Clone, Copy)]
pub struct Label {
    pub work: Work,
    pub route: Route,
    /// Its place in its queue, from 1; 0 in a blocking call.
    pub number: usize,
}

impl Label {
    pub const LAUNCH: Self = Self { work: Work::Launch, route: Route::Auto, number: 0 };

    pub fn copy(transfer: &Transfer, route: Route) -> Self {
        Self { work: Work::Copy { bytes: transfer.bytes(), memory: transfer.memory() }, route, number: 0 }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { work, route, number } = self;
        if *number > 0 {
            write!(f, "step {number} of the queue, ")?;
        }
        match work {
            Work::Copy { bytes, memory: [from, to] } => {
                write!(f, "a copy of {bytes} bytes from {from} to {to} memory by `{route}`")
            }
            Work::Batch { pieces } => write!(f, "a batch of {pieces} pieces by `{route}`"),
            Work::Launch => write!(f, "a kernel launch"),
            Work::Wait => write!(f, "a wait for another queue"),
        }
    }
}
