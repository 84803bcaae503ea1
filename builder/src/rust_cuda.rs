//! Compiles with Rust-CUDA.

use crate::Result;
use crate::files;
use crate::ptx::Ptx;
use crate::wrapper::Wrapper;
use cuda_builder::{CudaBuilder, NvvmOption};

const NO_BACKEND: &str =
    "Rust-CUDA did not run. If it cannot find its compiler, add this to `[build-dependencies]`:

    cuda_builder = { version = \"0.3\", features = [\"rustc_codegen_nvvm\"] }
";

pub fn compile(wrapper: &Wrapper) -> Result<Vec<Ptx>> {
    // The newest comes first. Once it has compiled, a failure can only be CUDA 13's refusal of compute_70.
    let newest = compile_for(wrapper, 90)?;
    Ok(vec![compile_for(wrapper, 70).or_else(|_| compile_for(wrapper, 75))?, newest])
}

fn compile_for(wrapper: &Wrapper, sm: u32) -> Result<Ptx> {
    // Parsed, because the crates.io release has no name for sm_90.
    let Ok(NvvmOption::Arch(arch)) = format!("-arch=compute_{sm}").parse() else {
        return Err(format!(
            "this cuda_builder does not know compute_{sm}; patch in Rust-CUDA's current one"
        ));
    };
    let builder = CudaBuilder::new(&wrapper.folder).arch(arch).build_args(&wrapper.arguments(sm));
    let built = std::panic::catch_unwind(|| builder.build()).map_err(|_| NO_BACKEND)?;
    let path = built.map_err(|error| format!("the kernels do not compile for compute_{sm}: {error}"))?;
    Ptx::new(&files::read(&path)?, files::sources_of(&path)?)
}
