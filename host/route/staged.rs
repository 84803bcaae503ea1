//! The route `staged`: CPU threads pack or unpack through a pinned ring while the link is busy.
//!
//! The transfer is cut, in the host side's order, into segments that each cross the link in one copy, and
//! those into parts that each have one thread. Only the calling thread talks to the driver: its lock puts
//! contending threads to sleep for longer than a segment takes.

use super::{Builder, cpu, dma};
use crate::backend::{Mark, Op, Stream};
use crate::engine::Engine;
use crate::layout::{Chunks, End, Transfer};
use crate::memory::Block;
use crate::{Options, Result, plan};
use parking_lot::{Condvar, Mutex};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

/// Segments in a ring.
const SLOTS: usize = 7;
/// A ring of the largest segments takes 28 MiB, and rides out a thread that stalls for half a millisecond.
const LARGEST_SEGMENT: usize = 4 << 20;
/// A smaller segment crosses the link faster than the driver takes it.
const SMALLEST_SEGMENT: usize = 256 << 10;
/// Segments in a transfer, between those two sizes. The first or last overlaps nothing.
const SEGMENTS: usize = 16;
/// What a segment shrinks to when pinned memory is short.
const SCARCE_SEGMENT: usize = 16 << 10;
/// Transfers that can stage at once, as one each way; others wait for a ring.
const MOST_RINGS: usize = 2;
const SMALLEST_PART: usize = 16 << 10;
/// Runs from this length on are copied at the speed of memory.
const LONG_RUN: usize = 4096;
const MOST_PARTS: usize = 16;
/// With this many helpers at work, the calling thread only feeds the driver.
const ENOUGH_HELPERS: usize = 4;

struct Ring {
    block: Block,
    /// Bytes in a slot.
    segment: usize,
    stream: Arc<dyn Stream>,
}

impl Ring {
    /// Takes up to half of what the pinned budget has left, and less if the system refuses that.
    fn new(engine: &Engine) -> Result<Self> {
        let fitting = (engine.pools.pinned.room() / 2 / SLOTS).clamp(SCARCE_SEGMENT, LARGEST_SEGMENT);
        let mut segment = 1 << fitting.ilog2();
        let block = loop {
            match engine.pools.pinned.take(SLOTS * segment) {
                Err(_) if segment > SCARCE_SEGMENT => segment /= 2,
                result => break result?,
            }
        };
        Ok(Self { block, segment, stream: engine.backend.stream(false)? })
    }
}

#[derive(Default)]
struct Rings {
    idle: Vec<Ring>,
    busy: usize,
}

/// The rings that all of a device's queues share. They are made on demand.
#[derive(Default)]
pub struct Staging {
    rings: Mutex<Rings>,
    returned: Condvar,
}

impl Staging {
    fn lease<'a>(&'a self, engine: &Engine) -> Result<Lease<'a>> {
        let mut rings = self.rings.lock();
        loop {
            match rings.idle.pop().map(Ok).or_else(|| (rings.busy < MOST_RINGS).then(|| Ring::new(engine))) {
                Some(Ok(ring)) => {
                    rings.busy += 1;
                    return Ok(Lease { staging: self, ring: Some(ring) });
                }
                Some(Err(error)) if rings.busy == 0 => return Err(error),
                _ => self.returned.wait(&mut rings),
            }
        }
    }

    /// Frees the rings that are not in use.
    pub fn trim(&self) {
        self.rings.lock().idle.clear();
    }
}

struct Lease<'a> {
    staging: &'a Staging,
    /// `None` only during `drop`.
    ring: Option<Ring>,
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.ring.iter().for_each(|ring| drop(ring.stream.sync()));
        }
        let mut rings = self.staging.rings.lock();
        rings.busy -= 1;
        rings.idle.extend(self.ring.take());
        self.staging.returned.notify_all();
    }
}

/// One staged transfer. Its methods rely on the promise made to [`run`].
struct Job<'a> {
    ring: &'a Ring,
    host: End,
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

