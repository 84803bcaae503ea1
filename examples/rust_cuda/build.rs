//! Compiles the kernel as any Rust-CUDA program does. `cuferry_build::kernels("kernels")` would do as well.

fn main() {
    let ptx =
        std::path::Path::new(&std::env::var_os("OUT_DIR").expect("Cargo sets this")).join("kernels.ptx");
    cuda_builder::CudaBuilder::new("kernels").copy_to(ptx).build().expect("the kernel compiles");
}
