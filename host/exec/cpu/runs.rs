//! Copies runs of bytes in host memory, in an order that suits the caches.
//!
//! The inner loops spell their pairs out: an array's `map` is not always inlined, and then costs a third.

use super::processor;
use crate::layout::side::End;
use crate::layout::transfer::{Axis, Transfer};
use crate::plan::tuning::Tuning;

/// A table of up to this many bytes is fetched whole before short runs are picked from it.
const SMALL_TABLE: usize = 64 << 10;

/// Makes a transfer that does not convert. With `streaming`, a fence must follow.
///
/// # Safety
/// Both sides are valid host memory that nobody else uses meanwhile, and the lists are checked and alive.
pub unsafe fn copy(transfer: &Transfer, streaming: bool, tuning: &Tuning) {
    let run = transfer.run_bytes();
    let exactly = |src: usize, dst: usize, len| {
        // SAFETY: the bytes are part of a run, which the caller vouches for.
        unsafe { (dst as *mut u8).copy_from_nonoverlapping(src as *const u8, len) }
    };
    // Short runs move as one or two words of a size that the compiler knows.
    macro_rules! by_length {
        ($($size:literal)*) => {
            match run {
                $($size => each_run(transfer, tuning, |src, dst| exactly(src, dst, $size)),)*
                $(_ if run > $size && run < 2 * $size => each_run(transfer, tuning, |src, dst| {
                    exactly(src, dst, $size);
                    exactly(src + run - $size, dst + run - $size, $size);
                }),)*
                1024.. if streaming => each_run(transfer, tuning, |src, dst| processor::stream(src, dst, run)),
                _ => each_run(transfer, tuning, |src, dst| exactly(src, dst, run)),
            }
        };
    }
    // SAFETY: the caller's lists are checked, so every run lies inside its two sides.
    unsafe { by_length!(1 2 4 8 16 32 64) };
}

/// Calls `copy` with the addresses of every run, in an order that suits the caches.
///
/// # Safety
/// The transfer's index lists are checked and alive.
#[inline(always)]
unsafe fn each_run(transfer: &Transfer, tuning: &Tuning, copy: impl Fn(usize, usize) + Copy) {
    let inner = transfer.axes.len().checked_sub(1);
    if let Some(listed) = inner.filter(|&axis| transfer.is_listed(axis)) {
        // SAFETY: the caller's lists are checked and alive.
        return unsafe { each_picked_run(transfer, listed, tuning, copy) };
    }
    // The second loop takes the source's fastest axis, so that a transposition reads whole cache lines.
    let second = (0..inner.unwrap_or(0))
        .rev()
        .filter(|&i| !transfer.is_listed(i))
        .min_by_key(|&i| transfer.axes[i].stride[End::Src].unsigned_abs().wrapping_sub(1));
    let [a, b] = [second, inner].map(|axis| axis.map_or(Axis::new(1, [0; 2]), |axis| transfer.axes[axis]));
    let looped = |axis| Some(axis) != inner && Some(axis) != second;
    for number in 0..transfer.runs() / (a.extent * b.extent) {
        // SAFETY: the caller's lists are checked and alive.
        if let Some(base) = unsafe { transfer.addresses(number, looped) } {
            plane(base, transfer.run_bytes(), a, b, tuning, copy);
        }
    }
}

#[inline(always)]
fn plane(
    base: [usize; 2],
    run: usize,
    a: Axis,
    b: Axis,
    tuning: &Tuning,
    copy: impl Fn(usize, usize) + Copy,
) {
    let at = |base: [usize; 2], axis: Axis, steps: usize| {
        let moved = |end: End| base[end].wrapping_add_signed(steps as isize * axis.stride[end]);
        [moved(End::Src), moved(End::Dst)]
    };
    let transposes =
        a.stride[End::Src] != 0 && a.stride[End::Src].unsigned_abs() < b.stride[End::Src].unsigned_abs();
    // A loop of a few steps costs more than its copies, so a tiny axis goes outside, in blocks.
    let (a, b, block) = match (b.extent < 8 && a.extent > b.extent, transposes) {
        (true, _) => (b, a, 8 * tuning.transpose_steps),
        (_, true) => (a, b, tuning.transpose_steps),
        _ => (a, b, b.extent),
    };
    let far = End::BOTH
        .into_iter()
        .find(|&end| b.stride[end].unsigned_abs() >= tuning.far_bytes)
        .filter(|_| block == b.extent);
    if let Some(end) = far {
        let lines = (0..a.extent).map(|i| at(base, a, i));
        return prefetching(
            lines.flat_map(|line| (0..b.extent).map(move |j| at(line, b, j))),
            end,
            run,
            tuning,
            copy,
        );
    }
    for first in (0..b.extent).step_by(block) {
        for i in 0..a.extent {
            let line = at(at(base, a, i), b, first);
            for j in 0..block.min(b.extent - first) {
                let [src, dst] = at(line, b, j);
                copy(src, dst);
            }
        }
    }
}

