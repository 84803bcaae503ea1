//! Batches and prepared transfers.

use crate::common::pattern;
use cuferry::{Error, Ferry, Grant, Memory, Options, Result, Route, View};
use std::alloc::{GlobalAlloc, System};
use std::cell::Cell;

crate::on_each_backend!(
    thousands_of_pieces_go_in_every_direction,
    a_periodic_halo_of_26_regions_is_one_batch,
    pieces_that_conflict_are_refused,
    a_prepared_transfer_runs_only_on_granted_memory,
    grants_may_come_in_any_order_and_none_may_be_missing,
    pages_in_two_planes_are_checked_and_copied,
    a_prepared_gather_keeps_host_indices_and_rereads_device_ones,
);
crate::on_the_gpu!(a_prepared_run_allocates_nothing);

fn thousands_of_pieces_go_in_every_direction(ferry: &Ferry) -> Result<()> {
    const LEN: usize = 3 << 20;
    let bytes = pattern(LEN);
    let sources = Memory::ALL.map(|memory| ferry.buffer_from(memory, &bytes).unwrap());
    for route in [Route::Auto, Route::Kernel, Route::Dma] {
        let mut targets = Memory::ALL.map(|memory| ferry.buffer::<u8>(memory, &[LEN]).unwrap());
        let (mut expected, mut rng) = (vec![vec![0; LEN]; 4], fastrand::Rng::with_seed(7));
        let (mut batch, shared, mut at) =
            (ferry.batch(), targets.each_mut().map(|target| target.view_mut().shared()), 0);
        while batch.len() < 3000 {
            let kinds = if route == Route::Auto { 4 } else { 3 };
            let (from, to, most) = (rng.usize(..kinds), rng.usize(..kinds), 1 << rng.u32(0..14));
            let (to, len) = (if route != Route::Auto && from != 0 { 0 } else { to }, rng.usize(..most));
            let start = rng.usize(..LEN - len);
            batch.push(
                sources[from].view().slice(0, start..start + len)?,
                shared[to].slice(0, at..at + len)?,
            )?;
            expected[to][at..at + len].copy_from_slice(&bytes[start..start + len]);
            at += len + rng.usize(..3);
        }
        ferry.copy_batch(&batch, route)?;
        for (target, expected) in targets.iter().zip(expected) {
            assert!(ferry.to_vec(target)? == expected, "{} by {route}", target.memory());
        }
    }
    Ok(())
}

fn a_periodic_halo_of_26_regions_is_one_batch(ferry: &Ferry) -> Result<()> {
    const N: usize = 12;
    let values: Vec<u32> = (0..(2 * N * N * N) as u32).collect();
    let wrap = |at: usize| (at + N - 3) % (N - 2) + 1;
    let expected: Vec<_> = (0..values.len())
        .map(|i| values[((i / N.pow(3) * N + wrap(i / N / N % N)) * N + wrap(i / N % N)) * N + wrap(i % N)])
        .collect();
    for route in [Route::Auto, Route::Dma] {
        let mut fields = ferry.device_from(&values)?.reshape(&[2, N, N, N])?;
        let taken = ferry.scope(|queue| {
            let (all, mut batch) = (queue.lend(fields.view_mut()), ferry.batch());
            for (field, region) in (0..2)
                .flat_map(|field| (0..27).filter(|&region| region != 13).map(move |region| (field, region)))
            {
                let (mut src, mut dst) = (all.index(0, field)?, all.index(0, field)?);
                for (axis, side) in [region / 9, region / 3 % 3, region % 3].into_iter().enumerate() {
                    src = src.slice(axis, [N - 2..N - 1, 1..N - 1, 1..2][side].clone())?;
                    dst = dst.slice(axis, [0..1, 1..N - 1, N - 1..N][side].clone())?;
                }
                batch.push(src, dst)?;
            }
            queue.copy_batch(batch, route)
        })?;
        assert_eq!(taken, if route == Route::Auto { Route::Kernel } else { route });
        assert_eq!(ferry.to_vec(&fields)?, expected);
    }
    Ok(())
}

