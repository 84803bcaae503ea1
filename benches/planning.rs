//! What checking, simplifying and planning a copy cost the calling thread. No bytes move.

use criterion::{Criterion, criterion_group, criterion_main};
use cuferry::{Ferry, Route};
use std::hint::black_box;

fn planning(criterion: &mut Criterion) {
    let ferry = Ferry::for_this_build().expect("the device opens");
    let cube = ferry.device::<f32>(&[16, 16, 16]).expect("a small buffer fits");
    let mut face = ferry.pinned::<f32>(&[16, 16]).expect("a small buffer fits");
    for (name, axis) in [("contiguous", 0), ("rows", 1), ("elements", 2)] {
        let src = cube.view().index(axis, 1).expect("the cube has this plane");
        criterion.bench_function(&format!("planning/{name}"), |bencher| {
            bencher.iter(|| ferry.route_for(black_box(src), &mut face, Route::Auto));
        });
    }
}

criterion_group!(benches, planning);
criterion_main!(benches);
