//! Compressed tables give back every bit, whatever is on the other side.

use crate::common::reopen;
use cuferry::gpu::CompressedRows;
use cuferry::{
    Config, Error, Ferry, Grid, Memory, Options, Profile, Ptx, Refusal, Result, Route, Simulation,
    SourceFile, Stack, View, bf16, convert,
};
use cuferry_starter::compressed_lookup::compressed_lookup;
use fastrand::Rng;

crate::on_each_backend!(
    every_bit_pattern_comes_back,
    any_number_of_escapes_comes_back_at_any_width,
    normal_numbers_take_few_bytes_and_random_bits_no_more_than_plain,
    rows_go_to_and_from_any_memory_and_layout,
    rows_are_picked_in_stacks_of_tables,
    a_bad_index_writes_nothing,
    tables_copy_to_each_other_and_within_themselves,
    long_copies_go_in_parts_of_whole_rows,
    tables_work_in_queues_batches_and_prepared_transfers,
    a_kernel_expands_rows,
    what_cannot_work_is_refused,
    lists_along_a_row_work_or_are_refused,
    a_long_shift_within_a_table_reads_every_row_first,
);
crate::tests!(tables_are_stacked_whatever_their_device_addresses);

fn normal(rng: &mut Rng, len: usize) -> Vec<bf16> {
    Vec::from_iter((0..len).map(|_| bf16::from_f32(((0..12).map(|_| rng.f32()).sum::<f32>() - 6.0) / 50.0)))
}

/// Normal numbers, of which about this share is replaced by random bits.
fn mixed(rng: &mut Rng, len: usize, share: f32) -> Vec<bf16> {
    let numbers = normal(rng, len).into_iter();
    numbers.map(|number| if rng.f32() < share { bf16::from_bits(rng.u16(..)) } else { number }).collect()
}

/// NaNs equal nothing, and the two zeros each other.
fn bits(numbers: &[bf16]) -> &[u16] {
    bytemuck::cast_slice(numbers)
}

/// Checks that the numbers come back from rows of this width, and gives the bytes that they take.
#[track_caller]
fn round_trip(ferry: &Ferry, numbers: &[bf16], width: usize) -> Result<usize> {
    let shape = [numbers.len() / width, width];
    let (mut table, plain) = (ferry.compressed(&shape)?, ferry.device_from(numbers)?.reshape(&shape)?);
    ferry.copy(&plain, &mut table)?;
    assert!(bits(&ferry.to_vec(&ferry.device_from(&table)?)?) == bits(numbers), "rows of {width}");
    table.link_bytes()
}

fn every_bit_pattern_comes_back(ferry: &Ferry) -> Result<()> {
    let (mut rng, mut all) = (Rng::with_seed(1), Vec::from_iter((0..=u16::MAX).map(bf16::from_bits)));
    // In order, every window occurs. Among normal numbers, each pattern is an escape. Shuffled, all blocks are raw.
    round_trip(ferry, &all, 1024)?;
    round_trip(ferry, &all, 128)?;
    let mut among = normal(&mut rng, 4 << 16);
    among.iter_mut().step_by(4).zip(&all).for_each(|(number, pattern)| *number = *pattern);
    assert!(round_trip(ferry, &among, 4096)? < 2 * among.len());
    rng.shuffle(&mut all);
    round_trip(ferry, &all, 2048)?;
    assert_eq!(bits(&ferry.to_vec(&ferry.compressed(&[3, 1100])?)?), [0; 3300]);
    Ok(())
}

fn any_number_of_escapes_comes_back_at_any_width(ferry: &Ferry) -> Result<()> {
    let mut rng = Rng::with_seed(2);
    for width in [1, 2, 7, 8, 31, 32, 33, 64, 500, 576, 992, 1023, 1024, 1025, 1536, 2049] {
        let rows = (0..=20).flat_map(|step| mixed(&mut rng, width, step as f32 / 20.0));
        round_trip(ferry, &Vec::from_iter(rows), width)?;
    }
    // Exactly so many escapes, half above the window and half below, around the points where a block grows.
    let row = |escapes: usize| {
        (0..1024).map(move |at| if at * 7 % 1024 < escapes { [0x3580, 0x4A80][at % 2] } else { 0x3F80 })
    };
    let rows = (58..68).chain(634..648).flat_map(row).map(bf16::from_bits);
    round_trip(ferry, &Vec::from_iter(rows), 1024).map(drop)
}

