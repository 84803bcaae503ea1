//! The route `staged`: CPU threads pack or unpack through a pinned ring while the link is busy.
//!
//! The transfer is cut into chunks in the host side's order. Each thread takes a station of two slots,
//! and works on one while the other crosses the link.

use super::{Builder, Scratch, Step, cpu, dma};
use crate::backend::{Mark, Op, Stream};
use crate::engine::Engine;
use crate::layout::{Chunks, End, Transfer};
use crate::memory::Block;
use crate::threads::Tickets;
use crate::{Options, Result};
use parking_lot::{Condvar, Mutex};
use std::sync::{Arc, OnceLock};

const LARGEST_SLOT: usize = 1 << 20;
const SMALLEST_SLOT: usize = 16 << 10;
/// Stations beyond one for each thread, so that a few queues can stage at once.
const SPARE_STATIONS: usize = 4;
/// With the largest slots, this many stations take 56 MiB.
const MOST_STATIONS: usize = 28;
/// Copies on different streams overlap their set-up.
const STREAMS: usize = 4;

/// The pinned ring, which all of a device's queues share.
pub struct Staging {
    block: Block,
    slot_bytes: usize,
    streams: Vec<Arc<dyn Stream>>,
    free: Mutex<Vec<usize>>,
    returned: Condvar,
}

impl Staging {
    /// Takes up to half of what the pinned budget has left, and less if the system refuses that.
    pub fn new(engine: &Engine) -> Result<Self> {
        let stations = (engine.crew.threads() + SPARE_STATIONS).min(MOST_STATIONS);
        let fitting = (engine.pools.pinned.room() / 2 / (2 * stations))
            .clamp(SMALLEST_SLOT, crate::tune!(SLOT, LARGEST_SLOT));
        let mut slot_bytes = 1 << fitting.ilog2();
        let block = loop {
            match engine.pools.pinned.take(2 * stations * slot_bytes) {
                Err(_) if slot_bytes > SMALLEST_SLOT => slot_bytes /= 2,
                result => break result?,
            }
        };
        let streams = (0..crate::tune!(STREAMS, STREAMS))
            .map(|_| engine.backend.stream(false))
            .collect::<Result<_>>()?;
        Ok(Self {
            block,
            slot_bytes,
            streams,
            free: Mutex::new((0..stations).collect()),
            returned: Condvar::new(),
        })
    }

    fn station(&self, wait: bool) -> Option<Station<'_>> {
        let mut free = self.free.lock();
        self.returned.wait_while(&mut free, |free| wait && free.is_empty());
        free.pop().map(|number| Station { staging: self, number, crossing: [None, None] })
    }
}

struct Station<'a> {
    staging: &'a Staging,
    number: usize,
    /// For each slot, the end of the copy that is using it.
    crossing: [Option<Arc<dyn Mark>>; 2],
}

impl Station<'_> {
    /// The two legs of a chunk that goes through a slot.
    fn legs(&self, chunk: &Transfer, slot: usize) -> [Transfer; 2] {
        chunk.through(self.staging.block.side((2 * self.number + slot) * self.staging.slot_bytes))
    }

    /// Starts a leg between a slot and the device.
    ///
    /// # Safety
    /// As [`run`].
    unsafe fn cross(&mut self, engine: &Engine, leg: Transfer, slot: usize, options: &Options) -> Result<()> {
        let stream = &*self.staging.streams[self.number % self.staging.streams.len()];
        let mut scratch = Scratch::default();
        let mut builder = Builder::new(engine, *options, &mut scratch);
        match leg.axes.is_empty() && crate::tune!(SK, 0) == 0 {
            true => builder.push(Op::Copy(dma::flat(&leg))),
            false => builder.launch(leg, [0; 2], 0, None),
        }
        let submit = |step: &Step| match step {
            // SAFETY: the slot is this station's, and `Drop` waits for the copy.
            Step::Device(op) => unsafe { stream.submit(op) },
            Step::Host(_) => unreachable!("these two routes run on the device"),
        };
        // Without a mark to wait for later, wait now.
        let mark = builder.finish().steps.iter().try_for_each(submit).and_then(|()| stream.record());
        self.crossing[slot] = Some(mark.inspect_err(|_| drop(stream.sync()))?);
        Ok(())
    }

    fn land(&mut self, slot: usize) -> Result<()> {
        let failed = |_: &_| drop(self.staging.streams[self.number % self.staging.streams.len()].sync());
        self.crossing[slot].take().map_or(Ok(()), |mark| mark.sync().inspect_err(failed))
    }
}

impl Drop for Station<'_> {
    fn drop(&mut self) {
        // Only a transfer that has failed already leaves a copy to wait for here.
        let _ = (self.land(0), self.land(1));
        self.staging.free.lock().push(self.number);
        self.staging.returned.notify_one();
    }
}

/// # Safety
/// Both sides are valid, and nobody else uses them until this returns. Any index lists are checked, and
/// the device side's is mapped.
pub unsafe fn run(engine: &Engine, transfer: &Transfer, options: &Options) -> Result<()> {
    let (staging, host) = (engine.staging()?, transfer.host_end().expect("the plan accepted the transfer"));
    let mut transfer = transfer.clone();
    transfer.simplify(host);
    let (bytes, threads) = (transfer.bytes(), engine.crew.threads().min(crate::tune!(ST, 99)));
    let chunk_bytes =
        (bytes / (crate::tune!(PER, 2) * threads)).max(crate::tune!(MINC, 128 << 10)).min(staging.slot_bytes);
    let chunks = Chunks::new(&transfer, chunk_bytes);
    let (tickets, failure) = (Tickets::new(chunks.len()), OnceLock::new());
    let work = |station: &mut Station| {
        let mut arriving: Option<Transfer> = None;
        for slot in [0, 1].into_iter().cycle() {
            let legs = tickets.take().map(|number| station.legs(&chunks.get(number), slot));
            // SAFETY: the caller vouches for the transfer; each chunk has one thread, and each slot lands
            // before the CPU touches it.
            unsafe {
                match (host, legs) {
                    (End::Src, Some([pack, cross])) => {
                        station.land(slot)?;
                        cpu::copy(&pack, crate::tune!(NTUP, 0) == 1);
                        station.cross(engine, cross, slot, options)?;
                    }
                    (End::Src, None) => break,
                    (End::Dst, legs) => {
                        let unpack = legs
                            .map(|[cross, unpack]| {
                                station.cross(engine, cross, slot, options).map(|()| unpack)
                            })
                            .transpose()?;
                        if let Some(earlier) = std::mem::replace(&mut arriving, unpack) {
                            station.land(1 - slot)?;
                            cpu::copy(&earlier, bytes >= crate::tune!(NTDOWN, cpu::STREAMING_BYTES));
                        }
                        if arriving.is_none() {
                            break;
                        }
                    }
                }
            }
        }
        station.land(0).and(station.land(1))
    };
    engine.crew.run(chunks.len().min(threads), &|is_caller| {
        if let Some(Err(error)) = staging.station(is_caller).map(|mut station| work(&mut station)) {
            tickets.cancel();
            failure.get_or_init(|| error);
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}
