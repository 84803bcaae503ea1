//! cuferry's own kernels and their parameters. The host library is their only intended caller.
//!
//! Each is unsafe in the same way: every address in its parameters is valid for the device, and nobody
//! else writes what it reads, or accesses what it writes, while it runs.
#![allow(clippy::missing_safety_doc)]

pub mod batch;
pub mod lab;
pub mod resident;
pub mod strided;
pub mod tiles;

/// Exports the kernels as entry points, which only cuferry's own PTX should hold.
#[cfg(feature = "kernels")]
mod entries {
    use super::*;

    macro_rules! export {
        ($($name:ident($ty:ty) = $body:path;)*) => {$(
            crate::kernel! {
                /// See the function that this calls.
                pub unsafe fn $name(params: $ty) {
                    // SAFETY: the launcher makes the kernel's promise.
                    unsafe { $body(params) }
                }
            }
        )*};
    }

    export! {
        cuferry_plane(strided::Params<1>) = strided::words;
        cuferry_words(strided::Params<15>) = strided::words;
        cuferry_slots(strided::Params<15>) = strided::slots;
        cuferry_distinct(strided::Distinct) = strided::distinct;
        cuferry_tiles(tiles::Params) = tiles::tiles;
        cuferry_batch(batch::Params) = batch::batch;
        cuferry_resident(resident::Params) = resident::serve;
        cuferry_lab_copy(lab::CopyParams) = lab::copy;
        cuferry_lab_request(lab::RequestParams) = lab::request;
        cuferry_lab_sum(lab::SumParams) = lab::sum;
        cuferry_lab_stream(lab::SumParams) = lab::stream;
        cuferry_lab_hold(lab::HoldParams) = lab::hold;
    }
}
