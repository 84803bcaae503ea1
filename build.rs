//! Chooses the PTX that the library embeds: the checked-in files, or Rust-CUDA's build of the same source.

use std::{env, path::Path, path::PathBuf};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let gpu =
        PathBuf::from(env::var_os("DEP_CUFERRY_GPU_ROOT").expect("cuferry-gpu's build script sets this"));
    println!("cargo::rustc-env=CUFERRY_PTX={}", ptx_folder(&gpu).display());
}

#[cfg(not(feature = "rust-cuda"))]
fn ptx_folder(gpu: &Path) -> PathBuf {
    gpu.join("ptx")
}

/// `cuda_builder` needs a `cdylib`, and cuferry-gpu is a plain library, so this wraps it in one.
#[cfg(feature = "rust-cuda")]
fn ptx_folder(gpu: &Path) -> PathBuf {
    use cuda_builder::{CudaBuilder, NvvmOption};

    println!("cargo::rerun-if-changed={}", gpu.join("src").display());
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets this"));
    let wrapper = out.join("kernels");
    let manifest = format!(
        r#"[package]
name = "cuferry-kernels"
edition = "2024"

[lib]
path = "lib.rs"
crate-type = ["cdylib", "rlib"]

[features]
sm90 = ["cuferry-gpu/sm90"]
kernels = ["cuferry-gpu/kernels"]
lab = ["cuferry-gpu/lab"]

[dependencies]
cuferry-gpu = {{ path = {gpu:?}, features = ["rust-cuda"] }}

[workspace]
"#
    );
    std::fs::create_dir_all(&wrapper)
        .and_then(|()| std::fs::create_dir_all(out.join("lab")))
        .and_then(|()| std::fs::write(wrapper.join("Cargo.toml"), manifest))
        .and_then(|()| std::fs::write(wrapper.join("lib.rs"), "extern crate cuferry_gpu;\n"))
        .expect("OUT_DIR is writable");
    for (folder, sm, features) in
        [(".", 70, "kernels"), (".", 90, "kernels,sm90"), ("lab", 70, "lab"), ("lab", 90, "lab,sm90")]
    {
        // Parsed, because the crates.io release has no name for sm_90.
        let Ok(NvvmOption::Arch(arch)) = format!("-arch=compute_{sm}").parse() else {
            panic!("this cuda_builder does not know compute_{sm}; see \"Rust-CUDA\" in docs/kernels.md");
        };
        let builder = CudaBuilder::new(&wrapper).arch(arch).build_args(&["--features", features]);
        builder
            .copy_to(out.join(format!("{folder}/sm_{sm}.ptx")))
            .build()
            .expect("Rust-CUDA compiles the kernels");
    }
    out
}