/// Each side's offset at each position of an axis that is not left out.
///
/// # Safety
/// As [`each_run`].
unsafe fn listed_offsets(transfer: &Transfer, axis: usize) -> Vec<[isize; 2]> {
    const LEFT_OUT: isize = isize::MIN;
    let Axis { extent, stride: [from, to], .. } = transfer.axes[axis];
    let mut offsets = Vec::from_iter((0..extent as isize).map(|position| [position * from, position * to]));
    // A copy of the pick, which the compiler knows that the loop's writes cannot change.
    for &pick in transfer.picks_along(axis) {
        let [from, to] = pick.strides();
        for (position, at) in offsets.iter_mut().enumerate().filter(|(_, at)| at[0] != LEFT_OUT) {
            // SAFETY: the caller's lists are checked and alive, and the position is on the axis.
            let row = unsafe { pick.row(position) };
            *at = row.map_or([LEFT_OUT; 2], |row| [at[0] + row as isize * from, at[1] + row as isize * to]);
        }
    }
    if transfer.picks_along(axis).any(|pick| pick.skips) {
        offsets.retain(|at| at[0] != LEFT_OUT);
    }
    offsets
}

/// Copies runs that are picked along the last axis, which no hardware prefetcher can foresee.
///
/// # Safety
/// As [`each_run`].
#[inline(always)]
unsafe fn each_picked_run(
    transfer: &Transfer,
    listed: usize,
    tuning: &Tuning,
    copy: impl Fn(usize, usize) + Copy,
) {
    // SAFETY: the caller's lists are checked and alive.
    let (offsets, run) = (unsafe { listed_offsets(transfer, listed) }, transfer.run_bytes());
    let moving = transfer.picks_along(listed).filter_map(|pick| Some((pick.end?, pick.table())));
    let (scattered, table) =
        moving.max_by_key(|(_, (rows, stride))| rows * stride.unsigned_abs()).unwrap_or((End::Src, (1, 0)));
    let bytes = table.0 * table.1.unsigned_abs();
    let is_small = table.1 > 0 && bytes <= SMALL_TABLE && bytes <= 64 * offsets.len() && run < 64;
    let lines = 0..transfer.runs() / transfer.axes[listed].extent;
    // SAFETY: the caller's lists are checked and alive.
    let mut lines =
        lines.filter_map(|number| unsafe { transfer.addresses(number, |axis| axis != listed) }).peekable();
    let fetch = |line: &[usize; 2]| {
        (line[scattered]..line[scattered] + bytes).step_by(64).for_each(processor::prefetch)
    };
    lines.peek().into_iter().filter(|_| is_small).for_each(fetch);
    while let Some([src, dst]) = lines.next() {
        let runs = offsets.iter().map(|at| [src.wrapping_add_signed(at[0]), dst.wrapping_add_signed(at[1])]);
        if is_small {
            lines.peek().into_iter().for_each(fetch);
            runs.for_each(|[src, dst]| copy(src, dst));
        } else {
            prefetching(runs, scattered, run, tuning, copy);
        }
    }
}

/// Copies runs, asking for the cache lines of their `scattered` end well before their turn.
#[inline(always)]
fn prefetching(
    runs: impl Iterator<Item = [usize; 2]> + Clone,
    scattered: End,
    run: usize,
    tuning: &Tuning,
    copy: impl Fn(usize, usize),
) {
    let ask = |at: [usize; 2]| {
        (at[scattered] & !63..at[scattered] + run.min(512)).step_by(64).for_each(processor::prefetch)
    };
    let mut later = runs.clone();
    later.by_ref().take(tuning.prefetch_runs).for_each(ask);
    runs.for_each(|[src, dst]| {
        later.next().into_iter().for_each(ask);
        copy(src, dst);
    });
}
