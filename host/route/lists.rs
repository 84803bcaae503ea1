//! Puts a copy's index lists where its legs can read them, and checks on the device those that the host
//! could not.

use super::builder::Builder;
use super::kernel::Guards;
use super::program::IndexReport;
use crate::backend::op::{Dma, Op};
use crate::base::error::Result;
use crate::base::terms::Memory;
use crate::layout::request::Request;
use crate::layout::side::{End, Pick};
use crate::layout::transfer::Transfer;
use crate::plan::kernel;
use crate::plan::leg::{Method, Plan};
use cuferry_gpu::kernels::scatter;
use cuferry_gpu::picks::Address;
use cuferry_gpu::walk::ITEMS_PER_THREAD;
use std::sync::Arc;

/// A copy's lists, once they are in place.
#[derive(Default)]
pub struct PlacedLists {
    /// For each end, the list that moved.
    moved: [Option<Pick>; 2],
    pub guards: Guards,
}

impl PlacedLists {
    /// Adds the steps that come before a plan's legs.
    ///
    /// # Safety
    /// The request's index lists are alive.
    pub unsafe fn place(&mut self, builder: &mut Builder, request: &Request, plan: &Plan) -> Result<()> {
        let transfer = &request.transfer;
        for end in End::BOTH {
            // An `IndexList` is checked and on both sides already, and the program holds it.
            let Some(mut pick) = transfer.sides[end].pick.filter(|pick| !pick.stored) else { continue };
            let count = transfer.axes[0].extent;
            let mut readers = plan.legs.iter().filter(|leg| leg.transfer.sides[end].pick.is_some());
            let for_kernel = readers.clone().any(|leg| matches!(leg.method, Method::Kernel(_)));
            let for_staging = readers.any(
                |leg| matches!(leg.method, Method::Staged(staging) if staging.host != end && staging.by_kernel),
            );
            let is_mapped = for_kernel || for_staging;
            if pick.checked && (builder.lasting || is_mapped && pick.device.is_none()) {
                let pool = if is_mapped { &builder.pools.pinned } else { &builder.pools.pageable };
                // SAFETY: the caller's list is alive, and the host can read it because it is checked.
                let snapshot = pool.holding(unsafe { pick.bytes(count) })?;
                [pick.host, pick.device] = snapshot.addresses();
                builder.hold(Arc::new(snapshot));
            }
            if for_kernel {
                copy_to_device_if_needed(builder, &mut pick, transfer)?;
            }
            if for_kernel && !pick.checked {
                self.guard(builder, &pick, request)?;
            }
            self.moved[end] = Some(pick);
        }
        Ok(())
    }

    /// Points a leg at the lists' new places.
    pub fn redirect(&self, leg: &mut Transfer) {
        for pick in leg.sides.iter_mut().filter_map(|side| side.pick.as_mut()) {
            if let Some(moved) = &self.moved[pick.owner] {
                (pick.host, pick.device) = (moved.host, moved.device);
            }
        }
    }

    /// Gives a list its report, and a destination's list the kernels that look for clashing rows.
    fn guard(
        &mut self,
        builder: &mut Builder,
        pick: &Pick,
        Request { transfer, clashes, .. }: &Request,
    ) -> Result<()> {
        let block = builder.pools.pinned.holding(&[0u64; 2])?;
        let [_, report] = block.addresses();
        self.guards.reports[pick.owner] = report;
        builder.program.reports.push(IndexReport {
            block,
            rows: pick.rows,
            interleaved: !clashes.is_empty(),
        });
        if !pick.distinct {
            return Ok(());
        }
        // The set is at most half full.
        let count = transfer.axes[0].extent;
        let entries = (2 * count).next_power_of_two();
        let bytes = size_of::<u64>() * (1 + entries);
        let table = builder.temporary(Memory::Device, bytes)?.address();
        self.guards.veto = Address::new(table);
        builder.push(Op::Zero { address: table, bytes });
        let picks = kernel::picks(pick, report);
        let params = scatter::Params {
            picks,
            count,
            table,
            log2_size: entries.ilog2(),
            distances: 0,
            distance_count: 0,
        };
        let grid = kernel::grid(ITEMS_PER_THREAD * count, None, builder.profile);
        builder.push(builder.kernels.distinct.launch(grid, params));
        if !clashes.is_empty() {
            let distances = builder.pools.pinned.holding(clashes)?;
            let params =
                scatter::Params { distances: distances.device(), distance_count: clashes.len(), ..params };
            builder.hold(Arc::new(distances));
            builder.push(builder.kernels.apart.launch(grid, params));
        }
        Ok(())
    }
}

/// Gives kernels their own copy of a list that the copy overwrites, or that they would read too often over
/// the link.
fn copy_to_device_if_needed(builder: &mut Builder, pick: &mut Pick, transfer: &Transfer) -> Result<()> {
    let (tuning, count, written) =
        (&builder.profile.tuning, transfer.axes[0].extent, transfer.reach(End::Dst));
    let (list, bytes) =
        (pick.host.or(pick.device).expect("a list is somewhere").get(), count * pick.kind.size());
    let overwritten = list < written.end && written.start < list + bytes;
    let long = count > tuning.most_mapped_indices || transfer.bytes() >= tuning.long_copy_bytes;
    if overwritten || pick.host.is_some() && long {
        let copy = builder.temporary(Memory::Device, bytes)?.address();
        builder.push(Op::Copy(Dma::flat([list, copy], [pick.host.is_some(), false], bytes)));
        pick.device = Address::new(copy);
    }
    Ok(())
}