fn normal_numbers_take_few_bytes_and_random_bits_no_more_than_plain(ferry: &Ferry) -> Result<()> {
    let (mut rng, len) = (Rng::with_seed(3), 36 << 10);
    let ratio = |numbers: &[bf16], width| {
        round_trip(ferry, numbers, width).map(|bytes| 2.0 * len as f64 / bytes as f64)
    };
    let mut numbers = normal(&mut rng, len);
    for width in [576, 1024, 1536, 4096] {
        assert!(ratio(&numbers, width)? > 1.38, "rows of {width}");
    }
    numbers.iter_mut().step_by(10).for_each(|number| *number = bf16::ZERO);
    assert!(ratio(&numbers, 1024)? > 1.3);
    assert!((0.98..1.0).contains(&ratio(&mixed(&mut rng, len, 1.0), 1024)?));
    Ok(())
}

fn rows_go_to_and_from_any_memory_and_layout(ferry: &Ferry) -> Result<()> {
    let (mut rng, [rows, width]) = (Rng::with_seed(4), [5, 1040]);
    // Aligned, padded, misaligned, odd, spread, reversed and transposed.
    let layouts = [
        (0, [2080, 2]),
        (16, [2112, 2]),
        (2, [2086, 2]),
        (1, [2081, 2]),
        (0, [6000, 4]),
        (10_398, [-2080, -2]),
        (0, [2, 10]),
    ];
    for (memory, (offset, strides)) in
        Memory::ALL.into_iter().flat_map(|memory| layouts.map(|layout| (memory, layout)))
    {
        let (numbers, mut table) = (mixed(&mut rng, rows * width, 0.05), ferry.compressed(&[rows, width])?);
        let [mut from, mut to] = [ferry.buffer::<u8>(memory, &[30_000])?, ferry.buffer(memory, &[30_000])?];
        let mut src = from.view_mut().as_strided::<bf16>(offset, &[rows, width], &strides)?;
        ferry.copy(View::from(&numbers[..]).reshape(&[rows, width])?, src.view_mut())?;
        ferry.copy(src, &mut table)?;
        assert_eq!(bits(&ferry.to_vec(&table)?), bits(&numbers));
        ferry.copy(&table, to.view_mut().as_strided(offset, &[rows, width], &strides)?)?;
        assert!(ferry.to_vec(&to)? == ferry.to_vec(&from)?, "{memory} at {offset} with {strides:?}");
    }
    let (numbers, mut table) = (normal(&mut rng, rows * width), ferry.compressed(&[rows, width])?);
    let wide = Vec::from_iter(numbers.iter().map(|number| number.to_f32()));
    for memory in Memory::ALL {
        ferry.copy(
            convert(&ferry.buffer_from(memory, &wide)?.reshape(&[rows, width])?).scale(2.0),
            &mut table,
        )?;
        assert_eq!(ferry.to_vec(&ferry.buffer_from::<f32>(memory, convert(&table).scale(0.5))?)?, wide);
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytemuck::cast_slice(&numbers)).unwrap();
    ferry.copy(
        SourceFile::open(&file)?.view::<bf16>(0, &[width, rows])?,
        table.view_mut().permute(&[1, 0])?.flip(0)?,
    )?;
    assert_eq!(ferry.to_vec(table.view().permute(&[1, 0])?.flip(0)?)?, numbers);
    Ok(())
}

fn rows_are_picked_in_stacks_of_tables(ferry: &Ferry) -> Result<()> {
    let (numbers, width) = (normal(&mut Rng::with_seed(5), 2 * 6 * 1100), 1100);
    let row = |layer: usize, page: usize| numbers[(layer * 6 + page) * width..][..width].to_vec();
    for (memory, lists) in [
        (Memory::Device, Memory::Pageable),
        (Memory::Device, Memory::Device),
        (Memory::Pageable, Memory::Device),
    ] {
        let layers =
            numbers.chunks(6 * width).map(|layer| ferry.buffer_from(memory, layer)?.reshape(&[6, width]));
        let (layers, mut tables) = (
            layers.collect::<Result<Vec<_>>>()?,
            [ferry.compressed(&[9, width])?, ferry.compressed(&[9, width])?],
        );
        let (pages, slots) = (ferry.buffer_from(lists, &[5, 0, 3])?, ferry.buffer_from(lists, &[8, -1, 2])?);
        let mut stack = Stack::new(tables.iter_mut().map(|table| table.view_mut()))?;
        let src = Stack::new(layers.iter().map(|layer| layer.view()))?.pick(1, &pages);
        ferry.copy(src, stack.view_mut().pick(1, &slots).skip_negative())?;
        let back = ferry.buffer_from(memory, stack.view().pick(1, &ferry.buffer_from(lists, &[2, 7, 8])?))?;
        let zeros = || vec![bf16::ZERO; width];
        assert_eq!(
            ferry.to_vec(&back)?,
            [row(0, 3), zeros(), row(0, 5), row(1, 3), zeros(), row(1, 5)].concat()
        );
        let sorted = ferry.index_list(&[8u32, 2, 8])?;
        assert_eq!(
            ferry.to_vec(&ferry.device_from(tables[1].view().rows(sorted))?)?,
            [row(1, 5), row(1, 3), row(1, 5)].concat()
        );
    }
    Ok(())
}

