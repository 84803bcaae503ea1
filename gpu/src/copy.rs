//! Copies that a [`Group`] of threads makes together, between device, mapped host and shared memory.
//!
//! Any length and alignment moves in 16-byte words, with four loads in flight for each thread, and no
//! byte outside the two ranges is touched. Every thread of the group must make the same call. No barrier
//! is implied: synchronize the group before one thread reads what another wrote.

use crate::group::DEPTH;
use crate::group::Group;
use crate::index::{Dimension, Dimensions};
use crate::slot::{self, EdgeWords, Lead, Run, Slot};
use crate::view::{View, ViewMut};
use crate::walk::{MAX_BYTES, Walk};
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

#[inline(always)]
unsafe fn led(group: Group, dst: *mut u8, src: *const u8, len: usize, lead: Lead) {
    let lead = if group.size() < slot::LINE / 16 { Lead::Neither } else { lead };
    let mut done = 0;
    while done < len {
        let run = Run {
            src: src as usize + done,
            dst: dst as usize + done,
            len: (len - done).min(MAX_BYTES) as u32,
        };
        // SAFETY: the caller vouches for both ranges.
        unsafe { slots(group, run, lead, 0, run.columns(lead)) };
        done += MAX_BYTES;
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

/// Why [`strided`] copied nothing.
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
    let walk = Walk::new(src.as_ptr() as usize, dst.as_mut_ptr() as usize, run, axes, Dimension::UNIT, lead);
    // SAFETY: the walk covers exactly the views' elements, and the caller vouches for exclusive access.
    unsafe { walk.copy(group) };
    Ok(())
}
