//! The cost model: a route's time is its latency plus the slowest of the resources that it uses.
//!
//! Times are in microseconds. The profile holds what differs between machines; the constants here are
//! the proportions between effects, fitted on an H100.

use super::{Profile, RESIDENT_BYTES, Refusal, Route, Ways, dma, kernel};
use crate::Memory;
use crate::layout::{End, Side, Transfer};
use cuferry_gpu::kernels::resident::INLINE;
use cuferry_gpu::walk::alignment;

/// A further driver call in a stream that is already busy.
pub const CALL_US: f64 = 3.0;
/// What the driver's batch call takes before its first piece.
const BATCH_US: f64 = 6.0;
/// The driver copies strided pageable memory row by row, at up to this much each.
const PAGEABLE_ROW_US: f64 = 0.35;
/// What leasing the ring and cutting the transfer take.
const STAGING_US: f64 = 2.0;
/// The host's check of one index.
const CHECK_US: f64 = 0.002;
/// The GPU translates host addresses in blocks of about this size.
const TRANSLATED: usize = 32 << 10;
/// One translation, in rows for DMA and in accesses for a kernel.
const TRANSLATION: (f64, f64) = (20.0, 5.0);
/// The bytes that each bus request adds to its payload.
const HEADER: f64 = 24.0;
/// A table larger than this does not stay in the GPU's translation cache.
const TRANSLATION_REACH: f64 = 256e6;
/// What scattered rows cost a thread, in the bytes that it could stream meanwhile: for each picked row, and
/// for each byte.
const PICKING: (f64, f64) = (100.0, 2.4);

pub fn at_rate(bytes: f64, gb_per_s: f64) -> f64 {
    bytes / gb_per_s / 1e3
}

impl<T: Copy> Ways<T> {
    pub(super) fn of(&self, memory: [Memory; 2]) -> T {
        match memory.map(Memory::is_host) {
            [false, false] => self.within,
            [true, false] => self.up,
            [_, true] => self.down,
        }
    }
}

/// How one side's bytes lie in memory.
struct Footprint {
    /// The bytes in each contiguous stretch.
    stretch: usize,
    stretches: f64,
    /// The average distance from one stretch to the next.
    pitch: f64,
    /// The OR of the addresses at which stretches start.
    bits: usize,
}

impl Footprint {
    fn of(transfer: &Transfer, end: End) -> Self {
        let (stretch, side) = (transfer.stretch(end), &transfer.sides[end]);
        // Allocations are aligned to 256 bytes, and a prediction should not depend on chance beyond that.
        let (mut pitch, mut bits) = (f64::INFINITY, side.address % 256);
        for (i, axis) in transfer.axes.iter().enumerate() {
            let stride = axis.stride[end].unsigned_abs();
            let spread =
                side.pick.filter(|_| i == 0).map(|pick| (pick.rows as f64 / axis.extent as f64).max(1.0));
            if stride > stretch || spread.is_some() {
                (pitch, bits) = (pitch.min(stride as f64 * spread.unwrap_or(1.0)), bits | stride);
            }
        }
        Self { stretch, stretches: (transfer.bytes() / stretch) as f64, pitch, bits }
    }

    /// The aligned blocks of `size` bytes that the stretches touch, each stretch counted alone.
    fn pieces(&self, size: usize) -> f64 {
        let slack = size - (1 << (self.bits | size).trailing_zeros());
        self.stretches * ((self.stretch + slack) as f64 / size as f64).max(1.0)
    }

    /// The same, with a block that stretches share counted once.
    fn blocks(&self, size: usize) -> f64 {
        self.pieces(size).min(self.stretches * self.pitch / size as f64)
    }

    /// Whether stretches start or end inside a block of `size` bytes.
    fn is_ragged(&self, size: usize) -> bool {
        !(self.bits | self.stretch).is_multiple_of(size)
    }
}

