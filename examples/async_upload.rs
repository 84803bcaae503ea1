//! How do I upload asynchronously while the CPU works, and does my slice stay pinned?
//!
//! A copy in a scope's queue runs while the closure goes on. From pinned memory it needs no CPU at all, and
//! cuferry knows a plain slice of its own pinned memory by its address. A copy of that slice, such as
//! `to_vec` makes, is ordinary memory again, which CPU threads must stage.

mod common;

use common::{Table, cpu_work};
use cuferry::{Memory, Result, Route, View};

const MIB: usize = 48;
const LEN: usize = (MIB << 20) / size_of::<u32>();
const SKIP: usize = 1024;

fn main() -> Result<()> {
    let ferry = common::open("How do I upload while the CPU works, and does my slice stay pinned?")?;
    let (host, mut device) = (ferry.pinned_from(&common::numbers(SKIP + LEN))?, ferry.device::<u32>(&[LEN])?);
    let slice = &host.as_slice()?[SKIP..];
    let copied = slice.to_vec();

    let mut table = Table::new(&format!("Upload {MIB} MiB and do some CPU work"));
    table.row("one after the other", || {
        ferry.copy(slice, &mut device)?;
        cpu_work();
        Ok(())
    })?;
    common::check(&ferry, &mut device, slice)?;

    for (name, src, memory) in
        [("a plain slice", slice, Memory::Pinned), ("its copy", &copied, Memory::Pageable)]
    {
        assert_eq!(View::from(src).memory(), memory);
        let route = ferry.route_for(src, &mut device, Route::Auto)?;
        table.row(&format!("at once, from {name} ({memory}, `{route}`)"), || {
            ferry.scope(|queue| {
                queue.copy(src, &mut device)?;
                cpu_work();
                Ok(())
            })
        })?;
        common::check(&ferry, &mut device, slice)?;
    }
    Ok(())
}
