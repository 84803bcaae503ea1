//! Jobs that pick from tables: paged caches, embeddings, and columns.

use super::job::{Job, Stage, array, in_turns, placed, random_sets};
use crate::Memory::{self, Device, Pageable, Pinned};
use crate::harness::experiments::ends::{Ends, scaled};
use crate::harness::pattern::{fill_converted, fill_pattern};
use crate::harness::runner::Entry;
use crate::{Converted, Dtype, Ferry, Index, Result, Stack};
use bytemuck::Pod;

/// Blocks of a paged KV cache, which has a device tensor for each layer's keys or values, and a pinned pool.
#[derive(Clone, Copy)]
struct Swap {
    tensors: usize,
    page: usize,
    count: usize,
    up: bool,
    /// It is a batch with a piece for each tensor, rather than one copy of their stack.
    as_batch: bool,
}

fn swap(ferry: &Ferry, Swap { tensors, page, count, up, as_batch }: Swap) -> Result<Job> {
    let (blocks, page) = (1024, scaled(ferry, page));
    let mut ends =
        Ends::new(ferry, if up { [Pinned, Device] } else { [Device, Pinned] }, [blocks * tensors * page; 2])?;
    let [on_device, on_host] = [1, 2].map(|seed| random_sets(blocks, count, seed));
    for (tensor, (&d, &h)) in
        (0..tensors).flat_map(|tensor| on_device[0].iter().zip(&on_host[0]).map(move |at| (tensor, at)))
    {
        let (d, h) = ((tensor * blocks + d as usize) * page, (h as usize * tensors + tensor) * page);
        let (from, to) = if up { (h, d) } else { (d, h) };
        fill_pattern(&mut ends.expected[to..to + page], from);
    }
    Ok(Job::new(
        Stage::in_parts(ends, tensors, up)?,
        count * tensors * page,
        move |stage, options, driver| {
            let Stage { ends: Ends { ferry, src, dst, .. }, parts, .. } = stage;
            let pool = array::<u8, _>(if up { src } else { dst }.view_mut(), &[blocks, tensors, page])?;
            let layers =
                parts.iter_mut().map(|layer| Ok(layer.view_mut().reshape(&[blocks, page])?.shared()));
            let (pool, layers) = (pool.permute(&[1, 0, 2])?.shared(), layers.collect::<Result<Vec<_>>>()?);
            let (stack, ordered) =
                (Stack::new(layers.iter().copied())?, |d, h| if up { (h, d) } else { (d, h) });
            in_turns(driver, |turn| {
                let (d, h) = (&on_device[turn], &on_host[turn]);
                if !as_batch {
                    let (src, dst) = ordered(stack.clone().pick(1, d), pool.pick(1, h));
                    return ferry.copy_with(src, dst, options);
                }
                let mut batch = ferry.batch();
                for (tensor, layer) in layers.iter().enumerate() {
                    let (src, dst) = ordered(layer.rows(d), pool.index(0, tensor)?.rows(h));
                    batch.push(src, dst)?;
                }
                ferry.copy_batch(&batch, options)
            })
        },
    ))
}

/// 65,536 random rows of `width` numbers from a host table of 1 GiB. `memory` is the table's and the indices'.
fn lookup<T: Pod, U: Pod, I: Index + TryFrom<i64>>(
    ferry: &Ferry,
    memory: [Memory; 2],
    width: usize,
    types: [Dtype; 2],
) -> Result<Job> {
    let ([from, to], count) = (types.map(|dtype| width * dtype.size()), scaled(ferry, 65_536));
    let rows = scaled(ferry, 1 << 30) / from;
    let (mut ends, sets) =
        (Ends::new(ferry, [memory[0], Device], [rows * from, count * to])?, random_sets(rows, count, 3));
    ends.expected
        .chunks_mut(to)
        .zip(&sets[0])
        .for_each(|(out, &row)| fill_converted(out, row as usize * from, types));
    let sets = placed::<I>(ferry, &sets, memory[1])?;
    Ok(Job::new(
        ends,
        count * from,
        move |Stage { ends: Ends { ferry, src, dst, .. }, .. }, options, driver| {
            let (table, mut out) =
                (array::<T, _>(src.view(), &[rows, width])?, array::<U, _>(dst.view_mut(), &[count, width])?);
            in_turns(driver, |turn| {
                ferry.copy_with(
                    Converted::between(table.rows(&sets[turn]), types[0], types[1]),
                    out.view_mut(),
                    options,
                )
            })
        },
    ))
}

