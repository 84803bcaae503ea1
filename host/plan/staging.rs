//! Decides how CPU threads and the link share a staged transfer.

use super::cost;
use super::dma::DmaShape;
use super::kernel::Access;
use super::options::Options;
use super::profile::Profile;
use crate::base::terms::{MOST_CALLS, Memory};
use crate::layout::side::{End, Pick, Side};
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

impl Staging {
    /// `transfer` is in the order of its `host` end, and `helped` says that other threads can join in time.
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
        let [packing, link] =
            [host, host.other()].map(|end| transfer.leg(end, Side::temporary(Memory::Pinned)));
        // Short runs leave their lines in the cores' caches, which fewer, larger segments reuse later.
        let segments = tuning.segments / if transfer.stretch(host) >= tuning.long_run_bytes { 1 } else { 2 };
        let segment_bytes = (transfer.bytes() / segments).max(tuning.smallest_segment).next_power_of_two();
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
            profile.dma.down.latency_us + transfer.axes[0].extent as f64 * each
        };
        let unchecked = transfer.sides.iter().flat_map(|side| &side.pick).filter(|pick| !pick.checked);
        let fetching_us: f64 = unchecked.map(fetching).sum();
        let alone_us = cost::on_one_thread(&packing, profile);
        let link_us = tuning.staging_gap_factor * (crossing_us - latency_us);
        Some(Self {
            host,
            threads: match !helped || alone_us < profile.cpu.wake_us {
                true => 1,
                false => ((tuning.staging_thread_margin * alone_us / link_us) as usize).saturating_add(2),
            },
            segment_bytes,
            by_kernel,
            options: *options,
            alone_us,
            link_us,
            latency_us: latency_us + fetching_us + tuning.staging_setup_us,
        })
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
