//! Gathers and scatters.

use crate::common::{Gate, pattern, unless_refused};
use cuferry::Memory::{Device, Pageable, Pinned};
use cuferry::{Error, Ferry, Index, Memory, Result, Route};

crate::on_each_backend!(
    every_index_type_works_from_every_memory,
    bad_indices_on_the_host_are_refused_before_anything_moves,
    bad_indices_on_the_device_are_reported_by_the_wait,
    indices_that_earlier_work_produces_need_no_round_trip,
    a_list_inside_the_destination_is_read_first,
    a_prepared_list_gives_the_same_rows_as_a_plain_one,
    the_check_for_repeats_can_be_skipped_but_not_the_range,
    an_in_place_gather_leaves_a_bad_indexs_row_alone,
    the_error_names_the_first_bad_position,
    steps_after_a_bad_index_run_until_the_queue_waits,
    tokens_scatter_into_a_head_major_cache,
);

fn both_sides_picked<I: Index>(ferry: &Ferry, convert: fn(u32) -> I) -> Result<()> {
    // Enough rows that a kernel copies the host's list to the device first.
    const ROWS: usize = 3001;
    let (bytes, order) =
        (pattern(ROWS * 20), |factor| (0..ROWS as u32).map(move |i| i * factor % ROWS as u32));
    let mut expected = vec![0; bytes.len()];
    order(7).zip(order(11)).for_each(|(from, to)| {
        expected[to as usize * 20..][..20].copy_from_slice(&bytes[from as usize * 20..][..20])
    });
    for (from, to) in
        [(Pinned, Device), (Device, Pinned), (Pageable, Device), (Device, Device), (Pinned, Pageable)]
    {
        let src = ferry.buffer_from(from, &bytes)?.reshape(&[ROWS, 20])?;
        for (held, route) in Memory::ALL.into_iter().flat_map(|held| Route::ALL.map(|route| (held, route))) {
            let [take, put] = [7, 11].map(|factor| {
                ferry.buffer_from(held, &order(factor).map(convert).collect::<Vec<_>>()).unwrap()
            });
            let mut dst = ferry.buffer::<u8>(to, &[ROWS, 20])?;
            match unless_refused(ferry.copy_with(src.view().rows(&take), dst.view_mut().rows(&put), route)) {
                Some(result) => assert!(
                    result.and(ferry.to_vec(&dst))? == expected,
                    "{from} to {to} by {route}, indices {held}"
                ),
                None => assert_ne!(route, Route::Auto),
            }
        }
    }
    Ok(())
}

fn every_index_type_works_from_every_memory(ferry: &Ferry) -> Result<()> {
    both_sides_picked(ferry, |i| i)?;
    both_sides_picked(ferry, |i| i as i32)?;
    both_sides_picked(ferry, i64::from)
}

fn bad_indices_on_the_host_are_refused_before_anything_moves(ferry: &Ferry) -> Result<()> {
    let (src, mut dst) = (ferry.pinned_from(&[1u8, 2, 3][..])?, ferry.device::<u8>(&[3])?);
    assert_eq!(
        ferry.copy(src.view().rows(&[0, -1, 3]), &mut dst),
        Err(Error::IndexRange { position: 1, index: -1, rows: 3 })
    );
    assert_eq!(
        ferry.copy(&src, dst.view_mut().rows(&[2u32, 0, 2])),
        Err(Error::IndexRepeated { position: 2, index: 2 })
    );
    let (repeats, far) = (ferry.index_list(&[1u32, 1, 0])?, ferry.index_list(&[0i64, 1, 1 << 40])?);
    assert_eq!(
        ferry.copy(&src, dst.view_mut().rows(&repeats)),
        Err(Error::IndexRepeated { position: 1, index: 1 })
    );
    assert_eq!(
        ferry.copy(src.view().rows(&far), &mut dst),
        Err(Error::IndexRange { position: 2, index: 1 << 40, rows: 3 })
    );
    assert_eq!(ferry.to_vec(&dst)?, [0; 3]);
    assert_eq!(ferry.to_vec(src.view().rows(&repeats))?, [2, 2, 1]);
    Ok(())
}

fn bad_indices_on_the_device_are_reported_by_the_wait(ferry: &Ferry) -> Result<()> {
    for memory in [Pinned, Pageable] {
        let (mut host, mut device) =
            (ferry.buffer_from(memory, &[1u8, 2, 3, 4][..])?, ferry.device::<u8>(&[3])?);
        let outside = ferry.device_from(&[0i32, 3, 1][..])?;
        let error = ferry
            .scope(|queue| queue.copy(host.view().slice(0, ..3)?.rows(&outside), &mut device))
            .unwrap_err();
        assert_eq!(error.root(), &Error::IndexRange { position: 1, index: 3, rows: 3 });
        assert!(error.to_string().starts_with("step 1 of the queue, a copy of 3 bytes"), "{error}");
        assert_eq!(ferry.to_vec(&device)?[1], 0);

        let repeated = ferry.device_from(&[2i64, 0, 2][..])?;
        let error = ferry.copy(&device, host.view_mut().rows(&repeated)).unwrap_err();
        assert!(matches!(error.root(), Error::IndexRepeated { position: 2, index: 2 }), "{error}");
        assert_eq!(host.as_slice()?, [1, 2, 3, 4]);
    }
    Ok(())
}

