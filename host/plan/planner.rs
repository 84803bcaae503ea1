//! Makes a plan for each route, and chooses among them.

use super::dma::DmaShape;
use super::launch::launches;
use super::leg::{Leg, Method, Plan};
use super::lessons::{Means, Slowdowns};
use super::options::Options;
use super::profile::Profile;
use super::sorting::Sort;
use super::staging::Staging;
use super::whole_table::WholeTable;
use super::{compressed, cost};
use crate::base::error::{Error, Result};
use crate::base::terms::{MOST_CALLS, Memory, Refusal, Route};
use crate::layout::chunks::Chunks;
use crate::layout::request::Request;
use crate::layout::side::{End, Side};
use crate::layout::transfer::Transfer;
use cuferry_gpu::kernels::resident::INLINE;

/// The most bytes that the resident kernel takes; one warp moves more no faster than a launch would.
const RESIDENT_BYTES: usize = 4096;
/// The driver sends a flat copy of up to this many bytes at once, whatever else the device is doing.
pub const NEVER_DELAYED: usize = 4096;
/// The routes that `Auto` chooses among. Of equals, the earlier wins.
const CANDIDATES: [Route; 5] = [Route::Dma, Route::Kernel, Route::Pack, Route::Staged, Route::Cpu];

#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub profile: &'a Profile,
    pub options: Options,
    /// The plan is for a stream of the caller's, which no thread of ours watches. A leg that does not fit
    /// in a stream would make the caller wait.
    pub in_stream: bool,
    /// The plan is for a queue of any kind.
    pub queued: bool,
    /// What copies of this kind have shown of each means.
    pub slowdowns: Slowdowns,
    /// The helper threads are asleep, and would come too late for this copy.
    pub unhelped: bool,
    /// There is no device or pinned memory to spare, so the plan may need none.
    pub frugal: bool,
}

impl<'a> Planner<'a> {
    pub fn new(profile: &'a Profile, options: Options) -> Self {
        Self {
            profile,
            options,
            in_stream: false,
            queued: false,
            slowdowns: Slowdowns::NONE,
            unhelped: false,
            frugal: false,
        }
    }

    /// What a predicted time counts as in the choice.
    pub fn score(&self, means: Means, micros: f64) -> f64 {
        micros * self.slowdowns.of(means) * self.options.goal.handicap(means, &self.profile.tuning)
    }

    /// The plan that the options ask for. Both copying and explaining call this.
    pub fn choose(&self, request: &Request) -> Result<Plan> {
        let mut plan = Plan::EMPTY;
        self.choose_in(&mut plan, request).map(|()| plan)
    }

    /// Makes `plan` that plan.
    pub fn choose_in(&self, plan: &mut Plan, request: &Request) -> Result<()> {
        let route = self.options.route;
        if route == Route::Auto { self.best(plan, request) } else { self.by_route(plan, request, route) }
            .map_err(|reason| Error::Route { route, reason })
    }

    /// Makes `best` the plan that scores best. Plans are large, so they are made where they will stay.
    fn best(&self, best: &mut Plan, request: &Request) -> Result<(), Refusal> {
        let (memory, bytes) = (request.transfer.memory(), request.transfer.bytes());
        let is_mapped = !memory.contains(&Memory::Pageable);
        let is_small = is_mapped && is_never_delayed(&request.transfer);
        let floor = |route| {
            let handicap = self.options.goal.handicap(Means::of(route, false), &self.profile.tuning);
            let is_slow_to_plan = is_mapped && matches!(route, Route::Pack | Route::Staged);
            handicap * cost::floor(route, memory, bytes, self.profile)
                + if is_slow_to_plan { self.profile.tuning.planning_us } else { 0.0 }
        };
        // Queued DMA hides its preparation, but keeps the caller busy. That is worth it only if kernels are slow.
        let in_a_row = self.queued && self.slowdowns.is_slow(Means::Kernel);
        // A plan that holds the caller up ranks after every plan that does not.
        let rank = |plan: &Plan| {
            let micros = if in_a_row { plan.micros_in_a_row(self.profile) } else { plan.micros };
            (self.in_stream && !plan.legs.iter().all(Leg::fits_in_a_stream), self.score(plan.means(), micros))
        };
        let (mut to_beat, mut refusal) = (None, Refusal::NotCapturable);
        for route in CANDIDATES {
            let made = match to_beat {
                None => self.by_route(best, request, route).map(|()| to_beat = Some(rank(best))),
                // Skipping the routes that would lose even at their floor keeps small copies cheap to plan.
                Some(lead) if is_small || lead <= (false, floor(route)) => continue,
                Some(lead) => {
                    let mut rival = Plan::EMPTY;
                    self.by_route(&mut rival, request, route).map(|()| {
                        if rank(&rival) < lead {
                            (to_beat, *best) = (Some(rank(&rival)), rival);
                        }
                    })
                }
            };
            // One of `kernel`, `staged` and `cpu` fits any memory, so only these or a graph rule all out.
            if let (Route::Kernel, Err(reason @ (Refusal::TooManyCalls { .. } | Refusal::SplitsRows))) =
                (route, made)
            {
                refusal = reason;
            }
        }
        to_beat.map(drop).ok_or(refusal)
    }

