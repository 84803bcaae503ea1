//! Kernels that benchmarks and tests launch as a user would launch their own.
//!
//! They have their own PTX, which only the harness loads. Its other kernels are `cuferry-starter`'s.

use crate::arch::{self, WARP, Word};
use crate::flag::{Deadline, Flag};
use crate::group::DEPTH;
use crate::group::Group;
use crate::reader::Reader;
use crate::view::{View, ViewMut};

/// No wait in these kernels is longer.
const PATIENCE: u64 = 5_000_000_000;

/// The parameters of [`plain_loop`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct LoopParams {
    /// Where the bytes go.
    pub dst: ViewMut<u8, 1>,
    /// As long, and apart from it.
    pub src: View<u8, 1>,
}

/// `dst[i] = src[i]` on bytes, over the grid.
#[inline(always)]
pub unsafe fn plain_loop(params: LoopParams) {
    for i in Group::grid().share(params.src.len()) {
        // SAFETY: the launcher provides the views, and each index has one thread.
        unsafe { params.dst.set([i], params.src.get([i]).unwrap_or(0)) };
    }
}

/// The parameters of [`sum`] and [`stream`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct SumParams {
    /// Contiguous. For `sum`, aligned whole 16-byte words, under 32 GiB.
    pub src: View<u8, 1>,
    /// Gets each block's wrapping sum of little-endian `u32`s; a last partial one is padded with zeros.
    pub sums: ViewMut<u32, 1>,
    /// The reader's chunk size. Shared memory is [`SUM_SHARED`] bytes, and the reader's after that.
    pub chunk: usize,
}

/// Shared memory for adding up a block's threads.
pub const SUM_SHARED: usize = 128;

#[inline(always)]
fn add_word(sum: u32, word: Word) -> u32 {
    let half = |bits: u64| (bits as u32).wrapping_add((bits >> 32) as u32);
    sum.wrapping_add(half(word.lo)).wrapping_add(half(word.hi))
}

#[inline(always)]
fn warp_sum(mut sum: u32) -> u32 {
    unroll!(i in [1 2 4 8 16], { sum = sum.wrapping_add(arch::shuffle(sum, (arch::thread_index() ^ i as u32) % WARP)) });
    sum
}

#[inline(always)]
unsafe fn publish(sum: u32, sums: ViewMut<u32, 1>) {
    let (thread, warps, sum) = (arch::thread_index(), arch::shared_memory().cast::<u32>(), warp_sum(sum));
    // SAFETY: each of at most 32 warps writes its own word of shared memory before the barrier, and
    // each block its own sum.
    unsafe {
        if thread.is_multiple_of(WARP) {
            warps.add((thread / WARP) as usize).write(sum);
        }
        arch::sync_block();
        if thread < WARP {
            let sum = warp_sum(if thread < arch::block_threads() / WARP {
                warps.add(thread as usize).read()
            } else {
                0
            });
            if thread == 0 {
                sums.set([arch::block_index() as usize], sum);
            }
        }
    }
}

/// Sums an array where it lies. Blocks are whole warps.
#[inline(always)]
pub unsafe fn sum(params: SumParams) {
    let (src, count, mut sum) = (params.src.as_ptr() as usize, (params.src.len() / 16) as u32, 0);
    for items in Group::grid().rounds(count) {
        let mut words = [Word::default(); DEPTH];
        unroll!(i < 4, {
            if items[i] < count {
                // SAFETY: the word is inside the view, which is aligned.
                words[i] = unsafe { arch::load_word(src + 16 * items[i] as usize, 0..16) }
            }
        });
        unroll!(i < 4, { sum = add_word(sum, words[i]) });
    }
    // SAFETY: the launcher vouches for the view and the shared memory.
    unsafe { publish(sum, params.sums) };
}

/// Sums an array through a [`Reader`] in each block. Blocks are whole warps.
#[inline(always)]
pub unsafe fn stream(params: SumParams) {
    let (block, mut sum) = (Group::block(), 0u32);
    let part = block.part(params.src.len(), 128);
    // SAFETY: the share lies inside the view; the launcher vouches for the shared memory; chunks are
    // aligned, and only their own bytes are read.
    unsafe {
        let (shared, by) = (arch::shared_memory().add(SUM_SHARED), Deadline::after(PATIENCE));
        let mut reader = Reader::new(params.src.as_ptr().add(part.start), part.len(), shared, params.chunk);
        loop {
            let Ok(chunk) = reader.next_chunk(by) else { panic!() };
            let Some(chunk) = chunk else { break };
            for word in block.share(chunk.len() / 16) {
                sum = add_word(sum, arch::load_word(chunk.as_ptr() as usize + 16 * word, 0..16));
            }
            for i in block.share(chunk.len() % 16) {
                sum = sum.wrapping_add(
                    u32::from(chunk.as_ptr().add((chunk.len() & !15) + i).read()) << (i % 4 * 8),
                );
            }
        }
        if reader.finish(by).is_err() {
            panic!()
        }
        publish(sum, params.sums);
    }
}

/// The parameters of [`hold`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct HoldParams {
    /// Ends the wait when it is not 0.
    pub release: Flag,
    /// The longest wait, in nanoseconds.
    pub nanos: u64,
}

/// Occupies its queue, and its blocks' places on the multiprocessors, until it is released or the time is up.
#[inline(always)]
pub unsafe fn hold(params: HoldParams) {
    if arch::thread_index() == 0 {
        let end = Deadline::after(params.nanos);
        // Looks at one flag cross the link one after another, so the more blocks there are, the less often each
        // looks. A short block of a large grid never does.
        let between_looks = 40_000 * u64::from(arch::grid_blocks() - 1);
        loop {
            let _ = Deadline::after(between_looks).wait(|| end.passed().then_some(()));
            if end.passed() || params.release.get() != 0 {
                break;
            }
            arch::pause();
        }
    }
    arch::sync_block();
}
