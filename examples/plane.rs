//! How do I copy one plane of a 3D array, at an offset?
//!
//! `index` picks the plane, and one copy moves it. What that costs depends on the axis: a plane that keeps
//! the fastest axis is a few long runs, and one that fixes it is a run for every element.

mod common;

use common::Table;
use cuferry::{Result, Route};

const N: usize = 256;
const OFFSET: usize = 5;

fn main() -> Result<()> {
    let ferry = common::open("How do I copy one plane of a 3D array, at an offset?")?;
    let values = common::numbers(N * N * N);
    let cube = ferry.device_from(&values)?.reshape(&[N, N, N])?;
    let mut host = ferry.pinned::<u32>(&[N, N])?;

    for (axis, name) in [(1, "y"), (2, "x")] {
        let plane = cube.view().index(axis, OFFSET)?;
        let position = |z, i| if axis == 1 { (z * N + OFFSET) * N + i } else { (z * N + i) * N + OFFSET };
        let expected: Vec<u32> = (0..N * N).map(|i| values[position(i / N, i % N)]).collect();

        let mut table = Table::new(&format!("Download {name} = {OFFSET} of a cube[z][y][x] of {N}^3"));
        table.row("a loop of driver copies, one for each row", || {
            ferry.scope(|queue| {
                let host = queue.lend(host.view_mut());
                (0..N).try_for_each(|z| {
                    queue.copy_with(plane.index(0, z)?, host.index(0, z)?, Route::Dma).map(drop)
                })
            })
        })?;
        common::check(&ferry, &mut host, &expected)?;

        for (method, route) in [("one 3D driver copy", Route::Dma), ("a kernel", Route::Kernel)] {
            table.row(method, || ferry.copy_with(plane, &mut host, route).map(drop))?;
            common::check(&ferry, &mut host, &expected)?;
        }

        let why = ferry.explain(plane, &mut host, Route::Auto)?;
        table.row(&format!("ferry.copy, which takes `{}`", why.choice), || ferry.copy(plane, &mut host))?;
        common::check(&ferry, &mut host, &expected)?;
    }
    Ok(())
}
