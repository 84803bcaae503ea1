//! Compiles CUDA kernels written in Rust to PTX, from one line of a build script:
//!
//! ```no_run
//! cuferry_build::kernels("src/kernels.rs");
//! ```
//!
//! The program then loads them with `ferry.load(&cuferry::include_ptx!())`. They are compiled again whenever
//! any of their sources changes, so the host code and the PTX always come from the same text.
//!
//! The compiler is the one that builds the program, with its NVPTX target, and needs the component `rust-src`.
//! With the feature `rust-cuda` it is Rust-CUDA.

mod checked_in;
mod files;
mod ptx;
#[cfg(feature = "rust-cuda")]
mod rust_cuda;
#[cfg(not(feature = "rust-cuda"))]
mod rustc;
mod source;
mod wrapper;

use ptx::Ptx;
#[cfg(feature = "rust-cuda")]
use rust_cuda as compiler;
#[cfg(not(feature = "rust-cuda"))]
use rustc as compiler;
use source::Source;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use wrapper::Wrapper;

/// An error is a message for the person who builds.
type Result<T> = std::result::Result<T, String>;

/// Compiles the kernels at `path`, and fails the build if that is not possible. See [`Kernels::new`].
pub fn kernels(path: impl AsRef<Path>) {
    Kernels::new(path).build();
}

/// Kernels to compile, with more choices than [`kernels`] has.
///
/// ```no_run
/// cuferry_build::Kernels::new("solver").feature("double").name("solver").build();
/// ```
#[derive(Clone, Debug)]
pub struct Kernels {
    path: PathBuf,
    features: Vec<String>,
    name: String,
}

impl Kernels {
    /// `path` is the file of one of the program's modules, which may use only `core` and `cuferry::gpu`; or
    /// the folder of a `no_std` library crate, which may have any dependencies.
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self { path: path.as_ref().into(), features: Vec::new(), name: "kernels".into() }
    }

    /// Turns on a feature of the kernel crate. Its features `sm90` and `rust-cuda`, if it has them, are
    /// turned on where they apply.
    #[must_use]
    pub fn feature(mut self, feature: &str) -> Self {
        self.features.push(feature.into());
        self
    }

    /// The name to give to `include_ptx!`, if a program has several sets of kernels.
    #[must_use]
    pub fn name(mut self, name: &str) -> Self {
        self.name = name.into();
        self
    }

    /// Compiles the kernels from a build script, and fails the build if that is not possible.
    pub fn build(&self) {
        self.embed(|out| {
            let (versions, inputs) = self.compile(&out.join(&self.name))?;
            for warning in versions.iter().flat_map(Ptx::warnings).collect::<BTreeSet<_>>() {
                println!("cargo::warning={warning}");
            }
            Ok((versions, inputs))
        });
    }

    /// Compiles nothing, and embeds the PTX that [`check_in`](Self::check_in) wrote to `folder`. It fails the
    /// build if the crate's code has changed since.
    pub fn use_checked_in(&self, folder: impl AsRef<Path>) {
        self.embed(|_| {
            let (folder, sources) = (folder.as_ref(), self.path.join("src"));
            Ok((checked_in::read(folder, &sources)?, [folder.into(), sources].into()))
        });
    }

    /// Compiles a kernel crate in the folder `scratch`, replaces the PTX in `folder`, and returns any warnings.
    /// A library can ship that PTX, so that its users need no compiler for it.
    ///
    /// # Errors
    /// A message that says what failed. The folder is then unchanged.
    pub fn check_in(&self, folder: &Path, scratch: &Path) -> Result<BTreeSet<String>> {
        let (versions, _) = self.compile(scratch)?;
        checked_in::write(folder, &self.path.join("src"), &versions)?;
        Ok(versions.iter().flat_map(Ptx::warnings).collect())
    }

    /// Every version of the PTX, oldest first, and the files that went into them.
    fn compile(&self, scratch: &Path) -> Result<(Vec<Ptx>, BTreeSet<PathBuf>)> {
        let source = Source::find(&self.path)?;
        let wrapper = Wrapper::write(&source, &self.features, &self.name, scratch)?;
        let mut versions = compiler::compile(&wrapper)?;
        versions.iter_mut().filter(|_| source.only_for_gpus).for_each(Ptx::mark_as_only_for_gpus);
        versions.iter().try_for_each(Ptx::check)?;
        let inputs = versions.iter().flat_map(|ptx| &ptx.inputs).chain(&wrapper.inputs);
        let inputs = inputs.filter(|input| !input.starts_with(&wrapper.scratch)).cloned().collect();
        Ok((versions, inputs))
    }

    /// Puts all versions into the one file that `include_ptx!` reads, and tells Cargo what they depend on.
    fn embed(&self, make: impl FnOnce(&Path) -> Result<(Vec<Ptx>, BTreeSet<PathBuf>)>) {
        // A kernel crate's own build script runs again when that crate is compiled for the device.
        if std::env::var("TARGET").is_ok_and(|target| target.starts_with("nvptx")) {
            return;
        }
        let embed = || {
            let out = PathBuf::from(std::env::var_os("OUT_DIR").ok_or("call this from a build script")?);
            let (versions, inputs) = make(&out)?;
            inputs.iter().for_each(|input| println!("cargo::rerun-if-changed={}", input.display()));
            let list: Vec<_> = versions.iter().map(|ptx| (ptx.sm, &ptx.text)).collect();
            files::write(&out.join(format!("{}.ptx.rs", self.name)), &format!("{list:?}"))
        };
        if let Err(message) = embed() {
            eprintln!("error: {message}");
            std::process::exit(1);
        }
    }
}
