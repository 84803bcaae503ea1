//! Converts numbers in host memory, with vector instructions.
//!
//! Each block of numbers is decoded to `f32`s, scaled and encoded, in three loops that stay in the first cache.
//! So there is a loop for each type, and not for each pair. Scattered numbers are first copied together.

use super::{processor, runs};
use crate::base::terms::Memory;
use crate::layout::chunks::Chunks;
use crate::layout::conversion::{Conversion, Scaling};
use crate::layout::side::{Element, End, Side};
use crate::layout::transfer::{Axis, Transfer};
use crate::plan::tuning::Tuning;
use cuferry_gpu::convert::Dtype;
use cuferry_gpu::with_dtype;
use std::cell::RefCell;
use std::ptr::{copy_nonoverlapping, slice_from_raw_parts};

/// Numbers in a block. With few, the processor fetches the next block while it works on this one.
const BLOCK: usize = 256;
/// Numbers that are copied together at a time.
const GATHERED: usize = 4096;
/// How many bytes ahead the source is asked for. The hardware's own prefetching stops at each page.
const LOOKAHEAD: usize = 4096;

/// The scale and shift for a row of numbers.
#[derive(Clone, Copy)]
enum Factors<'a> {
    None,
    Same([f32; 2]),
    Each(&'a [[f32; 2]]),
}

/// Converts `len` adjacent numbers. With `streaming` they are written around the cache, and need a fence.
///
/// It has plain loops because a closure, which has this function's instructions, cannot be inlined into an iterator.
///
/// # Safety
/// That many are readable at `src`, and writable at `dst`, which is elsewhere. Neither need be aligned.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512bw+avx512vl+avx512dq", "x86_64+avx2+fma"))]
unsafe fn row(types: [Dtype; 2], at: [usize; 2], len: usize, factors: Factors<'_>, streaming: bool) {
    let ([from, to], [src, dst]) = (types, at);
    let will_narrow = matches!(factors, Factors::None) && to != Dtype::F32;
    let (mut values, mut encoded) = ([0f32; BLOCK], [0u64; BLOCK]);
    // Blocks after the first start on the destination's cache lines.
    let (mut start, mut end) = (0, BLOCK - dst % 64 / to.size());
    while start < len {
        let values = &mut values[..end.min(len) - start];
        let (src, dst, bytes) =
            (src + start * from.size(), dst + start * to.size(), values.len() * to.size());
        let ahead = LOOKAHEAD..(LOOKAHEAD + BLOCK * from.size()).min((len - start) * from.size());
        for offset in ahead.step_by(64) {
            processor::prefetch(src + offset);
        }
        with_dtype!(any from, FROM => for (i, value) in values.iter_mut().enumerate() {
            let mut bits = [0; 8];
            // SAFETY: the number is one of the caller's.
            unsafe { copy_nonoverlapping((src as *const u8).add(i * FROM.size()), bits.as_mut_ptr(), FROM.size()) };
            *value = FROM.decode(u64::from_le_bytes(bits), will_narrow);
        });
        match factors {
            Factors::None => {}
            Factors::Same([scale, shift]) => {
                for value in values.iter_mut() {
                    *value = value.mul_add(scale, shift);
                }
            }
            Factors::Each(pairs) => {
                for (value, &[scale, shift]) in values.iter_mut().zip(&pairs[start..]) {
                    *value = value.mul_add(scale, shift);
                }
            }
        }
        let streams = streaming && bytes >= 128;
        let out = if streams { encoded.as_mut_ptr().cast() } else { dst as *mut u8 };
        with_dtype!(real to, TO => for (i, &value) in values.iter().enumerate() {
            // SAFETY: `out` is the caller's destination, or has room for a block of any type.
            unsafe { copy_nonoverlapping(TO.encode(value).to_le_bytes().as_ptr(), out.add(i * TO.size()), TO.size()) };
        });
        if streams {
            // SAFETY: the block's bytes have just been written, and the caller's destination takes them.
            unsafe { processor::stream(out as usize, dst, bytes) };
        }
        (start, end) = (end, end + BLOCK);
    }
}