    /// Makes `plan` the plan for one route, or says why that route cannot make the copy.
    pub fn by_route(&self, plan: &mut Plan, request: &Request, route: Route) -> Result<(), Refusal> {
        plan.legs.clear();
        (plan.route, plan.sort, plan.temporary, plan.micros) = (route, None, None, 0.0);
        let transfer = &request.transfer;
        if let Some(table) = transfer.compressed_end() {
            self.code(plan, request, table, route)?;
        } else if request.overlaps {
            let on_device = transfer.touches(Memory::Device) && !self.frugal;
            let memory = if on_device { Memory::Device } else { Memory::Pageable };
            plan.temporary = Some((memory, transfer.bytes()));
            transfer
                .through(Side::temporary(memory))
                .iter()
                .try_for_each(|leg| self.add(plan, leg, route))?;
        } else {
            self.add(plan, transfer, route)?;
            if route == Route::Kernel && !self.frugal {
                self.sort_if_quicker(plan, transfer)?;
            }
        }
        if route == Route::Dma && request.partly_registered {
            return Err(Refusal::PartlyRegistered);
        }
        if self.options.capturable && !plan.legs.iter().all(Leg::is_for_the_device) {
            return Err(Refusal::NotCapturable);
        }
        Ok(())
    }

    /// A kernel expands or compresses the rows of a `table`. All else is left to a second leg, through a temporary.
    fn code(&self, plan: &mut Plan, request: &Request, table: End, route: Route) -> Result<(), Refusal> {
        if route != Route::Kernel {
            return Err(Refusal::Compressed);
        }
        let mut transfer = request.transfer.clone();
        transfer.convert_at(table.other());
        transfer.simplify(table);
        if compressed::is_direct(&transfer, table) {
            self.add(plan, &transfer, route)?;
            // These kernels ask for each block early enough to hide a longer row's translation.
            let may_sort = !self.frugal && transfer.run_bytes() < self.profile.tuning.short_row_bytes;
            return if may_sort { self.sort_if_quicker(plan, &transfer) } else { Ok(()) };
        }
        if self.frugal {
            return Err(Refusal::NeedsMemory);
        }
        let (tuning, is_pageable) = (&self.profile.tuning, transfer.touches(Memory::Pageable));
        let (memory, part_bytes, gap_us) = match is_pageable {
            true => (Memory::Pinned, tuning.relay_bytes, tuning.host_call_us),
            false => (Memory::Device, tuning.pack_bytes, tuning.call_us),
        };
        // No part ends within a row, and sides that overlap go in one.
        let row_bytes = 2 * transfer.sides[table].compressed.map_or(0, |width| width.get() as usize);
        let most = part_bytes.max(if request.overlaps { transfer.bytes() } else { row_bytes });
        let route = |end, _: &Transfer| if end != table && is_pageable { Route::Cpu } else { Route::Kernel };
        self.in_parts(plan, &transfer, (memory, most), gap_us, route)
    }

    /// Replaces a kernel's plan by one that first sorts the host's rows, if that is predicted to pay.
    fn sort_if_quicker(&self, plan: &mut Plan, transfer: &Transfer) -> Result<(), Refusal> {
        let Some((sort, sorted)) = Sort::of(transfer, &self.profile.tuning) else { return Ok(()) };
        let micros = sort.price(&self.profile.tuning);
        let mut rival = Plan { route: plan.route, sort: Some(Box::new(sort)), micros, ..Plan::EMPTY };
        self.add(&mut rival, &sorted, Route::Kernel)?;
        if rival.micros < plan.micros {
            *plan = rival;
        }
        Ok(())
    }

