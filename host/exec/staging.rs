//! The route `staged`: CPU threads pack or unpack through a pinned ring while the link is busy.
//!
//! The transfer is cut, in the host side's order, into segments that each cross the link in one copy, and
//! those into parts that each have one thread. Only the calling thread talks to the driver: its lock puts
//! contending threads to sleep for longer than a segment takes.

use super::cpu;
use super::lanes::Lane;
use super::resources::Resources;
use super::rings::{SLOTS, StagingRing};
use crate::backend::op::Op;
use crate::backend::stream::Mark;
use crate::base::error::Result;
use crate::base::threads::crew::{Help, Leaving};
use crate::layout::chunks::Chunks;
use crate::layout::side::End;
use crate::layout::transfer::Transfer;
use crate::plan::dma::DmaShape;
use crate::plan::launch::launches;
use crate::plan::profile::Profile;
use crate::plan::staging::Staging;
use crate::route::{dma, kernel};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// Once the link has kept it waiting, the calling thread sleeps for this share of the time so far.
const NAP_SHARE: u32 = 16;
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// One staged transfer. Its methods rely on the promise made to [`run`].
struct StagedCopy<'a> {
    resources: &'a Resources,
    ring: &'a StagingRing,
    plan: &'a Staging,
    segments: Chunks<'a>,
    segment_bytes: usize,
    /// Parts in each segment.
    parts: usize,
    streaming: bool,
    /// The next part that no thread has taken, counting through all segments.
    next: AtomicUsize,
    /// The segments below this are the CPU's to work on.
    open: AtomicUsize,
    /// For each slot, the parts that were ever finished in it.
    finished: [AtomicUsize; SLOTS],
    /// The calling thread has left, so no more will open.
    stopped: AtomicBool,
}

/// Stops the helpers when the calling thread leaves, also in a panic.
struct Stopping<'a>(&'a AtomicBool);