fn by_dma(transfer: &Transfer, profile: &Profile) -> Result<f64, Refusal> {
    if !transfer.touches(Memory::Device) {
        return Err(Refusal::NoDevice);
    }
    let (costs, pageable) = (profile.dma.of(transfer.memory()), transfer.touches(Memory::Pageable));
    let bytes =
        at_rate(transfer.bytes() as f64, if pageable { costs.pageable_gb_per_s } else { costs.gb_per_s });
    if transfer.axes.is_empty() {
        return Ok(costs.latency_us + bytes);
    }
    let (shape, runs) = (dma::shape(transfer, profile.machine.max_pitch)?, transfer.runs() as f64);
    let more_calls = (shape.calls - 1) as f64;
    if pageable {
        // Each download waits for its own bytes.
        let each = if transfer.host_end() == Some(End::Src) { CALL_US } else { costs.latency_us };
        return Ok(costs.latency_us + more_calls * each + bytes + runs * PAGEABLE_ROW_US);
    }
    let batched = shape.is_batch() && profile.machine.batch_copies;
    let calls = match batched {
        true => BATCH_US + more_calls * costs.piece_us,
        false => more_calls * CALL_US,
    };
    let moving = match transfer.host_end() {
        Some(host) => {
            let (mut side, each) = (Footprint::of(transfer, host), costs.row_ns / 1e3);
            // The engine follows each call's rows, even where other calls fill the gaps between them.
            let pitch = shape.rows.map_or(0, |rows| transfer.axes[rows].stride[host].unsigned_abs());
            if pitch > transfer.run {
                side = Footprint { stretch: transfer.run, stretches: runs, pitch: pitch as f64, ..side };
            }
            // Rows that write only part of a word on the device, or of a cache line on the host, take longer.
            let passes = match host {
                End::Src if transfer.run < 16 => 2.0,
                End::Dst if transfer.run >= 64 && !(side.bits | transfer.run).is_multiple_of(64) => 3.5,
                _ => 1.0,
            };
            // The engine translates ahead of its rows, unless each needs a translation of its own.
            let translating = side.blocks(TRANSLATED).min(runs) * TRANSLATION.0 * each;
            let exposed = if side.stretches > 1.0 && side.pitch >= TRANSLATED as f64 { 1.0 } else { 0.2 };
            1.0 + (runs * passes * each + translating).max(bytes + exposed * translating)
        }
        // Within the device, strided copies reach about half of the flat rate.
        None => (runs * costs.row_ns / 1e3).max(2.0 * bytes) + CALL_US,
    };
    Ok(costs.latency_us + if batched { moving + calls } else { moving.max(calls) })
}

/// The time that a kernel's accesses to the host take.
fn over_the_bus(transfer: &Transfer, host: End, profile: &Profile) -> f64 {
    let (costs, mut side) = (profile.kernel.of(transfer.memory()), Footprint::of(transfer, host));
    let tiled = kernel::suits_tiles(transfer);
    let width = match kernel::columns(transfer).width {
        width if tiled || width == 0 => 16,
        width => width,
    };
    if tiled && side.stretch > 512 {
        // The host sees a tile's lines, which start wherever its rows do.
        let rows =
            transfer.axes.iter().map(|axis| axis.stride[host].unsigned_abs()).filter(|&stride| stride > 512);
        side = Footprint {
            stretch: 512,
            stretches: transfer.bytes() as f64 / 512.0,
            pitch: 512.0,
            bits: rows.fold(side.bits, |a, b| a | b),
        };
    }
    // Reads that share a line share a request; writes never do.
    let line = (32 * width).min(128);
    let mut requests = if host == End::Src && !tiled { side.blocks(line) } else { side.pieces(line) };
    if host == End::Dst && width == 16 {
        // Each run's ends go in narrower words, even where the next run follows at once.
        let (runs, run) =
            if tiled { (side.stretches, side.stretch) } else { (transfer.runs() as f64, transfer.run) };
        requests += runs * f64::from(4 - alignment(side.bits | run).ilog2());
    }
    let payload = if host == End::Src { side.blocks(32) * 32.0 } else { transfer.bytes() as f64 };
    let bus = at_rate(payload + requests * HEADER, costs.gb_per_s * (1.0 + HEADER / 128.0));
    let table = if transfer.sides[host].pick.is_some() { side.stretches * side.pitch } else { 0.0 };
    let blocks = match (table > TRANSLATION_REACH, transfer.sortable_end().is_some()) {
        (true, false) => side.stretches,
        (true, true) => side.blocks(4 * TRANSLATED),
        (false, _) => side.blocks(TRANSLATED),
    };
    // In a much larger table, the page tables themselves miss the cache.
    let translations =
        blocks.min(side.stretches) * TRANSLATION.1 * (table / (10.0 * TRANSLATION_REACH)).clamp(1.0, 4.0);
    // The host reads a partly written line from memory first, unless a neighbour just did.
    let merges =
        if host == End::Dst && side.is_ragged(64) && side.pitch > 128.0 { 2.0 * side.stretches } else { 0.0 };
    let each = costs.access_ns / 1e3;
    bus.max(requests.max(translations) * each) + (merges + translations / 4.0) * each / 2.0
}

