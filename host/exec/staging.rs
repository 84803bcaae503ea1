//! The route `staged`: CPU threads pack or unpack through a pinned ring while the link is busy.
//!
//! The transfer is cut, in the host side's order, into segments that each cross the link in one copy, and
//! those into parts that each have one thread. Only the calling thread talks to the driver: its lock puts
//! contending threads to sleep for longer than a segment takes.

use super::cpu::copy as cpu;
use super::lanes::Lane;
use super::resources::Resources;
use super::rings::{Lease, SLOTS, StagingRing};
use super::segments::{Piece, Segments};
use crate::backend::op::Op;
use crate::backend::stream::Mark;
use crate::base::error::{Error, Result};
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
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// Once the link has kept it waiting, the calling thread sleeps for this share of the time so far.
const NAP_SHARE: u32 = 16;
const LONGEST_NAP: Duration = Duration::from_millis(1);
/// With this many segments left to send, the next transfer may start. It takes about as long to fill its first.
const HANDING_OVER: usize = 2;

/// One staged transfer. Its methods rely on the promise made to [`run`].
struct StagedCopy<'a> {
    resources: &'a Resources,
    ring: &'a StagingRing,
    plan: &'a Staging,
    segments: Segments<'a>,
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
    /// Why a part could not be read. That part never counts as finished.
    failure: OnceLock<Error>,
}

/// Stops the helpers when the calling thread leaves, also in a panic.
struct Stopping<'a>(&'a AtomicBool);

