//! A copy between two strided views, from inside a kernel.

use cuferry_gpu::{Group, View, ViewMut, copy, kernel};

/// The parameters of [`copy_strided`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// Where the elements go.
    pub dst: ViewMut<u32, 3>,
    /// Where they come from.
    pub src: View<u32, 3>,
    /// Its first element becomes 1 if the copy was made, and 0 if [`copy::strided`] refused it.
    pub done: ViewMut<u32, 1>,
}

kernel! {
    /// Copies one view to another with the whole grid. A block has at most 512 threads.
    ///
    /// # Safety
    /// The views are apart, and the elements of `dst` do not overlap each other.
    pub unsafe fn copy_strided(params: Params) {
        let (Params { dst, src, done }, grid) = (params, Group::grid());
        // SAFETY: the launcher keeps the views apart, and every thread makes this call.
        let outcome = unsafe { copy::strided(grid, dst, src) };
        if grid.rank() == 0 {
            // SAFETY: no other thread uses `done`.
            unsafe { done.set([0], outcome.is_ok().into()) };
        }
    }
}
