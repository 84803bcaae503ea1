//! Seeded random copies by every route, against the harness's plain reference.

use crate::common::{checked, reopen};
use cuferry::harness::{Case, Location, Picked, SideSpec};
use cuferry::{Config, Ferry, Layout, Memory};
use fastrand::Rng;
use std::collections::BTreeSet;

crate::on_each_backend!(
    small_views_of_any_kind,
    permutations_large_enough_for_tiles,
    copies_of_many_segments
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
    let [src, mut dst] = [0, 1].map(|end| {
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
            index: Some(Picked::Listed(index)),
            ..view(rng, &[&[rows], &shape[1..]].concat(), elem, false)
        }
    });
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
