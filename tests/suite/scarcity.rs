//! Copies between existing buffers when no more device or pinned memory can be had.

use crate::common::{MIB, pattern, reopen};
use cuferry::Memory::{Device, Pageable, Pinned};
use cuferry::{Buffer, Config, Error, Ferry, Memory, Result, Route, Shared};

crate::on_each_backend!(every_kind_of_copy_works_with_the_budgets_spent);
crate::on_the_gpu!(copies_work_with_the_cards_memory_full);

const SHAPE: [usize; 2] = [1024, 512];

/// Takes all that is left of one kind of memory.
fn exhaust(ferry: &Ferry, memory: Memory) -> Vec<Buffer<u8>> {
    let sizes = (9..36).rev().map(|power| 1 << power);
    sizes.flat_map(|size| std::iter::from_fn(move || ferry.buffer(memory, &[size]).ok())).collect()
}

/// Makes copy number `kind`, whose indices are in `rows`.
fn copy(ferry: &Ferry, kind: usize, [src, dst]: [Shared<'_, u8>; 2], rows: &Buffer<u32>) -> Result<()> {
    match kind {
        0 => ferry.copy(src, dst),
        1 => ferry.copy(src.slice(0, ..16)?.index(1, 5)?, dst.slice(0, ..16)?.index(1, 6)?),
        2 => ferry.copy(src.flip(1)?, dst),
        3 => ferry.copy(src.reshape(&[512, 1024])?.permute(&[1, 0])?, dst),
        4 => ferry.copy(src.rows(rows), dst),
        5 => ferry.copy(src, dst.rows(rows)),
        6 => ferry.copy(src, dst).and_then(|()| ferry.copy(dst.slice(0, 1..)?, dst.slice(0, ..1023)?)),
        _ => {
            let mut batch = ferry.batch();
            (2..1024).try_for_each(|row| batch.push(src.index(0, row)?, dst.index(0, row)?))?;
            batch.push(src.index(0, 0)?.flip(0)?, dst.index(0, 1)?)?;
            batch.push(src.index(0, 1)?.step(0, 2)?, dst.index(0, 0)?.slice(0, ..256)?)?;
            ferry.copy_batch(&batch, Route::Auto).map(drop)
        }
    }
}

/// Holds every kind of copy, between every kind of memory, against the same between `Vec`s.
fn check_every_copy(ferry: &Ferry, full: &[Memory]) -> Result<()> {
    let (bytes, order) = (pattern(MIB / 2), Vec::from_iter((0..1024u32).map(|row| row * 5 % 1024)));
    let each = || {
        [Device, Pinned, Pageable]
            .map(|memory| ferry.buffer_from(memory, &bytes).unwrap().reshape(&SHAPE).unwrap())
    };
    let (mut srcs, mut dsts, plain) = (each(), each(), Ferry::cpu());
    let lists = [Pageable, Device].map(|memory| ferry.buffer_from(memory, &order).unwrap());
    ferry.trim();
    let _hoard: Vec<_> = full.iter().map(|&memory| exhaust(ferry, memory)).collect();
    for kind in 0..8 {
        let [mut from, mut expected] =
            [bytes.clone(), vec![0; bytes.len()]].map(|bytes| Buffer::from(bytes).reshape(&SHAPE).unwrap());
        copy(&plain, kind, [from.view_mut().shared(), expected.view_mut().shared()], &lists[0])?;
        for (from, to, list) in
            (0..18).map(|n| (n % 3, n / 3 % 3, n / 9)).filter(|case| case.2 == 0 || [4, 5].contains(&kind))
        {
            let (src, dst) = (srcs[from].view_mut().shared(), dsts[to].view_mut().shared());
            let what =
                format!("copy {kind} from {} to {}, list {list}, {full:?} full", src.memory(), dst.memory());
            ferry.copy(&vec![0u8; bytes.len()], dst.bytes()?)?;
            assert_eq!(copy(ferry, kind, [src, dst], &lists[list]), Ok(()), "{what}");
            assert!(ferry.to_vec(dst)? == expected.as_slice()?, "{what}");
        }
    }
    let ([device, ..], [_, _, pageable]) = (&srcs, &mut dsts);
    ferry.scope(|queue| queue.copy(device.view().rows(&lists[1]), &mut *pageable))?;
    assert!(
        pageable.as_slice()?.chunks(512).eq(order.iter().map(|&row| &bytes[row as usize * 512..][..512]))
    );
    // A route that is asked for by name says what it lacks.
    let (route, lacking) =
        if full.contains(&Pinned) { (Route::Staged, Pinned) } else { (Route::Pack, Device) };
    let refused = ferry.copy_with(srcs[0].view().flip(1)?, &mut dsts[1], route);
    assert!(matches!(refused, Err(Error::OutOfMemory { memory, .. }) if memory == lacking), "{refused:?}");
    Ok(())
}

fn every_kind_of_copy_works_with_the_budgets_spent(ferry: &Ferry) -> Result<()> {
    let config = Config { pinned_budget: Some(8 * MIB), device_budget: Some(8 * MIB), ..Config::default() };
    [&[Device][..], &[Pinned], &[Device, Pinned]]
        .into_iter()
        .try_for_each(|full| check_every_copy(&reopen(ferry, config.clone()), full))
}

fn copies_work_with_the_cards_memory_full(ferry: &Ferry) -> Result<()> {
    check_every_copy(ferry, &[Device])
}
