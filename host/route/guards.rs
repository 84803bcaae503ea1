//! The kernels that go before a copy: checks of the indices that the host could not read, and a sort.

use super::builder::Builder;
use super::lists::Lists;
use super::program::IndexReport;
use crate::backend::op::Op;
use crate::base::error::Result;
use crate::base::terms::Memory;
use crate::layout::picks::{Pick, Role};
use crate::layout::request::Request;
use crate::plan::kernel;
use crate::plan::lookups::Reports;
use crate::plan::sorting::Sort;
use cuferry_gpu::arch::Grid;
use cuferry_gpu::kernels::{scatter, sort};
use cuferry_gpu::picks::{Address, Picks};
use cuferry_gpu::walk::ITEMS_PER_THREAD;
use std::sync::Arc;

/// What keeps a copy's kernels from following bad indices that only the device can see.
#[derive(Clone, Copy, Default)]
pub struct Guards {
    pub reports: Reports,
    /// The word with which the check before a scatter cancels it.
    pub veto: Option<Address>,
}

impl Guards {
    /// Gives each unchecked list its report, and a destination's the kernels that look for clashing rows.
    pub fn add(
        builder: &mut Builder,
        Request { transfer, clashes, .. }: &Request,
        lists: &Lists,
    ) -> Result<Self> {
        let mut guards = Self::default();
        let unchecked = transfer.picks.iter().filter(|pick| !pick.list.checked);
        for pick in unchecked.clone() {
            let block = builder.pools.pinned.holding(&[0u64; 2])?;
            guards.reports.set(pick, block.addresses()[1]);
            builder.program.reports.push(IndexReport {
                block,
                rows: pick.rows,
                interleaved: !clashes.is_empty(),
            });
        }
        let Some(first) = unchecked.clone().find(|pick| pick.distinct && pick.role == Role::Index) else {
            return Ok(guards);
        };
        let second = unchecked.clone().find(|pick| pick.owner == first.owner && pick.role == Role::Second);
        // The set is at most half full.
        let (count, entries) = (first.list.len, (2 * first.list.len).next_power_of_two());
        let bytes = size_of::<u64>() * (1 + entries);
        let table = builder.temporary(Memory::Device, bytes)?.address();
        guards.veto = Address::new(table);
        builder.push(Op::Zero { address: table, bytes });
        let params = scatter::Params {
            picks: guards.picks(first, lists),
            second: second.map_or(Picks::NONE, |second| guards.picks(second, lists)),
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
        Ok(guards)
    }

    fn picks(&self, pick: &Pick, lists: &Lists) -> Picks {
        self.reports.picks(&Pick { list: lists.get(&pick.list), ..*pick })
    }

    /// Adds a sort's steps, and tells `lists` where its results are.
    pub fn sort(&self, builder: &mut Builder, plan @ Sort { pick }: &Sort, lists: &mut Lists) -> Result<()> {
        let (profile, len) = (builder.profile, pick.list.len);
        let buckets = 1usize << profile.tuning.sort_buckets.ilog2();
        let sizes = builder.temporary(Memory::Device, 8 * buckets + 16 * len)?.address();
        let ranked = sizes + 8 * buckets;
        let params = sort::Params {
            picks: self.picks(pick, lists),
            len,
            shift: pick.rows.div_ceil(buckets).next_power_of_two().ilog2(),
            buckets: buckets as u32,
            sizes,
            ranked,
            rows: ranked + 8 * len,
            positions: ranked + 12 * len,
        };
        builder.push(Op::Zero { address: sizes, bytes: 8 * buckets });
        builder
            .push(builder.kernels.count.launch(kernel::grid(ITEMS_PER_THREAD * len, None, profile), params));
        // Each block adds up all the buckets, so there are few.
        let grid = kernel::grid(2 * len, Some(profile.machine.multiprocessors.max(1)), profile);
        builder.push(
            builder.kernels.place.launch(Grid { shared: params.shared_bytes(grid.threads), ..grid }, params),
        );
        let [rows, positions] = plan.results();
        lists.resolve(rows, params.rows);
        lists.resolve(positions, params.positions);
        Ok(())
    }
}
