//! Copies while other kernels hold every multiprocessor, or other copies the link.

use super::scene::{MIB, Sample, Scene, copy_whole, timed};
use crate::Memory::{self, Device, Pageable, Pinned};
use crate::harness::experiments::ends::{Ends, scaled};
use crate::harness::lab::Lab;
use crate::harness::pattern::{self, fill_pattern};
use crate::harness::runner::Entry;
use crate::{Ferry, Layout, Options, Result};
use std::time::Duration;

/// Lets the load get under way.
const HEAD_START: Duration = Duration::from_millis(2);

/// Kernels that follow each other, and each fill the device.
#[derive(Clone, Copy)]
struct Kernels {
    count: usize,
    each: Duration,
    waves: u32,
}

impl Kernels {
    const ONE_LONG: Self = Self { count: 1, each: Duration::from_millis(200), waves: 1 };

    /// Runs `work` beside the kernels, and ends long ones once it is done.
    fn beside(self, lab: &Lab, ferry: &Ferry, work: impl FnOnce() -> Result<Sample>) -> Result<Sample> {
        let release = ferry.flag()?;
        ferry.scope(|queue| {
            (0..self.count).try_for_each(|_| lab.occupy(queue, &release, self.each, self.waves))?;
            std::thread::sleep(HEAD_START);
            let sample = work();
            release.raise(1);
            sample
        })
    }
}

/// 1 GiB of shuffled 32 KiB pages, in 64 gathers that each wait or are all `queued`.
fn gathers(ferry: &Ferry, waves: u32, queued: bool) -> Result<Scene> {
    const PAGE: usize = 32 << 10;
    let (bytes, lab) = (scaled(ferry, 1 << 30), Lab::new(ferry)?);
    let (mut ends, shape) = (Ends::new(ferry, [Pinned, Device], [bytes; 2])?, [bytes / PAGE, PAGE]);
    let mut order = Vec::from_iter(0..shape[0] as u32);
    fastrand::Rng::with_seed(5).shuffle(&mut order);
    ends.expected
        .chunks_mut(PAGE)
        .zip(&order)
        .for_each(|(page, &from)| fill_pattern(page, from as usize * PAGE));
    let kernels = Kernels { count: 96, each: Duration::from_micros(1600), waves };
    Ok(Scene::new(ends, bytes, move |Ends { ferry, src, dst, .. }, method| {
        let (table, mut rest) = (src.view().reshape(&shape)?, dst.view_mut().reshape(&shape)?);
        let mut parts = Vec::new();
        for rows in order.chunks(shape[0] / 64) {
            let (part, later) = rest.split_at(0, rows.len())?;
            parts.push((table.rows(rows), part));
            rest = later;
        }
        let mut parts = parts.into_iter();
        let gather = || match queued {
            true => ferry.scope(|queue| {
                parts.try_for_each(|(src, dst)| queue.copy_with(src, dst, method.options).map(drop))
            }),
            false => parts.try_for_each(|(src, dst)| ferry.copy_with(src, dst, method.options).map(drop)),
        };
        kernels.beside(&lab, ferry, || timed(gather))
    }))
}

/// A copy of `bytes` bytes of which the side in `strided` memory has runs of `run` bytes, four runs apart.
struct StridedCopy([Layout; 2]);

impl StridedCopy {
    fn new(
        ferry: &Ferry,
        memory: [Memory; 2],
        strided: Memory,
        bytes: usize,
        run: usize,
    ) -> Result<(Self, Ends)> {
        let layout = |memory| {
            Layout::dense(&[bytes / run, if memory == strided { 4 * run } else { run }], 1)?.slice(1, ..run)
        };
        let layouts = [layout(memory[0])?, layout(memory[1])?];
        let mut ends = Ends::new(ferry, memory, layouts.map(|layout| layout.reach().end))?;
        pattern::reference(&mut ends.expected, &layouts, None, None);
        Ok((Self(layouts), ends))
    }

    fn timed(&self, Ends { ferry, src, dst, .. }: &mut Ends, options: Options) -> Result<Sample> {
        let (src, dst) =
            (pattern::part::<u8, _>(src.view(), &self.0[0])?, pattern::part(dst.view_mut(), &self.0[1])?);
        timed(|| ferry.copy_with(src, dst, options).map(drop))
    }
}

/// A strided copy that starts while one kernel holds the device.
fn behind_a_kernel(ferry: &Ferry, memory: [Memory; 2], bytes: usize) -> Result<Scene> {
    let ((copy, ends), lab) = (StridedCopy::new(ferry, memory, Device, bytes, 4)?, Lab::new(ferry)?);
    Ok(Scene::new(ends, bytes, move |ends, method| {
        Kernels::ONE_LONG.beside(&lab, &ends.ferry.clone(), || copy.timed(ends, method.options))
    }))
}

