//! Arithmetic on 16-bit floats, with a thread for each pixel of a two-dimensional grid.

use cuferry_gpu::prelude::*;

kernel! {
    /// Sets each pixel of `shown` to `sqrt(1 - exp(-exposure * light))`. The grid's x runs along the rows.
    ///
    /// # Safety
    /// The elements of `shown` overlap neither each other nor `light`, and the grid has no depth.
    pub unsafe fn tone_map(shown: ViewMut<bf16, 2>, light: View<f16, 2>, exposure: f16) {
        let [x, y, _] = arch::position();
        // SAFETY: nobody writes `light`, and each pixel has one thread.
        unsafe {
            if let Some(light) = light.get([y, x]) {
                let absorbed = -(-exposure.widen() * light.widen()).exp_m1();
                shown.set([y, x], bf16::narrow(absorbed.sqrt()));
            }
        }
    }
}