/// The pair of the first number, or `None` if there is no scaling.
///
/// # Safety
/// Any table is alive.
unsafe fn first_factors(scaling: Scaling) -> Factors<'static> {
    match scaling {
        Scaling::None => Factors::None,
        Scaling::Same(pair) => Factors::Same(pair),
        Scaling::Each(table, offset) => {
            // SAFETY: the offset is that of an entry of the caller's table.
            Factors::Same(bytemuck::cast(unsafe { table.get(offset as usize / 8) }))
        }
    }
}

/// Converts up to [`GATHERED`] numbers of any layout, through `room` for them, their results and their factors.
///
/// # Safety
/// As [`copy`].
unsafe fn gathered(mut part: Transfer, room: &mut [[u64; GATHERED]], streaming: bool, tuning: &Tuning) {
    let Conversion { types, scaling, .. } = *part.conversion.take().expect("the part converts");
    let (len, [src, dst, pairs]) = (part.runs() * part.run, [0, 1, 2].map(|i| room[i].as_mut_ptr() as usize));
    // The plain copy between one end and a row of its own elements.
    let leg = |sides: [Side; 2], end: End, address, part: &Transfer| {
        let part = Transfer { sides: [sides[end]; 2], ..part.clone() };
        part.leg(end, Side::new(Memory::Pageable, address, 0))
    };
    let [read, write] =
        [(End::Src, src), (End::Dst, dst)].map(|(end, address)| leg(part.sides, end, address, &part));
    // SAFETY: the caller vouches for the part and its table. Each row of `room` holds `len` elements of any type.
    unsafe {
        let mut factors = first_factors(scaling);
        if let Scaling::Each(table, offset) = scaling
            && part.axes.iter().any(|axis| axis.extent > 1 && axis.scale_stride != 0)
        {
            runs::copy(
                &spread_factors(&part, table.host.map_or(0, usize::from) + offset as usize, pairs),
                false,
                tuning,
            );
            factors = Factors::Each(&*slice_from_raw_parts(pairs as *const [f32; 2], len));
        }
        let [reads_in_place, writes_in_place] = [&read, &write].map(|leg| leg.axes.is_empty());
        if !reads_in_place {
            runs::copy(&read, false, tuning);
        }
        let from = if reads_in_place { read.sides[End::Src].address } else { src };
        let to = if writes_in_place { write.sides[End::Dst].address } else { dst };
        row(types, [from, to], len, factors, streaming && writes_in_place);
        if !writes_in_place {
            runs::copy(&write, streaming, tuning);
        }
    }
}

/// The copy that lays out a pair for each of a part's numbers at `dst`, from the first one's at `src`.
fn spread_factors(part: &Transfer, src: usize, dst: usize) -> Transfer {
    let side = |address| Side { element: Element { bytes: 8 }, ..Side::new(Memory::Pageable, address, 0) };
    let mut table = Transfer::flat([side(src); 2], 1);
    table.axes.extend(part.axes.iter().map(|axis| Axis::new(axis.extent, [axis.scale_stride as isize, 0])));
    table.axes.extend((part.run > 1).then_some(Axis::new(part.run, [0; 2])));
    table.leg(End::Src, side(dst))
}

/// Makes a transfer that converts. With `streaming`, a fence must follow.
///
/// # Safety
/// Both sides are valid host memory that nobody else uses meanwhile, and the lists are checked and alive.
pub unsafe fn copy(transfer: &Transfer, conversion: &Conversion, streaming: bool, tuning: &Tuning) {
    thread_local!(static ROOM: RefCell<Vec<[u64; GATHERED]>> = RefCell::new(vec![[0; GATHERED]; 3]));
    // SAFETY: every run and part is the caller's.
    unsafe {
        if transfer.run >= BLOCK
            && transfer.axes.iter().all(|axis| axis.extent == 1 || axis.scale_stride == 0)
        {
            let (factors, each) = (first_factors(conversion.scaling), 0..transfer.runs());
            let starts = each.filter_map(|run| transfer.addresses(run, |_| true));
            return starts.for_each(|at| row(conversion.types, at, transfer.run, factors, streaming));
        }
        let parts = Chunks::new(transfer, GATHERED * transfer.element().bytes);
        ROOM.with_borrow_mut(|room| parts.iter().for_each(|part| gathered(part, room, streaming, tuning)));
    }
}
