//! A kernel that knows nothing of cuferry.

use cuda_std::{GpuFloat, kernel, thread};

/// Sets `lengths[i]` to the distance of `points[i]` from the origin.
///
/// # Safety
/// `lengths` has an element for each point.
#[kernel]
#[allow(improper_ctypes_definitions)]
pub unsafe fn lengths(points: &[[f32; 2]], lengths: *mut f32) {
    let at = thread::index_1d() as usize;
    if let Some([x, y]) = points.get(at) {
        // SAFETY: the element is there, and is this thread's.
        unsafe { lengths.add(at).write((x * x + y * y).sqrt()) };
    }
}