impl Drop for Stopping<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl StagedCopy<'_> {
    /// The leg between a segment's slot and one end.
    fn leg(&self, segment: usize, end: End) -> Transfer {
        self.segments.get(segment).leg(end, self.ring.block.side(segment % SLOTS * self.segment_bytes))
    }

    fn is_open(&self, part: usize) -> bool {
        part / self.parts < self.open.load(Ordering::Acquire).min(self.segments.len())
    }

    fn is_finished(&self, segment: usize) -> bool {
        self.finished[segment % SLOTS].load(Ordering::Acquire) >= (segment / SLOTS + 1) * self.parts
    }

    /// DMA to or from lines that a core still has in its own cache runs at half speed, so they are kept out.
    /// Threads that unpack short runs have no time for that, and their other traffic evicts the lines anyway.
    unsafe fn copy(&self, piece: Transfer) {
        let (slot, tuning) = (piece.reach(self.plan.host.other()), &self.resources.profile.tuning);
        // SAFETY: the caller vouches for the piece.
        unsafe {
            match self.plan.host {
                _ if self.parts == 1 => cpu::copy(&piece, false, tuning),
                _ if piece.run_bytes() >= tuning.long_run_bytes => {
                    cpu::copy(&piece, self.streaming, tuning);
                    cpu::demote(slot);
                }
                End::Src => cpu::pack(piece, tuning),
                End::Dst => cpu::copy(&piece, false, tuning),
            }
        }
    }

    /// Packs or unpacks the next part, if one is open.
    unsafe fn work(&self) -> bool {
        let take = |part| self.is_open(part).then_some(part + 1);
        let Ok(part) = self.next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take) else {
            return false;
        };
        let leg = self.leg(part / self.parts, self.plan.host);
        let pieces =
            Chunks::new(&leg, leg.bytes().div_ceil(self.parts).next_multiple_of(128).min(cpu::BOUNCE_BYTES));
        let each = pieces.len().div_ceil(self.parts);
        for piece in (part % self.parts * each..pieces.len()).take(each) {
            // SAFETY: the piece is this thread's, and the device is done with the slot.
            unsafe { self.copy(pieces.get(piece)) };
        }
        self.finished[part / self.parts % SLOTS].fetch_add(1, Ordering::Release);
        true
    }

    /// A helper's loop. It spins for work no longer than it has worked, plus its `linger`, and then leaves.
    ///
    /// It never yields its core: a busy neighbour would keep that for milliseconds, with the caller waiting.
    unsafe fn help(&self) -> Leaving {
        let linger = Duration::from_micros(self.resources.profile.tuning.linger_us);
        let (mut credit, mut since) = (linger, Instant::now());
        while !self.stopped.load(Ordering::Relaxed)
            && self.next.load(Ordering::Relaxed) < self.segments.len() * self.parts
        {
            // SAFETY: the promise made to `run` holds.
            let worked = unsafe { self.work() };
            let now = Instant::now();
            let passed = now - std::mem::replace(&mut since, now);
            let Some(left) = (if worked { credit.checked_add(passed) } else { credit.checked_sub(passed) })
            else {
                return Leaving::Idle;
            };
            credit = left.min(linger);
            std::hint::spin_loop();
        }
        Leaving::Done
    }

    /// Sends a segment over the link. The CPU is done with its slot.
    unsafe fn send(&self, lane: &mut Lane, segment: usize) -> Result<()> {
        let (leg, Resources { profile, kernels, .. }) =
            (self.leg(segment, self.plan.host.other()), self.resources);
        let mut result = Ok(());
        // SAFETY: the lane is waited for before the ring goes back.
        let mut submit = |op: Op| result = result.clone().and_then(|()| unsafe { lane.submit(&op) });
        // A segment's size and alignment are known only now, so its calls are decided here.
        if self.plan.by_kernel && !leg.axes.is_empty() {
            let launch = |part, launch| {
                submit(kernel::launch(kernels, &part, &launch, Default::default(), Default::default()))
            };
            launches(leg, profile, &self.plan.options, launch)
                .expect("a kernel reaches the ring and the device");
        } else {
            // SAFETY: the transfer's lists are checked and alive.
            unsafe { dma::calls(&leg, &DmaShape::of(&leg, profile), &profile.tuning, submit) };
        }
        result
    }

    /// The calling thread's loop: sends what is ready, opens what has landed, and works if help is short.
    unsafe fn lead(&self, lane: &mut Lane, help: &Help, helpers: usize) -> Result<()> {
        let (count, upload, tuning) =
            (self.segments.len(), self.plan.host == End::Src, &self.resources.profile.tuning);
        let [between_queries, patience] =
            [tuning.staging_query_us, tuning.linger_us].map(Duration::from_micros);
        let (mut sent, mut crossing) = (0, VecDeque::<Arc<dyn Mark>>::new());
        let [mut last_progress, mut next_query] = [Instant::now(); 2];
        while !help.has_failed() {
            let ready =
                if upload { self.is_finished(sent) } else { sent < SLOTS || self.is_finished(sent - SLOTS) };
            let mut progressed = sent < count && ready;
            if progressed {
                // SAFETY: the slot's parts are finished.
                unsafe { self.send(lane, sent) }?;
                if !upload || sent + SLOTS < count {
                    crossing.push_back(lane.stream.record()?);
                }
                sent += 1;
            } else if sent == count && (count.saturating_sub(SLOTS)..count).all(|last| self.is_finished(last))
            {
                break;
            }
            let now = Instant::now();
            match crossing.pop_front_if(|mark| now >= next_query && mark.has_ended()) {
                Some(landed) => {
                    landed.wait()?;
                    let open = self.open.fetch_add(1, Ordering::Release) + 1;
                    // Helpers have left for lack of work. They are called back once the link is ahead of the rest.
                    if open.min(count) * self.parts > self.next.load(Ordering::Relaxed) + 2 * self.parts {
                        help.call(helpers);
                    }
                    progressed = true;
                }
                None if now >= next_query => next_query = Instant::now() + between_queries,
                None => {}
            }
            if help.present() < tuning.enough_helpers && (upload || !ready || sent == count) {
                // SAFETY: the promise made to `run` holds.
                progressed |= unsafe { self.work() };
            }
            match now.duration_since(last_progress) {
                _ if progressed => last_progress = Instant::now(),
                stalled if stalled > patience => std::thread::sleep((stalled / NAP_SHARE).min(LONGEST_NAP)),
                _ => std::hint::spin_loop(),
            }
        }
        Ok(())
    }
}

/// # Safety
/// Both sides are valid, and nobody else uses them or the ring until this returns. Any index lists are
/// checked, and one that a kernel needs is mapped. The transfer is in the order of its host side.
pub unsafe fn run(
    resources: &Resources,
    ring: &StagingRing,
    transfer: &Transfer,
    plan: &Staging,
) -> Result<()> {
    let Resources { crew, profile: Profile { tuning, .. }, lanes, .. } = resources;
    let (host, bytes) = (plan.host, transfer.bytes());
    let threads = if resources.is_helped(plan) { plan.threads.min(crew.threads()) } else { 1 };
    if plan.threads > 1 {
        crew.note_work();
    }
    let segment_bytes = plan.segment_bytes.min(ring.slot_bytes);
    let parts = (bytes.min(segment_bytes) / tuning.smallest_part).clamp(1, tuning.most_parts);
    let staged = StagedCopy {
        resources,
        ring,
        plan,
        segments: Chunks::new(transfer, segment_bytes),
        segment_bytes,
        parts: if threads == 1 { 1 } else { parts },
        streaming: host == End::Dst && bytes >= tuning.streaming_bytes,
        next: AtomicUsize::new(0),
        open: AtomicUsize::new(if host == End::Src { SLOTS } else { 0 }),
        finished: Default::default(),
        stopped: AtomicBool::new(false),
    };
    // SAFETY: the caller keeps both sides and the ring until this returns, which is after the lane's wait.
    lanes.run(|lane| unsafe {
        crew.run(threads, &|| staged.help(), |help| {
            let _stopping = Stopping(&staged.stopped);
            staged.lead(lane, help, threads - 1)
        })
    })
}
