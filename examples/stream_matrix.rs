//! How do I stream a large matrix through the GPU in batches?
//!
//! `Queue::pipeline` cuts it along an axis. While one batch is computed, the next goes up and the last
//! comes down, and no more than three are on the device.

mod common;

use common::{Scrambler, Table};
use cuferry::{Pipeline, Result};
use std::num::NonZeroUsize;

const N: usize = 4096;
const BATCH: usize = 256;
const ROUNDS: u32 = 2;

fn main() -> Result<()> {
    let ferry = common::open("How do I stream a large matrix through the GPU in batches?")?;
    let scrambler = Scrambler::new(&ferry)?;
    let input = ferry.pinned_from(&common::numbers(N * N))?.reshape(&[N, N])?;
    let mut output = ferry.pinned::<u32>(&[N, N])?;
    let expected = common::scrambled_on_host(input.as_slice()?, ROUNDS);

    let mut table = Table::new(&format!("A {N} x {N} matrix, {BATCH} rows at a time"));
    let mut on_device = [ferry.device::<u32>(&[BATCH, N])?, ferry.device::<u32>(&[BATCH, N])?];
    table.row("a loop on one queue", || {
        ferry.scope(|queue| {
            let [src, dst] = on_device.each_mut().map(|buffer| queue.lend(buffer.view_mut()));
            let output = queue.lend(output.view_mut());
            (0..N).step_by(BATCH).try_for_each(|first| {
                queue.copy(input.view().slice(0, first..first + BATCH)?, src)?;
                scrambler.launch(queue, src, dst, ROUNDS)?;
                queue.copy(dst, output.slice(0, first..first + BATCH)?)
            })
        })
    })?;
    common::check(&ferry, &mut output, &expected)?;

    let rows = Pipeline { axis: 0, chunk: NonZeroUsize::new(BATCH) };
    table.row("a pipeline", || {
        ferry.scope(|queue| {
            queue.pipeline(input.view(), output.view_mut(), rows, |batch| {
                scrambler.launch(queue, batch.input, batch.output, ROUNDS)
            })
        })
    })?;
    common::check(&ferry, &mut output, &expected)
}
