//! cuferry's own kernels and their parameters. The host library is their only intended caller.
//!
//! Each is unsafe in the same way: every address in its parameters is valid for the device, and nobody
//! else writes what it reads, or accesses what it writes, while it runs.
#![allow(clippy::missing_safety_doc)]

pub mod batch;
pub mod compressed;
pub mod elements;
pub mod few;
pub mod lab;
pub mod resident;
pub mod scatter;
pub mod short_rows;
pub mod sort;
pub mod strided;
pub mod tiles;

/// Exports kernels as entry points. Each feature makes one module of PTX.
macro_rules! export {
    ($feature:literal: $($name:ident($ty:ty) = $body:path;)*) => {$(
        #[cfg(feature = $feature)]
        crate::kernel! {
            /// See the function that this calls.
            pub unsafe fn $name(params: $ty) {
                // SAFETY: whoever launches the entry point meets the needs of the function behind it.
                unsafe { $body(params) }
            }
        }
    )*};
}

export! {
    "kernels":
    cuferry_plane(strided::PlaneParams) = strided::words;
    cuferry_words(strided::FullParams) = strided::words;
    cuferry_slots(strided::FullParams) = strided::slots;
    cuferry_short_rows(short_rows::Params) = short_rows::short_rows;
    cuferry_elements(elements::Params) = elements::elements;
    cuferry_expand(compressed::Params) = compressed::expand;
    cuferry_compress(compressed::Params) = compressed::compress;
    cuferry_count(sort::Params) = sort::count;
    cuferry_place(sort::Params) = sort::place;
    cuferry_distinct(scatter::Params) = scatter::distinct;
    cuferry_apart(scatter::Params) = scatter::apart;
    cuferry_tiles(tiles::Params) = tiles::tiles;
    cuferry_batch(batch::Params) = batch::batch;
    cuferry_few(few::Params) = few::few;
    cuferry_resident(resident::Params) = resident::serve;
}

export! {
    "lab":
    cuferry_lab_loop(lab::LoopParams) = lab::plain_loop;
    cuferry_lab_sum(lab::SumParams) = lab::sum;
    cuferry_lab_stream(lab::SumParams) = lab::stream;
    cuferry_lab_hold(lab::HoldParams) = lab::hold;
}
