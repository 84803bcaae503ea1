//! The route `cpu`: threads copy from host memory to host memory. `staged` packs with the same loops.

use crate::layout::{Axis, Chunks, End, Transfer};
use crate::threads::Crew;

/// What one thread takes at a time.
const CHUNK_BYTES: usize = 256 << 10;
/// A destination this large will not stay in the cache, so it is written around it.
pub const STREAMING_BYTES: usize = 32 << 20;
/// Steps of each axis in a block of a transposition, whose cache lines all stay in the first level.
const BLOCK: usize = 32;
/// The hardware does not prefetch runs that are this far apart.
const FAR: usize = 256;
/// How many scattered runs ahead their cache lines are asked for.
const AHEAD: usize = 64;

/// # Safety
/// Both sides are valid host memory that nobody else uses meanwhile, and any index lists are checked.
pub unsafe fn run(crew: &Crew, transfer: &Transfer) {
    let (chunks, streaming) = (Chunks::new(transfer, CHUNK_BYTES), transfer.bytes() >= STREAMING_BYTES);
    // SAFETY: exactly the caller's promise, and no two chunks write the same byte.
    crew.for_each(chunks.len(), |number| unsafe { copy(&chunks.get(number), streaming) });
}

/// Copies on this thread.
///
/// # Safety
/// As [`run`].
pub unsafe fn copy(transfer: &Transfer, streaming: bool) {
    let run = transfer.run;
    let exactly = |src: usize, dst: usize, len| {
        // SAFETY: the bytes are part of a run, which the caller vouches for.
        unsafe { (dst as *mut u8).copy_from_nonoverlapping(src as *const u8, len) }
    };
    // Short runs move as one or two words of a size that the compiler knows.
    macro_rules! by_length {
        ($($size:literal)*) => {
            match run {
                $($size => each_run(transfer, |src, dst| exactly(src, dst, $size)),)*
                $(_ if run > $size && run < 2 * $size => each_run(transfer, |src, dst| {
                    exactly(src, dst, $size);
                    exactly(src + run - $size, dst + run - $size, $size);
                }),)*
                1024.. if streaming => each_run(transfer, |src, dst| machine::stream(src, dst, run)),
                _ => each_run(transfer, |src, dst| exactly(src, dst, run)),
            }
        };
    }
    // SAFETY: exactly the caller's promise.
    unsafe { by_length!(1 2 4 8 16 32 64) };
    if streaming {
        machine::fence();
    }
}

/// The most that [`pack`] takes.
pub const BOUNCE_BYTES: usize = 64 << 10;

/// Copies at most [`BOUNCE_BYTES`] to a contiguous destination, and leaves none of it in the cache.
///
/// # Safety
/// As [`run`].
pub unsafe fn pack(mut transfer: Transfer) {
    let mut bounce = std::mem::MaybeUninit::<[u128; BOUNCE_BYTES / 16]>::uninit();
    let (dst, bytes) = (transfer.sides[End::Dst].address, transfer.bytes());
    assert!(bytes <= BOUNCE_BYTES);
    // SAFETY: exactly the caller's promise; the first copy fills all that the second reads.
    unsafe {
        if bytes < 64 {
            return copy(&transfer, false);
        }
        transfer.sides[End::Dst].address = bounce.as_mut_ptr() as usize;
        copy(&transfer, false);
        machine::stream(bounce.as_ptr() as usize, dst, bytes);
    }
    machine::fence();
}

/// Asks the core to pass these lines on to the shared cache.
pub fn demote(addresses: std::ops::Range<usize>) {
    (addresses.start & !63..addresses.end).step_by(64).for_each(machine::demote);
}

/// Calls `copy` with the addresses of every run, in an order that suits the caches.
///
/// # Safety
/// The transfer's index lists are checked and alive.
#[inline(always)]
unsafe fn each_run(transfer: &Transfer, copy: impl Fn(usize, usize) + Copy) {
    const UNIT: Axis = Axis { extent: 1, stride: [0; 2] };
    let free = transfer.first_free()..transfer.axes.len();
    let inner = free.clone().next_back();
    // The second loop takes the source's fastest axis, so that a transposition reads whole cache lines.
    let second = (free.start..inner.unwrap_or(0))
        .rev()
        .min_by_key(|&i| transfer.axes[i].stride[End::Src].unsigned_abs().wrapping_sub(1));
    let [a, b] = [second, inner].map(|axis| axis.map_or(UNIT, |axis| transfer.axes[axis]));
    if transfer.is_picked() && inner.is_none() {
        // SAFETY: exactly the caller's promise.
        return unsafe { each_picked_run(transfer, copy) };
    }
    let looped = |axis| Some(axis) != inner && Some(axis) != second;
    for number in 0..transfer.runs() / (a.extent * b.extent) {
        // SAFETY: exactly the caller's promise.
        plane(unsafe { super::dma::addresses(transfer, number, looped) }, transfer.run, a, b, copy);
    }
}

