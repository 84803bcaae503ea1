//! Embeds the library's kernels and the benchmarks': the checked-in PTX, or Rust-CUDA's build of the same source.

use cuferry_build::Kernels;
use std::path::PathBuf;

fn main() {
    let gpu = PathBuf::from(
        std::env::var_os("DEP_CUFERRY_GPU_ROOT").expect("cuferry-gpu's build script sets this"),
    );
    // Dependents get this under the same name, for their own kernels.
    println!("cargo::metadata=gpu_root={}", gpu.display());
    let embed = |feature, folder| {
        let kernels = Kernels::new(&gpu).feature(feature).name(feature);
        if cfg!(feature = "rust-cuda") { kernels.build() } else { kernels.use_checked_in(gpu.join(folder)) }
    };
    embed("kernels", "ptx");
    if cfg!(feature = "harness") {
        embed("lab", "ptx/lab");
    }
}