fn indices_that_earlier_work_produces_need_no_round_trip(ferry: &Ferry) -> Result<()> {
    let (table, wanted) = (ferry.pinned_from(&[10u32, 11, 12][..])?, ferry.pinned_from(&[2u32, 1][..])?);
    for memory in [Device, Pinned] {
        let (mut indices, mut rows, gate) =
            (ferry.buffer_from(memory, &[99u32; 2][..])?, ferry.device::<u32>(&[2])?, Gate::new(ferry)?);
        ferry.scope(|queue| {
            let indices = queue.lend(indices.view_mut());
            gate.close(queue)?;
            queue.copy(&wanted, indices)?;
            queue.copy(table.view().rows(indices), &mut rows)?;
            gate.open(queue);
            Ok(())
        })?;
        assert_eq!(ferry.to_vec(&rows)?, [12, 11]);
    }
    Ok(())
}

fn the_check_for_repeats_can_be_skipped_but_not_the_range(ferry: &Ferry) -> Result<()> {
    let (src, mut dst, indices) =
        (ferry.device_from(&[5u8, 6][..])?, ferry.pinned::<u8>(&[3])?, ferry.device_from(&[1u32, 2][..])?);
    // SAFETY: the two indices differ.
    let picked = unsafe { dst.view_mut().slice(0, ..2)?.rows(&indices).assume_distinct() };
    let result = ferry.copy_with(&src, picked, Route::Kernel);
    assert_eq!(result.unwrap_err().root(), &Error::IndexRange { position: 1, index: 2, rows: 2 });
    assert_eq!(dst.as_slice()?, [0, 5, 0]);
    Ok(())
}

fn a_list_inside_the_destination_is_read_first(ferry: &Ferry) -> Result<()> {
    const ROWS: u32 = 4096;
    let table = ferry.pinned_from(&(0..2 * ROWS).rev().collect::<Vec<_>>())?.reshape(&[ROWS as usize, 2])?;
    let list: Vec<_> = (0..2 * ROWS).map(|i| i * 7 % ROWS).collect();
    let expected = ferry.to_vec(table.view().rows(&list[..ROWS as usize]))?;
    for route in [Route::Kernel, Route::Staged] {
        let mut buffer = ferry.device_from(&list)?;
        let all = buffer.view_mut().shared();
        ferry.copy_with(
            table.view().rows(all.slice(0, ..ROWS as usize)?),
            all.reshape(table.shape())?,
            route,
        )?;
        assert!(ferry.to_vec(all)? == expected, "{route}");
    }
    Ok(())
}

fn a_prepared_list_gives_the_same_rows_as_a_plain_one(ferry: &Ferry) -> Result<()> {
    for (width, route) in [16, 301].into_iter().flat_map(|width| Route::ALL.map(|route| (width, route))) {
        let (table, mut rows) = (
            ferry.pinned_from(&pattern(997 * width))?.reshape(&[997, width])?,
            ferry.device::<u8>(&[501, width])?,
        );
        let (take, put): (Vec<i64>, Vec<u32>) =
            (0..501).map(|i| (i64::from(i * i % 997), i * 31 % 997)).unzip();
        let (prepared_take, prepared_put) = (ferry.index_list(&take)?, ferry.index_list(&put)?);
        let Some(gathered) =
            unless_refused(ferry.copy_with(table.view().rows(&prepared_take), &mut rows, route))
        else {
            continue;
        };
        assert!(gathered.and(ferry.to_vec(&rows))? == ferry.to_vec(table.view().rows(&take))?, "{route}");
        let mut scattered = ferry.pinned::<u8>(table.shape())?;
        ferry.copy_with(&rows, scattered.view_mut().rows(&prepared_put), route)?;
        assert!(ferry.to_vec(scattered.view().rows(&put))? == ferry.to_vec(&rows)?, "{route}");
    }
    Ok(())
}

fn an_in_place_gather_leaves_a_bad_indexs_row_alone(ferry: &Ferry) -> Result<()> {
    let (take, put) = (ferry.device_from(&[1u32, 99, 0])?, ferry.device_from(&[2u32, 0, 1])?);
    for (scatters, expected) in [(false, [11, 11, 10]), (true, [10, 10, 11])] {
        let mut table = ferry.device_from(&[10u32, 11, 12])?;
        let all = table.view_mut().shared();
        let result = if scatters {
            ferry.copy(all.rows(&take), all.rows(&put))
        } else {
            ferry.copy(all.rows(&take), all)
        };
        assert_eq!(result.unwrap_err().root(), &Error::IndexRange { position: 1, index: 99, rows: 3 });
        assert_eq!(ferry.to_vec(&table)?, expected);
    }
    Ok(())
}

