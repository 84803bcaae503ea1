//! The route `staged`: CPU threads pack or unpack through a pinned ring while the link is busy.
//!
//! The transfer is cut, in the host side's order, into segments that each cross the link in one copy, and
//! those into parts that each have one thread. Only the calling thread talks to the driver: its lock puts
//! contending threads to sleep for longer than a segment takes.

use super::cpu;
use super::resources::Resources;
use super::rings::{SLOTS, StagingRing, StagingRings};
use crate::backend::op::Op;
use crate::backend::stream::Mark;
use crate::base::error::Result;
use crate::layout::chunks::Chunks;
use crate::layout::side::End;
use crate::layout::transfer::Transfer;
use crate::plan::launch::launches;
use crate::plan::staging::Staging;
use crate::route::{dma, kernel};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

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
    helpers: AtomicUsize,
    stopped: AtomicBool,
}

/// Stops the other threads when this one panics.
struct StopOnPanic<'a>(&'a AtomicBool);

impl Drop for StopOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.store(true, Ordering::Relaxed);
        }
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

    /// Packs or unpacks a part, which is open and this thread's.
    unsafe fn work(&self, part: usize) {
        let leg = self.leg(part / self.parts, self.plan.host);
        let pieces =
            Chunks::new(&leg, leg.bytes().div_ceil(self.parts).next_multiple_of(128).min(cpu::BOUNCE_BYTES));
        let each = pieces.len().div_ceil(self.parts);
        for piece in (part % self.parts * each..pieces.len()).take(each) {
            // SAFETY: the piece is this thread's, and the device is done with the slot.
            unsafe { self.copy(pieces.get(piece)) };
        }
        self.finished[part / self.parts % SLOTS].fetch_add(1, Ordering::Release);
    }

    unsafe fn help(&self) {
        self.helpers.fetch_add(1, Ordering::Relaxed);
        loop {
            let part = self.next.fetch_add(1, Ordering::Relaxed);
            while !self.is_open(part) {
                if part / self.parts >= self.segments.len() || self.stopped.load(Ordering::Relaxed) {
                    return;
                }
                std::thread::yield_now();
            }
            // SAFETY: the part is open, and its number was handed out once.
            unsafe { self.work(part) };
        }
    }

    /// Sends a segment over the link. The CPU is done with its slot.
    unsafe fn send(&self, segment: usize) -> Result<()> {
        let (leg, Resources { profile, kernels, .. }) =
            (self.leg(segment, self.plan.host.other()), self.resources);
        // SAFETY: `run` waits for the stream before it gives the ring back.
        let submit = |op: &Op| unsafe { self.ring.stream.submit(op) };
        if leg.axes.is_empty() {
            return submit(&Op::Copy(dma::flat(&leg)));
        }
        // A segment's size and alignment are known only now, so its launch is decided here.
        let mut ops = Vec::new();
        let lower = |part, launch| {
            ops.push(kernel::launch(kernels, &part, &launch, Default::default(), Default::default()))
        };
        launches(leg, profile, &self.plan.options, lower).expect("a kernel reaches the ring and the device");
        ops.iter().try_for_each(submit)
    }

    /// The calling thread's loop: sends what is ready, opens what has landed, and works if help is short.
    unsafe fn lead(&self) -> Result<()> {
        let (count, upload) = (self.segments.len(), self.plan.host == End::Src);
        let (mut sent, mut crossing) = (0, VecDeque::<Arc<dyn Mark>>::new());
        while !self.stopped.load(Ordering::Relaxed) {
            let ready =
                if upload { self.is_finished(sent) } else { sent < SLOTS || self.is_finished(sent - SLOTS) };
            if sent < count && ready {
                // SAFETY: the slot's parts are finished.
                unsafe { self.send(sent) }?;
                if !upload || sent + SLOTS < count {
                    crossing.push_back(self.ring.stream.record()?);
                }
                sent += 1;
            } else if sent == count && (count.saturating_sub(SLOTS)..count).all(|last| self.is_finished(last))
            {
                break;
            }
            if let Some(landed) = crossing.pop_front_if(|mark| mark.has_ended()) {
                landed.wait()?;
                self.open.fetch_add(1, Ordering::Release);
            }
            let take = |part| self.is_open(part).then_some(part + 1);
            let short_handed =
                self.helpers.load(Ordering::Relaxed) < self.resources.profile.tuning.enough_helpers;
            if short_handed && (upload || !ready || sent == count) {
                match self.next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take) {
                    // SAFETY: the part is open, and its number was handed out once.
                    Ok(part) => unsafe { self.work(part) },
                    Err(_) => std::thread::yield_now(),
                }
            }
        }
        Ok(())
    }
}

/// # Safety
/// Both sides are valid, and nobody else uses them until this returns. Any index lists are checked, and
/// the device side's is mapped. The transfer is in the order of its host side.
pub unsafe fn run(
    resources: &Resources,
    rings: &StagingRings,
    transfer: &Transfer,
    plan: &Staging,
) -> Result<()> {
    let (ring, Resources { crew, profile, .. }) = (rings.lease(resources)?, resources);
    let (host, bytes, tuning) = (plan.host, transfer.bytes(), &profile.tuning);
    let alone = Duration::try_from_secs_f64(plan.alone_us / 1e6).unwrap_or(Duration::MAX);
    let helped = plan.threads > 1 && crew.is_worth_calling(alone, Duration::from_micros(tuning.waking_us));
    let threads = if helped { plan.threads.min(crew.threads()) } else { 1 };
    let segment_bytes = plan.segment_bytes.min(ring.slot_bytes);
    let parts = (bytes.min(segment_bytes) / tuning.smallest_part).clamp(1, tuning.most_parts);
    let staged = StagedCopy {
        resources,
        ring: &ring,
        plan,
        segments: Chunks::new(transfer, segment_bytes),
        segment_bytes,
        parts: if threads == 1 { 1 } else { parts },
        streaming: host == End::Dst && bytes >= tuning.streaming_bytes,
        next: AtomicUsize::new(0),
        open: AtomicUsize::new(if host == End::Src { SLOTS } else { 0 }),
        finished: Default::default(),
        helpers: AtomicUsize::new(0),
        stopped: AtomicBool::new(false),
    };
    let led = OnceLock::new();
    crew.run(threads, &|is_caller| {
        let _guard = StopOnPanic(&staged.stopped);
        // SAFETY: the caller keeps both sides until this returns, and the lease keeps the ring.
        unsafe {
            if !is_caller {
                return staged.help();
            }
            led.get_or_init(|| staged.lead());
        }
        staged.stopped.store(true, Ordering::Relaxed);
    });
    led.into_inner().unwrap_or(Ok(())).and(ring.stream.wait())
}