fn pieces_that_conflict_are_refused(ferry: &Ferry) -> Result<()> {
    let (ones, mut square) = (ferry.pinned_from(&[1u8; 4][..])?, ferry.device::<u8>(&[4, 4])?);
    let (mut batch, all) = (ferry.batch(), square.view_mut().shared());
    batch.push(&ones, all.index(1, 0)?)?;
    batch.push(&ones, all.index(1, 2)?)?;
    batch.push(all.index(0, 1)?.slice(0, 2..3)?, all.index(0, 1)?.slice(0, 3..)?)?;
    assert_eq!(ferry.copy_batch(&batch, Route::Auto), Err(Error::BatchOverlap { writer: 1, other: 2 }));
    // Contiguous pieces keep their numbers among empty and strided ones.
    let (mut batch, part) = (ferry.batch(), |len| ones.view().slice(0, ..len));
    batch.push(&ones, all.index(0, 0)?)?;
    batch.push(part(0)?, all.index(0, 1)?.slice(0, ..0)?)?;
    batch.push(part(2)?, all.index(1, 0)?.slice(0, 1..3)?)?;
    batch.push(&ones, all.index(0, 3)?)?;
    batch.push(all.index(0, 3)?.slice(0, 3..)?, all.index(0, 1)?.slice(0, 3..)?)?;
    assert_eq!(ferry.copy_batch(&batch, Route::Auto), Err(Error::BatchOverlap { writer: 3, other: 4 }));
    assert_eq!(ferry.to_vec(all)?, [0; 16]);
    Ok(())
}

fn a_prepared_transfer_runs_only_on_granted_memory(ferry: &Ferry) -> Result<()> {
    let (mut host, mut device, mut other) =
        (ferry.pinned::<u32>(&[4, 2])?, ferry.device::<u32>(&[4])?, ferry.device::<u32>(&[4])?);
    let mut column = ferry.prepare_copy(host.view().index(1, 1)?, &mut device, Route::Auto)?;
    host.as_mut_slice()?.copy_from_slice(&[0, 1, 2, 3, 4, 5, 6, 7]);
    let refused = |result| matches!(result, Err(Error::NotGranted { .. }));
    assert!(refused(column.run([(&host).into(), (&mut other).into()])));
    assert!(refused(column.run([(&host).into(), (&device).into()])));
    assert!(refused(column.run([host.view().step(0, 3)?.into(), (&mut device).into()])));
    assert_eq!(ferry.to_vec(&device)?, [0; 4]);
    ferry.scope(|queue| {
        let (device, fork) = (queue.lend(device.view_mut()), queue.fork()?);
        (0..3).try_for_each(|_| queue.run(&column, [host.view().index(1, 1)?.into(), device.into()]))?;
        queue.hand_over(device, fork)?;
        assert_eq!(fork.run(&column, [(&host).into(), device.into()]), Err(Error::Busy));
        Ok(())
    })?;
    assert_eq!(ferry.to_vec(&device)?, [1, 3, 5, 7]);
    Ok(())
}

fn grants_may_come_in_any_order_and_none_may_be_missing(ferry: &Ferry) -> Result<()> {
    let (src, mut rng) = (ferry.pinned_from(&pattern(100))?, fastrand::Rng::with_seed(9));
    let mut dsts = (0..100).map(|_| ferry.device::<u8>(&[1])).collect::<Result<Vec<_>>>()?;
    let mut batch = ferry.batch();
    dsts.iter_mut().enumerate().try_for_each(|(at, dst)| batch.push(src.view().slice(0, at..=at)?, dst))?;
    let mut prepared = ferry.prepare(&batch, Route::Auto)?;
    for left_out in [1, 1, 0] {
        // The whole source covers pieces that lie past the small grants within it.
        let mut grants: Vec<Grant> = dsts.iter_mut().map(Grant::from).collect();
        rng.shuffle(&mut grants);
        grants.truncate(100 - left_out);
        grants.extend(
            (0..30).map(|at| Grant::from(src.view().slice(0, at..=at).unwrap())).chain([(&src).into()]),
        );
        rng.shuffle(&mut grants);
        assert_eq!(
            matches!(prepared.run(grants), Err(Error::NotGranted { verb: "writes", .. })),
            left_out > 0
        );
    }
    assert!(dsts.iter().flat_map(|dst| ferry.to_vec(dst).unwrap()).eq(pattern(100)));
    Ok(())
}

