//! The cost model: a leg's time is its latency plus the slowest of the resources that it uses.
//!
//! Times are in microseconds. Every number that is not a size of the hardware's comes from the profile.

use super::dma::DmaShape;
use super::footprint::Footprint;
use super::kernel::Access;
use super::profile::Profile;
use crate::base::terms::{Memory, Route};
use crate::layout::picks::Pick;
use crate::layout::side::End;
use crate::layout::transfer::Transfer;
use cuferry_gpu::kernels::resident::INLINE;
use cuferry_gpu::walk::alignment;

/// The unit in which the device reads and writes memory, its own or the host's.
const SECTOR: usize = 32;
/// The most bytes in one of a kernel's bus requests.
const REQUEST: usize = 128;
/// The host's cache line.
const CACHE_LINE: usize = 64;
/// About as long as a tile's lines on the host get.
const TILE_LINE: usize = 512;

pub fn at_rate(bytes: f64, gb_per_s: f64) -> f64 {
    bytes / gb_per_s / 1e3
}

pub fn by_dma(transfer: &Transfer, shape: &DmaShape, profile: &Profile) -> f64 {
    let (costs, tuning) = (profile.dma.of(transfer.memory()), &profile.tuning);
    let pageable = transfer.touches(Memory::Pageable);
    let flat =
        at_rate(transfer.bytes() as f64, if pageable { costs.pageable_gb_per_s } else { costs.gb_per_s });
    if transfer.axes.is_empty() {
        let [src, dst] = [transfer.sides[0].address, transfer.sides[1].address];
        let is_shifted = transfer.host_end().is_none() && !src.wrapping_sub(dst).is_multiple_of(16);
        return costs.latency_us + if is_shifted { tuning.shifted_device_factor * flat } else { flat };
    }
    let (runs, more_calls) = (transfer.runs() as f64, (shape.calls - 1) as f64);
    if pageable {
        // Each download waits for its own bytes.
        let each = if transfer.host_end() == Some(End::Src) { tuning.call_us } else { costs.latency_us };
        return costs.latency_us + more_calls * each + flat + runs * tuning.pageable_row_us;
    }
    let moving = match transfer.host_end() {
        Some(host) => dma_over_the_link(transfer, shape, host, flat, profile),
        None => (runs * costs.row_ns / 1e3).max(tuning.strided_device_factor * flat) + tuning.call_us,
    };
    // The batch call prepares every piece before the first moves; single calls overlap the moving.
    costs.latency_us
        + match preparing(transfer, shape, profile) {
            Some(preparing) => moving + preparing,
            None => moving.max(more_calls * tuning.call_us),
        }
}

/// What the driver's batch call adds to the time of the bytes, if the transfer takes that.
pub fn preparing(transfer: &Transfer, shape: &DmaShape, profile: &Profile) -> Option<f64> {
    let piece_us = profile.dma.of(transfer.memory()).piece_us;
    (shape.batched && profile.machine.batch_copies)
        .then(|| profile.tuning.batch_call_us + (shape.calls - 1) as f64 * piece_us)
}

/// The time that a copy engine takes over a strided transfer whose bytes alone would take `flat`.
fn dma_over_the_link(transfer: &Transfer, shape: &DmaShape, host: End, flat: f64, profile: &Profile) -> f64 {
    let (tuning, row_us) = (&profile.tuning, profile.dma.of(transfer.memory()).row_ns / 1e3);
    let (mut side, run, runs) = (Footprint::of(transfer, host), transfer.run_bytes(), transfer.runs() as f64);
    // The engine follows each call's rows, even where other calls fill the gaps between them.
    let pitch = shape.rows.map_or(0, |rows| transfer.axes[rows].stride[host].unsigned_abs());
    if pitch > run {
        side = Footprint { stretch: run, stretches: runs, pitch: pitch as f64, ..side };
    }
    let row_factor = match host {
        End::Src if run < 16 => tuning.narrow_row_factor,
        End::Dst if run >= CACHE_LINE && !(side.bits | run).is_multiple_of(CACHE_LINE) => {
            tuning.ragged_row_factor
        }
        _ => 1.0,
    };
    let translating = side.blocks(tuning.translated_bytes).min(runs) * tuning.dma_translation_rows * row_us;
    // The engine translates ahead of its rows, unless each needs a translation of its own.
    let far_apart = side.stretches > 1.0 && side.pitch >= tuning.translated_bytes as f64;
    let exposed = if far_apart { 1.0 } else { tuning.dma_translation_share };
    tuning.strided_setup_us + (runs * row_factor * row_us + translating).max(flat + exposed * translating)
}