fn a_bad_index_writes_nothing(ferry: &Ferry) -> Result<()> {
    let (ones, mut table) =
        (ferry.device_from(&[bf16::ONE; 80])?.reshape(&[2, 40])?, ferry.compressed(&[4, 40])?);
    for lists in [Memory::Pageable, Memory::Device] {
        let mut scatter =
            |rows: [u32; 2]| ferry.copy(&ones, table.view_mut().rows(&ferry.buffer_from(lists, &rows)?));
        assert!(matches!(scatter([1, 4]).unwrap_err().root(), Error::IndexRange { position: 1, .. }));
        assert!(matches!(scatter([3, 3]).unwrap_err().root(), Error::IndexRepeated { .. }));
        let gathered = ferry.device_from(table.view().rows(&ferry.buffer_from(lists, &[0u32, 1 << 30])?));
        assert!(matches!(gathered.unwrap_err().root(), Error::IndexRange { position: 1, .. }));
    }
    assert_eq!(bits(&ferry.to_vec(&table)?), [0; 160]);
    Ok(())
}

fn tables_copy_to_each_other_and_within_themselves(ferry: &Ferry) -> Result<()> {
    let numbers = normal(&mut Rng::with_seed(6), 40 * 70);
    let (mut table, mut turned) = (ferry.compressed(&[40, 70])?, ferry.compressed(&[70, 40])?);
    ferry.copy(View::from(&numbers[..]).reshape(&[40, 70])?, &mut table)?;
    assert_eq!(
        ferry.copy(table.view().permute(&[1, 0])?, &mut turned),
        Err(Error::CrossedRows { from: 70, to: 40 })
    );
    let mut twin = ferry.compressed(&[40, 70])?;
    ferry.copy(table.view().flip(0)?, &mut twin)?;
    assert_eq!(ferry.to_vec(twin.view().flip(0)?)?, numbers);
    ferry.copy_within(table.view_mut(), |all| Ok((all.slice(0, ..39)?, all.slice(0, 1..)?)))?;
    assert_eq!(ferry.to_vec(&table)?, [&numbers[..70], &numbers[..39 * 70]].concat());
    Ok(())
}

fn long_copies_go_in_parts_of_whole_rows(ferry: &Ferry) -> Result<()> {
    let mut profile = Profile::default();
    profile.tuning.set("relay_bytes", f64::from(1 << 20))?;
    let ferry = reopen(ferry, Config { profile: Some(profile), ..Config::default() });
    let numbers = mixed(&mut Rng::with_seed(7), 1_200_000, 0.01);
    for shape in [[2, 600_000], [400, 3000]] {
        let (src, mut table) = (View::from(&numbers[..]).reshape(&shape)?, ferry.compressed(&shape)?);
        assert!(ferry.explain(src, &mut table, Route::Auto)?.legs.len() > 2);
        ferry.copy(src, &mut table)?;
        assert!(bits(&ferry.to_vec(&table)?) == bits(&numbers));
    }
    let (table, mut plain) = (ferry.compressed(&[4096, 1024])?, ferry.device(&[4096, 1024])?);
    let legs = ferry.explain(&table, &mut plain, Route::Auto)?.legs;
    assert!(legs.len() == 1 && (legs[0].contains("a kernel of 8 x 512") || !ferry.info().is_gpu), "{legs:?}");
    Ok(())
}

