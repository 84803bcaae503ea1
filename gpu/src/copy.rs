//! Copies that a [`Group`] of threads makes together, between device, mapped host and shared memory.
//!
//! Any length and alignment moves in 16-byte words, with four loads in flight for each thread, and no
//! byte outside the two ranges is touched. Every thread of the group must make the same call. No barrier
//! is implied: synchronize the group before one thread reads what another wrote.

use crate::arch::{self, WARP};
use crate::group::DEPTH;
use crate::group::Group;
use crate::index::{Dimension, Dimensions};
use crate::picks::{Lookup, Lookups, Picks, RowNumber};
use crate::slot::{self, EdgeWords, Lead, Run, Slot};
use crate::view::{View, ViewMut};
use crate::walk::{MAX_BYTES, Walk, repeated};
use bytemuck::Pod;

/// Copies the slots `first..first + count` of a run.
#[inline(always)]
pub(crate) unsafe fn slots(group: Group, run: Run, lead: Lead, first: u32, count: u32) {
    let ends = EdgeWords::new(run.src, run.src + run.len as usize);
    for columns in group.rounds(count) {
        let mut slots = [Slot::default(); DEPTH];
        unroll!(i < 4, {
            slots[i] = run.slot(first + columns[i], lead);
            slots[i].to = if columns[i] < count { slots[i].to } else { 0 };
        });
        // SAFETY: slots lie inside the run, which the caller vouches for, and each has one thread.
        unsafe { slot::transfer::<false>(ends, slots) };
    }
}

/// The slot, of a run's `count`, at which a group starts. It wraps around to the earlier ones afterwards.
///
/// Groups often copy ranges that lie a power of two apart. If all began at the start, they would write the same
/// few sets of the host's cache at the same time, at a third of the link's rate or less.
#[inline(always)]
fn staggered_start(group: Group, count: u32) -> u32 {
    const WARP_ROUND: u32 = WARP * DEPTH as u32;
    let below_count = u32::MAX >> 1 >> (count | 1).leading_zeros();
    (group.index() as u32).wrapping_mul(WARP_ROUND) & below_count
}

#[inline(always)]
unsafe fn led(group: Group, dst: *mut u8, src: *const u8, len: usize, lead: Lead) {
    let lead = if group.size() < slot::LINE / 16 { Lead::Neither } else { lead };
    let (mut done, mut wrapped) = (0, false);
    while done < len {
        arch::keep_rolled();
        let run = Run {
            src: src as usize + done,
            dst: dst as usize + done,
            len: (len - done).min(MAX_BYTES) as u32,
        };
        let (all, start) = (run.columns(lead), staggered_start(group, run.columns(lead)));
        let (first, count) = if wrapped { (0, start) } else { (start, all - start) };
        // SAFETY: the caller vouches for both ranges.
        unsafe { slots(group, run, lead, first, count) };
        wrapped = !wrapped && start != 0;
        done += if wrapped { 0 } else { MAX_BYTES };
    }
}

/// Copies `len` bytes. When only the source is in host memory, [`fetch`] makes fewer bus requests.
///
/// # Safety
/// Both ranges are valid and do not overlap. Until the whole group is done, nobody else writes `src`
/// or accesses `dst`.
#[inline(always)]
pub unsafe fn bytes(group: Group, dst: *mut u8, src: *const u8, len: usize) {
    // SAFETY: the caller keeps both ranges valid, apart and undisturbed; the lead only orders the accesses.
    unsafe { led(group, dst, src, len, Lead::Destination) }
}

/// Copies `len` bytes like [`bytes`], in requests that follow the source's 128-byte lines.
///
/// # Safety
/// As [`bytes`].
#[inline(always)]
pub unsafe fn fetch(group: Group, dst: *mut u8, src: *const u8, len: usize) {
    // SAFETY: the caller keeps both ranges valid, apart and undisturbed; the lead only orders the accesses.
    unsafe { led(group, dst, src, len, Lead::Source) }
}

/// Why [`strided`] or [`rows`] copied nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refused {
    /// The views' shapes differ.
    Shapes,
    /// The views hold more than 1 GiB; slice them.
    TooLarge,
}

