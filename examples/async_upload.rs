//! How do I upload asynchronously while the CPU works, and why did my slice stop being pinned?
//!
//! A copy in a scope's queue runs while the closure goes on. From pinned memory it needs no CPU at all. A
//! `&[T]` does not say where it came from and counts as pageable, so slice the view and not the slice.

mod common;

use common::{Table, cpu_work};
use cuferry::{Memory, Result, Route, View};

const MIB: usize = 48;
const LEN: usize = (MIB << 20) / size_of::<u32>();
const SKIP: usize = 1024;

fn main() -> Result<()> {
    let ferry = common::open("How do I upload while the CPU works, and why did my slice stop being pinned?")?;
    let (host, mut device) = (ferry.pinned_from(&common::numbers(SKIP + LEN))?, ferry.device::<u32>(&[LEN])?);

    let sliced_view = host.view().slice(0, SKIP..)?;
    let plain_slice = &host.as_slice()?[SKIP..];
    assert_eq!((sliced_view.memory(), View::from(plain_slice).memory()), (Memory::Pinned, Memory::Pageable));

    let mut table = Table::new(&format!("Upload {MIB} MiB and do some CPU work"));
    table.row("one after the other", || {
        ferry.copy(sliced_view, &mut device)?;
        cpu_work();
        Ok(())
    })?;
    common::check(&ferry, &mut device, plain_slice)?;

    for (name, src) in [("a sliced view", sliced_view), ("a plain slice", plain_slice.into())] {
        let route = ferry.explain(src, &mut device, Route::Auto)?.choice;
        table.row(&format!("at once, from {name} ({}, `{route}`)", src.memory()), || {
            ferry.scope(|queue| {
                queue.copy(src, &mut device)?;
                cpu_work();
                Ok(())
            })
        })?;
        common::check(&ferry, &mut device, plain_slice)?;
    }
    Ok(())
}