/// 4,096 random columns of 5,120, in 4,096 rows of two-byte numbers: gathered to the device, or scattered from it.
fn columns(ferry: &Ferry, memory: [Memory; 2]) -> Result<Job> {
    let (rows, width, count, scatters) = (scaled(ferry, 4096), 5120, 4096, memory[1] != Device);
    let widths = if scatters { [count, width] } else { [width, count] };
    let (mut ends, sets) =
        (Ends::new(ferry, memory, widths.map(|width| 2 * rows * width))?, random_sets(width, count, 4));
    for (row, (position, &column)) in
        (0..rows).flat_map(|row| sets[0].iter().enumerate().map(move |at| (row, at)))
    {
        let (from, to) = if scatters { (position, column as usize) } else { (column as usize, position) };
        fill_pattern(&mut ends.expected[2 * (row * widths[1] + to)..][..2], 2 * (row * widths[0] + from));
    }
    let sets = placed::<i64>(ferry, &sets, if memory == [Device; 2] { Device } else { Pageable })?;
    Ok(Job::new(
        ends,
        2 * rows * count,
        move |Stage { ends: Ends { ferry, src, dst, .. }, .. }, options, driver| {
            let src = array::<u16, _>(src.view(), &[rows, widths[0]])?;
            let mut dst = array::<u16, _>(dst.view_mut(), &[rows, widths[1]])?;
            in_turns(driver, |turn| match scatters {
                true => ferry.copy_with(src, dst.view_mut().pick(1, &sets[turn]), options),
                false => ferry.copy_with(src.pick(1, &sets[turn]), dst.view_mut(), options),
            })
        },
    ))
}

pub fn entries() -> Vec<Entry> {
    use Dtype::{F16, F32};
    const MAPPED: &[&str] = &["auto", "kernel", "staged"];
    let mut entries = Vec::new();
    for (name, tensors, page, count) in
        [("32k", 64, 32 << 10, 8), ("32k", 64, 32 << 10, 128), ("8k", 160, 8 << 10, 64)]
    {
        for (way, up) in [("in", true), ("out", false)] {
            let job = move |ferry: &Ferry| swap(ferry, Swap { tensors, page, count, up, as_batch: false });
            entries.push(Job::entry(&format!("kv-{name}-{way}-{count}"), &["auto", "dma"], job));
        }
    }
    let batched = Swap { tensors: 64, page: 32 << 10, count: 8, up: true, as_batch: true };
    entries.extend([
        Job::entry("kv-batch-in-8", &["auto", "dma"], move |ferry| swap(ferry, batched)),
        Job::entry("features-pinned", MAPPED, |ferry| {
            lookup::<f32, f32, i64>(ferry, [Pinned, Device], 100, [F32; 2])
        }),
        Job::entry("embeddings-f16-to-f32", MAPPED, |ferry| {
            lookup::<u16, f32, i64>(ferry, [Pinned, Device], 32, [F16, F32])
        }),
        Job::entry("features-pageable", &["auto"], |ferry| {
            lookup::<f32, f32, i64>(ferry, [Pageable; 2], 128, [F32; 2])
        }),
        Job::entry("short-rows-by-device", MAPPED, |ferry| {
            lookup::<f32, f32, u32>(ferry, [Pinned, Device], 16, [F32; 2])
        }),
        Job::entry("short-rows-by-slice", MAPPED, |ferry| {
            lookup::<f32, f32, u32>(ferry, [Pinned, Pageable], 16, [F32; 2])
        }),
        Job::entry("columns-d2d", &["auto"], |ferry| columns(ferry, [Device; 2])),
        Job::entry("columns-h2d", &["auto", "pack", "staged"], |ferry| columns(ferry, [Pinned, Device])),
        Job::entry("columns-d2h", &["auto", "staged"], |ferry| columns(ferry, [Device, Pinned])),
    ]);
    entries
}
