//! Kernels with several parameters and dimensions, and the checks of host types against the PTX.

use cuferry::gpu::math::{bf16, f16};
use cuferry::{Error, Ferry, Grid, Grid3, Memory, Module, Ptx, Result, View};
use cuferry_starter::{axpy, embedding_bag, scramble, tone_map};

crate::on_each_backend!(
    slices_and_pointers_come_from_any_mapped_memory,
    a_group_counts_all_three_dimensions,
    arguments_that_do_not_suit_their_parameters_are_refused,
    host_types_that_differ_from_the_ptx_are_refused,
    arithmetic_on_halves_matches_the_hosts,
    bags_of_picked_rows_are_summed_at_any_width,
);

fn starter(ferry: &Ferry) -> Result<Module> {
    ferry.load(&cuferry_starter::PTX.map(|(sm, text)| Ptx { sm, text }))
}

fn slices_and_pointers_come_from_any_mapped_memory(ferry: &Ferry) -> Result<()> {
    let kernel = cuferry::entry!(starter(ferry)?, axpy::axpy(a, x, y))?;
    for memory in [Memory::Device, Memory::Pinned, Memory::Registered] {
        let (x, mut y) =
            (ferry.buffer_from(memory, &[9.0, 1.0, 2.0])?, ferry.buffer_from(memory, &[0.5; 4])?);
        ferry.scope(|queue| {
            let (x, y) = (x.view().slice(0, 1..)?, queue.lend(y.view_mut()));
            // SAFETY: each part of `y` has two elements or more.
            unsafe {
                queue.launch_with(&kernel, Grid::new(2, 32), (2.0, x, y))?;
                queue.launch_with(&kernel, Grid::new(1, 1), (100.0, x, y.slice(0, 1..)?))?;
                queue.launch_with(&kernel, Grid::new(1, 1), (7.0, x.slice(0, ..0)?, y))
            }
        })?;
        assert_eq!(ferry.to_vec(&y)?, [2.5, 104.5, 200.5, 0.5], "{memory}");
    }
    Ok(())
}

fn a_group_counts_all_three_dimensions(ferry: &Ferry) -> Result<()> {
    let (kernel, x) =
        (cuferry::entry!(starter(ferry)?, axpy::axpy(a, x, y))?, ferry.device_from(&[1.0; 5000])?);
    for grid in [Grid3::new([1; 3], [16, 16, 1]), Grid3::new([2, 3, 5], [7, 3, 2])] {
        let mut y = ferry.pinned(&[5000])?;
        // SAFETY: the buffers are equally long.
        ferry.scope(|queue| unsafe { queue.launch_with(&kernel, grid, (1.0, &x, &mut y)) })?;
        assert!(y.as_slice()? == [1.0; 5000], "{grid:?}: some element had no thread, or several");
    }
    Ok(())
}

fn arguments_that_do_not_suit_their_parameters_are_refused(ferry: &Ferry) -> Result<()> {
    let kernel = cuferry::entry!(starter(ferry)?, axpy::axpy(a, x, y))?;
    let (x, mut y, pageable) = (ferry.device_from(&[1.0; 4])?, ferry.pinned::<f32>(&[4, 4])?, [1.0; 4]);
    ferry.scope(|queue| {
        let (x, y, one) = (x.view(), queue.lend(y.view_mut()), Grid3::new([1; 3], [1; 3]));
        // SAFETY: every launch here is refused, but for the last, which has no elements.
        let launch = |grid, x, y| unsafe { queue.launch_with(&kernel, grid, (1.0, x, y)) };
        let cause = |result: Result<()>| result.unwrap_err().root().clone();
        assert!(matches!(cause(launch(one, View::from(&pageable[..]), y)), Error::WrongMemory { .. }));
        for (x, y) in [(x.step(0, 2)?, y), (x, y.index(1, 0)?), (x, y.flip(0)?), (x, y.permute(&[1, 0])?)] {
            assert!(matches!(cause(launch(one, x, y)), Error::NotContiguous { .. }));
        }
        for (blocks, threads) in
            [([1, 65_536, 1], [1; 3]), ([1; 3], [32, 33, 1]), ([1; 3], [1, 1, 65]), ([1, 0, 1], [1; 3])]
        {
            assert!(matches!(cause(launch(Grid3::new(blocks, threads), x, y)), Error::Limit { .. }));
        }
        let message =
            launch(one, x, queue.fork()?.lend(cuferry::ViewMut::from(&mut [][..]))).unwrap_err().to_string();
        assert!(message.starts_with("argument 3"), "{message}");
        launch(one, x.slice(0, ..0)?, y.slice(1, ..2)?)
    })?;
    assert_eq!(y.as_slice()?, [0.0; 16]);
    Ok(())
}

