//! How does a kernel read and write pinned host memory directly, and when does that beat copying first?
//!
//! Pinned memory is mapped into the GPU's address space, so a kernel takes a view of it like any other.
//! That saves two copies, but every launch crosses the link again.

mod common;

use common::Table;
use cuferry::{Result, Route};
use cuferry_starter::scramble;

fn main() -> Result<()> {
    let ferry = common::open("When does using host memory in place beat copying it first?")?;
    let kernel = common::load(&ferry)?.kernel("scramble", scramble::scramble)?;

    for (kib, launches) in [(64, 1), (16 << 10, 1), (16 << 10, 8)] {
        let len = kib * 1024 / size_of::<u32>();
        let (mut input, mut output) = (ferry.pinned_from(&common::numbers(len))?, ferry.pinned(&[len])?);
        let (mut device_input, mut device_output) = (ferry.device(&[len])?, ferry.device(&[len])?);
        let expected = common::scrambled_on_host(input.as_slice()?, 1);

        let mut table = Table::new(&format!("{kib} KiB in and out, kernels that use it: {launches}"));
        for (method, copy_first) in [("upload, compute, download", true), ("compute in host memory", false)] {
            table.row(method, || {
                ferry.scope(|queue| {
                    // Lending a buffer to the queue lets several of its steps use it.
                    let (input, output) = (queue.lend(input.view_mut()), queue.lend(output.view_mut()));
                    let (mut src, mut dst) = (input, output);
                    if copy_first {
                        (src, dst) =
                            (queue.lend(device_input.view_mut()), queue.lend(device_output.view_mut()));
                        queue.copy_with(input, src, Route::Dma)?;
                    }
                    let params =
                        scramble::Params { dst: queue.arg_mut(dst)?, src: queue.arg(src)?, rounds: 1 };
                    for _ in 0..launches {
                        // SAFETY: the views are this queue's, and are two whole buffers.
                        unsafe { queue.launch(&kernel, common::grid(&ferry, len), params) }?;
                    }
                    if copy_first {
                        queue.copy_with(dst, output, Route::Dma)?;
                    }
                    Ok(())
                })
            })?;
            common::check(&ferry, &mut output, &expected)?;
        }
    }
    Ok(())
}
