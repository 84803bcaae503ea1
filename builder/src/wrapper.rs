//! The crate that is really compiled. It holds the kernels, and the settings that device code needs.

use crate::Result;
use crate::files::{self, failed};
use crate::source::{Form, LIBRARY, Source, quoted};
use std::env;
use std::path::{Path, PathBuf};

const RUST_CUDA: bool = cfg!(feature = "rust-cuda");

pub struct Wrapper {
    /// For everything that is generated, the wrapper's folder included.
    pub scratch: PathBuf,
    pub folder: PathBuf,
    /// The user's manifest, lock file and Cargo settings.
    pub inputs: Vec<PathBuf>,
    configs: Vec<PathBuf>,
}

impl Wrapper {
    pub fn write(source: &Source, features: &[String], name: &str, scratch: &Path) -> Result<Self> {
        let scratch = std::path::absolute(scratch).map_err(failed(scratch))?;
        let folder = scratch.join("wrapper");
        files::write(&folder.join("Cargo.toml"), &manifest(source, features, name))?;
        files::write(&folder.join("lib.rs"), &root(source))?;

        // The kernels get the versions of their dependencies that the program has. Cargo then trims its copy.
        let program = env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from);
        let starts = program.iter().chain([&source.path]).flat_map(|start| start.ancestors());
        let lock = starts.map(|folder| folder.join("Cargo.lock")).find(|lock| lock.is_file());
        if let Some(text) = lock.as_deref().map(files::read).transpose()?
            && files::read(&scratch.join("copied.lock")).as_ref() != Ok(&text)
        {
            files::write(&folder.join("Cargo.lock"), &text)?;
            files::write(&scratch.join("copied.lock"), &text)?;
        }

        let configs = hidden_configs(program, &folder);
        let manifest = Some(source.path.join("Cargo.toml")).filter(|manifest| manifest.is_file());
        let inputs = [manifest, lock].into_iter().flatten().chain(configs.clone()).collect();
        Ok(Self { scratch, folder, inputs, configs })
    }

    /// Cargo's arguments for one compute capability.
    pub fn arguments(&self, sm: u32) -> Vec<String> {
        let configs = self.configs.iter().map(|config| format!("--config={}", config.display()));
        configs.chain((sm >= 90).then(|| "--features=sm90".into())).collect()
    }
}

/// The user's Cargo settings, such as a patch table, that the wrapper does not see because the target folder
/// lies elsewhere. The nearest come last, and so win.
///
/// A dependency's build script is not told where the program is, but does know where Cargo was started.
fn hidden_configs(program: Option<PathBuf>, wrapper: &Path) -> Vec<PathBuf> {
    let starts: Vec<_> = env::var_os("PWD").map(PathBuf::from).into_iter().chain(program).collect();
    let has_config = |start: &&PathBuf| start.ancestors().any(|folder| config_in(folder).is_some());
    let start = starts.iter().find(has_config).map(|start| start.ancestors());
    let hidden = start.into_iter().flatten().filter(|folder| !wrapper.starts_with(folder));
    let mut configs: Vec<_> = hidden.filter_map(config_in).collect();
    configs.reverse();
    configs
}

/// A folder's settings, unless they are the user's own, which every Cargo reads.
fn config_in(folder: &Path) -> Option<PathBuf> {
    let settings = folder.join(".cargo");
    let is_home = env::var_os("CARGO_HOME").is_some_and(|home| settings == home);
    Some(settings.join("config.toml")).filter(|config| !is_home && config.is_file())
}

fn manifest(source: &Source, features: &[String], name: &str) -> String {
    let (mut dependencies, mut sm90) = (Vec::new(), Vec::new());
    let mut depend = |name: &str, keys: &str, mut features: Vec<String>, has: &dyn Fn(&str) -> bool| {
        features.extend((RUST_CUDA && has("rust-cuda")).then(|| "rust-cuda".into()));
        dependencies.push(format!("{name} = {{ {keys}, features = {features:?} }}"));
        sm90.extend(has("sm90").then(|| format!("{name}/sm90")));
    };
    if let Some(keys) = &source.library {
        depend(LIBRARY, keys, Vec::new(), &|_| true);
    }
    if let Form::Crate { package, features: declared } = &source.form {
        let keys = format!("package = {}, path = {}", quoted(package), quoted(&source.path));
        depend("kernels", &keys, features.to_vec(), &|feature| declared.iter().any(|known| known == feature));
    }
    // `cuda_std` accepts any later glam, but does not ask for the vectors that it needs of one.
    let glam = r#"glam = { version = ">=0.34", default-features = false, features = ["u32", "usize"] }"#;
    dependencies.extend(RUST_CUDA.then(|| glam.into()));
    // Rust-CUDA builds all wrappers of a program in one folder, and names the results after them.
    let owner = env::var("CARGO_PKG_NAME").unwrap_or_default();
    format!(
        r#"[package]
name = {package}
edition = "2024"

[lib]
path = "lib.rs"
crate-type = {crate_types}

[features]
sm90 = {sm90:?}

[dependencies]
{dependencies}

[profile.ptx]
inherits = "release"
lto = "fat"
codegen-units = 1
panic = "abort"

[workspace]
"#,
        package = quoted(format!("ptx-{owner}-{name}")),
        crate_types = if RUST_CUDA { r#"["cdylib", "rlib"]"# } else { r#"["staticlib"]"# },
        dependencies = dependencies.join("\n"),
    )
}

fn root(source: &Source) -> String {
    match &source.form {
        Form::Crate { .. } => "#![no_std]\nextern crate kernels;\n".into(),
        // The module finds its own submodules, and `cuferry::gpu`, by the same paths as on the host.
        Form::Module { folder, name } => format!(
            "#![no_std]
extern crate self as cuferry;
pub extern crate cuferry_gpu as gpu;
#[path = {folder:?}]
mod program {{
    pub mod {name};
}}
pub use program::{name};
"
        ),
    }
}
