//! Jobs that read and write a compressed table.

use super::job::{Job, array, in_turns, placed, random_sets};
use crate::Memory::Device;
use crate::harness::experiments::ends::{Ends, scaled};
use crate::harness::pattern::Contents;
use crate::harness::runner::Entry;
use crate::{Ferry, Grid, Ptx, Result, Route, bf16};
use cuferry_gpu::CompressedRows;
use cuferry_starter::compressed_lookup::compressed_lookup;
use rayon::prelude::*;

/// Which rows of the table a job moves.
#[derive(Clone, Copy)]
enum Part {
    All,
    /// A random quarter of rows that have this many numbers.
    Rows(usize),
    /// A random quarter of rows of 2 KiB, which a kernel of the user's reads.
    InKernel,
}

/// Replaces random bits by numbers whose distribution is nearly normal, as a model's weights are.
fn make_normal(bytes: &mut [u8]) {
    bytes.par_chunks_mut(1 << 16).enumerate().for_each(|(seed, chunk)| {
        let mut rng = fastrand::Rng::with_seed(seed as u64);
        for number in chunk.as_chunks_mut().0 {
            let sum: i32 = bytemuck::cast::<_, [i16; 4]>(rng.u64(..)).into_iter().map(i32::from).sum();
            *number = (((sum as f32 * 1e-6).to_bits() >> 16) as u16).to_le_bytes();
        }
    });
}

/// Moves a part of a table of 512 MiB. A download is checked by uploading what it wrote.
fn job(ferry: &Ferry, part: Part, is_normal: bool, up: bool) -> Result<Job> {
    let (width, share) = match part {
        Part::All => (1024, 1),
        Part::Rows(width) => (width, 4),
        Part::InKernel => (1024, 4),
    };
    let rows = scaled(ferry, scaled(ferry, 256 << 20)) / width;
    let (count, sets) = (rows / share, random_sets(rows, rows / share, 5));
    let (mut ends, sets) =
        (Ends::new(ferry, [Device; 2], [2 * count * width; 2])?, placed::<u32>(ferry, &sets, Device)?);
    ends.expected = Contents::Pattern.to_vec(ferry, 2 * count * width)?;
    if is_normal {
        make_normal(&mut ends.expected);
    }
    ferry.copy(&ends.expected, &mut ends.src)?;
    let mut table = ferry.compressed(&[rows, width])?;
    Ok(Job::new(ends, 2 * count * width, move |stage, options, driver| {
        let Ends { ferry, src, dst, .. } = &mut stage.ends;
        let (src, mut dst) =
            (array(src.view(), &[count, width])?, array::<bf16, _>(dst.view_mut(), &[count, width])?);
        // Every row starts with something to read. What a download is to overwrite is what `dst` starts with.
        for first in (0..rows).step_by(count) {
            let rows = table.view_mut().slice(0, first..first + count)?;
            if up { ferry.copy(src, rows) } else { ferry.copy(dst.view(), rows) }?;
        }
        if let Part::InKernel = part {
            ferry.copy(src, table.view_mut().rows(&sets[0]))?;
            let module = ferry.load(&cuferry_starter::PTX.map(|(sm, text)| Ptx { sm, text }))?;
            let kernel = crate::entry!(module, compressed_lookup(dst, table, rows))?;
            let grid = Grid { blocks: 8, threads: 512, shared: 16 * CompressedRows::ROOM as u32 };
            return in_turns(driver, |turn| {
                // SAFETY: each warp has its room, and `dst` a row for each index.
                ferry.scope(|queue| unsafe {
                    queue.launch_with(&kernel, grid, (dst.view_mut(), &table, &sets[turn]))
                })?;
                Ok(Route::Kernel)
            });
        }
        let (table, dst) = (table.view_mut().shared(), dst.shared());
        let copy = |up, turn: usize| match (part, up) {
            (Part::All, true) => ferry.copy_with(table, dst, options),
            (Part::All, false) => ferry.copy_with(src, table, options),
            (_, true) => ferry.copy_with(table.rows(&sets[turn]), dst, options),
            (_, false) => ferry.copy_with(src, table.rows(&sets[turn]), options),
        };
        if up {
            copy(false, 0)?;
        }
        in_turns(driver, |turn| copy(up, turn))?;
        if up { Ok(()) } else { copy(true, 0).map(drop) }
    }))
}

pub fn entries() -> Vec<Entry> {
    let kinds = [
        ("flat", Part::All, true),
        ("rows-2k", Part::Rows(1024), true),
        ("rows-32k", Part::Rows(16 << 10), true),
        ("random-bits", Part::All, false),
    ];
    let both_ways = |(name, part, is_normal)| {
        [("h2d", true), ("d2h", false)].map(|(way, up)| {
            Job::entry(&format!("compressed-{name}-{way}"), &["auto"], move |ferry| {
                job(ferry, part, is_normal, up)
            })
        })
    };
    let in_kernel =
        Job::entry("compressed-in-kernel", &["kernel"], |ferry| job(ferry, Part::InKernel, true, true));
    kinds.into_iter().flat_map(both_ways).chain([in_kernel]).collect()
}