fn pages_in_two_planes_are_checked_and_copied(ferry: &Ferry) -> Result<()> {
    let (shape, bytes) = ([2, 500, 600], pattern(600_000));
    for route in [Route::Kernel, Route::Dma] {
        let (src, mut dst) = (ferry.pinned_from(&bytes)?.reshape(&shape)?, ferry.device::<u8>(&shape)?);
        let (mut batch, all) = (ferry.batch(), dst.view_mut().shared());
        (0..500).try_for_each(|page| {
            batch.push(src.view().index(1, page)?.flip(0)?, all.index(1, 499 - page)?)
        })?;
        assert_eq!(ferry.copy_batch(&batch, route)?, route);
        assert!(ferry.to_vec(all.flip(0)?.flip(1)?)? == bytes);
        batch.push(&[0u8], all.index(0, 1)?.index(0, 422)?.slice(0, 599..)?)?;
        assert_eq!(ferry.copy_batch(&batch, route), Err(Error::BatchOverlap { writer: 500, other: 77 }));
    }
    Ok(())
}

fn a_prepared_gather_keeps_host_indices_and_rereads_device_ones(ferry: &Ferry) -> Result<()> {
    let (table, mut rows) = (ferry.pinned_from(&[10u8, 11, 12][..])?, ferry.device::<u8>(&[2])?);
    for (memory, expected) in [(Memory::Pageable, [12, 10]), (Memory::Device, [11, 11])] {
        let mut indices = ferry.buffer_from(memory, &[2u32, 0][..])?;
        let mut gather = ferry.prepare_copy(table.view().rows(&indices), &mut rows, Route::Kernel)?;
        ferry.copy(View::from(&[1u32, 1][..]), &mut indices)?;
        gather.run([(&table).into(), (&indices).into(), (&mut rows).into()])?;
        assert_eq!(ferry.to_vec(&rows)?, expected);
    }
    let capturable = Options { capturable: true, ..Options::default() };
    assert!(matches!(ferry.prepare_copy(&vec![0u8; 2], &mut rows, capturable), Err(Error::Route { .. })));
    Ok(())
}

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call goes to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: std::alloc::Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's layout is not empty, as the system's allocator needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: std::alloc::Layout) {
        // SAFETY: the caller got the block from `alloc`, so from the system's allocator.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The CPU back end's own stream allocates for each step, so only a GPU can show this.
fn a_prepared_run_allocates_nothing(ferry: &Ferry) -> Result<()> {
    let (cube, mut face) = (ferry.device::<f32>(&[64, 64, 64])?, ferry.pinned::<f32>(&[64, 64])?);
    for route in [Route::Kernel, Route::Pack, Route::Dma] {
        let mut prepared = ferry.prepare_copy(cube.view().index(2, 1)?, &mut face, route)?;
        prepared.run([(&cube).into(), (&mut face).into()])?;
        let before = (ALLOCATIONS.get(), Memory::ALL.map(|memory| ferry.usage(memory)));
        (0..10).try_for_each(|_| prepared.run([(&cube).into(), (&mut face).into()]))?;
        assert_eq!((ALLOCATIONS.get(), Memory::ALL.map(|memory| ferry.usage(memory))), before, "{route}");
    }
    Ok(())
}