fn by_kernel(transfer: &Transfer, profile: &Profile) -> Result<f64, Refusal> {
    let memory = transfer.memory();
    if transfer.touches(Memory::Pageable) {
        return Err(Refusal::Pageable);
    }
    if !transfer.touches(Memory::Device) {
        return Err(Refusal::NoDevice);
    }
    let side = |end: End| match memory[end] {
        Memory::Device => {
            at_rate(Footprint::of(transfer, end).blocks(32) * 32.0, profile.kernel.within.gb_per_s)
        }
        _ => over_the_bus(transfer, end, profile),
    };
    Ok(profile.kernel.of(memory).latency_us + side(End::Src).max(side(End::Dst)))
}

/// The host leg and the device leg of a copy that crosses the link through `middle` memory.
fn legs(transfer: &Transfer, middle: Memory) -> Result<[Transfer; 2], Refusal> {
    let host = transfer.host_end().ok_or(Refusal::NoLink)?;
    let mut ordered = transfer.clone();
    ordered.simplify(host);
    Ok([host, host.other()].map(|end| ordered.leg(end, Side::new(middle, 0, 0))))
}

fn by_pack(transfer: &Transfer, profile: &Profile) -> Result<f64, Refusal> {
    transfer.host_end().ok_or(Refusal::NoLink)?;
    if transfer.touches(Memory::Pageable) {
        return Err(Refusal::Pageable);
    }
    // DMA would carry on with the rows that the kernel skipped.
    if transfer.has_unchecked_picks() {
        return Err(Refusal::DeviceIndices);
    }
    let [link, packing] = legs(transfer, Memory::Device)?;
    if packing.axes.is_empty() {
        return Err(Refusal::NothingToPack);
    }
    Ok(by_dma(&link, profile)? + by_kernel(&packing, profile)? + CALL_US)
}

/// One thread's time for the host sides of a transfer.
fn on_one_thread(transfer: &Transfer, profile: &Profile) -> f64 {
    let side = |end: End| {
        let side = Footprint::of(transfer, end);
        let bytes = side.blocks(64) * 64.0;
        match transfer.sides[end] {
            Side { memory: Memory::Device, .. } => 0.0,
            Side { pick: Some(_), .. } => transfer.axes[0].extent as f64 * PICKING.0 + bytes * PICKING.1,
            _ if side.stretch < 4096 && side.pitch >= 256.0 => bytes * PICKING.1,
            _ => bytes,
        }
    };
    at_rate(side(End::Src).max(side(End::Dst)), profile.cpu.thread_gb_per_s)
        .max(transfer.runs() as f64 * profile.cpu.run_ns / 1e3)
}

fn on_all_threads(alone: f64, profile: &Profile) -> f64 {
    alone
        / (profile.cpu.total_gb_per_s / profile.cpu.thread_gb_per_s)
            .clamp(1.0, profile.machine.threads as f64)
}

/// What staging asks of the CPU and of the link.
struct Staged {
    alone: f64,
    link: f64,
    latency: f64,
}