pub fn by_kernel(transfer: &Transfer, access: Access, profile: &Profile) -> f64 {
    let memory = transfer.memory();
    let side = |end: End| match memory[end] {
        Memory::Device => {
            let sectors = Footprint::of(transfer, end).blocks(SECTOR);
            at_rate(sectors * SECTOR as f64, profile.kernel.within.gb_per_s)
        }
        _ if access == Access::Compressed(end) => {
            kernel_over_the_link(transfer, access, end, profile) / profile.tuning.compression_ratio
        }
        _ => kernel_over_the_link(transfer, access, end, profile),
    };
    let elements = if let Access::Quads { .. } = access { transfer.runs() * transfer.run } else { 0 };
    let computing = elements as f64 * profile.tuning.element_us;
    profile.kernel.of(memory).latency_us + side(End::Src).max(side(End::Dst)).max(computing)
}

/// The time that a kernel's accesses to the host take: the slowest of its bytes, requests and translations.
fn kernel_over_the_link(transfer: &Transfer, access: Access, host: End, profile: &Profile) -> f64 {
    let (costs, tuning) = (profile.kernel.of(transfer.memory()), &profile.tuning);
    let (mut side, tiled) = (Footprint::of(transfer, host), access == Access::Tiles);
    if tiled && side.stretch > TILE_LINE {
        // The host sees a tile's lines, which start wherever its rows do.
        let strides = transfer.axes.iter().map(|axis| axis.stride[host].unsigned_abs());
        side = Footprint {
            stretch: TILE_LINE,
            stretches: transfer.bytes() as f64 / TILE_LINE as f64,
            pitch: TILE_LINE as f64,
            bits: strides.filter(|&stride| stride > TILE_LINE).fold(side.bits, |a, b| a | b),
        };
    }
    // A warp's 32 accesses merge into requests. Reads that share a line share one; writes never do.
    let line = (32 * access.width()).min(REQUEST);
    let is_shuffled = matches!(access, Access::Quads { .. }) && transfer.index_of(host).is_some();
    let mut requests =
        if host == End::Src && !tiled && !is_shuffled { side.blocks(line) } else { side.pieces(line) };
    if host == End::Dst && access.width() == 16 && !matches!(access, Access::Quads { .. }) {
        // Each run's ends go in narrower words, one for each power of two that its alignment lacks.
        let (runs, run) = if tiled {
            (side.stretches, side.stretch)
        } else {
            (transfer.runs() as f64, transfer.run_bytes_at(host))
        };
        requests += runs * f64::from(4 - alignment(side.bits | run).ilog2());
    }
    let payload =
        if host == End::Src { side.blocks(SECTOR) * SECTOR as f64 } else { transfer.bytes_at(host) as f64 };
    // The profile's rate is for full requests, so the link's own is higher by their headers.
    let header = tuning.request_header_bytes;
    let bytes_us = at_rate(payload + requests * header, costs.gb_per_s * (1.0 + header / REQUEST as f64));
    let translations = translations(&side, transfer.index_of(host), profile);
    // The host reads a partly written line from memory first, unless a neighbour just did.
    let merges = host == End::Dst && side.is_ragged(CACHE_LINE) && side.pitch > REQUEST as f64;
    let exposed = translations * tuning.kernel_translation_share + if merges { side.stretches } else { 0.0 };
    let access_us = costs.access_ns / 1e3;
    bytes_us.max(requests.max(translations) * access_us) + exposed * access_us
}