#[inline(always)]
fn plane(base: [usize; 2], run: usize, a: Axis, b: Axis, copy: impl Fn(usize, usize) + Copy) {
    let at = |base: [usize; 2], axis: Axis, steps: usize| {
        End::BOTH.map(|end| base[end].wrapping_add_signed(steps as isize * axis.stride[end]))
    };
    let transposes =
        a.stride[End::Src] != 0 && a.stride[End::Src].unsigned_abs() < b.stride[End::Src].unsigned_abs();
    // A loop of a few steps costs more than its copies, so a tiny axis goes outside, in blocks.
    let (a, b, block) = match (b.extent < 8 && a.extent > b.extent, transposes) {
        (true, _) => (b, a, 8 * BLOCK),
        (_, true) => (a, b, BLOCK),
        _ => (a, b, b.extent),
    };
    let far =
        End::BOTH.into_iter().find(|&end| b.stride[end].unsigned_abs() >= FAR).filter(|_| block == b.extent);
    if let Some(end) = far {
        let lines = (0..a.extent).map(|i| at(base, a, i));
        return prefetching(
            lines.flat_map(|line| (0..b.extent).map(move |j| at(line, b, j))),
            end,
            run,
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
unsafe fn each_picked_run(transfer: &Transfer, copy: impl Fn(usize, usize)) {
    let (Axis { extent, stride }, sides) = (transfer.axes[0], transfer.sides);
    let at = |end: End, step| {
        // SAFETY: a list has an entry for each step of axis 0.
        let row = sides[end].pick.map_or(step, |pick| unsafe { pick.row(step) });
        sides[end].address.wrapping_add_signed(row as isize * stride[end])
    };
    let scattered = if sides[End::Src].pick.is_some() { End::Src } else { End::Dst };
    prefetching((0..extent).map(|step| End::BOTH.map(|end| at(end, step))), scattered, transfer.run, copy);
}

/// Copies runs, asking for the cache lines of their `scattered` end well before their turn.
#[inline(always)]
fn prefetching(
    runs: impl Iterator<Item = [usize; 2]> + Clone,
    scattered: End,
    run: usize,
    copy: impl Fn(usize, usize),
) {
    let ask = |at: [usize; 2]| {
        (at[scattered] & !63..at[scattered] + run.min(512)).step_by(64).for_each(machine::prefetch)
    };
    let mut later = runs.clone();
    later.by_ref().take(AHEAD).for_each(ask);
    runs.for_each(|[src, dst]| {
        later.next().into_iter().for_each(ask);
        copy(src, dst);
    });
}

#[cfg(target_arch = "x86_64")]
mod machine {
    use std::arch::x86_64::{__m128i, _MM_HINT_T1, _mm_prefetch, _mm_sfence, _mm_stream_si128};

    #[inline(always)]
    pub fn prefetch(address: usize) {
        // SAFETY: a prefetch cannot fault.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address as *const i8) }
    }

    #[inline(always)]
    pub fn demote(address: usize) {
        // SAFETY: this is a hint that cannot fault, encoded as a no-op for processors that lack it.
        unsafe {
            std::arch::asm!("cldemote [{}]", in(reg) address, options(nostack, preserves_flags, readonly))
        }
    }

    /// Copies at least 64 bytes without reading the destination into the cache. [`fence`] must follow.
    ///
    /// # Safety
    /// As `copy_nonoverlapping`.
    pub unsafe fn stream(src: usize, dst: usize, len: usize) {
        let head = dst.next_multiple_of(64) - dst;
        let tail = head + (len - head) / 64 * 64;
        // SAFETY: the three parts make up the caller's range, and the middle one is aligned.
        unsafe {
            (dst as *mut u8).copy_from_nonoverlapping(src as *const u8, head);
            for at in (head..tail).step_by(64) {
                let line = ((src + at) as *const [__m128i; 4]).read_unaligned();
                (0..4).for_each(|i| _mm_stream_si128(((dst + at) as *mut __m128i).add(i), line[i]));
            }
            ((dst + tail) as *mut u8).copy_from_nonoverlapping((src + tail) as *const u8, len - tail);
        }
    }

    pub fn fence() {
        // SAFETY: every x86-64 processor has this instruction.
        unsafe { _mm_sfence() }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod machine {
    pub fn prefetch(_: usize) {}

    pub fn demote(_: usize) {}

    /// # Safety
    /// As `copy_nonoverlapping`.
    pub unsafe fn stream(src: usize, dst: usize, len: usize) {
        // SAFETY: exactly the caller's promise.
        unsafe { (dst as *mut u8).copy_from_nonoverlapping(src as *const u8, len) }
    }

    pub fn fence() {}
}
