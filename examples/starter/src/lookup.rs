//! Rows of a table, read where they lie. The view's bounds check deals with bad row numbers.

use cuferry_gpu::{Group, View, ViewMut, arch, kernel};

/// What [`lookup`] writes for an element that the table does not have.
pub const MISSING: u32 = u32::MAX;

/// The parameters of [`lookup`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// A row for each of `rows`.
    pub dst: ViewMut<u32, 2>,
    /// The table.
    pub table: View<u32, 2>,
    /// Row numbers, which need not be in range.
    pub rows: View<u32, 1>,
}

kernel! {
    /// Block `b` copies row `rows[b]` of the table to row `b` of `dst`.
    ///
    /// # Safety
    /// The elements of `dst` overlap neither each other nor the other views.
    pub unsafe fn lookup(params: Params) {
        let (Params { dst, table, rows }, block) = (params, arch::block_index() as usize);
        // SAFETY: nobody writes `rows`.
        let Some(row) = (unsafe { rows.get([block]) }) else { return };
        for column in Group::block().share(dst.shape()[1]) {
            // SAFETY: nobody writes the table, and each element of `dst` has one thread.
            unsafe { dst.set([block, column], table.get([row as usize, column]).unwrap_or(MISSING)) };
        }
    }
}
