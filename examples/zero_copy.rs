//! How does a kernel read and write pinned host memory directly, and when does that beat copying first?
//!
//! Pinned memory is mapped into the GPU's address space, so a kernel takes it like any other. That saves two
//! copies, but every launch crosses the link again.

mod common;

use common::{Scrambler, Table};
use cuferry::{Ferry, Grid, Result, Route};
use cuferry_starter::axpy;

fn main() -> Result<()> {
    let ferry = common::open("When does using host memory in place beat copying it first?")?;

    let kernel = cuferry::entry!(common::load(&ferry)?, axpy::axpy(a, x, y))?;
    let (x, mut y) = (ferry.pinned_from(&[1.0, 2.0, 3.0])?, ferry.pinned_from(&[0.5; 3])?);
    // SAFETY: the two buffers are equally long.
    ferry.scope(|queue| unsafe { queue.launch_with(&kernel, Grid::new(1, 32), (10.0, &x, &mut y)) })?;
    assert_eq!(y.as_slice()?, [10.5, 20.5, 30.5]); // Nothing was copied.

    compare(&ferry, 64, 1)?;
    compare(&ferry, 16 << 10, 1)?;
    compare(&ferry, 16 << 10, 8)
}

/// Times some launches on `kib` KiB of host memory, with and without copies around them.
fn compare(ferry: &Ferry, kib: usize, launches: usize) -> Result<()> {
    let (kernel, len) = (Scrambler::new(ferry)?, kib * 1024 / size_of::<u32>());
    let (mut input, mut output) = (ferry.pinned_from(&common::numbers(len))?, ferry.pinned(&[len])?);
    let (mut src, mut dst) = (ferry.device(&[len])?, ferry.device(&[len])?);
    let expected = common::scrambled_on_host(input.as_slice()?, 1);
    let mut table = Table::new(&format!("{kib} KiB in and out, kernels that use it: {launches}"));

    table.row("upload, compute, download", || {
        ferry.scope(|queue| {
            // Lending a buffer to the queue lets several of its steps use it.
            let (src, dst) = (queue.lend(src.view_mut()), queue.lend(dst.view_mut()));
            queue.copy_with(&input, src, Route::Dma)?;
            (0..launches).try_for_each(|_| kernel.launch(queue, src, dst, 1))?;
            queue.copy_with(dst, &mut output, Route::Dma).map(drop)
        })
    })?;
    common::check(ferry, &mut output, &expected)?;

    table.row("compute in host memory", || {
        ferry.scope(|queue| {
            let (input, output) = (queue.lend(input.view_mut()), queue.lend(output.view_mut()));
            (0..launches).try_for_each(|_| kernel.launch(queue, input, output, 1))
        })
    })?;
    common::check(ferry, &mut output, &expected)
}