/// A new device buffer from 1 MiB of pinned memory.
fn device_from(ferry: &Ferry) -> Result<Scene> {
    let lab = Lab::new(ferry)?;
    Ok(Scene::new(
        Ends::whole(ferry, [Pinned, Device], MIB)?,
        MIB,
        move |Ends { ferry, src, dst, .. }, _| {
            Kernels::ONE_LONG.beside(&lab, ferry, || timed(|| ferry.device_from(&*src).map(|new| *dst = new)))
        },
    ))
}

/// The slowest of 64 uploads of 1 MiB, just after more memory was dropped than the cache keeps.
fn after_a_drop(ferry: &Ferry, memory: Memory, bytes: usize) -> Result<Scene> {
    let lab = Lab::new(ferry)?;
    Ok(Scene::new(Ends::whole(ferry, [Pinned, Device], MIB)?, MIB, move |ends, method| {
        let ferry = ends.ferry.clone();
        let large = ferry.buffer::<u8>(memory, &[scaled(&ferry, bytes)])?;
        Kernels::ONE_LONG.beside(&lab, &ferry, || {
            drop(large);
            let uploads = (0..64).map(|_| copy_whole(ends, method)).collect::<Result<Vec<_>>>()?;
            Ok(uploads.into_iter().max_by_key(|upload| upload.wall).expect("there are some"))
        })
    }))
}

/// An upload of `bytes` that starts while `count` others of 1 GiB each are under way. A pageable one is strided.
fn behind_uploads(ferry: &Ferry, count: usize, theirs: Memory, ours: Memory, bytes: usize) -> Result<Scene> {
    let (copy, ends) = StridedCopy::new(ferry, [ours, Device], Pageable, bytes, 64)?;
    let large = [scaled(ferry, 1 << 30)];
    let mut src = ferry.buffer::<u8>(theirs, &large)?;
    // Untouched pageable memory would all be one page of zeros.
    src.as_mut_slice()?.fill(1);
    let mut dsts = (0..count).map(|_| ferry.device(&large)).collect::<Result<Vec<_>>>()?;
    Ok(Scene::new(ends, bytes, move |ends, method| {
        ends.ferry.clone().scope(|queue| {
            dsts.iter_mut().try_for_each(|dst| queue.fork()?.copy(&src, dst))?;
            std::thread::sleep(HEAD_START);
            copy.timed(ends, method.options)
        })
    }))
}

pub fn entries() -> Vec<Entry> {
    const SMALL: usize = 256 << 10;
    let routes = &["auto", "dma", "kernel"];
    vec![
        Scene::entry("gathers", routes, |ferry| gathers(ferry, 1, false)),
        Scene::entry("gathers-queued", routes, |ferry| gathers(ferry, 1, true)),
        Scene::entry("gathers-short-blocks", routes, |ferry| gathers(ferry, 80, false)),
        Scene::entry("download-behind-kernel", &["quiet", "auto", "dma"], |ferry| {
            behind_a_kernel(ferry, [Device, Pinned], SMALL)
        }),
        Scene::entry("pageable-download-behind-kernel", &["quiet", "auto"], |ferry| {
            behind_a_kernel(ferry, [Device, Pageable], SMALL)
        }),
        Scene::entry("staging-behind-kernel", &["staged"], |ferry| {
            behind_a_kernel(ferry, [Pageable, Device], scaled(ferry, 64 * MIB)).map(Scene::counting_cores)
        }),
        Scene::entry("device-from-behind-kernel", &["auto"], device_from),
        Scene::entry("upload-after-device-drop", &["auto"], |ferry| after_a_drop(ferry, Device, 600 * MIB)),
        Scene::entry("upload-after-pinned-drop", &["auto"], |ferry| after_a_drop(ferry, Pinned, 300 * MIB)),
        Scene::entry("behind-one-upload", routes, |ferry| behind_uploads(ferry, 1, Pinned, Pinned, SMALL)),
        Scene::entry("behind-two-uploads", routes, |ferry| behind_uploads(ferry, 2, Pinned, Pinned, SMALL)),
        Scene::entry("pageable-behind-two-uploads", &["auto", "staged"], |ferry| {
            behind_uploads(ferry, 2, Pinned, Pageable, SMALL)
        }),
        Scene::entry("pageable-behind-two-pageable-uploads", &["auto", "staged"], |ferry| {
            behind_uploads(ferry, 2, Pageable, Pageable, SMALL)
        }),
    ]
}
