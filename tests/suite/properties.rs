//! Seeded random copies by every route, against the harness's plain reference.

use crate::common::{checked, pattern, reopen, unless_refused};
use cuferry::harness::{Case, Location, Picked, SideSpec};
use cuferry::{Config, Ferry, Layout, Memory, Profile, Result, Route, Strided};
use fastrand::Rng;
use std::collections::BTreeSet;

crate::on_each_backend!(
    small_views_of_any_kind,
    permutations_large_enough_for_tiles,
    copies_of_many_segments,
    indices_on_the_device_give_what_the_hosts_give,
    no_tuning_changes_a_byte,
);
crate::on_the_gpu!(the_ptx_for_older_cards_agrees);

/// A permuted, stepped, flipped and padded view of a larger array. With `dense`, it has few gaps.
fn view(rng: &mut Rng, shape: &[usize], elem: usize, dense: bool) -> SideSpec {
    let mut order: Vec<_> = (0..shape.len()).collect();
    rng.shuffle(&mut order);
    let steps: Vec<_> = order.iter().map(|_| if dense { 1 } else { [1, 1, 2, 3][rng.usize(..4)] }).collect();
    let padded: Vec<_> = order
        .iter()
        .zip(&steps)
        .map(|(&axis, step)| shape[axis] * step + rng.usize(..5) / 4 * rng.usize(1..4))
        .collect();
    let mut layout = Layout::dense(&padded, elem).unwrap();
    for (at, &axis) in order.iter().enumerate() {
        layout = layout.step(at, steps[at]).unwrap().slice(at, ..shape[axis]).unwrap();
        if rng.u8(..5) == 0 {
            layout = layout.flip(at).unwrap();
        }
    }
    let back: Vec<_> =
        (0..shape.len()).map(|axis| order.iter().position(|&other| other == axis).unwrap()).collect();
    let layout = layout.permute(&back).unwrap();
    let memory = if rng.bool() { Memory::Device } else { Memory::ALL[rng.usize(..4)] };
    SideSpec::from(memory).strided(layout.offset() + [0, 0, 1, elem, 16][rng.usize(..5)], layout.strides())
}

fn random_case(rng: &mut Rng, bytes: usize, dense: bool) -> Case {
    let (rank, elem) = (rng.usize(1..=5), [1, 1, 2, 3, 4, 4, 8, 12, 16, 40][rng.usize(..10)]);
    let typical = ((bytes / elem) as f64).powf(1.0 / rank as f64) as usize;
    let shape: Vec<_> = (0..rank)
        .map(
            |_| if rng.u8(..6) == 0 { rng.usize(1..5) } else { rng.usize(typical / 2 + 1..=2 * typical + 1) },
        )
        .collect();
    let [mut src, mut dst] = [0, 1].map(|end| {
        if dense || rng.u8(..5) != 0 {
            return view(rng, &shape, elem, dense);
        }
        let rows = shape[0] + rng.usize(..9);
        let mut index: Vec<_> =
            (0..rows as i64).map(|row| if end == 0 { rng.i64(0..rows as i64) } else { row }).collect();
        rng.shuffle(&mut index);
        index.truncate(shape[0]);
        SideSpec {
            rows: Some(rows),
            index: Some(if rng.bool() { Picked::Listed(index) } else { Picked::Random }),
            ..view(rng, &[&[rows], &shape[1..]].concat(), elem, false)
        }
    });
    if rng.u8(..5) == 0 {
        // A broadcast. The offset stays, so the view reaches no further than before.
        src.strides.as_mut().unwrap()[rng.usize(..rank)] = 0;
    }
    if rng.u8(..8) == 0 {
        dst.memory = Location::Source;
    }
    Case::new("", elem, &shape, src, dst)
}

/// Returns the routes that ran.
fn sweep(ferry: &Ferry, seed: u64, count: usize, bytes: usize, dense: bool) -> BTreeSet<String> {
    let mut rng = Rng::with_seed(seed);
    let outcomes = (0..count).flat_map(|_| checked(ferry, random_case(&mut rng, bytes, dense)).routes);
    outcomes.filter(|outcome| outcome.crc32.is_some()).map(|outcome| outcome.route).collect()
}

fn small_views_of_any_kind(ferry: &Ferry) {
    assert_eq!(sweep(ferry, 1, 600, 2000, false).len(), cuferry::Route::ALL.len());
}

fn permutations_large_enough_for_tiles(ferry: &Ferry) {
    assert!(sweep(ferry, 2, 200, 300_000, true).contains("kernel"));
}

fn copies_of_many_segments(ferry: &Ferry) {
    // More threads than a small machine has cores, so that helpers stall at every point.
    let ferry = reopen(ferry, Config { threads: 7, ..Config::default() });
    assert!(sweep(&ferry, 3, 10, 3 << 20, false).contains("staged"));
    for (from, to) in [(Memory::Pageable, Memory::Device), (Memory::Device, Memory::Pageable)] {
        checked(&ferry, Case::new("the ring wraps", 1, &[(41 << 20) + 3], from, to));
    }
}