fn host_types_that_differ_from_the_ptx_are_refused(ferry: &Ferry) -> Result<()> {
    let module = starter(ferry)?;
    let message = |result: Result<()>| result.unwrap_err().to_string();
    let grown = message(module.kernel("scramble", |_: (scramble::Params, [u64; 4])| ()).map(drop));
    assert!(grown.contains("[72] bytes in the PTX, and [104] on the host"), "{grown}");
    let misspelt = message(module.kernel("scrambel", scramble::scramble).map(drop));
    assert!(misspelt.contains("`scrambel`") && misspelt.contains("\"scramble\""), "{misspelt}");
    assert!(module.entry("axpy", |_: (&[f32], f32, *mut f32)| ()).is_err());
    assert!(module.entry("axpy", |_: (f32, &[f32])| ()).is_err());
    assert_eq!(module.gpu_entry::<(f32, &[f32], *mut f32)>("axpy").is_ok(), ferry.info().is_gpu);
    Ok(())
}

fn arithmetic_on_halves_matches_the_hosts(ferry: &Ferry) -> Result<()> {
    let kernel = cuferry::entry!(starter(ferry)?, tone_map::tone_map(shown, light, exposure))?;
    // Every finite `f16` that is not negative.
    let (light, shape) = (Vec::from_iter((0..0x7C00).map(f16::from_bits)), [124, 256]);
    let (on_host, mut shown) = (ferry.pinned_from(&light)?.reshape(&shape)?, ferry.device::<bf16>(&shape)?);
    let (grid, exposure) = (Grid3::new([16, 8, 1], [16, 16, 1]), f16::from_f32(0.25));
    // SAFETY: the buffers are apart, and the grid is flat.
    ferry.scope(|queue| unsafe { queue.launch_with(&kernel, grid, (&mut shown, &on_host, exposure)) })?;
    for (light, found) in light.iter().zip(ferry.to_vec(&shown)?) {
        let exact = (-(-0.25 * light.to_f64()).exp_m1()).sqrt();
        // Rounding to eight bits may move a value by one part in 256.
        assert!((found.to_f64() - exact).abs() <= exact / 255.9, "{light}: {found}, not {exact}");
    }
    Ok(())
}

fn bags_of_picked_rows_are_summed_at_any_width(ferry: &Ferry) -> Result<()> {
    const ROWS: usize = 50;
    let kernel = cuferry::entry!(starter(ferry)?, embedding_bag::embedding_bag(sums, table, bags))?;
    let mut random = fastrand::Rng::with_seed(1);
    for (width, step, flipped) in
        [(1, 1, false), (4, 1, true), (33, 1, false), (100, 1, true), (128, 1, false), (7, 3, true)]
    {
        let all = ferry.pinned_from(&Vec::from_iter((0..ROWS * width * step).map(|at| at as f32)))?;
        let table = all.view().reshape(&[ROWS, width * step])?.step(1, step)?;
        let table = if flipped { table.flip(0)? } else { table };
        // Some numbers are past the table's end, and its first and last rows are there.
        let numbers = Vec::from_iter([0, 49].into_iter().chain((2..5 * 9).map(|_| random.u32(..55))));
        let (bags, mut sums) = (ferry.device_from(&numbers)?.reshape(&[5, 9])?, ferry.device(&[5, width])?);
        let grid = Grid { blocks: 2, threads: 64, shared: embedding_bag::shared_bytes(9, width) as u32 };
        // SAFETY: the grid has the shared memory, and `sums` is a buffer of its own.
        ferry.scope(|queue| unsafe { queue.launch_with(&kernel, grid, (&mut sums, table, &bags)) })?;
        let values = ferry.to_vec(table)?;
        let sum = |bag: &[u32], column| {
            bag.iter().filter_map(|&row| values.get(row as usize * width + column)).sum::<f32>()
        };
        let expected = numbers.chunks(9).flat_map(|bag| (0..width).map(move |column| (bag, column)));
        assert_eq!(
            ferry.to_vec(&sums)?,
            Vec::from_iter(expected.map(|(bag, column)| sum(bag, column))),
            "{width}"
        );
    }
    Ok(())
}
