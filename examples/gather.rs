//! How do I fetch embedding rows or KV-cache pages from a host table?
//!
//! `rows` turns a view and a list of row numbers into the source of one copy. If the table is pinned, a
//! kernel can read just those rows, all at the same time. Your own kernel does the same with `copy::rows`.

mod common;

use common::Table;
use cuferry::{Ferry, Grid, Result, Route};
use cuferry_starter::scramble::scrambled;
use cuferry_starter::{embedding_bag, lookup};

const WORDS: usize = 16 << 20;

fn main() -> Result<()> {
    let ferry = common::open("How do I fetch embedding rows or KV-cache pages from a host table?")?;
    let kernel = common::load(&ferry)?.kernel("lookup", lookup::lookup)?;
    let host = ferry.pinned_from(&common::numbers(WORDS))?;
    let words = host.as_slice()?;

    for (what, count, width) in [("embedding rows", 4096, 128), ("KV-cache pages", 256, 8192)] {
        let rows = host.view().reshape(&[WORDS / width, width])?;
        let wanted: Vec<u32> = (1..=count as u32).map(|i| scrambled(i, 3) % (WORDS / width) as u32).collect();
        let row = |&number: &u32| &words[number as usize * width..][..width];
        let expected: Vec<u32> = wanted.iter().flat_map(row).copied().collect();
        let (mut packed, mut device) = (ferry.pinned(&[count, width])?, ferry.device(&[count, width])?);

        let mut table = Table::new(&format!("{count} random {what} of {} bytes", width * size_of::<u32>()));
        table.row("pack them in a CPU loop, then upload", || {
            let places = packed.as_mut_slice()?.chunks_exact_mut(width);
            places.zip(&wanted).for_each(|(place, number)| place.copy_from_slice(row(number)));
            ferry.copy(&packed, &mut device)
        })?;
        common::check(&ferry, &mut device, &expected)?;

        let chosen = ferry.explain(rows.rows(&wanted), &mut device, Route::Auto)?.choice;
        let default = format!("ferry.copy, which takes `{chosen}`");
        for (method, route) in [("a DMA transfer for each", Route::Dma), (default.as_str(), Route::Auto)] {
            table.row(method, || ferry.copy_with(rows.rows(&wanted), &mut device, route).map(drop))?;
            common::check(&ferry, &mut device, &expected)?;
        }

        let numbers = ferry.pinned_from(&wanted)?;
        table.row("your own kernel, reading the table in place", || {
            ferry.scope(|queue| {
                let dst = queue.arg_mut(device.view_mut())?;
                let params =
                    lookup::Params { dst, table: queue.arg(rows)?, rows: queue.arg(numbers.view())? };
                // SAFETY: the views are this queue's, and are three whole buffers.
                unsafe { queue.launch(&kernel, Grid::new(count as u32, 128), params) }
            })
        })?;
        common::check(&ferry, &mut device, &expected)?;
    }
    sum_bags(&ferry)
}

/// Sums bags of rows without storing the rows, beside a gather that only fetches them.
fn sum_bags(ferry: &Ferry) -> Result<()> {
    const SIZE: usize = 32;
    const WIDTH: usize = 100;
    // The CPU back end gets a small job, and few threads.
    let (count, rows, threads) = if ferry.info().is_gpu { (2048, 1 << 19, 128) } else { (64, 1 << 12, 4) };
    let kernel = cuferry::entry!(common::load(ferry)?, embedding_bag::embedding_bag(sums, table, bags))?;
    let element = |at: usize| (at % 1009) as f32;
    let host = ferry.pinned_from(&Vec::from_iter((0..rows * WIDTH).map(element)))?.reshape(&[rows, WIDTH])?;
    let wanted = Vec::from_iter((1..=(count * SIZE) as u32).map(|i| scrambled(i, 3) % rows as u32));
    let numbers = ferry.device_from(&wanted)?;
    let (mut fetched, mut sums) = (ferry.device(&[count * SIZE, WIDTH])?, ferry.device(&[count, WIDTH])?);

    let mut table = Table::new(&format!("{count} bags of {SIZE} random rows of {} bytes", 4 * WIDTH));
    table.row("ferry.copy of the rows, with no sums", || {
        ferry.copy(host.view().rows(&numbers), &mut fetched)
    })?;
    let grid =
        Grid { blocks: count as u32, threads, shared: embedding_bag::shared_bytes(SIZE, WIDTH) as u32 };
    let bags = numbers.view().reshape(&[count, SIZE])?;
    table.row("your own kernel, which sums after copy::rows", || {
        // SAFETY: the grid has the shared memory, and `sums` is a buffer of its own.
        ferry.scope(|queue| unsafe { queue.launch_with(&kernel, grid, (&mut sums, &host, bags)) })
    })?;

    let sum =
        |bag: &[u32], column| bag.iter().map(|&row| element(row as usize * WIDTH + column)).sum::<f32>();
    let expected = wanted.chunks(SIZE).flat_map(|bag| (0..WIDTH).map(move |column| sum(bag, column)));
    assert!(expected.eq(ferry.to_vec(&sums)?), "the sums are wrong");
    Ok(())
}
