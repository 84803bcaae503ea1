//! Who moves the bytes when a kernel calls memcpy, and can a kernel start a DMA? Why is the first
//! launch slow?
//!
//! The calling thread moves them, with ordinary loads and stores. Only the host can start a copy engine, but
//! a kernel can ask it to. Before anything runs, the driver makes a context and compiles the PTX.

mod common;

use common::{PATIENCE, Table};
use cuferry::{Grid, Result, Route};
use cuferry_starter::copy_bytes::{self, Scope};
use cuferry_starter::{request_dma, thread_memcpy};
use std::time::Instant;

const MIB: usize = 4;
const BYTES: usize = MIB << 20;
const GRID: Grid = Grid::new(8, 512);

/// Runs `step`, and prints how long it took.
fn once<T>(what: &str, step: impl FnOnce() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    step().inspect(|_| println!("  {what:<50}{:>12.1} us", start.elapsed().as_secs_f64() * 1e6))
}

fn main() -> Result<()> {
    let question = "Who moves the bytes when a kernel copies, and why is the first launch slow?";
    let ferry = once("open the device", || common::open(question).inspect(|_| println!("\nFirst steps")))?;
    let module = once("load the PTX", || common::load(&ferry))?;
    let together = once("find a kernel in it", || module.kernel("copy_bytes", copy_bytes::copy_bytes))?;
    let alone = module.kernel("thread_memcpy", thread_memcpy::thread_memcpy)?;
    let ask = module.kernel("request_dma", request_dma::request_dma)?;

    let expected = common::numbers(BYTES / size_of::<u32>());
    let (device, mut host) = (ferry.device_from(&expected)?, ferry.pinned::<u32>(&[expected.len()])?);
    let (src, mut done) = (device.view().bytes()?, ferry.pinned::<u32>(&[1])?);

    let mut grid_copy = |bytes| {
        ferry.scope(|queue| {
            let dst = queue.arg_mut(host.view_mut().bytes()?.slice(0, ..bytes)?)?;
            let params = copy_bytes::Params { dst, src: queue.arg(src)?, scope: Scope::Grid };
            // SAFETY: the views are this queue's, contiguous, and of different buffers.
            unsafe { queue.launch(&together, GRID, params) }
        })
    };
    once("launch it with nothing to copy, and wait", || grid_copy(0))?;
    once("the same again", || grid_copy(0))?;

    let mut table = Table::new(&format!("Download {MIB} MiB"));
    table.row("a kernel's threads together, copy::bytes", || grid_copy(BYTES))?;
    common::check(&ferry, &mut host, &expected)?;

    table.row("a kernel's threads, each with its own memcpy", || {
        ferry.scope(|queue| {
            let dst = queue.arg_mut(host.view_mut().bytes()?)?;
            // SAFETY: the views are this queue's, contiguous, and of different buffers.
            unsafe { queue.launch(&alone, GRID, thread_memcpy::Params { dst, src: queue.arg(src)? }) }
        })
    })?;
    common::check(&ferry, &mut host, &expected)?;

    table.row("DMA, started by the host", || ferry.copy_with(&device, &mut host, Route::Dma).map(drop))?;
    common::check(&ferry, &mut host, &expected)?;

    ferry.serve_dma(|port| {
        table.row("DMA, started by the host at a kernel's request", || {
            ferry.scope(|queue| {
                let dst = queue.arg_mut(host.view_mut().bytes()?)?;
                let (done, patience) = (queue.arg_mut(done.view_mut())?, PATIENCE.as_nanos() as u64);
                let params = request_dma::Params { dst, src: queue.arg(src)?, done, port, patience };
                // SAFETY: the views are as above, and nothing else uses them while the port is served.
                unsafe { queue.launch(&ask, Grid::new(1, 1), params) }
            })
        })
    })?;
    common::check(&ferry, &mut done, &[1])?;
    common::check(&ferry, &mut host, &expected)
}
