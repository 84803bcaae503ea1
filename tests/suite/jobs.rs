//! Stacks, lists, leases and files: what they refuse, and how they are planned. `rich_copies` checks their bytes.

use crate::common::{Gate, MIB, pattern, reopen, unless_refused};
use cuferry::{
    BlockPool, Config, Error, Ferry, Memory, Profile, Result, Route, SourceFile, Stack, View, convert, f16,
};

crate::on_each_backend!(
    unfit_stacks_are_refused,
    a_stack_of_65536_arrays_is_one_launch,
    a_stack_may_mix_kinds_of_host_memory,
    a_queue_checks_the_loan_of_every_array,
    stacks_that_lie_among_each_other_do_not_overlap,
    a_batch_fills_neighbouring_allocations,
    bad_pairs_are_refused,
    negative_indices_are_errors_unless_skipped,
    a_queue_owns_lists_that_are_made_after_it_began,
    new_indices_are_sorted_on_the_device,
    columns_come_from_the_whole_table,
    batches_join_indexed_and_pageable_pieces,
    leases_never_share_a_block,
    threads_swap_their_own_blocks_at_once,
    a_short_or_shrinking_file_is_an_error,
    a_file_is_no_memory,
);
crate::tests!(only_the_needed_parts_of_a_file_are_read);

/// Plans as for the card of the built-in profile, whatever this machine is.
fn as_built_in(ferry: &Ferry) -> Ferry {
    reopen(
        ferry,
        Config { profile: Some(Profile::default()), learning: false, threads: 16, ..Config::default() },
    )
}

fn unfit_stacks_are_refused(ferry: &Ferry) -> Result<()> {
    let (square, host) = (ferry.device::<u8>(&[4, 4])?, ferry.pinned::<u8>(&[4, 4])?);
    let with = |other| Stack::new([square.view(), square.view(), other]).unwrap_err();
    assert_eq!(
        with(square.view().slice(1, ..3)?),
        Error::StackShape { array: 2, expected: vec![4, 4], found: vec![4, 3] }
    );
    assert_eq!(
        with(square.view().flip(0)?),
        Error::StackStrides { array: 2, expected: vec![4, 1], found: vec![-4, 1] }
    );
    assert!(matches!(with(host.view()), Error::StackMemory { array: 2, .. }));
    assert!(matches!(Stack::new(Vec::<View<u8>>::new()), Err(Error::Limit { found: 0, .. })));
    assert_eq!(
        Stack::new([square.view().broadcast(&[[1; 14].as_slice(), &[4, 4]].concat())?]).unwrap_err(),
        Error::TooManyAxes { rank: 17 }
    );

    let (mut line, ones) = (ferry.device::<u8>(&[12])?, View::from(&[1u8][..]).broadcast(&[3, 3])?);
    let all = line.view_mut().shared();
    let parts = |starts: [usize; 3]| {
        Stack::new(starts.map(|start| all.slice(0, start..start + 5).unwrap().step(0, 2).unwrap()))
    };
    assert_eq!(ferry.copy(ones, parts([1, 0, 5])?), Err(Error::StackOverlap { first: 0, second: 2 }));
    assert_eq!(ferry.to_vec(parts([1, 0, 5])?)?, [0; 9]);
    ferry.copy(ones, parts([1, 0, 7])?)?;
    assert_eq!(ferry.to_vec(&line)?, [1, 1, 1, 1, 1, 1, 0, 1, 0, 1, 0, 1]);
    Ok(())
}

fn a_stack_of_65536_arrays_is_one_launch(ferry: &Ferry) -> Result<()> {
    let (values, mut out) =
        (ferry.device_from(&pattern(3 << 16))?.reshape(&[1 << 16, 3])?, ferry.pinned::<u8>(&[1 << 16, 3])?);
    let stack = Stack::new((0..1 << 16).rev().map(|row| values.view().index(0, row).unwrap()))?;
    assert_eq!(ferry.explain(stack.clone(), &mut out, Route::Kernel)?.legs.len(), 1);
    ferry.copy(stack, &mut out)?;
    assert!(ferry.to_vec(out.view().flip(0)?)? == pattern(3 << 16));
    Ok(())
}

fn a_stack_may_mix_kinds_of_host_memory(ferry: &Ferry) -> Result<()> {
    let kinds = [Memory::Pinned, Memory::Pageable, Memory::Registered];
    let mut parts = kinds.map(|memory| ferry.buffer::<u8>(memory, &[5000]).unwrap());
    let (mut stack, values) =
        (Stack::new(parts.iter_mut().map(|part| part.view_mut()))?, ferry.device_from(&pattern(15_000))?);
    ferry.copy(values.view().reshape(&[3, 5000])?, stack.view_mut())?;
    assert!(ferry.to_vec(&ferry.device_from(stack.view())?)? == pattern(15_000));
    Ok(())
}

