//! The route `cpu`: threads copy from host memory to host memory. `staged` packs with the same loops.
//!
//! The inner loops spell their pairs out: an array's `map` is not always inlined, and then costs a third.

use super::processor;
use crate::base::threads::crew::Crew;
use crate::layout::chunks::Chunks;
use crate::layout::side::End;
use crate::layout::transfer::{Axis, Transfer};
use crate::plan::tuning::Tuning;

/// # Safety
/// Both sides are valid host memory that nobody else uses meanwhile, and any index lists are checked.
pub unsafe fn run(crew: &Crew, transfer: &Transfer, tuning: &Tuning) {
    let chunks = Chunks::new(transfer, tuning.cpu_chunk_bytes);
    let streaming = transfer.bytes() >= tuning.streaming_bytes;
    // SAFETY: each chunk is part of the caller's transfer, and no two write the same byte.
    crew.for_each(chunks.len(), |number| unsafe { copy(&chunks.get(number), streaming, tuning) });
}

/// Copies on this thread.
///
/// # Safety
/// As [`run`].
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
    if streaming {
        processor::fence();
    }
}

/// The most that [`pack`] takes.
pub const BOUNCE_BYTES: usize = 64 << 10;

/// Copies at most [`BOUNCE_BYTES`] to a contiguous destination, and leaves none of it in the cache.
///
/// # Safety
/// As [`run`].
pub unsafe fn pack(mut transfer: Transfer, tuning: &Tuning) {
    let mut bounce = std::mem::MaybeUninit::<[u128; BOUNCE_BYTES / 16]>::uninit();
    let (dst, bytes) = (transfer.sides[End::Dst].address, transfer.bytes());
    assert!(bytes <= BOUNCE_BYTES);
    // SAFETY: the caller provides both sides, the bounce buffer holds `bytes`, and the first copy fills all that the second reads.
    unsafe {
        if bytes < 64 {
            return copy(&transfer, false, tuning);
        }
        transfer.sides[End::Dst].address = bounce.as_mut_ptr() as usize;
        copy(&transfer, false, tuning);
        processor::stream(bounce.as_ptr() as usize, dst, bytes);
    }
    processor::fence();
}

/// Asks the core to pass these lines on to the shared cache.
pub fn demote(addresses: std::ops::Range<usize>) {
    (addresses.start & !63..addresses.end).step_by(64).for_each(processor::demote);
}

/// Calls `copy` with the addresses of every run, in an order that suits the caches.
///
/// # Safety
/// The transfer's index lists are checked and alive.
#[inline(always)]
unsafe fn each_run(transfer: &Transfer, tuning: &Tuning, copy: impl Fn(usize, usize) + Copy) {
    const UNIT: Axis = Axis { extent: 1, stride: [0; 2] };
    let free = transfer.first_free()..transfer.axes.len();
    let inner = free.clone().next_back();
    // The second loop takes the source's fastest axis, so that a transposition reads whole cache lines.
    let second = (free.start..inner.unwrap_or(0))
        .rev()
        .min_by_key(|&i| transfer.axes[i].stride[End::Src].unsigned_abs().wrapping_sub(1));
    let [a, b] = [second, inner].map(|axis| axis.map_or(UNIT, |axis| transfer.axes[axis]));
    if transfer.is_picked() && inner.is_none() {
        // SAFETY: the caller's lists are checked and alive.
        return unsafe { each_picked_run(transfer, tuning, copy) };
    }
    let looped = |axis| Some(axis) != inner && Some(axis) != second;
    for number in 0..transfer.runs() / (a.extent * b.extent) {
        // SAFETY: the caller's lists are checked and alive.
        plane(unsafe { transfer.addresses(number, looped) }, transfer.run_bytes(), a, b, tuning, copy);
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

/// Copies whole picked rows, which no hardware prefetcher can foresee.
///
/// # Safety
/// As [`each_run`].
#[inline(always)]
unsafe fn each_picked_run(transfer: &Transfer, tuning: &Tuning, copy: impl Fn(usize, usize)) {
    // These are copies, which the compiler knows that the loop's writes cannot change.
    let (sides, stride) = (transfer.sides, transfer.axes[0].stride);
    let at = |end: End, position| {
        // SAFETY: the caller's lists are checked and alive, and each position is on axis 0.
        sides[end].address.wrapping_add_signed(unsafe { sides[end].row(position) } as isize * stride[end])
    };
    let scattered = if sides[End::Src].pick.is_some() { End::Src } else { End::Dst };
    let rows = (0..transfer.axes[0].extent).map(|position| [at(End::Src, position), at(End::Dst, position)]);
    prefetching(rows, scattered, transfer.run_bytes(), tuning, copy);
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
