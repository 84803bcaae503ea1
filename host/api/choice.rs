//! Corrects the planner, which knows only an idle machine, by how this one is doing now.

use super::ferry::Ferry;
use crate::base::error::{Error, Result};
use crate::base::terms::{Memory, Route};
use crate::layout::request::Request;
use crate::plan::cost;
use crate::plan::leg::{Leg, Plan};
use crate::plan::lessons::{Kind, Means, Slowdowns, Ticket};
use crate::plan::planner::Planner;

/// The driver sends a flat copy of up to this many bytes at once, whatever else the device is doing.
const NEVER_DELAYED: usize = 4096;
/// DMA that is predicted to be within this factor of a flat copy's time fills the link.
const FILLS_THE_LINK: f64 = 1.3;

/// What is done with a plan.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Blocking,
    Queued,
}

/// What `auto` has learnt of one kind of copy.
#[derive(Clone, Copy)]
pub struct Recalled {
    kind: Kind,
    pub seen: Slowdowns,
    /// The same, but for any means that is due for a trial.
    for_choosing: Slowdowns,
}

impl Recalled {
    pub fn correct<'a>(recalled: Option<Self>, planner: &Planner<'a>) -> Planner<'a> {
        Planner { slowdowns: recalled.map_or(Slowdowns::NONE, |recalled| recalled.for_choosing), ..*planner }
    }
}

/// Makes an attempt, and if `auto` finds no memory for its plan, another with a plan that needs none.
#[inline(always)]
pub fn or_frugally<T>(planner: &Planner, mut attempt: impl FnMut(&Planner) -> Result<T>) -> Result<T> {
    match attempt(planner) {
        // Errors of running work are wrapped, so this one comes from before anything was submitted.
        Err(lack @ Error::OutOfMemory { memory: Memory::Device | Memory::Pinned, .. })
            if planner.options.route == Route::Auto =>
        {
            attempt(&Planner { frugal: true, ..*planner })
                .map_err(|error| if let Error::Route { .. } = error { lack } else { error })
        }
        result => result,
    }
}

impl Ferry {
    /// `None` if this planner's choice is not to be corrected.
    pub(super) fn recall(&self, planner: &Planner, kind: impl FnOnce() -> Kind) -> Option<Recalled> {
        let kind = (planner.options.route == Route::Auto && !planner.frugal).then(kind)?;
        self.engine().learning.recall(kind).map(|[seen, for_choosing]| Recalled { kind, seen, for_choosing })
    }

    /// The same for one copy. A copy between host arrays has only one route.
    #[inline(always)]
    pub(super) fn recall_copy(
        &self,
        planner: &Planner,
        Request { transfer, .. }: &Request,
    ) -> Option<Recalled> {
        let is_settled = transfer.axes.is_empty() && transfer.run_bytes() <= NEVER_DELAYED
            || !transfer.touches(Memory::Device);
        if is_settled { None } else { self.recall(planner, || Kind::of_copy(transfer, planner.in_stream)) }
    }

    /// The ticket for work that is about to start by `means`, if its time is to be learnt from. Queued work
    /// that no thread of ours makes `needs_events` for that.
    pub(super) fn ticket(
        &self,
        recalled: Recalled,
        means: Means,
        predicted: f64,
        needs_events: bool,
    ) -> Option<Ticket> {
        let ticket = Ticket { kind: recalled.kind, means, predicted };
        let is_trial = recalled.seen != recalled.for_choosing;
        let is_sampled = (needs_events || is_trial) && self.engine().learning.begin(&ticket);
        (is_sampled || !needs_events).then_some(ticket)
    }

    /// Makes `plan` the plan for a copy that is about to start, and gives its ticket.
    #[inline(always)]
    pub(super) fn choose(
        &self,
        plan: &mut Plan,
        planner: &Planner,
        request: &Request,
        purpose: Purpose,
    ) -> Result<Option<Ticket>> {
        let Some(recalled) = self.recall_copy(planner, request) else {
            return planner.choose_in(plan, request).map(|()| None);
        };
        let planner = Recalled::correct(Some(recalled), planner);
        planner.choose_in(plan, request)?;
        if plan.staging().is_some_and(|staging| staging.threads > 1 && !self.resources().is_helped(staging)) {
            Planner { unhelped: true, ..planner }.choose_in(plan, request)?;
        }
        let on_a_stream = plan.legs.iter().all(Leg::fits_in_a_stream);
        // Such DMA is slow only when the link is shared. Another route would gain only what others lose.
        let (bytes, profile) = (request.transfer.bytes(), self.profile());
        let fills_the_link = on_a_stream
            && plan.route == Route::Dma
            && bytes >= profile.tuning.long_copy_bytes
            && plan.micros < FILLS_THE_LINK * cost::flat_dma(request.transfer.memory(), bytes, profile);
        let needs_events = purpose == Purpose::Queued && on_a_stream;
        Ok((!fills_the_link)
            .then(|| self.ticket(recalled, plan.means(), plan.micros, needs_events))
            .flatten())
    }
}