fn a_queue_checks_the_loan_of_every_array(ferry: &Ferry) -> Result<()> {
    let (mut a, mut b, src) =
        (ferry.device::<u8>(&[1])?, ferry.device::<u8>(&[1])?, ferry.pinned::<u8>(&[2, 1])?);
    ferry.scope(|queue| {
        let stack = Stack::new([queue.lend(a.view_mut()), queue.fork()?.lend(b.view_mut())])?;
        assert!(matches!(queue.copy(&src, stack.clone()), Err(Error::NotLent { .. })));
        let mut batch = ferry.batch();
        batch.push(&src, stack)?;
        assert!(matches!(queue.copy_batch(batch, Route::Auto), Err(Error::NotLent { .. })));
        Ok(())
    })
}

fn stacks_that_lie_among_each_other_do_not_overlap(ferry: &Ferry) -> Result<()> {
    let mut rows = ferry.device_from(&pattern(500))?.reshape(&[5, 100])?;
    let all = rows.view_mut().shared();
    let stack = |numbers: [usize; 2]| Stack::new(numbers.map(|row| all.index(0, row).unwrap()));
    assert_eq!(ferry.explain(stack([0, 3])?, stack([4, 1])?, Route::Kernel)?.legs.len(), 1);
    assert_eq!(ferry.explain(stack([0, 3])?, stack([3, 1])?, Route::Kernel)?.legs.len(), 2);
    // The last piece writes what the others read.
    let (mut outs, mut batch, read) = (ferry.device::<u8>(&[3, 2, 100])?, ferry.batch(), stack([0, 3])?);
    let outs = outs.view_mut().shared();
    (0..3).try_for_each(|piece| batch.push(read.clone(), outs.index(0, piece)?))?;
    batch.push(read, stack([3, 1])?)?;
    assert!(matches!(ferry.copy_batch(&batch, Route::Auto), Err(Error::BatchOverlap { writer: 3, .. })));
    Ok(())
}

fn a_batch_fills_neighbouring_allocations(ferry: &Ferry) -> Result<()> {
    let (values, mut parts) =
        (pattern(12 << 16), (0..12).map(|_| ferry.device::<u8>(&[1 << 16])).collect::<Result<Vec<_>>>()?);
    parts.sort_by_key(|part| part.view().as_ptr());
    let mut batch = ferry.batch();
    values.chunks(1 << 16).zip(&mut parts).try_for_each(|(values, part)| batch.push(values, part))?;
    ferry.copy_batch(&batch, Route::Staged)?;
    drop(batch);
    assert!(ferry.to_vec(Stack::new(parts.iter().map(|part| part.view()))?)? == values);
    Ok(())
}

fn bad_pairs_are_refused(ferry: &Ferry) -> Result<()> {
    let (mut pages, tokens) = (ferry.device::<u8>(&[3, 4])?, ferry.pinned_from(&[1u8, 2, 3])?);
    let unequal = ferry.copy(&tokens, pages.view_mut().pick_pairs(0, &[0u32, 1, 2], &[0u32, 1]));
    assert_eq!(unequal, Err(Error::ListLengths { first: 3, second: 2 }));
    let past_the_end = ferry.copy(&tokens, pages.view_mut().pick_pairs(1, &[0u32; 3], &[0u32; 3]));
    assert_eq!(past_the_end, Err(Error::NoSuchAxis { axis: 2, rank: 2 }));
    for (mapping, error) in [
        ([0, 1, 2, 3, 0, 1], Error::IndexRepeated { position: 2, index: 0 }),
        ([0, 1, 1, 4, 0, 2], Error::IndexRange { position: 1, index: 4, rows: 4 }),
        ([0, 1, 1, 0, 3, 0], Error::IndexRange { position: 2, index: 3, rows: 3 }),
    ] {
        for (memory, route) in [Memory::Pageable, Memory::Device]
            .into_iter()
            .flat_map(|memory| Route::ALL.map(|route| (memory, route)))
        {
            let mapping = ferry.buffer_from::<i32>(memory, &mapping)?.reshape(&[3, 2])?;
            let slots =
                pages.view_mut().pick_pairs(0, mapping.view().index(1, 0)?, mapping.view().index(1, 1)?);
            let result = unless_refused(ferry.copy_with(&tokens, slots, route));
            assert!(
                result.is_none_or(|result| result.is_err_and(|found| *found.root() == error)),
                "{route} {memory} {error}"
            );
        }
    }
    assert_eq!(ferry.to_vec(&pages)?, [0; 12]);
    Ok(())
}