fn tables_work_in_queues_batches_and_prepared_transfers(ferry: &Ferry) -> Result<()> {
    let numbers = normal(&mut Rng::with_seed(8), 3 * 512);
    let (mut table, plain) = (ferry.compressed(&[3, 512])?, ferry.device_from(&numbers)?.reshape(&[3, 512])?);
    let (mut batch, rows) = (ferry.batch(), table.view_mut().shared());
    (0..3).try_for_each(|row| batch.push(plain.view().index(0, row)?, rows.index(0, row)?))?;
    ferry.copy_batch(&batch, Route::Auto)?;
    batch.push(plain.view().index(0, 0)?, rows.index(0, 2)?)?;
    assert!(matches!(ferry.copy_batch(&batch, Route::Auto), Err(Error::BatchOverlap { .. })));
    drop(batch);

    let mut back = ferry.device(&[3, 512])?;
    let mut upload =
        ferry.prepare_copy(&table, &mut back, Options { capturable: true, ..Options::default() })?;
    upload.run([table.view().into(), (&mut back).into()])?;
    assert_eq!(ferry.to_vec(&back)?, numbers);

    let mut flipped = ferry.pinned(&[3, 512])?;
    ferry.scope(|queue| {
        let table = queue.lend(table.view_mut());
        queue.copy(plain.view().flip(0)?, table)?;
        queue.copy(table, &mut flipped)
    })?;
    assert_eq!(flipped.as_slice()?[..512], numbers[1024..]);
    Ok(())
}

fn a_kernel_expands_rows(ferry: &Ferry) -> Result<()> {
    let (numbers, width) = (mixed(&mut Rng::with_seed(9), 4 * 1500, 0.1), 1500);
    let (mut table, rows) = (ferry.compressed(&[4, width])?, ferry.device_from(&[3u32, 4, 0, 3, 1])?);
    ferry.copy(View::from(&numbers[..]).reshape(&[4, width])?, &mut table)?;
    let module = ferry.load(&cuferry_starter::PTX.map(|(sm, text)| Ptx { sm, text }))?;
    let (kernel, mut dst) =
        (cuferry::entry!(module, compressed_lookup(dst, table, rows))?, ferry.device(&[5, width])?);
    let grid = Grid { blocks: 2, threads: 64, shared: 2 * CompressedRows::ROOM as u32 };
    let mut launch = |table: View<bf16>| {
        // SAFETY: each warp has its room, and `dst` a row for each index.
        ferry.scope(|queue| unsafe { queue.launch_with(&kernel, grid, (&mut dst, table, &rows)) })
    };
    launch(table.view().flip(0)?)?;
    for unfit in [
        table.view().slice(1, 1..)?,
        table.view().flip(1)?,
        table.view().permute(&[1, 0])?,
        ferry.pinned(&[4, width])?.view(),
    ] {
        assert!(launch(unfit).is_err(), "{unfit:?}");
    }
    let row = |row: usize| &numbers[row * width..][..width];
    assert_eq!(
        bits(&ferry.to_vec(&dst)?),
        bits(&[row(0), &vec![bf16::ZERO; width], row(3), row(0), row(2)].concat())
    );
    Ok(())
}

fn what_cannot_work_is_refused(ferry: &Ferry) -> Result<()> {
    let (mut table, plain) = (ferry.compressed(&[4, 8])?, ferry.pinned::<bf16>(&[4, 8])?);
    let (all, row) = (table.view(), table.view().index(0, 1)?);
    let is_partial = |result: Result<Vec<bf16>>| matches!(result, Err(Error::PartialRows { width: 8, .. }));
    assert!(is_partial(ferry.to_vec(all.slice(1, ..7)?)) && is_partial(ferry.to_vec(all.index(1, 0)?)));
    assert!(
        is_partial(ferry.to_vec(all.pick(1, &[0u32, 1, 2, 3, 4, 5, 6, 7])))
            && is_partial(ferry.to_vec(row.reshape(&[2, 4])?))
    );
    assert!(matches!(ferry.to_vec(row.bytes()?), Err(Error::PartialRows { .. })));
    assert!(matches!(row.as_slice(), Err(Error::IsCompressed { .. })));
    assert!(matches!(
        ferry.to_vec(plain.view().rows(row.as_strided::<u32>(0, &[4], &[4])?)),
        Err(Error::IsCompressed { .. })
    ));
    assert!(matches!(ferry.scope(|queue| queue.arg::<_, _, 2>(all)), Err(Error::IsCompressed { .. })));
    assert!(matches!(Stack::new([row, plain.view().index(0, 0)?]), Err(Error::StackMemory { array: 1, .. })));
    assert!(matches!(Ferry::cpu().to_vec(all), Err(Error::ForeignMemory { .. })));
    for route in [Route::Dma, Route::Pack, Route::Staged, Route::Resident, Route::Cpu] {
        assert_eq!(
            ferry.copy_with(&plain, &mut table, route),
            Err(Error::Route { route, reason: Refusal::Compressed })
        );
    }
    assert!(matches!(ferry.compressed(&[]), Err(Error::Rank { .. })));
    assert!(
        [[4, 0], [1, (1 << 28) + 1]]
            .iter()
            .all(|shape| matches!(ferry.compressed(shape), Err(Error::Limit { .. })))
    );
    assert_eq!(ferry.to_vec(&ferry.compressed(&[0, 8])?)?, []);
    Ok(())
}