/// Copies one view of up to eight axes to another of the same shape.
///
/// Inner axes that are contiguous on both sides move as wide words; put the host's fastest axis last.
/// The gaps between the source's elements may be read, but never used.
///
/// # Errors
/// See [`Refused`].
///
/// # Safety
/// No two elements of `dst` overlap each other or `src`. Until the whole group is done, nobody else
/// writes `src` or accesses `dst`.
#[inline(always)]
pub unsafe fn strided<T: Pod, const N: usize>(
    group: Group,
    dst: ViewMut<T, N>,
    src: View<T, N>,
) -> Result<(), Refused> {
    const { assert!(N <= 8, "a strided copy takes up to eight axes") };
    let (shape, from, to) = (src.shape(), src.strides(), dst.strides());
    unroll!(i < 8, {
        if i < N && shape[i] != dst.shape()[i] {
            return Err(Refused::Shapes);
        }
    });
    let bytes = src.len() * size_of::<T>();
    if bytes > MAX_BYTES {
        return Err(Refused::TooLarge);
    }
    if bytes == 0 {
        return Ok(());
    }
    let (mut run, mut merging) = (size_of::<T>(), true);
    let mut axes = Dimensions { rank: N as u32, axes: [Dimension::UNIT; N] };
    unroll!(i < 8, {
        if i < N {
            let k = N - 1 - i;
            merging &= shape[k] == 1 || (from[k] == run as isize && to[k] == run as isize);
            if merging {
                run *= shape[k];
            } else {
                axes.axes[i] = Dimension::new(shape[k] as u32, from[k], to[k]);
            }
        }
    });
    let lead = Lead::of(src.is_on_host(), dst.is_on_host());
    let (src, dst) = (src.as_ptr() as usize, dst.as_mut_ptr() as usize);
    let walk = Walk::new(src, dst, run, axes, Dimension::UNIT, Lookups::<0>::NONE, lead);
    // SAFETY: the walk covers exactly the views' elements, and the caller vouches for exclusive access.
    unsafe { walk.copy(group) };
    Ok(())
}

/// Copies row `numbers[i]` of `table` to row `i` of `dst`, with many rows in flight at once. It is the
/// library's own gather, so use it to bring rows of a host table into shared memory before you compute on them.
///
/// The numbers are `u32`, `i32` or `i64`, and are read often: keep them in device or shared memory. One that
/// the table does not have leaves its row of `dst` as it was.
///
/// # Errors
/// See [`Refused`].
///
/// # Safety
/// As [`strided`], with `table` and `numbers` as the source.
#[inline(always)]
pub unsafe fn rows<T: Pod, I: RowNumber>(
    group: Group,
    dst: ViewMut<T, 2>,
    table: View<T, 2>,
    numbers: View<I, 1>,
) -> Result<(), Refused> {
    let ([count, width], [rows, table_width], size) = (dst.shape(), table.shape(), size_of::<T>());
    if count != numbers.len() || width != table_width {
        return Err(Refused::Shapes);
    }
    if dst.len() * size > MAX_BYTES {
        return Err(Refused::TooLarge);
    }
    if dst.is_empty() || rows == 0 {
        return Ok(());
    }
    let (src, from, to) = (table.as_ptr() as usize, table.strides(), dst.strides());
    let (run, along_row) = match from[1] == size as isize && to[1] == size as isize {
        true => (width * size, Dimension::UNIT),
        false => (size, Dimension::new(width as u32, from[1], to[1])),
    };
    let picks = Picks {
        list: numbers.as_ptr() as usize,
        step: numbers.strides()[0],
        rows,
        kind: I::KIND,
        ..Picks::NONE
    };
    let outer = Dimension::new(count as u32, 0, to[0]);
    let lookup = Lookup {
        picks,
        axis: Dimension { src: from[0], dst: 0, ..outer },
        inner: along_row.extent,
        stack: None,
    };
    let (start, end) = repeated(repeated((src, src + size), width, from[1]), rows, from[0]);
    let walk = Walk::new(
        src,
        dst.as_mut_ptr() as usize,
        run,
        Dimensions { rank: 1, axes: [along_row] },
        outer,
        Lookups { count: 1, all: [lookup] },
        Lead::of(table.is_on_host(), dst.is_on_host()),
    )
    .reaching(EdgeWords::new(start, end));
    // SAFETY: the walk covers `dst` and rows that it checks against the table, and the caller keeps others away.
    unsafe { walk.copy(group) };
    Ok(())
}