fn negative_indices_are_errors_unless_skipped(ferry: &Ferry) -> Result<()> {
    let table = ferry.pinned_from(&[5u8, 6, 7])?;
    for memory in [Memory::Pageable, Memory::Device] {
        let [padded, too_large] =
            [[2, -1, 0, -9], [2, -1, 3, 0]].map(|list| ferry.buffer_from::<i64>(memory, &list).unwrap());
        let picked = |list| table.view().rows(list);
        assert_eq!(
            *ferry.device_from(picked(&padded)).unwrap_err().root(),
            Error::IndexRange { position: 1, index: -1, rows: 3 }
        );
        // The pool has a used block of this size now, whose bytes may not show through.
        drop(ferry.device_from(&[9u8; 4])?);
        assert_eq!(ferry.to_vec(&ferry.device_from(picked(&padded).skip_negative())?)?, [7, 0, 5, 0]);
        let refused = ferry.device_from(picked(&too_large).skip_negative()).unwrap_err();
        assert_eq!(*refused.root(), Error::IndexRange { position: 2, index: 3, rows: 3 });
    }
    let (stored, mut out) = (ferry.index_list(&[-1, 2, -1, 0])?, ferry.pinned::<u8>(&[3])?);
    ferry.copy(&ferry.device_from(&[1u8, 2, 3, 4])?, out.view_mut().rows(&stored).skip_negative())?;
    assert_eq!(out.as_slice()?, [4, 0, 2]);
    assert!(ferry.to_vec(table.view().rows(&stored)).is_err());
    Ok(())
}

fn a_queue_owns_lists_that_are_made_after_it_began(ferry: &Ferry) -> Result<()> {
    let (gate, table) = (Gate::new(ferry)?, ferry.device_from(&Vec::from_iter(0..100u32))?);
    let mut outs = [vec![0u32; 50], vec![0u32; 50]];
    ferry.scope(|queue| {
        let ([first, second], evens) = (outs.each_mut(), Vec::from_iter((0..100u32).step_by(2)));
        let stored = ferry.index_list(&evens)?;
        gate.close(queue)?;
        queue.copy(table.view().rows(stored), first)?;
        queue.copy(table.view().rows(evens), second)?;
        // This would take over the memory of a list that had been dropped.
        let litter = std::hint::black_box(vec![vec![7u32; 50]; 20]);
        gate.open(queue);
        queue.wait().map(|()| drop(litter))
    })?;
    assert!(outs.iter().all(|out| out.iter().copied().eq((0..100).step_by(2))));
    Ok(())
}

fn new_indices_are_sorted_on_the_device(ferry: &Ferry) -> Result<()> {
    const ROWS: usize = 1 << 22;
    let (ferry, mut rng) = (as_built_in(ferry), fastrand::Rng::with_seed(3));
    let (mut table, mut out) =
        (ferry.pinned::<[u32; 16]>(&[ROWS + 9])?, ferry.device::<[u32; 16]>(&[20_000])?);
    table.as_mut_slice()?.iter_mut().zip(0..).for_each(|(row, number)| row[15] = number);
    let mut rows = Vec::from_iter((0..20_000).map(|_| rng.u32(..ROWS as u32 + 9)));
    for memory in [Memory::Pageable, Memory::Device] {
        let list = ferry.buffer_from(memory, &rows)?;
        assert_eq!(
            ferry.explain(table.view().rows(&list), &mut out, Route::Kernel)?.legs[0],
            "20000 indices sorted on the device"
        );
        ferry.copy_with(table.view().rows(&list), &mut out, Route::Kernel)?;
        assert!(ferry.to_vec(&out)?.iter().map(|row| row[15]).eq(rows.iter().copied()));
        rows.reverse();
    }
    (rows[777], rows[15_000]) = (u32::MAX, ROWS as u32 + 9);
    let refused =
        ferry.copy_with(table.view().rows(&ferry.device_from(&rows)?), &mut out, Route::Kernel).unwrap_err();
    assert_eq!(*refused.root(), Error::IndexRange { position: 777, index: u32::MAX.into(), rows: ROWS + 9 });
    Ok(())
}