impl Staged {
    fn of(transfer: &Transfer, profile: &Profile) -> Result<Self, Refusal> {
        let ([packing, link], way) = (legs(transfer, Memory::Pinned)?, transfer.memory());
        let (time, latency) = match link.axes.is_empty() {
            true => (by_dma(&link, profile)?, profile.dma.of(way).latency_us),
            false => (by_kernel(&link, profile)?, profile.kernel.of(way).latency_us),
        };
        // Indices that only the device knows are fetched and checked first.
        let fetching = if transfer.has_unchecked_picks() {
            profile.dma.down.latency_us + transfer.axes[0].extent as f64 * CHECK_US
        } else {
            0.0
        };
        // Gaps between segments cost the link about a tenth.
        Ok(Self {
            alone: on_one_thread(&packing, profile),
            link: 1.1 * (time - latency),
            latency: latency + fetching + STAGING_US,
        })
    }

    fn is_for_one_thread(&self, profile: &Profile) -> bool {
        self.alone < profile.cpu.wake_us
    }

    fn time(&self, profile: &Profile) -> f64 {
        if self.is_for_one_thread(profile) {
            return self.latency + self.alone + self.link;
        }
        // The faster stage's first or last segment overlaps nothing.
        let cpu = on_all_threads(self.alone, profile);
        self.latency + profile.cpu.wake_us + cpu.max(self.link) + (cpu.min(self.link) / 8.0).min(50.0)
    }
}

/// One thread's time for a staged transfer, and the threads that keep the link busy, the caller's included.
pub fn staging_threads(transfer: &Transfer, profile: &Profile) -> (f64, usize) {
    match Staged::of(transfer, profile) {
        Ok(staged) if !staged.is_for_one_thread(profile) => {
            (staged.alone, 2 + (3.0 * staged.alone / staged.link) as usize)
        }
        _ => (0.0, 1),
    }
}

fn by_resident(transfer: &Transfer, profile: &Profile) -> Result<f64, Refusal> {
    if !transfer.touches(Memory::Device) {
        return Err(Refusal::NoDevice);
    }
    let most = if transfer.touches(Memory::Pageable) { INLINE } else { RESIDENT_BYTES };
    if !transfer.axes.is_empty() || transfer.run > most {
        return Err(Refusal::NotSmall { most, runs: transfer.runs(), run: transfer.run });
    }
    let inline = transfer.run <= INLINE && transfer.host_end().is_some();
    Ok(profile.dma.up.latency_us * if inline { 0.4 } else { 1.0 })
}

/// A time that the route's prediction is not below, whatever the layout, and that is quick to find.
pub fn floor(route: Route, memory: [Memory; 2], bytes: usize, profile: &Profile) -> f64 {
    let (dma, kernel, bytes) = (profile.dma.of(memory), profile.kernel.of(memory), bytes as f64);
    let (by_dma, by_kernel) =
        (dma.latency_us + at_rate(bytes, dma.gb_per_s), kernel.latency_us + at_rate(bytes, kernel.gb_per_s));
    match route {
        Route::Kernel => by_kernel,
        Route::Pack => by_dma + profile.kernel.within.latency_us,
        Route::Staged => {
            by_dma.min(by_kernel) + at_rate(bytes, profile.cpu.thread_gb_per_s).min(profile.cpu.wake_us)
        }
        _ => 0.0,
    }
}

pub fn predict(transfer: &Transfer, route: Route, profile: &Profile) -> Result<f64, Refusal> {
    match route {
        Route::Auto => unreachable!("`auto` is a choice among the others"),
        Route::Dma => by_dma(transfer, profile),
        Route::Kernel => by_kernel(transfer, profile),
        Route::Pack => by_pack(transfer, profile),
        Route::Staged => Staged::of(transfer, profile).map(|staged| staged.time(profile)),
        Route::Resident => by_resident(transfer, profile),
        Route::Cpu if transfer.touches(Memory::Device) => Err(Refusal::OnDevice),
        Route::Cpu => {
            let alone = on_one_thread(transfer, profile);
            Ok(alone.min(profile.cpu.wake_us + on_all_threads(alone, profile)))
        }
    }
}
