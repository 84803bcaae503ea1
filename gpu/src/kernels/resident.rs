//! A kernel that stays running and serves small copies, so that none of them pays for a launch.
//!
//! A request is one ring slot: destination, source, length, then up to [`INLINE`] bytes of data. An
//! address of 0 means that the data travels in the request or the reply itself, which saves a second trip
//! over the bus. Every warp polls its own copy of the request, because reads of one address take turns. A
//! request thus waits only a fraction of a trip to be seen, and the first warp to see it claims it.

use crate::arch::{self, WARP, shuffle_wide};
use crate::copy;
use crate::flag::{Deadline, Flag};
use crate::group::Group;
use crate::ring::Ring;

/// Words of a slot before the data.
pub const HEADER: usize = 3;
/// Data bytes in each word.
pub const WORD_BYTES: usize = 7;
/// The most bytes that travel inside a slot.
pub const INLINE: usize = (Ring::WORDS - HEADER) * WORD_BYTES;
/// Shared memory that the kernel needs.
pub const SHARED_BYTES: u32 = 16;
/// Polls between looks at the clock.
const POLLS_PER_LOOK: u32 = 64;
/// The request number that marks the kernel as leaving.
const CLOSED: u64 = u64::MAX;

/// The parameters of [`serve`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// From the host, with a slot for each warp. A request follows only the reply to the last.
    pub requests: Ring,
    /// To the host.
    pub replies: Ring,
    /// Becomes 1 once the kernel claims no more requests.
    pub closed: Flag,
    /// The number of the first request.
    pub first: u64,
    /// The kernel leaves after this many nanoseconds with no request.
    pub idle: u64,
    /// And after this many in any case.
    pub life: u64,
}

/// Carries out a request, of which each lane holds one word, and returns the lane's word of the reply.
#[inline(always)]
unsafe fn carry_out(bits: u64, lane: usize) -> u64 {
    let (dst, src, len) =
        (shuffle_wide(bits, 0) as usize, shuffle_wide(bits, 1) as usize, shuffle_wide(bits, 2) as usize);
    // Lanes without data get a start that is past any inline length.
    let start = if lane < HEADER { INLINE } else { (lane - HEADER) * WORD_BYTES };
    let mut reply = 0;
    // SAFETY: the host vouches for `len` bytes at each address that is not 0, and each has one lane.
    unsafe {
        if dst == 0 {
            let mut bytes = [0; WORD_BYTES];
            unroll!(i in [0 1 2 3 4 5 6], { if start + i < len { bytes[i] = arch::load_fresh_byte(src + start + i) } });
            unroll!(i in [0 1 2 3 4 5 6], { reply |= u64::from(bytes[i]) << (8 * i) });
        } else if src == 0 {
            unroll!(i in [0 1 2 3 4 5 6], {
                if start + i < len {
                    ((dst + start + i) as *mut u8).write((bits >> (8 * i)) as u8);
                }
            });
            arch::sync_warp();
            arch::fence_device();
        } else {
            arch::fence_system();
            copy::bytes(Group::warp(), dst as *mut u8, src as *const u8, len);
            arch::sync_warp();
            arch::fence_system();
        }
    }
    reply
}

/// Serves requests until it has been idle or alive for too long. One block of whole warps.
#[inline(always)]
pub unsafe fn serve(params: Params) {
    let (next, lane) = (arch::shared_memory() as usize, (arch::thread_index() % WARP) as usize);
    let (warp, warps) = (u64::from(arch::thread_index() / WARP), u64::from(arch::block_threads() / WARP));
    let life = Deadline::after(params.life);
    let (mut idle, mut seen, mut polls) = (Deadline::after(params.idle), params.first, 0u32);
    // SAFETY: `next` is the block's shared word, accessed only atomically; the host vouches for requests.
    unsafe {
        if arch::thread_index() == 0 {
            arch::store_relaxed(next, params.first);
        }
        arch::sync_block();
        loop {
            let number = shuffle_wide(arch::load_relaxed(next), 0);
            if number == CLOSED {
                return;
            }
            let bits = params.requests.peek(number * warps + warp, lane);
            if arch::warp_all(bits.is_some())
                && arch::warp_all(lane != 0 || arch::compare_swap(next, number, number + 1) == number)
            {
                let reply = carry_out(bits.unwrap_or(0), lane);
                if lane < Ring::WORDS {
                    params.replies.post(number, lane, reply);
                }
            }
            // Reading the clock is slow, so it is done rarely, and never before the first request is served.
            polls += 1;
            if lane == 0 && polls.is_multiple_of(POLLS_PER_LOOK) {
                if number != seen {
                    (idle, seen) = (Deadline::after(params.idle), number);
                }
                let current = arch::load_relaxed(next);
                if (life.passed() || idle.passed()) && arch::compare_swap(next, current, CLOSED) == current {
                    params.closed.raise(1);
                }
            }
            arch::pause();
        }
    }
}
