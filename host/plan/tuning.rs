//! Every threshold and proportion that steers a copy, with how it was found.
//!
//! The rates and latencies that differ most between machines are in the rest of the
//! [`Profile`](super::profile::Profile). Nothing here changes which bytes arrive.

use crate::base::error::{Error, Result};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// How a built-in number was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// Timed on an H100, and again by `cuferry calibrate` on the user's machine.
    Calibrated,
    /// Fitted to the times of many copies on an H100.
    Fitted,
    /// A policy or a fact of the hardware. Its description gives the reason.
    Reasoned,
}

/// One number of a [`Tuning`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Setting {
    /// Its name in [`Tuning::set`] and in a stored profile.
    pub name: &'static str,
    /// Its value.
    pub value: f64,
    /// The values that it may have.
    pub range: RangeInclusive<f64>,
    /// How the built-in value was found.
    pub basis: Basis,
    /// What it means.
    pub description: &'static str,
}

macro_rules! tuning {
    ($($(#[doc = $doc:literal])+ $name:ident: $ty:ty = $value:expr, $basis:ident, $range:expr;)*) => {
        /// The thresholds and proportions that steer copies. Each stays within its range.
        ///
        /// ```
        /// let mut profile = cuferry::Profile::default();
        /// profile.tuning.set("link_blocks", 4.0)?;
        /// assert!(profile.tuning.settings().any(|setting| setting.name == "link_blocks" && setting.value == 4.0));
        /// # Ok::<(), cuferry::Error>(())
        /// ```
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(into = "Changes", try_from = "Changes")]
        pub struct Tuning {
            $($(#[doc = $doc])+ pub(crate) $name: $ty,)*
        }

        impl Default for Tuning {
            fn default() -> Self {
                Self { $($name: $value,)* }
            }
        }

        impl Tuning {
            /// Every number, with its meaning and how it was found.
            pub fn settings(&self) -> impl Iterator<Item = Setting> + use<> {
                [$({
                    let range: RangeInclusive<$ty> = $range;
                    Setting {
                        name: stringify!($name),
                        value: self.$name as f64,
                        range: *range.start() as f64..=*range.end() as f64,
                        basis: Basis::$basis,
                        description: concat!($($doc),+).trim_ascii(),
                    }
                },)*]
                .into_iter()
            }

            fn store(&mut self, name: &str, value: f64) {
                $(if name == stringify!($name) {
                    self.$name = value as $ty;
                })*
            }
        }
    };
}

tuning! {
    // The choice of route.

    /// Under `Goal::Balanced`, how many times as fast as DMA a route with a kernel must be.
    kernel_margin: f64 = 1.15, Reasoned, 1.0..=100.0;
    /// The same for staging. Many CPU threads are not worth a gain that is within the model's error.
    staged_margin: f64 = 1.2, Reasoned, 1.0..=100.0;
    /// Under `Goal::Quiet`, how many times as fast a route with a kernel must be.
    quiet_margin: f64 = 10.0, Reasoned, 1.0..=1e6;
    /// Microseconds to plan `staged` or `pack`. With mapped memory they are passed over unless they could save that.
    planning_us: f64 = 2.0, Fitted, 0.0..=1e3;

    // The driver's copies.

    /// Microseconds for each further driver call on a stream that is already busy.
    call_us: f64 = 3.0, Calibrated, 0.01..=1e4;
    /// Microseconds that the driver's batch call takes before its first piece.
    batch_call_us: f64 = 6.0, Fitted, 0.0..=1e4;
    /// The most microseconds for each row of a strided pageable copy, which the driver makes row by row.
    pageable_row_us: f64 = 0.35, Fitted, 0.001..=1e3;
    /// Microseconds that a 2D or 3D copy over the link takes beyond a flat one.
    strided_setup_us: f64 = 1.0, Fitted, 0.0..=1e3;
    /// Microseconds that a stream stands still around a step that runs on the CPU, as timed on an H200.
    host_call_us: f64 = 17.0, Fitted, 0.0..=1e4;
    /// How many times as long a device row of under 16 bytes takes to write, because it is part of a word.
    narrow_row_factor: f64 = 2.0, Fitted, 1.0..=100.0;
    /// How many times as long a host row takes to write if it starts or ends inside a cache line.
    ragged_row_factor: f64 = 3.5, Fitted, 1.0..=100.0;
    /// How many times as long as a flat copy a strided one takes within the device.
    strided_device_factor: f64 = 2.0, Fitted, 1.0..=100.0;
    /// The same for a flat one whose two ends differ in their alignment.
    shifted_device_factor: f64 = 1.32, Fitted, 1.0..=100.0;
    /// A 2D copy needs this many rows to beat the batch call's plain copies.
    fewest_rows: usize = 3, Fitted, 1..=1024;
    /// Up to this many plain copies are quicker one by one than by the batch call.
    most_single_calls: usize = 8, Fitted, 1..=1024;
    /// After this many bytes over the link, a stream lets other streams have the copy engine. Each time costs
    /// about 5 us, and a small copy waits for one such turn of each other stream.
    turn_bytes: usize = 16 * MIB, Fitted, MIB..=1 << 40;

    // The link. The GPU must translate each host address before it uses it, and caches the translations.

    /// The bytes of host memory that one translation covers.
    translated_bytes: usize = 32 * KIB, Fitted, 4 * KIB..=16 * MIB;
    /// A table of more bytes than this does not stay in the cache of translations.
    translation_reach: f64 = 256e6, Fitted, 1.0..=1e12;
    /// Past this many times that reach, the page tables themselves miss their cache.
    page_table_reach: f64 = 10.0, Fitted, 1.0..=1e6;
    /// The most by which that multiplies a translation's time.
    page_table_factor: f64 = 4.0, Fitted, 1.0..=100.0;
    /// With rows in rising order, so many neighbouring blocks cost one translation.
    rising_translations: usize = 4, Fitted, 1..=1024;
    /// One translation takes a copy engine as long as this many short rows.
    dma_translation_rows: f64 = 20.0, Fitted, 0.0..=1e4;
    /// The share of that time which shows when rows lie close together, so that the engine can look ahead.
    dma_translation_share: f64 = 0.2, Fitted, 0.0..=1.0;
    /// One translation takes a kernel as long as this many accesses.
    kernel_translation_accesses: f64 = 5.0, Fitted, 0.0..=1e4;
    /// The share of that time which shows even while the link is the limit.
    kernel_translation_share: f64 = 0.125, Fitted, 0.0..=1.0;
    /// The bytes that PCIe adds to each request's payload.
    request_header_bytes: f64 = 24.0, Reasoned, 0.0..=128.0;

    // Kernels.

    /// The blocks that fill the link with 16-byte accesses. Narrower accesses get more.
    link_blocks: u32 = 8, Calibrated, 1..=1024;
    /// A copy over the link of this many bytes lasts long enough to be confined to those blocks.
    long_copy_bytes: usize = 4 * MIB, Fitted, 1..=1024 * MIB;
    /// A picked host row of fewer bytes spends most of its time waiting for its translation.
    short_row_bytes: usize = 2048, Fitted, 1..=MIB;
    /// A gather of such rows is confined only if it is this many times as long as a long copy.
    short_row_patience: usize = 16, Fitted, 1..=1024;
    /// Misaligned rows within the device, of up to this many bytes, go in plain words of four if they can.
    short_device_row: usize = 1024, Fitted, 0..=MIB;
    /// The fewest threads in a block. Small blocks spread a small copy over more multiprocessors.
    smallest_block: usize = 64, Fitted, 32..=64;
    /// The most threads in a block of a copy that is not confined.
    usual_block: usize = 128, Fitted, 64..=512;
    /// A longer index list is copied to the device first, rather than read over the link by each row.
    most_mapped_indices: usize = 2048, Fitted, 0..=MIB;
    /// A shorter index list is not worth sorting on the device.
    fewest_sorted_rows: usize = 8192, Fitted, 1..=1 << 31;
    /// The parts of a table among which that sort orders the rows. Each takes four bytes of shared memory.
    sort_buckets: usize = 2048, Fitted, 512..=8192;
    /// Microseconds that its three steps take.
    sort_us: f64 = 12.0, Fitted, 0.0..=1e4;
    /// And for each index.
    sorted_row_us: f64 = 0.00005, Fitted, 0.0..=10.0;
    /// Microseconds for each element that a kernel converts, or picks along the fastest axis.
    element_us: f64 = 2.7e-6, Fitted, 0.0..=10.0;
    /// That kernel's threads take one quad of elements each, up to this many threads: what a large card runs at once.
    quads_in_flight: usize = 256 * KIB, Reasoned, 1..=1 << 30;
    /// Beyond that they take more, up to this many.
    most_quads_each: usize = 8, Fitted, 1..=1024;
    /// How many times as fast as plain numbers compressed ones cross the link, if they are like a model's.
    compression_ratio: f64 = 1.38, Fitted, 0.5..=2.0;
    /// `pack` sends a whole table, and picks on the device, if that has at most this many bytes for each short run.
    whole_table_bytes: usize = 64, Reasoned, 0..=MIB;
    /// The most device scratch for `pack`. Such a part takes a thousand times as long as its two calls.
    pack_bytes: usize = 128 * MIB, Reasoned, MIB..=1024 * MIB;
    /// A request to the resident kernel that carries its own data takes this share of a driver copy's time.
    resident_share: f64 = 0.4, Fitted, 0.01..=10.0;

    // Tiles, for permutations.

    /// Longer runs, in bytes, are efficient without tiles.
    tile_longest_run: usize = 127, Fitted, 1..=127;
    /// A copy of fewer bytes ends before tiles pay for their planning and tables.
    tile_fewest_bytes: usize = 128 * KIB, Fitted, 16 * KIB..=1024 * MIB;
    /// Each side needs contiguous stretches of this many bytes.
    tile_shortest_line: usize = 32, Fitted, 32..=4096;
    /// A tile's shared memory. The slack over 16 KiB lets an axis of 67 stay whole.
    tile_bytes: usize = 20 * KIB, Fitted, 8 * KIB..=20 * KIB;
    /// All the shared memory for a tile of misaligned units of one or two bytes, whose lines would else be too short.
    /// Every card has 64 KiB.
    roomy_tile_bytes: usize = 60 * KIB, Fitted, 40 * KIB..=64 * KIB;
    /// A copy of fewer bytes has too few such tiles to fill the device.
    roomy_fewest_bytes: usize = 16 * MIB, Reasoned, 16 * KIB..=1 << 40;
    /// The most lines on each side of a tile, each of which takes an entry in a table.
    tile_most_lines: usize = 512, Fitted, 128..=512;
    /// The most entries in the table that maps a destination line back into the tile.
    tile_longest_period: usize = 1024, Fitted, 256..=1024;
    /// How many times as long as the device's lines the host's should be.
    tile_host_bias: usize = 8, Fitted, 1..=64;
    /// How many times as long as the source's lines ragged destination lines should be.
    tile_ragged_bias: usize = 4, Fitted, 1..=64;

    // Staging.

    /// Microseconds to lease a ring and cut the transfer.
    staging_setup_us: f64 = 2.0, Fitted, 0.0..=1e4;
    /// Microseconds to fetch one index from the device and check its range.
    range_check_us: f64 = 0.0004, Fitted, 1e-5..=10.0;
    /// Microseconds for the host to check that one index is not a repeat.
    repeat_check_us: f64 = 0.002, Calibrated, 1e-5..=10.0;
    /// How many times as long as a flat copy the link is busy, because of gaps between segments.
    staging_gap_factor: f64 = 1.1, Fitted, 1.0..=10.0;
    /// The share of the faster stage's time that overlaps nothing: its first or last segment.
    staging_fill_share: f64 = 0.125, Fitted, 0.0..=1.0;
    /// And the most microseconds that this can be.
    staging_fill_us: f64 = 50.0, Fitted, 0.0..=1e5;
    /// Staging calls this many times the threads that would just keep the link busy.
    staging_thread_margin: f64 = 3.0, Fitted, 1.0..=100.0;
    /// Transfers that can stage at once, as one each way. Others wait for a ring, unless they are much smaller.
    staging_rings: usize = 2, Reasoned, 1..=16;
    /// The bytes in a ring's slot. Seven ride out a thread that stalls for half a millisecond.
    largest_segment: usize = 4 * MIB, Reasoned, 256 * KIB..=64 * MIB;
    /// A segment of fewer bytes crosses the link faster than the driver takes it.
    smallest_segment: usize = 256 * KIB, Fitted, 16 * KIB..=256 * KIB;
    /// The segments in a transfer, between those two sizes.
    segments: usize = 16, Fitted, 2..=1024;
    /// A call to the driver costs as much as filling a segment with this many bytes. Short transfers take fewer for that.
    segment_call_bytes: usize = 64 * KIB, Fitted, 0..=MIB;
    /// The fewest bytes of a segment that are worth a thread.
    smallest_part: usize = 16 * KIB, Fitted, KIB..=MIB;
    /// The most threads for one segment.
    most_parts: usize = 32, Fitted, 1..=64;
    /// Staged transfers of this many bytes go one at a time in each direction.
    filling_bytes: usize = 32 * MIB, Reasoned, 1..=1024 * MIB;
    /// With more than this many segments ready for the threads, it is they and not the link that set the pace.
    link_lead: usize = 3, Fitted, 0..=7;
    /// The same for a file, which is so much slower to read that any wait of the link's shows it.
    file_link_lead: usize = 0, Fitted, 0..=7;
    /// With this many helpers at work, the calling thread only feeds the driver.
    enough_helpers: usize = 4, Fitted, 1..=64;
    /// Microseconds between that thread's questions to the driver, whose lock other threads need too.
    staging_query_us: u64 = 4, Fitted, 0..=1000;
    /// The most pinned scratch for staging in a caller's stream. Such a part takes 50 host calls' time.
    relay_bytes: usize = 32 * MIB, Reasoned, MIB..=1024 * MIB;

    // CPU threads.

    /// Runs from this many bytes on are copied at the speed of memory.
    long_run_bytes: usize = 4096, Fitted, 64..=MIB;
    /// The hardware does not prefetch runs that are this many bytes apart.
    far_bytes: usize = 256, Fitted, 64..=MIB;
    /// How many scattered runs ahead a thread asks for their cache lines.
    prefetch_runs: usize = 64, Fitted, 0..=1024;
    /// Each picked row costs a thread as much as streaming this many bytes.
    picked_row_bytes: f64 = 100.0, Fitted, 0.0..=1e5;
    /// How many times as long a byte takes if it is in a scattered row.
    scattered_factor: f64 = 2.4, Fitted, 1.0..=100.0;
    /// Converting a number costs a thread as much as streaming this many bytes.
    converted_bytes: f64 = 1.5, Fitted, 0.0..=1e3;
    /// Picking or placing a single number for that costs as much as this many.
    gathered_bytes: f64 = 8.0, Fitted, 0.0..=1e3;
    /// How many times as long a byte takes if it comes from a file's cache.
    file_factor: f64 = 2.0, Fitted, 1.0..=1e3;
    /// Reading this many bytes of a file takes as long as a call, so shorter gaps between runs are read too.
    file_gap_bytes: usize = 4096, Reasoned, 16..=64 * KIB;
    /// The bytes that one thread takes at a time.
    cpu_chunk_bytes: usize = 256 * KIB, Fitted, 4 * KIB..=64 * MIB;
    /// A destination of this many bytes will not stay in the cache, so it is written around it.
    streaming_bytes: usize = 32 * MIB, Fitted, 1..=1024 * MIB;
    /// The steps of each axis in a block of a transposition, whose cache lines all stay in the first level.
    transpose_steps: usize = 32, Reasoned, 1..=1024;
    /// Microseconds for which a helper looks for more work before it sleeps.
    linger_us: u64 = 300, Fitted, 0..=100_000;
    /// Sleeping helpers arrive too late for work of fewer microseconds.
    waking_us: u64 = 250, Fitted, 0..=100_000;

    // Waiting.

    /// A blocking kernel that is predicted to take fewer microseconds rings a doorbell as it ends.
    doorbell_us: f64 = 200.0, Fitted, 0.0..=1e5;
    /// Each block pays for that with a fence and an atomic, so a grid of more blocks does not ring.
    doorbell_blocks: u32 = 1024, Fitted, 1..=65_536;
    /// Microseconds for which the host spins on the doorbell before it leaves the waiting to the driver.
    doorbell_patience_us: u64 = 400, Reasoned, 0..=100_000;
    /// Microseconds between a spinning host's questions to the driver, each of which takes one or two.
    query_us: u64 = 100, Reasoned, 1..=10_000;
    /// The resident kernel leaves after this many microseconds without a request, so that frees barely wait.
    resident_idle_us: u64 = 1000, Reasoned, 100..=1_000_000;
    /// And after this many in any case.
    resident_life_us: u64 = 10_000, Reasoned, 1000..=1_000_000;
    /// Microseconds for which the host spins on its reply before it leaves the waiting to the driver.
    resident_patience_us: u64 = 500, Reasoned, 0..=100_000;

    // Pipelines.

    /// The chunks in a pipeline. With this many, filling and draining it add 6%.
    pipeline_chunks: usize = 32, Reasoned, 1..=65_536;
    /// A chunk of fewer bytes is dominated by the cost of its launches.
    smallest_chunk: usize = MIB, Fitted, 4 * KIB..=16 * MIB;
    /// A chunk of more bytes only takes memory.
    largest_chunk: usize = 128 * MIB, Reasoned, 16 * MIB..=1024 * MIB;
}

impl Tuning {
    /// Changes one number. A count or size is rounded down.
    ///
    /// # Errors
    /// [`Error::Tuning`] if there is no such number, or the value is outside its range.
    pub fn set(&mut self, name: &str, value: f64) -> Result<()> {
        let cause = match self.settings().find(|setting| setting.name == name) {
            None => "there is no such number".into(),
            Some(Setting { range, .. }) if !range.contains(&value) => {
                format!("{value} is not from {} to {}", range.start(), range.end())
            }
            Some(_) => {
                self.store(name, value);
                return Ok(());
            }
        };
        Err(Error::Tuning { name: name.into(), cause })
    }
}

/// The numbers that differ from the built-in ones. Only these are stored, so the rest follow later releases.
type Changes = BTreeMap<String, f64>;

impl From<Tuning> for Changes {
    fn from(tuning: Tuning) -> Self {
        let changed =
            tuning.settings().zip(Tuning::default().settings()).filter(|(now, built_in)| now != built_in);
        changed.map(|(now, _)| (now.name.into(), now.value)).collect()
    }
}

impl TryFrom<Changes> for Tuning {
    type Error = Error;

    fn try_from(changes: Changes) -> Result<Self> {
        let mut tuning = Self::default();
        changes.iter().try_for_each(|(name, &value)| tuning.set(name, value)).map(|()| tuning)
    }
}
