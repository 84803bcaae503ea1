//! A kernel as CUDA's own guides write one: a number, a slice and a pointer.

use cuferry_gpu::{Group, kernel};

kernel! {
    /// Adds `a * x[i]` to `y[i]`, on any grid.
    ///
    /// # Safety
    /// `y` has as many elements as `x`, and lies apart from it.
    pub unsafe fn axpy(a: f32, x: &[f32], y: *mut f32) {
        for i in Group::grid().share(x.len()) {
            // SAFETY: `y` has the element, and each has one thread.
            unsafe { *y.add(i) += a * x[i] };
        }
    }
}
