//! Turns a thread's 32 exponents into codes of three bits and back. Each operation works on the four bytes of a `u32`.

use crate::arch::{self, WARP};

/// The lowest bit of each byte.
const LOW: u32 = 0x0101_0101;
/// The highest.
const HIGH: u32 = 0x8080_8080;
/// The code of an escape. Those below it are exponents of the window.
const ESCAPE: u32 = 7;
/// A window starts this many eighths below the mean exponent. On real weights, keys and values that makes 0.3% more
/// bytes than the best window does.
const BELOW_THE_MEAN: u32 = 23;

/// The sum of `value` over this thread and the warp's earlier ones. All 32 call.
#[inline(always)]
pub fn sum_so_far(mut value: u32) -> u32 {
    let lane = arch::thread_index() % WARP;
    unroll!(step in [1 2 4 8 16], {
        let earlier = arch::shuffle(value, lane.wrapping_sub(step as u32) % WARP);
        value += if lane >= step as u32 { earlier } else { 0 };
    });
    value
}

/// The highest bit of each byte that is at least `least`, which is from 1 to 128.
#[inline(always)]
fn at_least(bytes: u32, least: u32) -> u32 {
    (((bytes & !HIGH) + (128 - least) * LOW) | bytes) & HIGH
}

/// The first exponent of the window for a warp's `len` numbers. All 32 threads call.
#[inline(always)]
pub fn choose_window(exponents: &[u32; 8], len: u32) -> u32 {
    // Zeros would drag the mean far from all the other numbers, so they are not counted.
    let (mut sums, mut nonzero) = (0, 0);
    unroll!(i < 8, {
        sums += (exponents[i] & 0x00FF_00FF) + (exponents[i] >> 8 & 0x00FF_00FF);
        nonzero |= at_least(exponents[i], 1) >> i;
    });
    let both =
        arch::shuffle(sum_so_far(((sums & 0xFFFF) + (sums >> 16)) << 11 | nonzero.count_ones()), WARP - 1);
    let (sum, count) = (both >> 11, both & 0x7FF);
    if 2 * count <= len {
        0
    } else {
        ((8 * sum / count.max(1)).saturating_sub(BELOW_THE_MEAN) / 8).min(255 - ESCAPE)
    }
}

/// Three bits for each of 32 exponents. Bit `8 * byte + i` of each `u32` is for that byte of `exponents[i]`.
#[derive(Clone, Copy, Default)]
pub struct Codes(pub [u32; 3]);

impl Codes {
    #[inline(always)]
    pub fn of(exponents: &[u32; 8], window: u32) -> Self {
        let (first, mut bits) = (window * LOW, [0; 3]);
        unroll!(i < 8, {
            // Each byte's difference, with no borrow from its neighbour.
            let offsets = ((exponents[i] | HIGH) - (first & !HIGH)) ^ (exponents[i] ^ !first) & HIGH;
            let escapes = at_least(offsets, ESCAPE) >> 7;
            unroll!(bit in [0 1 2], { bits[bit] |= (offsets >> bit & LOW | escapes) << i });
        });
        Self(bits)
    }

    /// A bit for each exponent that is outside the window.
    #[inline(always)]
    pub fn escapes(self) -> u32 {
        self.0[0] & self.0[1] & self.0[2]
    }

    /// Calls `each` with the index and the bit position of the byte of each such exponent.
    #[inline(always)]
    pub fn for_each_escape(self, mut each: impl FnMut(usize, usize)) {
        unroll!(i < 8, {
            unroll!(byte < 4, {
                if self.escapes() >> (8 * byte + i) & 1 != 0 {
                    each(i, 8 * byte);
                }
            });
        });
    }

    /// The exponents, of which the escapes have yet to be filled in.
    #[inline(always)]
    pub fn in_window(self, window: u32) -> [u32; 8] {
        let ([a, b, c], mut exponents) = (self.0, [0; 8]);
        unroll!(i < 8, {
            exponents[i] =
                (a >> i & LOW | (b >> i & LOW) << 1 | (c >> i & LOW) << 2).wrapping_add(window * LOW);
        });
        exponents
    }
}
