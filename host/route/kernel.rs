//! A leg as a launch of one of the copy kernels.

use super::built_in::BuiltIn;
use crate::backend::op::Op;
use crate::layout::transfer::Transfer;
use crate::plan::kernel::{Access, walk};
use crate::plan::launch::Launch;
use crate::plan::tiling;
use cuferry_gpu::kernels::strided::{Bell, Params};
use cuferry_gpu::picks::Address;

/// What keeps a copy's kernels from following bad indices that only the device can see.
#[derive(Clone, Copy, Default)]
pub struct Guards {
    /// Where to report them, for each end's list.
    pub reports: [Option<Address>; 2],
    /// The word with which the check before a scatter cancels it.
    pub veto: Option<Address>,
}

/// The launch for a transfer whose index lists the device can read.
pub fn launch(kernels: &BuiltIn, transfer: &Transfer, launch: &Launch, guards: Guards, bell: Bell) -> Op {
    let (Guards { reports, veto }, grid) = (guards, launch.grid);
    match (&launch.tiling, launch.access) {
        (Some(params), _) => kernels.tiles.launch(grid, tiling::addressed(params, transfer, bell)),
        (_, Access::Slots { .. }) => {
            kernels.slots.launch(grid, Params { bell, veto, walk: walk(transfer, reports) })
        }
        _ if transfer.axes.len() <= 2 => {
            kernels.plane.launch(grid, Params { bell, veto, walk: walk(transfer, reports) })
        }
        _ => kernels.words.launch(grid, Params { bell, veto, walk: walk(transfer, reports) }),
    }
}