fn the_error_names_the_first_bad_position(ferry: &Ferry) -> Result<()> {
    const ROWS: usize = 20_000;
    let (mut table, mut rows) = (ferry.pinned::<u8>(&[ROWS, 40])?, ferry.device::<u8>(&[ROWS, 40])?);
    // Many repeats from position 900 on, and many indices out of range from 1,234 on.
    let index = |at: i64| match at {
        1234.. if at % 2 == 0 => -at << 33 | at,
        900.. if at % 3 == 0 => 17,
        _ => at,
    };
    for (memory, route) in [(Device, Route::Kernel), (Device, Route::Staged), (Pageable, Route::Auto)] {
        let list = ferry.buffer_from(memory, &(0..ROWS as i64).map(index).collect::<Vec<_>>())?;
        let gathered = ferry.copy_with(table.view().rows(&list), &mut rows, route).unwrap_err();
        assert_eq!(gathered.root(), &Error::IndexRange { position: 1234, index: index(1234), rows: ROWS });
        let scattered = ferry.copy_with(&rows, table.view_mut().rows(&list), route).unwrap_err();
        assert_eq!(scattered.root(), &Error::IndexRepeated { position: 900, index: 17 });
    }
    Ok(())
}

fn steps_after_a_bad_index_run_until_the_queue_waits(ferry: &Ferry) -> Result<()> {
    let (table, bad, good) =
        (ferry.device_from(&[10u32, 11])?, ferry.device_from(&[99u32, 0])?, ferry.device_from(&[1u32, 0])?);
    let (mut picked, mut pinned, mut pageable) =
        (ferry.device_from(&[5u32; 2])?, ferry.pinned::<u32>(&[2])?, [0u32; 2]);
    let result = ferry.scope(|queue| {
        let picked = queue.lend(picked.view_mut());
        queue.copy(table.view().rows(&bad), picked)?;
        // Even once the first step has ended, and the queue has released it.
        queue.record()?.wait()?;
        queue.copy(picked.rows(&good), &mut pinned)?;
        queue.copy(picked, &mut pageable)
    });
    assert_eq!(result.unwrap_err().root(), &Error::IndexRange { position: 0, index: 99, rows: 2 });
    assert_eq!((pinned.as_slice()?, pageable), (&[10, 5][..], [0; 2]));
    Ok(())
}

fn tokens_scatter_into_a_head_major_cache(ferry: &Ferry) -> Result<()> {
    // A cache of [pages, heads, tokens, width]. A row is one token's place: `page * HEADS * TOKENS + token`.
    const HEADS: usize = 4;
    const TOKENS: usize = 16;
    const WIDTH: usize = 24;
    let (len, slots) = (5 * HEADS * TOKENS * WIDTH, (5 * HEADS - HEADS + 1) * TOKENS);
    let strides = [WIDTH, TOKENS * WIDTH, 1].map(|stride| stride as isize);
    let (good, bad): (&[u32], &[u32]) =
        (&[3, 4, 64 + 15, 256 + 3, 128], &[3, 64, 2 * TOKENS as u32 + 3, 80, 0]);
    let values = pattern(good.len() * HEADS * WIDTH);
    let mut expected = vec![0; len];
    for (at, head) in values.chunks(WIDTH).enumerate() {
        expected[(good[at / HEADS] as usize + at % HEADS * TOKENS) * WIDTH..][..WIDTH].copy_from_slice(head);
    }
    for (from, to) in [(Pinned, Device), (Device, Device), (Device, Pinned), (Pageable, Pageable)] {
        let src = ferry.buffer_from(from, &values)?.reshape(&[good.len(), HEADS, WIDTH])?;
        for (held, route) in
            [Pageable, Device].into_iter().flat_map(|held| Route::ALL.map(|route| (held, route)))
        {
            let mut cache = ferry.buffer::<u8>(to, &[len])?;
            let table = cache.view_mut().as_strided::<u8>(0, &[slots, HEADS, WIDTH], &strides)?.shared();
            let scatter = |list| ferry.copy_with(&src, table.rows(&ferry.buffer_from(held, list)?), route);
            let Some(refused) =
                unless_refused(scatter(bad)).filter(|_| unless_refused(scatter(good)).is_some())
            else {
                assert_ne!(route, Route::Auto);
                continue;
            };
            assert_eq!(
                refused.unwrap_err().root(),
                &Error::RowsOverlap { position: 2, index: 35 },
                "{held} {route}"
            );
            assert!(ferry.to_vec(&cache)? == expected, "{from} to {to} by {route}, indices {held}");
        }
    }
    Ok(())
}
