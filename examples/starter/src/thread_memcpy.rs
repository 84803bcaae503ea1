//! A copy written with `memcpy`, to show why [`copy_bytes`](crate::copy_bytes) exists.

use cuferry_gpu::{Group, View, ViewMut, kernel};

/// The bytes of one `memcpy`.
pub const PIECE: usize = 1024;

/// The parameters of [`thread_memcpy`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// Where the bytes go.
    pub dst: ViewMut<u8, 1>,
    /// Where they come from.
    pub src: View<u8, 1>,
}

kernel! {
    /// Copies as many bytes as both views have. Each thread copies whole pieces by itself.
    ///
    /// # Safety
    /// The views are contiguous and apart.
    pub unsafe fn thread_memcpy(params: Params) {
        let Params { dst, src } = params;
        let len = src.len().min(dst.len());
        for start in Group::grid().share(len.div_ceil(PIECE)).map(|piece| piece * PIECE) {
            // SAFETY: the piece lies inside both views, and has one thread.
            unsafe {
                let (dst, src) = (dst.as_mut_ptr().add(start), src.as_ptr().add(start));
                dst.copy_from_nonoverlapping(src, PIECE.min(len - start));
            }
        }
    }
}