impl Job<'_> {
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
        let slot = piece.reach(self.host.other());
        // SAFETY: the caller vouches for the piece.
        unsafe {
            match self.host {
                _ if self.parts == 1 => cpu::copy(&piece, false),
                _ if piece.run >= LONG_RUN => {
                    cpu::copy(&piece, self.streaming);
                    cpu::demote(slot);
                }
                End::Src => cpu::pack(piece),
                End::Dst => cpu::copy(&piece, false),
            }
        }
    }

    /// Packs or unpacks a part, which is open and this thread's.
    unsafe fn work(&self, part: usize) {
        let leg = self.leg(part / self.parts, self.host);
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
    unsafe fn send(&self, engine: &Engine, options: &Options, segment: usize) -> Result<()> {
        let (leg, stream) = (self.leg(segment, self.host.other()), &self.ring.stream);
        // SAFETY: `run` waits for the stream before it gives the ring back.
        let submit = |op: &Op| unsafe { stream.submit(op) };
        match leg.axes.is_empty() {
            true => submit(&Op::Copy(dma::flat(&leg))),
            false => Builder::launches(engine, *options, leg).iter().try_for_each(submit),
        }
    }

    /// The calling thread's loop: sends what is ready, opens what has landed, and works if help is short.
    unsafe fn lead(&self, engine: &Engine, options: &Options) -> Result<()> {
        let (count, upload) = (self.segments.len(), self.host == End::Src);
        let (mut sent, mut crossing) = (0, VecDeque::<Arc<dyn Mark>>::new());
        while !self.stopped.load(Ordering::Relaxed) {
            let ready =
                if upload { self.is_finished(sent) } else { sent < SLOTS || self.is_finished(sent - SLOTS) };
            if sent < count && ready {
                // SAFETY: the slot's parts are finished.
                unsafe { self.send(engine, options, sent) }?;
                if !upload || sent + SLOTS < count {
                    crossing.push_back(self.ring.stream.record()?);
                }
                sent += 1;
            } else if sent == count && (count.saturating_sub(SLOTS)..count).all(|last| self.is_finished(last))
            {
                break;
            }
            if let Some(landed) = crossing.pop_front_if(|mark| mark.is_reached()) {
                landed.sync()?;
                self.open.fetch_add(1, Ordering::Release);
            }
            let take = |part| self.is_open(part).then_some(part + 1);
            if self.helpers.load(Ordering::Relaxed) < ENOUGH_HELPERS && (upload || !ready || sent == count) {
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
/// the device side's is mapped.
pub unsafe fn run(engine: &Engine, transfer: &Transfer, options: &Options) -> Result<()> {
    let (lease, mut transfer) = (engine.staging.lease(engine)?, transfer.clone());
    let ring = lease.ring.as_ref().expect("a lease has its ring until it is dropped");
    let (host, bytes) = (transfer.host_end().expect("the plan accepted the transfer"), transfer.bytes());
    transfer.simplify(host);
    let (alone, wanted) = plan::staging_threads(&transfer, &engine.profile);
    let threads =
        if wanted > 1 && engine.crew.is_worth_calling(alone) { wanted.min(engine.crew.threads()) } else { 1 };
    // Short runs leave their lines in the cores' caches, which a ring of fewer, larger segments reuses later.
    let segments = if transfer.stretch(host) >= LONG_RUN { SEGMENTS } else { SEGMENTS / 2 };
    let segment_bytes = (bytes / segments).max(SMALLEST_SEGMENT).next_power_of_two().min(ring.segment);
    let job = Job {
        ring,
        host,
        segments: Chunks::new(&transfer, segment_bytes),
        segment_bytes,
        parts: if threads == 1 { 1 } else { (bytes.min(segment_bytes) / SMALLEST_PART).clamp(1, MOST_PARTS) },
        streaming: host == End::Dst && bytes >= cpu::STREAMING_BYTES,
        next: AtomicUsize::new(0),
        open: AtomicUsize::new(if host == End::Src { SLOTS } else { 0 }),
        finished: Default::default(),
        helpers: AtomicUsize::new(0),
        stopped: AtomicBool::new(false),
    };
    let led = OnceLock::new();
    engine.crew.run(threads, &|is_caller| {
        let _guard = StopOnPanic(&job.stopped);
        // SAFETY: exactly the caller's promise.
        unsafe {
            if !is_caller {
                return job.help();
            }
            led.get_or_init(|| job.lead(engine, options));
        }
        job.stopped.store(true, Ordering::Relaxed);
    });
    led.into_inner().unwrap_or(Ok(())).and(ring.stream.sync())
}
