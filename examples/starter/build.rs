//! Embeds the PTX in `ptx/`, and fails if that is stale.
//!
//! In your own copy, call `cuferry_build::kernels(".")` instead, and delete that folder.

fn main() {
    cuferry_build::Kernels::new(".").use_checked_in("ptx");
}
