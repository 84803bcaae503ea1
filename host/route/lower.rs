//! Adds a planned copy to a program, leg by leg.

use super::builder::Builder;
use super::kernel;
use super::lists::PlacedLists;
use super::program::{HostStep, HostWay, Instruction};
use crate::base::error::Result;
use crate::base::terms::Memory;
use crate::layout::request::Request;
use crate::plan::leg::{Leg, Method, Plan};
use cuferry_gpu::kernels::strided::Bell;

/// Adds the steps of `plan`, which was made for `request`. `last` says that no step will follow them.
///
/// # Safety
/// The request's index lists are alive.
pub unsafe fn lower(builder: &mut Builder, request: &Request, plan: &mut Plan, last: bool) -> Result<()> {
    builder.next_copy();
    let temporary = plan.temporary.map(|(memory, bytes)| builder.temporary(memory, bytes)).transpose()?;
    let mut lists = PlacedLists::default();
    // SAFETY: the caller keeps the lists alive.
    unsafe { lists.place(builder, request, plan) }?;
    let count = plan.legs.len();
    for (number, Leg { transfer, method }) in plan.legs.iter_mut().enumerate() {
        lists.redirect(transfer);
        for side in transfer.sides.iter_mut().filter(|side| side.in_temporary) {
            let place = temporary.as_ref().expect("the plan has the temporary that its legs use").place();
            (side.address, side.shift, side.in_temporary) =
                (place.address + side.address, place.shift, false);
        }
        let way = match method {
            Method::Dma(shape) if shape.needs_a_thread(transfer) => HostWay::Driver(*shape),
            Method::Dma(shape) => {
                // SAFETY: the lists are alive, and checked since the calls need no thread.
                unsafe { builder.push_calls(transfer, shape) };
                continue;
            }
            Method::Kernel(launch) => {
                let ends_program = last && number + 1 == count;
                let bell =
                    if ends_program { builder.last_bell(launch.grid, plan.micros) } else { Bell::default() };
                builder.push(kernel::launch(builder.kernels, transfer, launch, lists.guards, bell));
                continue;
            }
            Method::Staged(staging) => HostWay::Staged(*staging),
            Method::Resident => HostWay::Resident,
            Method::Cpu => HostWay::Cpu,
        };
        // Only staging's kernels read a fetched list from the device.
        let memory = if matches!(way, HostWay::Staged(_)) { Memory::Pinned } else { Memory::Pageable };
        let [from, to] = transfer.sides.each_ref().map(|side| {
            let unchecked = side.pick.filter(|pick| !pick.checked);
            unchecked
                .map(|pick| builder.temporary(memory, transfer.axes[0].extent * pick.kind.size()))
                .transpose()
        });
        let step = HostStep {
            way,
            transfer: transfer.clone(),
            clashes: request.clashes.clone(),
            lists: [from?, to?],
        };
        builder.program.steps.push(Instruction::Host(Box::new(step)));
    }
    Ok(())
}