/// What translating a host side's addresses costs a kernel, counted in accesses.
fn translations(footprint: &Footprint, pick: Option<&Pick>, Profile { tuning, .. }: &Profile) -> f64 {
    let table = pick.map_or(0.0, |_| footprint.stretches * footprint.pitch);
    let blocks = match pick.filter(|_| table > tuning.translation_reach) {
        Some(pick) if pick.rising => footprint.blocks(tuning.rising_translations * tuning.translated_bytes),
        Some(_) => footprint.stretches,
        None => footprint.blocks(tuning.translated_bytes),
    };
    let misses =
        (table / (tuning.page_table_reach * tuning.translation_reach)).clamp(1.0, tuning.page_table_factor);
    blocks.min(footprint.stretches) * tuning.kernel_translation_accesses * misses
}

/// One thread's time for the host sides of a transfer.
pub fn on_one_thread(transfer: &Transfer, Profile { cpu, tuning, .. }: &Profile) -> f64 {
    let side = |end: End| {
        let side = Footprint::of(transfer, end);
        let bytes = side.blocks(CACHE_LINE) * CACHE_LINE as f64;
        let scattered = bytes * tuning.scattered_factor;
        let reading = if transfer.sides[end].file.is_some() { tuning.file_factor } else { 1.0 };
        reading
            * match transfer.index_of(end) {
                _ if !transfer.sides[end].memory.is_host() => 0.0,
                Some(pick) => {
                    transfer.axes[transfer.axis_of(pick)].extent as f64 * tuning.picked_row_bytes + scattered
                }
                _ if side.stretch < tuning.long_run_bytes && side.pitch >= tuning.far_bytes as f64 => {
                    scattered
                }
                _ => bytes,
            }
    };
    let each = tuning.converted_bytes + if transfer.run == 1 { tuning.gathered_bytes } else { 0.0 };
    let converting =
        transfer.conversion.as_ref().map_or(0.0, |_| (transfer.runs() * transfer.run) as f64 * each);
    at_rate(side(End::Src).max(side(End::Dst)) + converting, cpu.thread_gb_per_s)
        .max(transfer.runs() as f64 * cpu.run_ns / 1e3)
}

/// All threads' time for what takes one thread `alone`.
pub fn on_all_threads(alone: f64, Profile { cpu, machine, .. }: &Profile) -> f64 {
    alone / (cpu.total_gb_per_s / cpu.thread_gb_per_s).min(machine.threads as f64).max(1.0)
}

pub fn by_cpu(transfer: &Transfer, profile: &Profile) -> f64 {
    let alone = on_one_thread(transfer, profile);
    alone.min(profile.cpu.wake_us + on_all_threads(alone, profile))
}

pub fn by_resident(transfer: &Transfer, profile: &Profile) -> f64 {
    let inline = transfer.run_bytes() <= INLINE && transfer.host_end().is_some();
    profile.dma.up.latency_us * if inline { profile.tuning.resident_share } else { 1.0 }
}

#[inline(always)]
pub fn flat_dma(memory: [Memory; 2], bytes: usize, profile: &Profile) -> f64 {
    let costs = profile.dma.of(memory);
    costs.latency_us + at_rate(bytes as f64, costs.gb_per_s)
}

/// A time that the route's prediction is not below, whatever the layout, and that is quick to find.
#[inline(always)]
pub fn floor(route: Route, memory: [Memory; 2], bytes: usize, profile: &Profile) -> f64 {
    let (by_dma, kernel, bytes) = (flat_dma(memory, bytes, profile), profile.kernel.of(memory), bytes as f64);
    let by_kernel = kernel.latency_us + at_rate(bytes, kernel.gb_per_s);
    match route {
        Route::Kernel => by_kernel,
        Route::Pack => by_dma + profile.kernel.within.latency_us,
        Route::Staged => {
            let packing_us = at_rate(bytes, profile.cpu.thread_gb_per_s).min(profile.cpu.wake_us);
            by_dma.min(by_kernel) + profile.tuning.staging_setup_us + packing_us
        }
        Route::Cpu if memory.contains(&Memory::Device) => f64::INFINITY,
        _ => 0.0,
    }
}
