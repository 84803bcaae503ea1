//! The simplest kernel: one output for each input, wherever the two arrays lie.

use cuferry_gpu::{Group, View, ViewMut, kernel};

/// The parameters of [`scramble`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// The results. Those with no input are left alone.
    pub dst: ViewMut<u32, 1>,
    /// The inputs. Those with no place in `dst` are dropped.
    pub src: View<u32, 1>,
    /// How much arithmetic each element takes.
    pub rounds: u32,
}

/// `rounds` steps of Marsaglia's xorshift generator: work of any length, with an exact answer.
#[inline(always)]
pub fn scrambled(mut value: u32, rounds: u32) -> u32 {
    for _ in 0..rounds {
        value ^= value << 13;
        value ^= value >> 17;
        value ^= value << 5;
    }
    value
}

kernel! {
    /// Sets `dst[i]` to [`scrambled`]`(src[i], rounds)`, on any grid.
    ///
    /// # Safety
    /// The elements of `dst` overlap neither each other nor `src`.
    pub unsafe fn scramble(params: Params) {
        let Params { dst, src, rounds } = params;
        for i in Group::grid().share(src.len()) {
            // SAFETY: nobody writes `src`, and each element of `dst` has one thread.
            unsafe {
                if let Some(value) = src.get([i]) {
                    dst.set([i], scrambled(value, rounds));
                }
            }
        }
    }
}
