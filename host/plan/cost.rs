//! The cost model: a route's time is its latency plus the slowest of the resources that it uses.
//!
//! All times are in microseconds.

use super::{Options, Profile, RESIDENT_BYTES, Refusal, Route, Ways, dma, kernel};
use crate::Memory;
use crate::layout::{End, Side, Transfer};
use cuferry_gpu::kernels::resident::INLINE;

/// A further driver call in a stream that is already busy.
pub const CALL_US: f64 = 2.5;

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

/// How many aligned blocks of `granule` bytes one side touches.
fn granules(transfer: &Transfer, end: End, granule: usize) -> f64 {
    let stretch = transfer.stretch(end);
    let slack = granule
        - (1 << (transfer.bits(end) | granule).trailing_zeros()).max(if transfer.run < stretch {
            stretch.min(granule)
        } else {
            1
        });
    let apart = (transfer.bytes() / stretch) as f64 * ((stretch + slack) as f64 / granule as f64).max(1.0);
    let picked = usize::from(transfer.sides[end].pick.is_some());
    let strides = transfer.axes[picked..].iter().map(|axis| axis.stride[end].unsigned_abs());
    // Stretches that lie close together share blocks.
    match strides.filter(|&stride| stride > stretch).min() {
        Some(pitch) => apart.min((transfer.bytes() / stretch) as f64 * pitch as f64 / granule as f64),
        None => apart,
    }
}

fn by_dma(transfer: &Transfer, profile: &Profile) -> Result<f64, Refusal> {
    if transfer.memory().iter().all(|memory| memory.is_host()) {
        return Err(Refusal::NoDevice);
    }
    let (shape, costs) =
        (dma::shape(transfer, profile.machine.max_pitch)?, profile.dma.of(transfer.memory()));
    let pageable = transfer.memory().contains(&Memory::Pageable);
    let batched = shape.rows.is_none() && !pageable && profile.machine.batch_copies;
    let each = if batched {
        costs.piece_us
    } else if pageable {
        costs.latency_us
    } else {
        CALL_US
    };
    let bytes =
        at_rate(transfer.bytes() as f64, if pageable { costs.pageable_gb_per_s } else { costs.gb_per_s });
    let rows = transfer.runs() as f64 * costs.row_ns / 1e3;
    Ok(costs.latency_us + bytes.max(rows).max((shape.calls - 1) as f64 * each))
}

fn by_kernel(transfer: &Transfer, profile: &Profile, _options: &Options) -> Result<f64, Refusal> {
    let memory = transfer.memory();
    if memory.contains(&Memory::Pageable) {
        return Err(Refusal::Pageable);
    }
    if !memory.contains(&Memory::Device) {
        return Err(Refusal::NoDevice);
    }
    let _ = kernel::columns(transfer);
    let (costs, device) = (profile.kernel.of(transfer.memory()), profile.kernel.within);
    let side = |end: End| match memory[end] {
        Memory::Device => granules(transfer, end, 32) * device.access_ns / 3e3,
        _ => granules(transfer, end, 128) * costs.access_ns / 1.3e3,
    };
    Ok(costs.latency_us
        + at_rate(transfer.bytes() as f64, costs.gb_per_s).max(side(End::Src)).max(side(End::Dst)))
}

/// The host leg and the device leg of a copy that crosses the link through `middle` memory.
fn legs(transfer: &Transfer, middle: Memory) -> Result<[Transfer; 2], Refusal> {
    let host = transfer.host_end().ok_or(Refusal::NoLink)?;
    let mut ordered = transfer.clone();
    ordered.simplify(host);
    let mut legs = ordered.through(Side::new(middle, 0, 0));
    if host == End::Dst {
        legs.reverse();
    }
    Ok(legs)
}

fn by_pack(transfer: &Transfer, profile: &Profile, options: &Options) -> Result<f64, Refusal> {
    transfer.host_end().ok_or(Refusal::NoLink)?;
    if transfer.memory().contains(&Memory::Pageable) {
        return Err(Refusal::Pageable);
    }
    if transfer.axes.is_empty() {
        return Err(Refusal::NothingToPack);
    }
    if transfer.has_unchecked_picks() {
        return Err(Refusal::DeviceIndices);
    }
    let [link, packing] = legs(transfer, Memory::Device)?;
    if packing.axes.is_empty() {
        return Err(Refusal::NothingToPack);
    }
    Ok(by_dma(&link, profile)? + by_kernel(&packing, profile, options)? - CALL_US)
}

fn on_threads(transfer: &Transfer, profile: &Profile) -> f64 {
    let cpu = profile.cpu;
    let traffic = (granules(transfer, End::Src, 64) + granules(transfer, End::Dst, 64)) * 32.0;
    let alone = at_rate(traffic, cpu.thread_gb_per_s).max(transfer.runs() as f64 * cpu.run_ns / 1e3);
    let together = (alone / profile.machine.threads as f64).max(at_rate(traffic, cpu.total_gb_per_s));
    alone.min(cpu.wake_us + together)
}

pub fn staging_threads(transfer: &Transfer, profile: &Profile) -> usize {
    if transfer.bytes() < crate::tune!(SOLO, 128 << 10) { 1 } else { profile.machine.threads.min(crate::tune!(ST, 99)) }
}

fn by_staging(transfer: &Transfer, profile: &Profile, options: &Options) -> Result<f64, Refusal> {
    let [packing, link] = legs(transfer, Memory::Pinned)?;
    let link =
        if link.axes.is_empty() { by_dma(&link, profile) } else { by_kernel(&link, profile, options) }?;
    let packing = on_threads(&packing, profile);
    Ok(link.max(packing) + link.min(packing).min(profile.cpu.wake_us * 2.0))
}

fn by_resident(transfer: &Transfer, profile: &Profile) -> Result<f64, Refusal> {
    let memory = transfer.memory();
    if !memory.contains(&Memory::Device) {
        return Err(Refusal::NoDevice);
    }
    let most = if memory.contains(&Memory::Pageable) { INLINE } else { RESIDENT_BYTES };
    if !transfer.axes.is_empty() || transfer.run > most {
        return Err(Refusal::NotSmall { most, runs: transfer.runs(), run: transfer.run });
    }
    let trips = if transfer.run <= INLINE { 1 } else { 1 + transfer.run.div_ceil(2048) };
    Ok(profile.dma.up.latency_us / 3.0 * trips as f64)
}

pub fn predict(
    transfer: &Transfer,
    route: Route,
    profile: &Profile,
    options: &Options,
) -> Result<f64, Refusal> {
    match route {
        Route::Auto => unreachable!("`auto` is a choice among the others"),
        Route::Dma => by_dma(transfer, profile),
        Route::Kernel => by_kernel(transfer, profile, options),
        Route::Pack => by_pack(transfer, profile, options),
        Route::Staged => by_staging(transfer, profile, options),
        Route::Resident => by_resident(transfer, profile),
        Route::Cpu if transfer.memory().contains(&Memory::Device) => Err(Refusal::OnDevice),
        Route::Cpu => Ok(on_threads(transfer, profile)),
    }
}