fn lists_along_a_row_work_or_are_refused(ferry: &Ferry) -> Result<()> {
    let numbers = normal(&mut Rng::with_seed(10), 9);
    let (plain, mut table) = (ferry.device_from(&numbers)?.reshape(&[1, 9])?, ferry.compressed(&[1, 3])?);
    let (columns, late) = ([8, 0, 4], ferry.device_from(&[8, 0, 4])?);
    ferry.copy(plain.view().pick(1, &columns), &mut table)?;
    let refused = Err(Error::Route { route: Route::Auto, reason: Refusal::SplitsRows });
    assert_eq!(ferry.copy(plain.view().pick(1, &late), &mut table), refused);
    assert_eq!(ferry.copy(plain.view().pick(1, &[1, -1, 2]).skip_negative(), &mut table), refused);
    assert_eq!(ferry.copy(plain.view().pick(1, &columns), table.view_mut().flip(1)?), refused);
    assert_eq!(ferry.to_vec(table.view().reshape(&[3, 1])?.pick(1, &[0, 0])).map(drop), refused);
    let scaled = ferry.copy(convert(&ferry.compressed(&[1, 3])?).scale(2.0), &mut table);
    assert!(matches!(scaled, Err(Error::IsCompressed { .. })));
    assert_eq!(ferry.to_vec(&table)?, columns.map(|column| numbers[column as usize]));
    Ok(())
}

fn a_long_shift_within_a_table_reads_every_row_first(ferry: &Ferry) -> Result<()> {
    let mut profile = Profile::default();
    ["pack_bytes", "relay_bytes"]
        .into_iter()
        .try_for_each(|name| profile.tuning.set(name, f64::from(1 << 20)))?;
    let ferry = reopen(ferry, Config { profile: Some(profile), ..Config::default() });
    let (numbers, mut table) = (normal(&mut Rng::with_seed(11), 602_000), ferry.compressed(&[602, 1000])?);
    ferry.copy(View::from(&numbers[..]).reshape(&[602, 1000])?, &mut table)?;
    ferry.copy_within(table.view_mut(), |all| Ok((all.slice(0, ..601)?, all.slice(0, 1..)?)))?;
    assert!(ferry.to_vec(&table)?[1000..] == numbers[..601_000]);
    // One row that is longer than a part, and no whole number of lines.
    let mut row = ferry.compressed(&[602_000])?;
    ferry.copy(&numbers, &mut row)?;
    assert!(ferry.to_vec(&row)? == numbers);
    Ok(())
}

fn tables_are_stacked_whatever_their_device_addresses() -> Result<()> {
    let (simulation, mut alias) = (Simulation::default(), vec![0u128; 1 << 18]);
    let ferry = Config::default().simulate(simulation.clone());
    let first = ferry.compressed(&[1000, 1024])?;
    // SAFETY: the alias is as large as the table's pages, is used by nothing else, and outlives it.
    unsafe { simulation.map_next_registration_at(alias.as_mut_ptr().cast()) };
    let (mut second, ones) = (ferry.compressed(&[1000, 1024])?, [bf16::ONE; 1024]);
    ferry.copy(&ones, second.view_mut().index(0, 5)?)?;
    let rows = Stack::new([first.view().index(0, 5)?, second.view().index(0, 5)?])?;
    assert!(ferry.to_vec(rows)? == [[bf16::ZERO; 1024], ones].concat());
    assert!(alias.iter().any(|&word| word != 0));
    Ok(())
}
