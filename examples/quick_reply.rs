//! How do I get a reply from the GPU in three microseconds?
//!
//! Leave the driver out. A kernel that is already running can watch pinned memory for a request and write
//! its answer there, which costs only trips over the bus.

mod common;

use common::{PATIENCE, Scrambler, Table};
use cuferry::{Grid, Result, Route};
use cuferry_starter::echo;

/// The first word of the message that ends the kernel.
const LAST: u64 = 0;

fn main() -> Result<()> {
    let ferry = common::open("How do I get a reply from the GPU in three microseconds?")?;
    // Loading or freeing may wait for running kernels, so all is set up before one waits for the host.
    let (scrambler, kernel) = (Scrambler::new(&ferry)?, common::load(&ferry)?.kernel("echo", echo::echo)?);
    let (mut requests, mut replies) = (ferry.ring(64)?, ferry.ring(64)?);
    let expected = common::numbers(8);
    let (mut device, mut host) = (ferry.device_from(&expected)?, ferry.pinned::<u32>(&[8])?);

    let mut table = Table::new("Get a few words from the GPU");
    table.row("launch a kernel that writes them, and wait", || {
        ferry.scope(|queue| {
            scrambler.launch(queue, queue.lend(device.view_mut()), queue.lend(host.view_mut()), 0)
        })
    })?;
    common::check(&ferry, &mut host, &expected)?;

    for (method, route) in
        [("a driver copy", Route::Dma), ("a copy by cuferry's resident kernel", Route::Resident)]
    {
        table.row(method, || ferry.copy_with(&device, &mut host, route).map(drop))?;
        common::check(&ferry, &mut host, &expected)?;
    }

    ferry.scope(|queue| {
        // SAFETY: the two rings are new, and only this launch gets them.
        unsafe {
            let (requests, replies) = (requests.arg(queue)?, replies.arg(queue)?);
            let params = echo::Params { requests, replies, last: LAST, patience: PATIENCE.as_nanos() as u64 };
            queue.launch(&kernel, Grid::new(1, 32), params)?;
        }
        let mut ask = |word| {
            requests.send([word; 7], PATIENCE)?;
            assert_eq!(replies.receive(PATIENCE)?, [word; 7]);
            Ok(())
        };
        let mut word = LAST;
        table.row("a message to your own running kernel, and back", || {
            word += 1;
            ask(word)
        })?;
        ask(LAST)
    })
}