impl Drop for Stopping<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl StagedCopy<'_> {
    /// The leg between a piece's place in its segment's slot and one end.
    fn leg(&self, segment: usize, (piece, start): &Piece, end: End) -> Transfer {
        piece.leg(end, self.ring.block.side(segment % SLOTS * self.segment_bytes + start))
    }

    fn is_open(&self, part: usize) -> bool {
        part / self.parts < self.open.load(Ordering::Acquire).min(self.segments.len())
    }

    fn is_finished(&self, segment: usize) -> bool {
        self.finished[segment % SLOTS].load(Ordering::Acquire) >= (segment / SLOTS + 1) * self.parts
    }

    /// Whether the link is waiting for the threads, at this segment. The ring's first round shows nothing of that.
    fn is_link_ahead(&self, segment: usize, chunk: &Transfer) -> bool {
        let tuning = &self.resources.profile.tuning;
        let lead = if chunk.reads_a_file() { tuning.file_link_lead } else { tuning.link_lead };
        segment >= SLOTS && self.open.load(Ordering::Relaxed) > segment + lead
    }

    fn has_long_runs(&self, leg: &Transfer) -> bool {
        leg.run_bytes() >= self.resources.profile.tuning.long_run_bytes
    }

    /// DMA to or from lines that a core still has in its own cache runs at half speed, so they are kept out. That
    /// takes the threads' time, so they leave it undone while the link waits for them, and when they unpack short
    /// runs, whose other traffic evicts the lines anyway.
    unsafe fn copy(&self, segment: usize, chunk: Transfer) -> Result<()> {
        let (slot, tuning) = (chunk.reach(self.plan.host.other()), &self.resources.profile.tuning);
        // SAFETY: the caller vouches for the chunk.
        unsafe {
            match self.plan.host {
                _ if self.parts == 1 => cpu::here(&chunk, false, tuning),
                End::Src if chunk.conversion.is_some() => cpu::here(&chunk, true, tuning),
                End::Src if !self.has_long_runs(&chunk) && cpu::can_pack(&chunk) => cpu::pack(chunk, tuning),
                End::Dst if !self.has_long_runs(&chunk) => cpu::here(&chunk, false, tuning),
                _ if self.is_link_ahead(segment, &chunk) => cpu::here(&chunk, self.streaming, tuning),
                _ => cpu::here(&chunk, self.streaming, tuning).inspect(|()| cpu::demote(slot)),
            }
        }
    }

    /// Packs or unpacks one part of a segment: the chunks of its pieces that start in that part of the slot.
    unsafe fn copy_part(&self, segment: usize, part: usize) -> Result<()> {
        let pieces = self.segments.get(segment);
        let end_of = |(piece, start): &Piece| start + piece.bytes();
        let share = pieces.last().map_or(0, end_of).div_ceil(self.parts);
        let own = part * share..(part + 1) * share;
        let touching = pieces[pieces.partition_point(|piece| end_of(piece) <= own.start)..].iter();
        for piece @ (_, start) in touching.take_while(|(_, start)| *start < own.end) {
            let leg = self.leg(segment, piece, self.plan.host);
            let most = if self.has_long_runs(&leg) {
                self.resources.profile.tuning.cpu_chunk_bytes
            } else {
                cpu::BOUNCE_BYTES
            };
            let chunks = Chunks::new(&leg, share.next_multiple_of(128).min(most));
            let first_from = |at: usize| {
                (at.saturating_sub(*start) * chunks.len()).div_ceil(leg.bytes()).min(chunks.len())
            };
            for chunk in first_from(own.start)..first_from(own.end) {
                // SAFETY: each chunk is in one part, which is this thread's, and the device is done with the slot.
                unsafe { self.copy(segment, chunks.get(chunk)) }?;
            }
        }
        Ok(())
    }

    /// Packs or unpacks the next part, if one is open.
    unsafe fn work(&self) -> bool {
        let take = |part| self.is_open(part).then_some(part + 1);
        let Ok(part) = self.next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take) else {
            return false;
        };
        // SAFETY: the part is this thread's.
        match unsafe { self.copy_part(part / self.parts, part % self.parts) } {
            Ok(()) => _ = self.finished[part / self.parts % SLOTS].fetch_add(1, Ordering::Release),
            Err(error) => _ = self.failure.set(error),
        }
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
        let (pieces, Resources { profile, kernels, .. }) = (self.segments.get(segment), self.resources);
        let legs = pieces.iter().map(|piece| self.leg(segment, piece, self.plan.host.other()));
        let mut result = Ok(());
        // SAFETY: the lane is waited for before the ring goes back.
        let mut submit = |op: Op| result = result.clone().and_then(|()| unsafe { lane.submit(&op) });
        // A segment's size and alignment are known only now, so its calls are decided here.
        match (pieces.len() == 1).then(|| legs.clone().next()).flatten() {
            Some(leg) if self.plan.by_kernel && !leg.axes.is_empty() => {
                let launch = |part, launch| {
                    submit(kernel::launch(kernels, &part, &launch, &Default::default(), Default::default()))
                };
                launches(leg, profile, &self.plan.options, launch)
                    .expect("a kernel reaches the ring and the device");
            }
            // SAFETY: the transfer's lists are checked and alive.
            Some(leg) => unsafe { dma::calls(&leg, &DmaShape::of(&leg, profile), &profile.tuning, submit) },
            // SAFETY: the transfers' lists are checked and alive.
            None => unsafe { dma::runs_together(legs, &profile.tuning, submit) },
        }
        result
    }

    /// The calling thread's loop: sends what is ready, opens what has landed, and works if help is short.
    unsafe fn lead(&self, lane: &mut Lane, lease: &Lease, help: &Help, helpers: usize) -> Result<()> {
        let (count, upload, tuning) =
            (self.segments.len(), self.plan.host == End::Src, &self.resources.profile.tuning);
        let [between_queries, patience] =
            [tuning.staging_query_us, tuning.linger_us].map(Duration::from_micros);
        let (mut sent, mut crossing) = (0, VecDeque::<Arc<dyn Mark>>::new());
        let [mut last_progress, mut next_query] = [Instant::now(); 2];
        while !help.has_failed() {
            self.failure.get().cloned().map_or(Ok(()), Err)?;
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
                if sent + HANDING_OVER == count {
                    lease.make_way();
                }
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

/// Stages transfers that go one way and have `bytes` bytes in all.
///
/// # Safety
/// Both sides are valid, and nobody else uses them or the ring until this returns. Any index lists are
/// checked, and one that a kernel needs is mapped.
pub unsafe fn run(
    resources: &Resources,
    lease: &Lease,
    transfers: &[Transfer],
    bytes: usize,
    plan: &Staging,
) -> Result<()> {
    let Resources { crew, profile: Profile { tuning, .. }, lanes, .. } = resources;
    let (host, ring) = (plan.host, lease.ring());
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
        segments: Segments::new(transfers, segment_bytes),
        segment_bytes,
        parts: if threads == 1 { 1 } else { parts },
        streaming: host == End::Dst && bytes >= tuning.streaming_bytes,
        next: AtomicUsize::new(0),
        open: AtomicUsize::new(if host == End::Src { SLOTS } else { 0 }),
        finished: Default::default(),
        stopped: AtomicBool::new(false),
        failure: OnceLock::new(),
    };
    // SAFETY: the caller keeps both sides and the ring until this returns, which is after the lane's wait.
    lanes.run(|lane| unsafe {
        crew.run(threads, &|| staged.help(), |help| {
            let _stopping = Stopping(&staged.stopped);
            staged.lead(lane, lease, help, threads - 1)
        })
    })
}
