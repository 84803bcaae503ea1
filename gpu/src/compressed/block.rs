//! A block's slot, and how a warp fills and reads it through its *room* in shared memory.
//!
//! | Bytes, for each thread that has numbers | A coded block | A raw one |
//! |---|---|---|
//! | 32 | Signs and mantissas | The same |
//! | 12 | Codes | The first exponents |
//! | 2 in all | The header: the window, and the sectors in use | [`RAW`], and the sectors |
//! | Up to 20 | The escapes | After two idle bytes, the other exponents |
//!
//! A slot of zeros holds zeros.

use super::exponents::{Codes, choose_window, sum_so_far};
use super::numbers::{Numbers, lane, lanes};
use crate::arch::{self, SharedBase, WARP, Word};

/// The most numbers in a block.
pub const BLOCK: usize = 1024;
/// The bytes of a whole block's slot, and of a warp's room.
pub const ROOM: usize = slot_bytes(BLOCK);

/// The unit in which the device reads the host.
const SECTOR: u32 = 32;
/// The most bytes in one of its requests. Slots start on such lines.
const LINE: usize = 128;
/// In place of a window, marks a raw block.
const RAW: u32 = 255;

const fn slot_bytes(len: usize) -> usize {
    if len == 0 { 0 } else { (64 * len.div_ceil(32) + 4).next_multiple_of(LINE) }
}

/// The bytes of all the slots of a row of `width` numbers.
pub const fn row_pitch(width: usize) -> usize {
    width / BLOCK * ROOM + slot_bytes(width % BLOCK)
}

/// The start of a slot, on its way to the room.
#[derive(Clone, Copy, Default)]
pub struct Fetched([Word; 3]);

/// A slot, and how many numbers it holds. The unsafe methods are for all 32 threads of a warp together.
#[derive(Clone, Copy, Default)]
pub struct Block {
    slot: usize,
    len: u32,
}

impl Block {
    /// Block `number` of the row whose first slot is at `slots`.
    #[inline(always)]
    pub fn of_row(slots: usize, width: u32, number: u32) -> Self {
        Self { slot: slots + number as usize * ROOM, len: (width - number * BLOCK as u32).min(BLOCK as u32) }
    }

    #[inline(always)]
    pub(crate) fn len(self) -> u32 {
        self.len
    }

    #[inline(always)]
    fn header_at(self) -> u32 {
        44 * lanes(self.len)
    }

    /// The bytes that are fetched before the header is known. They hold up to 6% escapes.
    #[inline(always)]
    fn usual_bytes(self) -> u32 {
        (46 * lanes(self.len)).next_multiple_of(SECTOR)
    }

    #[inline(always)]
    fn bytes_by(self, header: u32) -> u32 {
        ((header >> 8) * SECTOR).min(slot_bytes(self.len as usize) as u32).max(self.usual_bytes())
    }

    /// The bytes that cross the link when it is read.
    ///
    /// # Safety
    /// The slot is readable here, and nobody is writing it.
    pub unsafe fn used_bytes(self) -> usize {
        // SAFETY: the header is in the caller's slot, and aligned.
        self.bytes_by(unsafe { ((self.slot + self.header_at() as usize) as *const u16).read() }.into())
            as usize
    }

    /// Where this thread's word number `i` of signs and mantissas is.
    #[inline(always)]
    fn rests_at(self, i: usize) -> usize {
        16 * (i * lanes(self.len) as usize + lane() as usize)
    }

    /// Where its `u32` number `i` of codes or raw exponents is.
    #[inline(always)]
    fn plane_at(self, i: usize) -> u32 {
        4 * ((8 + i as u32) * lanes(self.len) + lane()) + if i < 3 { 0 } else { 4 }
    }

    /// Calls `each` with the number and the offset of this thread's words among `N` that lie in `bytes`.
    #[inline(always)]
    fn words<const N: usize>(bytes: core::ops::Range<u32>, mut each: impl FnMut(usize, usize)) {
        unroll!(i < 8, {
            let offset = bytes.start / LINE as u32 * LINE as u32 + 16 * (i as u32 * WARP + lane());
            if i < N && bytes.start <= offset && offset < bytes.end {
                each(i, offset as usize);
            }
        });
    }

    /// Asks for the slot's usual bytes. The warp goes on until it needs them.
    ///
    /// # Safety
    /// The slot is readable, and nobody is writing it.
    #[inline(always)]
    pub(crate) unsafe fn fetch(self) -> Fetched {
        let mut fetched = Fetched::default();
        // SAFETY: each word is in the slot, and aligned.
        unsafe {
            Self::words::<3>(
                0..self.usual_bytes(),
                #[inline(always)]
                |i, at| fetched.0[i] = arch::load_word(self.slot + at, 0..16),
            );
        }
        fetched
    }

