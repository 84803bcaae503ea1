//! The native half of cuferry's Python package. `cuferry/_native.pyi` has its types.

mod array;
mod compressed;
mod copies;
mod errors;
mod files;
mod import;
mod indexing;
mod process;
mod stacks;
mod view;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use super::array::{Array, Registration, allocate, register};
    #[pymodule_export]
    use super::compressed::Compressed;
    #[pymodule_export]
    use super::copies::{copy, copy_many, explain};
    #[pymodule_export]
    use super::files::read_safetensors;
    #[pymodule_export]
    use super::process::{after_fork, at_exit, has_driver, synchronize};
    #[pymodule_export]
    use super::view::View;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