fn columns_come_from_the_whole_table(ferry: &Ferry) -> Result<()> {
    let mut profile = Profile::default();
    profile.tuning.set("pack_bytes", MIB as f64)?;
    let ferry =
        reopen(ferry, Config { profile: Some(profile), learning: false, threads: 1, ..Config::default() });
    let (table, columns) = (
        ferry.pinned_from(&pattern(500 * 5120))?.reshape(&[500, 5120])?,
        Vec::from_iter((0..4096u32).map(|i| i * 7 % 5120)),
    );
    let mut out = ferry.device::<u8>(&[500, 4096])?;
    let legs = ferry.explain(table.view().pick(1, &columns), &mut out, Route::Auto)?.legs;
    assert!(
        legs[0].ends_with("by 1 1D driver copy") && legs[1].ends_with("quads of elements") && legs.len() > 2,
        "{legs:?}"
    );
    ferry.copy(table.view().pick(1, &columns), &mut out)?;
    let expected =
        table.as_slice()?.chunks(5120).flat_map(|row| columns.iter().map(|&column| row[column as usize]));
    assert!(ferry.to_vec(&out)?.into_iter().eq(expected));
    Ok(())
}

fn batches_join_indexed_and_pageable_pieces(ferry: &Ferry) -> Result<()> {
    const SHAPE: [usize; 3] = [40, 6, 30_000];
    let (ferry, values, rows) = (as_built_in(ferry), pattern(SHAPE.iter().product()), [5u32, 0, 3]);
    for (from, to, route) in [
        (Memory::Pinned, Memory::Device, Route::Kernel),
        (Memory::Pageable, Memory::Device, Route::Staged),
        (Memory::Device, Memory::Pageable, Route::Staged),
    ] {
        let (src, mut dst) =
            (ferry.buffer_from(from, &values)?.reshape(&SHAPE)?, ferry.buffer::<u8>(to, &[40, 3, 30_000])?);
        let (mut batch, all) = (ferry.batch(), dst.view_mut().shared());
        (0..40).try_for_each(|layer| {
            batch.push(src.view().index(0, layer)?.rows(&rows), all.index(0, layer)?)
        })?;
        assert_eq!(ferry.copy_batch(&batch, Route::Auto)?, route);
        drop(batch);
        let expected = values
            .chunks(6 * 30_000)
            .flat_map(|layer| rows.map(|row| &layer[row as usize * 30_000..][..30_000]));
        assert!(ferry.to_vec(&dst)?.chunks(30_000).eq(expected), "{from} to {to}");
    }
    Ok(())
}

fn leases_never_share_a_block(ferry: &Ferry) -> Result<()> {
    let pool = BlockPool::new(ferry.pinned::<u8>(&[8, 2])?)?;
    let mut first = pool.lease(&[3u32, 1])?;
    assert_eq!(pool.lease(&[0u32, 1]).unwrap_err(), Error::Leased { position: 1, block: 1 });
    assert_eq!(pool.lease(&[4u32, 4]).unwrap_err(), Error::Leased { position: 1, block: 4 });
    assert_eq!(pool.lease(&[5, -1]).unwrap_err(), Error::IndexRange { position: 1, index: -1, rows: 8 });
    first.block_mut(1, 0)?.into_slice()?.fill(7);
    assert!(first.block(2, 0).is_err() && first.block(0, 1).is_err());
    // A refused lease has taken nothing, and a lease outlives its pool's handle.
    let mut second = pool.lease(&[0u32, 4])?;
    ferry.copy(&first, &mut second)?;
    drop(first);
    assert_eq!(pool.lease(&[1u32])?.block(0, 0)?.as_slice()?, [7, 7]);
    drop(pool);
    assert_eq!(ferry.to_vec(&second)?, [0, 0, 7, 7]);
    Ok(())
}

fn threads_swap_their_own_blocks_at_once(ferry: &Ferry) -> Result<()> {
    const THREADS: u32 = 6;
    let layers = (0..5).map(|_| ferry.device::<u8>(&[24, 999])).collect::<Result<_>>()?;
    let (on_device, on_host) =
        (BlockPool::stacked(layers)?, BlockPool::new(ferry.pinned::<u8>(&[24, 5, 999])?)?);
    let request = |own: u32| -> Result<()> {
        let blocks = Vec::from_iter((0..4).map(|block| (3 - block) * THREADS + own));
        for round in 0..10 {
            let values = ferry
                .pinned_from(&pattern(20_000 + 60)[(own * 10 + round) as usize..][..4 * 5 * 999])?
                .reshape(&[4, 5, 999])?;
            let mut leases = (on_device.lease(&blocks)?, on_host.lease(&blocks)?);
            ferry.copy(&values, &mut leases.0)?;
            let (device, host) =
                ferry.start(leases, |queue, (device, host)| queue.copy(&*device, host)).wait()?;
            assert!(ferry.to_vec(&host)? == values.as_slice()?);
            assert!(ferry.to_vec(device.block(3, 4)?)? == values.as_slice()?[19 * 999..]);
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        Vec::from_iter((0..THREADS).map(|own| scope.spawn(move || request(own))))
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })
}

