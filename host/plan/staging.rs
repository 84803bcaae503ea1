//! Decides how CPU threads and the link share a staged transfer.

use super::cost;
use super::dma::DmaShape;
use super::kernel::Access;
use super::options::Options;
use super::profile::Profile;
use crate::base::terms::{MOST_CALLS, Memory};
use crate::layout::picks::Pick;
use crate::layout::side::{End, Side};
use crate::layout::transfer::Transfer;

#[derive(Clone, Copy, Debug)]
pub struct Staging {
    pub host: End,
    /// The threads that keep the link busy, the caller's included.
    pub threads: usize,
    /// The bytes in each segment, if the ring's slots hold them.
    pub segment_bytes: usize,
    /// Kernels cross the link, rather than DMA.
    pub by_kernel: bool,
    /// For those kernels.
    pub options: Options,
    /// One thread's time for all the packing.
    pub alone_us: f64,
    /// The time for which the link is busy.
    link_us: f64,
    /// What comes before and after both.
    latency_us: f64,
}

/// For a transfer that would have so many `segments`, if each did not cost a call.
fn segment_bytes(bytes: usize, segments: usize, Profile { tuning, .. }: &Profile) -> usize {
    // With this size the calls take as long as the one segment that overlaps nothing.
    let balanced = bytes.saturating_mul(tuning.segment_call_bytes).isqrt();
    (bytes / segments).max(balanced).max(tuning.smallest_segment).next_power_of_two()
}

impl Staging {
    /// `transfer` is in the order of its `host` end, which does any converting. `helped` says that other threads can join in time.
    /// `None` if DMA is asked for, and takes too many calls.
    pub fn decide(
        transfer: &Transfer,
        host: End,
        by_kernel: bool,
        helped: bool,
        profile: &Profile,
        options: &Options,
    ) -> Option<Self> {
        let (tuning, way) = (&profile.tuning, transfer.memory());
        // The legs are made once the lists have been checked.
        let mut checked = transfer.clone();
        checked.picks.iter_mut().for_each(|pick| pick.list.checked = true);
        let [packing, link] =
            [host, host.other()].map(|end| checked.leg(end, Side::temporary(Memory::Pinned)));
        // Short runs leave their lines in the cores' caches, which fewer, larger segments reuse later.
        let segments = tuning.segments / if transfer.stretch(host) >= tuning.long_run_bytes { 1 } else { 2 };
        let segment_bytes = segment_bytes(transfer.bytes(), segments, profile);
        let (crossing_us, latency_us) = if by_kernel {
            (cost::by_kernel(&link, Access::of(&link, tuning), profile), profile.kernel.of(way).latency_us)
        } else {
            let shape = Some(DmaShape::of(&link, profile)).filter(|shape| shape.calls <= MOST_CALLS)?;
            // Each segment of a strided device side is a strided copy of its own.
            let more = if link.axes.is_empty() {
                0
            } else {
                transfer.bytes() / segment_bytes.min(tuning.largest_segment)
            };
            (
                cost::by_dma(&link, &shape, profile) + more as f64 * tuning.call_us,
                profile.dma.of(way).latency_us,
            )
        };
        // Indices that only the device knows are fetched and checked first.
        let fetching = |pick: &Pick| {
            let each = tuning.range_check_us + if pick.distinct { tuning.repeat_check_us } else { 0.0 };
            profile.dma.down.latency_us + pick.list.len as f64 * each
        };
        let fetching_us: f64 = transfer.picks.iter().filter(|pick| !pick.list.checked).map(fetching).sum();
        let times =
            [cost::on_one_thread(&packing, profile), crossing_us - latency_us, latency_us + fetching_us];
        let staging = Self { by_kernel, options: *options, ..Self::new(host, segment_bytes, times, profile) };
        Some(if helped { staging } else { Self { threads: 1, ..staging } })
    }

    /// Staging by DMA, from one thread's time for the packing, the time to cross the link, and the latency.
    fn new(
        host: End,
        segment_bytes: usize,
        [alone_us, crossing_us, latency_us]: [f64; 3],
        profile: &Profile,
    ) -> Self {
        let tuning = &profile.tuning;
        let link_us = tuning.staging_gap_factor * crossing_us;
        let threads = match alone_us < profile.cpu.wake_us {
            true => 1,
            false => ((tuning.staging_thread_margin * alone_us / link_us) as usize).saturating_add(2),
        };
        let (options, latency_us) = (Options::default(), latency_us + tuning.staging_setup_us);
        Self { host, threads, segment_bytes, by_kernel: false, options, alone_us, link_us, latency_us }
    }

    /// Staging for transfers that share segments, and whose device sides take `calls` plain copies.
    pub fn together(transfers: &[Transfer], calls: usize, host: End, profile: &Profile) -> Self {
        let costs = profile.dma.of(transfers[0].memory());
        let bytes = transfers.iter().fold(0usize, |bytes, transfer| bytes.saturating_add(transfer.bytes()));
        let alone_us =
            transfers.iter().map(|transfer| cost::on_one_thread(transfer, profile) + costs.piece_us).sum();
        let crossing_us = cost::at_rate(bytes as f64, costs.gb_per_s).max(calls as f64 * costs.piece_us);
        let segment_bytes = segment_bytes(bytes, profile.tuning.segments, profile);
        Self::new(host, segment_bytes, [alone_us, crossing_us, costs.latency_us], profile)
    }

    /// The predicted time in microseconds.
    pub fn price(&self, profile: &Profile) -> f64 {
        if self.threads == 1 {
            return self.latency_us + self.alone_us + self.link_us;
        }
        let (cpu_us, tuning) = (cost::on_all_threads(self.alone_us, profile), &profile.tuning);
        let filling_us = (cpu_us.min(self.link_us) * tuning.staging_fill_share).min(tuning.staging_fill_us);
        self.latency_us + profile.cpu.wake_us + cpu_us.max(self.link_us) + filling_us
    }
}