    #[inline(always)]
    fn push(&self, plan: &mut Plan, transfer: Transfer, method: Method) {
        let leg = Leg { transfer, method };
        plan.micros += leg.price(self.profile);
        plan.legs.push(leg);
    }

    /// Adds the legs that make `transfer` by `route`.
    fn add(&self, plan: &mut Plan, transfer: &Transfer, route: Route) -> Result<(), Refusal> {
        let method = match route {
            Route::Auto => unreachable!("`auto` is a choice among the others"),
            // The last resort: a thread fetches any indices, and makes as many calls as it takes.
            Route::Dma if self.frugal && transfer.touches(Memory::Device) => {
                DmaShape::check_plain(transfer).map(|()| Method::Dma(DmaShape::of(transfer, self.profile)))?
            }
            Route::Dma => Method::Dma(DmaShape::fit(transfer, self.profile)?),
            Route::Kernel if self.frugal && transfer.lists().any(|list| !list.stored) => {
                return Err(Refusal::NeedsMemory);
            }
            Route::Pack if self.frugal => return Err(Refusal::NeedsMemory),
            Route::Kernel => {
                let push = |part, launch| self.push(plan, part, Method::Kernel(launch));
                return launches(transfer.clone(), self.profile, &self.options, push);
            }
            Route::Pack => return self.pack(plan, transfer.clone()),
            Route::Staged => return self.stage(plan, transfer.clone()),
            Route::Resident => check_resident(transfer).map(|()| Method::Resident)?,
            Route::Cpu if transfer.touches(Memory::Device) => return Err(Refusal::OnDevice),
            Route::Cpu => Method::Cpu,
        };
        self.push(plan, transfer.clone(), method);
        Ok(())
    }

    /// CPU threads pack or unpack while the link is busy.
    fn stage(&self, plan: &mut Plan, mut transfer: Transfer) -> Result<(), Refusal> {
        let host = transfer.host_end().ok_or(Refusal::NoLink)?;
        transfer.convert_at(host);
        if self.frugal {
            return self.bounce(plan, transfer, host);
        }
        transfer.simplify(host);
        let decide = |by_kernel| {
            let staging =
                Staging::decide(&transfer, host, by_kernel, !self.unhelped, self.profile, &self.options)?;
            Some((self.score(Means::of(Route::Staged, by_kernel), staging.price(self.profile)), staging))
        };
        // DMA is best where the device side is contiguous.
        let is_strided = !transfer.leg(host.other(), Side::temporary(Memory::Pinned)).axes.is_empty();
        let choices = decide(false).into_iter().chain(is_strided.then(|| decide(true)).flatten());
        let (score, staging) =
            choices.min_by(|a, b| a.0.total_cmp(&b.0)).expect("DMA or a kernel fits any device side");
        if self.in_stream && !transfer.can_fail() {
            return self.relay(plan, &transfer, host, Memory::Pinned, staging.by_kernel);
        }
        match self.stage_unconverted(&transfer, host) {
            Some(rival) if self.score(rival.means(), rival.micros) < score => *plan = rival,
            _ => self.push(plan, transfer, Method::Staged(staging)),
        }
        Ok(())
    }

    /// The whole plan for a conversion whose numbers cross the link in the host's type, and are converted by a
    /// kernel. Indices that are not checked yet could not be checked part by part.
    fn stage_unconverted(&self, transfer: &Transfer, host: End) -> Option<Plan> {
        let mut transfer =
            (transfer.conversion.is_some() && !transfer.has_unchecked_picks()).then(|| transfer.clone())?;
        transfer.convert_at(host.other());
        let (mut plan, tuning) = (Plan { route: Route::Staged, ..Plan::EMPTY }, &self.profile.tuning);
        let route = |end, _: &Transfer| if end == host { Route::Staged } else { Route::Kernel };
        let made =
            self.in_parts(&mut plan, &transfer, (Memory::Device, tuning.pack_bytes), tuning.call_us, route);
        (made.is_ok() && !self.in_stream).then_some(plan)
    }