fn the_ptx_for_older_cards_agrees(ferry: &Ferry) {
    let ferry = reopen(ferry, Config { portable_ptx: true, ..Config::default() });
    assert!(
        sweep(&ferry, 4, 60, 2000, false).contains("kernel")
            && sweep(&ferry, 5, 30, 300_000, true).contains("kernel")
    );
}

/// The part of an allocation that a side names, with a last axis for the bytes of an element.
fn part<'a, A>(
    all: Strided<'a, u8, A>,
    side: &SideSpec,
    shape: &[usize],
    elem: usize,
) -> Result<Strided<'a, u8, A>> {
    let strides = [side.strides.as_deref().unwrap(), &[1]].concat();
    all.as_strided(side.offset as usize, &[shape, &[elem]].concat(), &strides)
}

/// Case files put only distinct rows on the device, so this adds repeats, and destinations that interleave.
fn indices_on_the_device_give_what_the_hosts_give(ferry: &Ferry) -> Result<()> {
    const BYTES: usize = 1 << 19;
    let (mut rng, bytes, mut outcomes) = (Rng::with_seed(6), pattern(BYTES), [0; 2]);
    for _ in 0..400 {
        let (shape, elem, count) =
            ([rng.usize(1..30), rng.usize(1..5), rng.usize(1..5)], rng.usize(1..9), rng.usize(1..6));
        let (from, mut to) = (view(&mut rng, &shape, elem, false), view(&mut rng, &shape, elem, false));
        if rng.bool() {
            let [_, inner @ ..] = &to.strides.clone().unwrap()[..] else { unreachable!() };
            to = to.strided(BYTES / 2, &[rng.isize(-20..20), inner[0], inner[1]]);
        }
        let [take, put] =
            [(); 2].map(|()| (0..count).map(|_| rng.u32(..shape[0] as u32)).collect::<Vec<_>>());
        let (memory, route) =
            ([Memory::Device, Memory::ALL[rng.usize(..4)]], Route::ALL[rng.usize(..Route::ALL.len())]);
        let [a, b] = if rng.bool() { memory } else { [memory[1], memory[0]] };
        let src = ferry.buffer_from(a, &bytes)?;
        let scatter = |held, route| -> Result<_> {
            let (mut dst, [take, put]) =
                (ferry.buffer::<u8>(b, &[BYTES])?, [&take, &put].map(|list| ferry.buffer_from(held, list)));
            let (table, target) =
                (part(src.view(), &from, &shape, elem)?, part(dst.view_mut(), &to, &shape, elem)?);
            let result = unless_refused(ferry.copy_with(table.rows(&take?), target.rows(&put?), route));
            let found = ferry.to_vec(&dst)?;
            Ok(result.map(|result| (result.map_err(|error| error.root().clone()), found)))
        };
        // The rows' bytes, one by one, say whether the scatter is valid and what it leaves.
        let (mut expected, mut written, mut valid) = (vec![0; BYTES], BTreeSet::new(), true);
        for number in 0..count * shape[1] * shape[2] * elem {
            let at = |side: &SideSpec, rows: &[u32]| {
                let (element, strides) = (number / elem, side.strides.as_ref().unwrap());
                let index = [
                    rows[element / shape[2] / shape[1]] as usize,
                    element / shape[2] % shape[1],
                    element % shape[2],
                ];
                (side.offset as isize
                    + (0..3).map(|axis| index[axis] as isize * strides[axis]).sum::<isize>())
                    as usize
                    + number % elem
            };
            valid &= written.insert(at(&to, &put));
            expected[at(&to, &put)] = bytes[at(&from, &take)];
        }
        let on_host = scatter(Memory::Pageable, Route::Auto)?.unwrap();
        assert!(
            on_host.0.is_ok() == valid && on_host.1 == if valid { expected } else { vec![0; BYTES] },
            "{to:?} {put:?}"
        );
        assert!(
            scatter(Memory::Device, route)?.is_none_or(|on_device| on_device == on_host),
            "{to:?} {put:?} {route}"
        );
        outcomes[usize::from(valid)] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 50), "{outcomes:?}");
    Ok(())
}

fn no_tuning_changes_a_byte(ferry: &Ferry) -> Result<()> {
    let mut rng = Rng::with_seed(7);
    for round in 0..6 {
        let mut profile = Profile::default();
        for setting in profile
            .tuning
            .settings()
            .filter(|setting| !setting.name.starts_with("resident") && setting.name != "linger_us")
        {
            let lowest = if round < 2 { round == 0 } else { rng.bool() };
            profile
                .tuning
                .set(setting.name, *if lowest { setting.range.start() } else { setting.range.end() })?;
        }
        let ferry = reopen(ferry, Config { profile: Some(profile), threads: 3, ..Config::default() });
        assert!(
            sweep(&ferry, round, 20, 2000, false).contains("kernel")
                && sweep(&ferry, round, 8, 300_000, true).contains("kernel")
        );
        sweep(&ferry, round, 1, 2 << 20, false);
    }
    Ok(())
}