    /// Puts those in the room.
    ///
    /// # Safety
    /// The room is this warp's.
    #[inline(always)]
    pub(crate) unsafe fn stash(self, fetched: Fetched, room: usize) {
        arch::sync_warp();
        // SAFETY: each word is in the room and has one thread, and the barrier has ended the last block's reads.
        unsafe {
            Self::words::<3>(
                0..self.usual_bytes(),
                #[inline(always)]
                |i, at| arch::store_word(room + at, fetched.0[i]),
            );
        }
        arch::sync_warp();
    }

    /// Fetches any more that the block uses, and decodes it.
    ///
    /// # Safety
    /// As [`fetch`](Self::fetch), and the block is stashed in `room`.
    #[inline(always)]
    pub(crate) unsafe fn expand(self, room: usize) -> Numbers {
        let (shared, has_numbers, mut numbers) =
            (SharedBase::new(room), lane() < lanes(self.len), Numbers::default());
        // SAFETY: whatever the slot holds, every offset is within it and the room, and aligned.
        unsafe {
            let header = shared.load::<2>(self.header_at()) as u32;
            let (window, more) = (header & 0xFF, self.usual_bytes()..self.bytes_by(header));
            if more.start < more.end {
                let mut words = [Word::default(); 2];
                Self::words::<2>(
                    more.clone(),
                    #[inline(always)]
                    |i, at| words[i] = arch::load_word(self.slot + at, 0..16),
                );
                Self::words::<2>(
                    more,
                    #[inline(always)]
                    |i, at| arch::store_word(room + at, words[i]),
                );
                arch::sync_warp();
            }
            if has_numbers {
                unroll!(i in [0 1], {
                    let four = arch::load_word(room + self.rests_at(i), 0..16).quarters();
                    unroll!(n < 4, { numbers.rests[4 * i + n] = four[n] });
                });
                unroll!(i < 8, {
                    if i < 3 || window == RAW {
                        numbers.exponents[i] = shared.load::<4>(self.plane_at(i)) as u32;
                    }
                });
            }
            if window != RAW {
                let codes = Codes([numbers.exponents[0], numbers.exponents[1], numbers.exponents[2]]);
                let own = codes.escapes().count_ones();
                let mut at = (self.header_at() + 2 + sum_so_far(own) - own).min(ROOM as u32 - 32);
                numbers.exponents = codes.in_window(window);
                codes.for_each_escape(
                    #[inline(always)]
                    |i, shift| {
                        numbers.exponents[i] =
                            numbers.exponents[i] & !(0xFF << shift) | (shared.load::<1>(at) as u32) << shift;
                        at += 1;
                    },
                );
            }
        }
        numbers
    }

    /// Codes the numbers, and writes the start of the slot.
    ///
    /// # Safety
    /// Only this warp uses the slot and the room.
    #[inline(always)]
    pub(crate) unsafe fn compress(self, Numbers { exponents, rests }: Numbers, room: usize) {
        let (has_numbers, window) = (lane() < lanes(self.len), choose_window(&exponents, self.len));
        let codes = if has_numbers { Codes::of(&exponents, window) } else { Codes::default() };
        let (own, raw_bytes) = (codes.escapes().count_ones(), 20 * lanes(self.len) + 2);
        let so_far = sum_so_far(own);
        let more_bytes = arch::shuffle(so_far, WARP - 1).min(raw_bytes);
        let is_raw = more_bytes == raw_bytes;
        let header =
            (if is_raw { RAW } else { window }) | (self.header_at() + 2 + more_bytes).div_ceil(SECTOR) << 8;
        // SAFETY: every offset is within the slot and the room, is aligned, and has one thread. Barriers part the
        // room's writers from its readers.
        unsafe {
            arch::store_if::<2>(lane() == 0, room + self.header_at() as usize, header.into());
            if has_numbers {
                unroll!(i in [0 1], {
                    let word = Word::from_quarters([rests[4 * i], rests[4 * i + 1], rests[4 * i + 2], rests[4 * i + 3]]);
                    arch::store_word(room + self.rests_at(i), word);
                });
                unroll!(i < 8, {
                    let plane = if i < 3 && !is_raw { codes.0[i % 3] } else { exponents[i] };
                    arch::store_if::<4>(i < 3 || is_raw, room + self.plane_at(i) as usize, plane.into());
                });
            }
            if !is_raw {
                let mut at = room + (self.header_at() + 2 + so_far - own) as usize;
                codes.for_each_escape(
                    #[inline(always)]
                    |i, shift| {
                        (at as *mut u8).write((exponents[i] >> shift) as u8);
                        at += 1;
                    },
                );
            }
            arch::sync_warp();
            // The host would have to read a cache line that is written in part.
            let bytes = 0..self.bytes_by(header).next_multiple_of(64);
            Self::words::<5>(
                bytes,
                #[inline(always)]
                |_, at| arch::store_word(self.slot + at, arch::load_word(room + at, 0..16)),
            );
            arch::sync_warp();
        }
    }
}