    /// Staging with no pinned memory. The CPU does all the rearranging, so that the driver's runs are long.
    fn bounce(&self, plan: &mut Plan, mut transfer: Transfer, host: End) -> Result<(), Refusal> {
        if transfer.has_unchecked_picks() {
            return Err(Refusal::DeviceIndices);
        }
        // Sides that overlap have the plan's one temporary.
        if plan.temporary.is_some() {
            return Err(Refusal::NeedsMemory);
        }
        transfer.simplify(host.other());
        self.relay(plan, &transfer, host, Memory::Pageable, false)
    }

    /// A kernel rearranges on the device, and DMA crosses the link in long runs.
    fn pack(&self, plan: &mut Plan, mut transfer: Transfer) -> Result<(), Refusal> {
        let host = transfer.host_end().ok_or(Refusal::NoLink)?;
        if transfer.touches(Memory::Pageable) {
            return Err(Refusal::Pageable);
        }
        transfer.convert_at(host.other());
        transfer.simplify(host);
        let tuning = &self.profile.tuning;
        if let Some(whole) = WholeTable::of(&transfer, tuning) {
            plan.temporary = Some((Memory::Device, whole.temporary_bytes));
            plan.micros += whole.parts.len() as f64 * tuning.call_us;
            return whole.legs().try_for_each(|[table, picking]| {
                self.add(plan, &table, Route::Dma).and_then(|()| self.add(plan, &picking, Route::Kernel))
            });
        }
        let [link, packing] =
            [host, host.other()].map(|end| transfer.leg(end, Side::temporary(Memory::Device)));
        // The limit on the driver's calls holds for all the parts together.
        let fits = DmaShape::fit(&link, self.profile);
        if packing.axes.is_empty() && packing.conversion.is_none() && !transfer.has_unchecked_picks() {
            return Err(Refusal::NothingToPack);
        }
        fits?;
        let route = |end, _: &Transfer| if end == host { Route::Dma } else { Route::Kernel };
        self.in_parts(plan, &transfer, (Memory::Device, tuning.pack_bytes), tuning.call_us, route)
    }

    /// Staging with no ring: CPU threads and the link take turns on one temporary. A pinned one fits in a stream.
    fn relay(
        &self,
        plan: &mut Plan,
        transfer: &Transfer,
        host: End,
        memory: Memory,
        by_kernel: bool,
    ) -> Result<(), Refusal> {
        let tuning = &self.profile.tuning;
        let route = |end, leg: &Transfer| match end == host {
            true => Route::Cpu,
            false if by_kernel && !leg.axes.is_empty() => Route::Kernel,
            false => Route::Dma,
        };
        self.in_parts(plan, transfer, (memory, tuning.relay_bytes), tuning.host_call_us, route)
    }

    /// Sends a transfer through a temporary of at most `most` bytes, part by part. Each part costs `gap_us`
    /// more, and `route` says how to make its leg to each end.
    fn in_parts(
        &self,
        plan: &mut Plan,
        transfer: &Transfer,
        (memory, most): (Memory, usize),
        gap_us: f64,
        route: impl Fn(End, &Transfer) -> Route,
    ) -> Result<(), Refusal> {
        let parts = Chunks::new(transfer, most);
        if 2 * parts.len() > MOST_CALLS {
            return Err(Refusal::TooManyCalls { calls: 2 * parts.len() });
        }
        plan.temporary = Some((memory, transfer.bytes().min(most)));
        plan.micros += parts.len() as f64 * gap_us;
        for part in parts.iter() {
            for (end, leg) in End::BOTH.into_iter().zip(part.through(Side::temporary(memory))) {
                let route = route(end, &leg);
                self.add(plan, &leg, route)?;
            }
        }
        Ok(())
    }
}

/// Whether the driver would send it at once.
#[inline(always)]
pub fn is_never_delayed(transfer: &Transfer) -> bool {
    transfer.axes.is_empty() && transfer.conversion.is_none() && transfer.run_bytes() <= NEVER_DELAYED
}

fn check_resident(transfer: &Transfer) -> Result<(), Refusal> {
    if !transfer.touches(Memory::Device) {
        return Err(Refusal::NoDevice);
    }
    DmaShape::check_plain(transfer)?;
    let (most, run) =
        (if transfer.touches(Memory::Pageable) { INLINE } else { RESIDENT_BYTES }, transfer.run_bytes());
    if !transfer.axes.is_empty() || run > most {
        return Err(Refusal::NotSmall { most, runs: transfer.runs(), run });
    }
    Ok(())
}
