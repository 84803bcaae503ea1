//! Adds a planned copy to a program, leg by leg.

use super::builder::Builder;
use super::guards::Guards;
use super::kernel;
use super::lists::{Lists, Reader};
use super::program::{HostStep, HostWay, Instruction};
use crate::base::error::Result;
use crate::base::terms::Memory;
use crate::layout::request::Request;
use crate::layout::side::End;
use crate::layout::transfer::Transfer;
use crate::plan::leg::{Leg, Method, Plan};
use cuferry_gpu::kernels::strided::Bell;

/// Adds the steps that come before a plan's legs.
///
/// # Safety
/// The request's lists are alive.
unsafe fn prepare_lists(
    builder: &mut Builder,
    request: &Request,
    plan: &Plan,
    lists: &mut Lists,
) -> Result<Guards> {
    request.holds.iter().for_each(|resource| builder.hold(resource.clone()));
    let mut needs_guards = false;
    for Leg { transfer, method } in &plan.legs {
        let is_kernel = matches!(method, Method::Kernel(_));
        lists.add_all(transfer, if is_kernel { Reader::Kernel } else { Reader::Host });
        needs_guards |= is_kernel && transfer.has_unchecked_picks();
        if let Method::Staged(staging) = method {
            let crossing = transfer.picks.iter().filter(|pick| pick.end != Some(staging.host) || pick.skips);
            let read =
                crossing.flat_map(|pick| pick.lists()).filter(|list| staging.by_kernel && list.checked);
            read.for_each(|list| lists.add(list, Reader::Mapped));
        }
    }
    if let Some(sort) = &plan.sort {
        lists.add(&sort.pick.list, Reader::Mapped);
        needs_guards |= !sort.pick.list.checked;
    }
    // SAFETY: the caller keeps the lists alive.
    unsafe { lists.place(builder, request.transfer.bytes(), request.transfer.reach(End::Dst)) }?;
    let guards = if needs_guards { Guards::add(builder, request, lists)? } else { Guards::default() };
    plan.sort.iter().try_for_each(|sort| guards.sort(builder, sort, lists)).map(|()| guards)
}

/// Adds a step for CPU threads, with room for the lists that they must fetch first.
fn push_host_step(builder: &mut Builder, way: HostWay, transfer: &Transfer, request: &Request) -> Result<()> {
    // Only staging's kernels read a fetched list from the device.
    let memory = if matches!(way, HostWay::Staged(_)) { Memory::Pinned } else { Memory::Pageable };
    let unchecked = transfer.picks.iter().filter(|pick| !pick.list.checked);
    let rooms = unchecked.map(|pick| builder.temporary(memory, pick.list.bytes())).collect::<Result<_>>()?;
    let step =
        HostStep { way, transfers: [transfer.clone()].into(), clashes: request.clashes.clone(), rooms };
    builder.program.steps.push(Instruction::Host(Box::new(step)));
    Ok(())
}

/// Adds the steps of `plan`, which was made for `request`. `last` says that no step will follow them.
///
/// # Safety
/// The request's lists are alive.
pub unsafe fn lower(builder: &mut Builder, request: &Request, plan: &mut Plan, last: bool) -> Result<()> {
    builder.next_copy();
    let temporary = plan.temporary.map(|(memory, bytes)| builder.temporary(memory, bytes)).transpose()?;
    let mut lists = Lists::default();
    let guards = match request.transfer.lists().next() {
        // SAFETY: the caller keeps the lists alive.
        Some(_) => unsafe { prepare_lists(builder, request, plan, &mut lists) }?,
        None => Guards::default(),
    };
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
                builder.push(kernel::launch(builder.kernels, transfer, launch, &guards, bell));
                continue;
            }
            Method::Staged(staging) => HostWay::Staged(*staging),
            Method::Resident => HostWay::Resident,
            Method::Cpu => HostWay::Cpu,
        };
        push_host_step(builder, way, transfer, request)?;
    }
    Ok(())
}
