//! The built-in comparisons.

use super::case::{Case, SideSpec};
use super::experiments::batches::{Pieces, log_uniform};
use super::experiments::in_kernel::{Copies, Sum};
use super::experiments::overlap::{CpuBeside, Disturbance, Duplex, Pipelined};
use super::experiments::pinning::{Pinning, Reading};
use super::results::Point;
use super::runner::Entry;
use crate::Memory::{self, Device, Pageable, Pinned};

const MIB: usize = 1 << 20;
/// Each way over the link, with its name.
const WAYS: [(&str, [Memory; 2]); 2] = [("h2d", [Pinned, Device]), ("d2h", [Device, Pinned])];

/// A size such as `64B`, `4KiB` or `256MiB`.
pub fn size_name(bytes: usize) -> String {
    let units = [(1 << 30, "GiB"), (MIB, "MiB"), (1 << 10, "KiB")];
    let (unit, name) =
        units.into_iter().find(|&(unit, _)| bytes >= unit && bytes.is_multiple_of(unit)).unwrap_or((1, "B"));
    format!("{}{name}", bytes / unit)
}

fn plotted(series: String, x: usize, case: Case) -> Entry {
    let mut entry = Entry::from(case);
    entry.point = Some(Point { series, x });
    entry
}

fn flat(sizes: &[usize], ways: &[(&str, [Memory; 2])]) -> Vec<Entry> {
    let entry = |way: &str, [from, to]: [Memory; 2], bytes| {
        plotted(
            format!("size-{way}"),
            bytes,
            Case::new(format!("flat-{way}-{}", size_name(bytes)), 1, &[bytes], from, to),
        )
    };
    ways.iter().flat_map(|&(way, memory)| sizes.iter().map(move |&bytes| entry(way, memory, bytes))).collect()
}

/// The faces of a 512^3 array of `f32`, a slice of a pinned matrix, and sums of host memory.
fn shapes() -> Vec<Entry> {
    let face = |name: &str, offset, strides: [isize; 2]| {
        Entry::of_case(
            Case::new(
                format!("{name}-face-d2h"),
                4,
                &[512, 512],
                SideSpec::from(Device).strided(offset, &strides),
                Pinned,
            ),
            true,
        )
    };
    let columns = SideSpec::from(Pinned).strided(4096, &[32768, 4]);
    let mut entries = vec![
        face("xy", MIB, [2048, 4]),
        face("xz", 2048, [MIB as isize, 4]),
        face("yz", 4, [MIB as isize, 2048]),
        Case::new("matrix-slice-h2d", 4, &[4096, 256], columns, Device).into(),
    ];
    entries.extend(
        [64 << 10, 256 * MIB].map(|bytes| {
            Entry::new(format!("sum-{}", size_name(bytes)), move |ferry| Sum::new(ferry, bytes))
        }),
    );
    entries
}

/// What `cuferry` alone runs.
pub fn short() -> Vec<Entry> {
    flat(&[64, 4 << 10, 64 << 10, MIB, 16 * MIB, 256 * MIB], &WAYS).into_iter().chain(shapes()).collect()
}

/// 16 MiB in runs of each length, four times as far apart, on one side of the link.
fn run_lengths() -> Vec<Entry> {
    let mut entries = Vec::new();
    for ((way, memory), strided) in WAYS.into_iter().flat_map(|way| [(way, Device), (way, Pinned)]) {
        for run in (1..=7).map(|power| 1 << (2 * power)) {
            let [src, dst] = memory.map(|memory| match memory == strided {
                true => SideSpec::from(memory).strided(0, &[4 * run as isize]),
                false => memory.into(),
            });
            let series = format!("{}-run-{way}", if strided == Device { "device" } else { "host" });
            entries.push(plotted(
                series.clone(),
                run,
                Case::new(format!("{series}-{}", size_name(run)), run, &[16 * MIB / run], src, dst),
            ));
        }
    }
    entries
}

/// What `cuferry bench` runs when it is given no cases.
pub fn full() -> Vec<Entry> {
    let sizes: Vec<_> = (3..=14).map(|power| 1 << (2 * power)).collect();
    let mut entries = flat(&sizes, &[WAYS[0], WAYS[1], ("d2d", [Device; 2])]);
    entries.extend(shapes().into_iter().chain(run_lengths()));
    for (way, memory) in WAYS {
        for bytes in [4 << 10, 16 * MIB, 256 * MIB] {
            let [from, to] = memory.map(|memory| if memory == Pinned { Pageable } else { memory });
            entries.push(
                Case::new(format!("pageable-{way}-{}", size_name(bytes)), 1, &[bytes], from, to).into(),
            );
        }
        for (name, offsets) in [("", [0, 0]), ("-misaligned", [67, 13])] {
            entries.push(Entry::new(format!("in-kernel-{way}{name}"), move |ferry| {
                Copies::new(ferry, memory, offsets, 64 * MIB)
            }));
        }
        entries.push(Entry::new(format!("mixed-batch-{way}"), move |ferry| {
            Pieces::shuffled(ferry, memory, &log_uniform(4096))
        }));
    }
    entries.extend([
        Entry::new("six-faces-d2h", |ferry| Pieces::faces(ferry, 512)),
        Entry::new("duplex", |ferry| Duplex::new(ferry, 256 * MIB)),
        Entry::new("pipeline", |ferry| Pipelined::new(ferry, 512 * MIB)),
        Entry::new("cpu-beside-pinned", |ferry| CpuBeside::new(ferry, Pinned, 256 * MIB)),
        Entry::new("cpu-beside-pageable", |ferry| CpuBeside::new(ferry, Pageable, 256 * MIB)),
        Entry::new("kernel-beside-flat", |ferry| Disturbance::new(ferry, 256 * MIB, None)),
        Entry::new("kernel-beside-gather", |ferry| Disturbance::new(ferry, 256 * MIB, Some(4096))),
        Entry::new("pin-and-free-1GiB", |ferry| Pinning::new(ferry, 1 << 30)),
        Entry::new("cpu-read", |ferry| Reading::new(ferry, 256 * MIB)),
    ]);
    entries.extend(super::jobs::entries());
    entries.extend(super::load::entries());
    entries
}
