//! A contiguous copy that threads make together, at any scope.

use cuferry_gpu::{Group, View, ViewMut, copy, kernel};

/// Shares are whole cache lines, so that each is aligned as the first is.
const LINE: usize = 128;

/// The threads that make one call together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Scope {
    /// Each thread alone.
    Thread,
    /// Each warp.
    Warp,
    /// Each block.
    Block,
    /// The whole launch.
    Grid,
}

/// The parameters of [`copy_bytes`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// Where the bytes go.
    pub dst: ViewMut<u8, 1>,
    /// Where they come from.
    pub src: View<u8, 1>,
    /// Who copies together.
    pub scope: Scope,
}

kernel! {
    /// Copies as many bytes as both views have, in one call for each group: to [`copy::fetch`] if only the
    /// source is in host memory, and otherwise to [`copy::bytes`]. A block has at most 512 threads.
    ///
    /// # Safety
    /// The views are contiguous and apart.
    pub unsafe fn copy_bytes(params: Params) {
        let Params { dst, src, scope } = params;
        let group = match scope {
            Scope::Thread => Group::thread(),
            Scope::Warp => Group::warp(),
            Scope::Block => Group::block(),
            Scope::Grid => Group::grid(),
        };
        let share = group.part(src.len().min(dst.len()), LINE);
        let (start, len) = (share.start, share.len());
        // SAFETY: the share lies inside both views and has one group, whose threads all get here.
        unsafe {
            let (to, from) = (dst.as_mut_ptr().add(start), src.as_ptr().add(start));
            if src.is_on_host() && !dst.is_on_host() {
                copy::fetch(group, to, from, len);
            } else {
                copy::bytes(group, to, from, len);
            }
        }
    }
}