fn saved(bytes: &[u8]) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).map(|()| file).unwrap()
}

fn a_short_or_shrinking_file_is_an_error(ferry: &Ferry) -> Result<()> {
    let ferry = reopen(ferry, Config { threads: 4, ..Config::default() });
    for memory in [Memory::Device, Memory::Pageable] {
        let (saved, mut dst) = (saved(&pattern(40 * MIB)), ferry.buffer::<u8>(memory, &[40 * MIB])?);
        let (file, gate) = (SourceFile::open(&saved)?, Gate::new(&ferry)?);
        assert!(matches!(file.view::<u8>(1, &[40 * MIB]), Err(Error::OutOfBounds { .. })));
        let cut_while_queued = ferry.scope(|queue| {
            gate.close(queue)?;
            queue.copy(file.bytes(), &mut dst)?;
            saved.as_file().set_len(33 * MIB as u64).unwrap();
            gate.open(queue);
            Ok(())
        });
        assert!(cut_while_queued.is_err_and(|error| error.root().to_string().ends_with("now has 34603008")));

        let mut untouched = ferry.buffer::<u8>(memory, &[40 * MIB])?;
        assert!(matches!(ferry.copy(file.bytes(), &mut untouched), Err(Error::File { .. })));
        assert!(ferry.to_vec(&untouched)?.iter().all(|&byte| byte == 0));
        assert!(
            ferry.to_vec(&ferry.buffer_from(memory, file.bytes().slice(0, ..33 * MIB)?)?)?
                == pattern(33 * MIB)
        );
    }
    Ok(())
}

fn a_file_is_no_memory(ferry: &Ferry) -> Result<()> {
    let saved = saved(&[0; 8]);
    let (file, table) = (SourceFile::open(&saved)?, ferry.device::<f32>(&[2])?);
    assert_eq!(file.bytes().as_slice(), Err(Error::InFile { what: "a slice" }));
    assert!(matches!(ferry.to_vec(table.view().rows(file.view::<u32>(0, &[2])?)), Err(Error::InFile { .. })));
    assert!(matches!(
        ferry.to_vec::<f16>(convert(&table).scale(file.view::<f32>(0, &[2])?)),
        Err(Error::InFile { .. })
    ));
    assert!(matches!(
        Stack::new([View::from(&[0u8; 8][..]), file.bytes()]),
        Err(Error::StackMemory { array: 1, .. })
    ));
    assert!(ferry.scope(|queue| queue.arg::<u8, _, 1>(file.bytes())).is_err());
    for path in [std::env::temp_dir(), saved.path().join("absent")] {
        assert!(matches!(SourceFile::open(path), Err(Error::File { .. })));
    }
    Ok(())
}

fn only_the_needed_parts_of_a_file_are_read() -> Result<()> {
    let read_so_far = || {
        let account = std::fs::read_to_string("/proc/thread-self/io").unwrap();
        account.lines().find_map(|line| line.strip_prefix("rchar: ")?.parse::<usize>().ok()).unwrap()
    };
    let (ferry, saved) = (Config { threads: 1, ..Config::default() }.cpu(), saved(&pattern(16 * MIB)));
    let (file, before) = (SourceFile::open(&saved)?, read_so_far());
    let matrix = file.view::<u16>(0, &[512, 16384])?;
    ferry.device_from(matrix.slice(1, 2048..4096)?)?;
    ferry.device_from::<f32>(convert(matrix.slice(1, ..512)?.rows(&[400u32, 3, 77])))?;
    assert!((2 * MIB..2 * MIB + 8192).contains(&(read_so_far() - before)));
    let (transposed, before) = (file.view::<f32>(0, &[1024, 1024])?.permute(&[1, 0])?, read_so_far());
    let (mut outs, mut batch) = ([ferry.device(&[1024, 1024])?, ferry.device(&[1024, 1024])?], ferry.batch());
    outs.iter_mut().try_for_each(|out| batch.push(transposed, out))?;
    ferry.copy_batch(&batch, Route::Auto).and(ferry.to_vec(transposed))?;
    assert!((12 * MIB..13 * MIB).contains(&(read_so_far() - before)));
    Ok(())
}
