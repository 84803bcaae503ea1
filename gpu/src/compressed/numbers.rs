//! One thread's 32 numbers of a block, with their exponents apart from their other bits.

use crate::arch::{self, WARP, Word};

/// Numbers in a 16-byte word.
const PER_WORD: u32 = 8;

/// Four numbers share each pair of `u32`s, and have a byte of both. Numbers that the block lacks are zeros.
#[derive(Clone, Copy, Default)]
pub struct Numbers {
    pub exponents: [u32; 8],
    /// Each byte is a sign and a mantissa.
    pub rests: [u32; 8],
}

/// The same numbers as they lie in memory. The warp goes on until it needs them.
#[derive(Clone, Copy, Default)]
pub struct Loading([[u32; 4]; 4]);

/// This thread's number in its warp.
#[inline(always)]
pub fn lane() -> u32 {
    arch::thread_index() % WARP
}

/// The threads that have some of `len` numbers.
#[inline(always)]
pub const fn lanes(len: u32) -> u32 {
    len.div_ceil(32)
}

/// The address of this thread's word number `i`, and how many of the `len` numbers it has. Neighbours take
/// neighbouring words.
#[inline(always)]
fn word(at: usize, len: u32, i: usize) -> (usize, u32) {
    let first = PER_WORD * (i as u32 * lanes(len) + lane());
    (at + 2 * first as usize, if lane() < lanes(len) { len.saturating_sub(first).min(PER_WORD) } else { 0 })
}

impl Numbers {
    /// Takes four numbers apart, which come two to a `u32`.
    #[inline(always)]
    fn set(&mut self, four: usize, [a, b]: [u32; 2]) {
        self.exponents[four] = a >> 7 & 0x00FF_00FF | b << 1 & 0xFF00_FF00;
        self.rests[four] = a & 0x007F_007F | a >> 8 & 0x0080_0080 | b << 8 & 0x7F00_7F00 | b & 0x8000_8000;
    }

    #[inline(always)]
    fn get(&self, four: usize) -> [u32; 2] {
        let (exponents, rests) = (self.exponents[four], self.rests[four]);
        [
            exponents << 7 & 0x7F80_7F80 | rests & 0x007F_007F | rests << 8 & 0x8000_8000,
            exponents >> 1 & 0x7F80_7F80 | rests >> 8 & 0x007F_007F | rests & 0x8000_8000,
        ]
    }

    /// Takes the loaded words apart.
    #[inline(always)]
    pub fn of(Loading(words): Loading) -> Self {
        let mut numbers = Self::default();
        unroll!(four < 8, {
            numbers.set(four, [words[four / 2][four % 2 * 2], words[four / 2][four % 2 * 2 + 1]])
        });
        numbers
    }

    /// # Safety
    /// The warp may read `len` aligned numbers at `at`, at most a block.
    #[inline(always)]
    pub unsafe fn load(at: usize, len: u32) -> Loading {
        let mut words = [[0; 4]; 4];
        unroll!(i < 4, {
            let (at, count) = word(at, len, i);
            if count == PER_WORD && at.is_multiple_of(16) {
                // SAFETY: the word is aligned, and all its numbers are the caller's.
                words[i] = unsafe { arch::load_word(at, 0..16) }.quarters();
            } else if count > 0 {
                unroll!(n < 8, {
                    if (n as u32) < count {
                        // SAFETY: the number is one of the caller's.
                        words[i][n / 2] |=
                            u32::from(unsafe { (at as *const u16).add(n).read() }) << (n % 2 * 16);
                    }
                });
            }
        });
        Loading(words)
    }

    /// # Safety
    /// The warp may write `len` aligned numbers at `at`, at most a block.
    #[inline(always)]
    pub unsafe fn store(&self, at: usize, len: u32) {
        unroll!(i < 4, {
            let ((at, count), [a, b], [c, d]) = (word(at, len, i), self.get(2 * i), self.get(2 * i + 1));
            // SAFETY: only the caller's numbers are written, each by one thread, and a word only if it is aligned.
            unsafe {
                if count == PER_WORD && at.is_multiple_of(16) {
                    arch::store_word(at, Word::from_quarters([a, b, c, d]));
                } else if count > 0 {
                    unroll!(n < 8, {
                        let bits = [a, b, c, d][n / 2] >> (n % 2 * 16);
                        arch::store_if::<2>((n as u32) < count, at + 2 * n, bits.into());
                    });
                }
            }
        });
    }
}
