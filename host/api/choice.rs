//! Corrects the planner, which knows only an idle machine, by how this one is doing now.

use super::ferry::Ferry;
use crate::base::error::{Error, Result};
use crate::base::terms::{Memory, Route};
use crate::layout::request::Request;
use crate::plan::cost;
use crate::plan::leg::{Leg, Plan};
use crate::plan::lessons::{Kind, Means, Slowdowns, Ticket};
use crate::plan::planner::{Planner, is_never_delayed};
use crate::plan::staging::Staging;

/// DMA that is predicted to be within this factor of a flat copy's time fills the link.
const FILLS_THE_LINK: f64 = 1.3;

/// What `auto` has learnt of one kind of copy.
#[derive(Clone, Copy)]
pub struct Recalled {
    kind: Kind,
    pub seen: Slowdowns,
    /// See [`Lessons::recall`](crate::plan::lessons::Lessons::recall).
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

    /// Makes `plan` the plan that a copy would take now. Gives the planner that made it, and what that recalled.
    #[inline(always)]
    pub(super) fn plan_now<'a>(
        &self,
        plan: &mut Plan,
        planner: &Planner<'a>,
        request: &Request,
    ) -> Result<(Planner<'a>, Option<Recalled>)> {
        let transfer = &request.transfer;
        // A copy between host arrays has only one route, and so has one of a compressed table.
        let is_settled = is_never_delayed(transfer)
            || !transfer.touches(Memory::Device)
            || transfer.compressed_end().is_some();
        let recalled = if is_settled {
            None
        } else {
            self.recall(planner, || Kind::of_copy(transfer, planner.in_stream))
        };
        let mut planner = Recalled::correct(recalled, planner);
        planner.choose_in(plan, request)?;
        let lacks_help = |staging: &Staging| staging.threads > 1 && !self.resources().is_helped(staging);
        if recalled.is_some() && plan.staging().is_some_and(lacks_help) {
            planner.unhelped = true;
            planner.choose_in(plan, request)?;
        }
        Ok((planner, recalled))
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
    ) -> Result<Option<Ticket>> {
        let (Planner { unhelped, .. }, Some(recalled)) = self.plan_now(plan, planner, request)? else {
            return Ok(None);
        };
        if unhelped {
            // If another such copy follows soon, it is worth waking them.
            self.resources().crew.note_work();
        }
        let on_a_stream = plan.legs.iter().all(Leg::fits_in_a_stream);
        // Such DMA is slow only when the link is shared. Another route would gain only what others lose.
        let (bytes, profile) = (request.transfer.bytes(), self.profile());
        let fills_the_link = on_a_stream
            && plan.route == Route::Dma
            && bytes >= profile.tuning.long_copy_bytes
            && plan.micros < FILLS_THE_LINK * cost::flat_dma(request.transfer.memory(), bytes, profile);
        let needs_events = planner.queued && on_a_stream;
        Ok((!fills_the_link)
            .then(|| self.ticket(recalled, plan.means(), plan.micros, needs_events))
            .flatten())
    }
}
