//! One explicit time step of the heat equation: a seven-point stencil on strided views.

use cuferry_gpu::{Group, View, ViewMut, kernel};

/// The parameters of [`diffuse`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// A box of cells after the step.
    pub dst: ViewMut<f32, 3>,
    /// The same box before it, with one more layer of cells on every side. Missing cells count as 0.
    pub src: View<f32, 3>,
    /// The share of its heat that a cell gives each neighbour. Above 1/6 the scheme is unstable.
    pub rate: f32,
}

kernel! {
    /// Updates a box of cells, on any grid.
    ///
    /// # Safety
    /// The elements of `dst` overlap neither each other nor `src`.
    pub unsafe fn diffuse(params: Params) {
        let Params { dst, src, rate } = params;
        let ([_, height, width], keep) = (dst.shape(), 1.0 - 6.0 * rate);
        // SAFETY: nobody writes `src`.
        let at = |z, y, x| unsafe { src.get([z, y, x]) }.unwrap_or(0.0);
        for cell in Group::grid().share(dst.len()) {
            let (z, y, x) = (cell / width / height + 1, cell / width % height + 1, cell % width + 1);
            let around = (at(z - 1, y, x) + at(z + 1, y, x))
                + (at(z, y - 1, x) + at(z, y + 1, x))
                + (at(z, y, x - 1) + at(z, y, x + 1));
            // SAFETY: each cell of `dst` has one thread.
            unsafe { dst.set([z - 1, y - 1, x - 1], keep * at(z, y, x) + rate * around) };
        }
    }
}
