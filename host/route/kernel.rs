//! A leg as a launch of one of the copy kernels.

use super::built_in::BuiltIn;
use super::guards::Guards;
use crate::backend::op::Op;
use crate::layout::side::End;
use crate::layout::transfer::Transfer;
use crate::plan::kernel::{Access, short_rows, walk};
use crate::plan::launch::Launch;
use crate::plan::quads::Lines;
use crate::plan::{compressed, tiling};
use cuferry_gpu::kernels::strided::{Bell, Params};

/// The launch for a transfer whose lists the device can read.
pub fn launch(kernels: &BuiltIn, transfer: &Transfer, launch: &Launch, guards: &Guards, bell: Bell) -> Op {
    let (&Guards { ref reports, veto }, grid) = (guards, launch.grid);
    match (&launch.tiling, launch.access) {
        (Some(params), _) => kernels.tiles.launch(grid, tiling::addressed(params, transfer, bell)),
        (_, Access::Quads { .. }) => {
            kernels.elements.launch(grid, Lines::of(transfer).params(reports, veto, bell))
        }
        (_, Access::Compressed(table)) => {
            let kernel = if table == End::Src { &kernels.expand } else { &kernels.compress };
            kernel.launch(grid, compressed::params(transfer, grid, reports, veto, bell))
        }
        (_, Access::ShortRows) => kernels.short_rows.launch(grid, short_rows(transfer, reports, veto, bell)),
        (_, Access::Slots { .. }) => {
            kernels.slots.launch(grid, Params { bell, veto, walk: walk(transfer, reports) })
        }
        _ if transfer.axes.len() <= 2 && transfer.picks.len() <= 2 => {
            kernels.plane.launch(grid, Params { bell, veto, walk: walk(transfer, reports) })
        }
        _ => kernels.words.launch(grid, Params { bell, veto, walk: walk(transfer, reports) }),
    }
}
