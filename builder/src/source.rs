//! Finds out what a path to some kernels is: a module of the program, or a crate.

use crate::Result;
use crate::files::{self, failed};
use serde_json::Value;
use std::path::{Path, PathBuf};

pub const LIBRARY: &str = "cuferry-gpu";

pub struct Source {
    pub path: PathBuf,
    pub form: Form,
    /// The keys of a Cargo dependency on the very `cuferry-gpu` that the kernels use, if they use it.
    pub library: Option<String>,
    /// The kernels use `cuda_std` themselves, so the host cannot run them.
    pub only_for_gpus: bool,
}

pub enum Form {
    /// `mod name;`, as declared by a file in `folder`.
    Module {
        folder: PathBuf,
        name: String,
    },
    Crate {
        package: String,
        features: Vec<String>,
    },
}

/// A string in TOML, whose escapes include JSON's.
pub fn quoted(text: impl AsRef<Path>) -> String {
    Value::from(text.as_ref().to_string_lossy()).to_string()
}

impl Source {
    pub fn find(path: &Path) -> Result<Self> {
        let path = path.canonicalize().map_err(failed(path))?;
        if path.is_dir() { Self::of_crate(path) } else { Self::of_module(path) }
    }

    fn of_module(path: PathBuf) -> Result<Self> {
        // Both crates' build scripts tell their dependents this.
        let library = std::env::var_os("DEP_CUFERRY_GPU_ROOT")
            .ok_or("kernels in a module need `cuferry` or `cuferry-gpu` among the package's dependencies")?;
        let module = path.parent().filter(|_| path.ends_with("mod.rs")).unwrap_or(&path);
        let (folder, name) = module.parent().zip(module.file_stem()).ok_or("the module has no name")?;
        let form = Form::Module { folder: folder.into(), name: name.to_string_lossy().into() };
        Ok(Self { path, form, library: Some(format!("path = {}", quoted(library))), only_for_gpus: false })
    }

    fn of_crate(path: PathBuf) -> Result<Self> {
        let manifest = path.join("Cargo.toml");
        let not_a_crate = format!("{} is not the folder of a crate", path.display());
        let mut cargo = files::tool("cargo");
        cargo.args(["metadata", "--no-deps", "--format-version=1", "--manifest-path"]).arg(&manifest);
        let metadata: Value = serde_json::from_str(&files::output(&mut cargo, &not_a_crate)?)
            .map_err(|error| error.to_string())?;
        let package = item(&metadata["packages"], "manifest_path", &manifest).ok_or(not_a_crate)?;
        let features = package["features"].as_object().into_iter().flat_map(|all| all.keys().cloned());
        Ok(Self {
            library: item(&package["dependencies"], "name", LIBRARY.as_ref()).map(dependency_keys),
            only_for_gpus: item(&package["dependencies"], "name", "cuda_std".as_ref())
                .is_some_and(|found| found["target"].is_null()),
            form: Form::Crate {
                package: package["name"].as_str().unwrap_or_default().into(),
                features: features.collect(),
            },
            path,
        })
    }
}

/// The item of a list whose `key` is `value`.
fn item<'a>(list: &'a Value, key: &str, value: &Path) -> Option<&'a Value> {
    list.as_array()?.iter().find(|item| item[key].as_str().map(Path::new) == Some(value))
}

/// A dependency from `cargo metadata`, as a manifest would name it.
fn dependency_keys(dependency: &Value) -> String {
    let git = dependency["source"].as_str().and_then(|source| source.strip_prefix("git+"));
    match (dependency["path"].as_str(), git) {
        (Some(path), _) => format!("path = {}", quoted(path)),
        (None, Some(url)) => {
            match url.split_once('?').and_then(|(url, pin)| Some((url, pin.split_once('=')?))) {
                Some((url, (key, value))) => format!("git = {}, {key} = {}", quoted(url), quoted(value)),
                None => format!("git = {}", quoted(url)),
            }
        }
        (None, None) => format!("version = {}", dependency["req"]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_dependency_is_named_again_as_its_manifest_named_it() {
        for (dependency, keys) in [
            (json!({"path": "/a \"b\""}), r#"path = "/a \"b\"""#),
            (json!({"source": "git+file:///repo"}), r#"git = "file:///repo""#),
            (json!({"source": "git+file:///repo?tag=v1"}), r#"git = "file:///repo", tag = "v1""#),
            (json!({"source": "registry+file:///index", "req": "^0.1"}), r#"version = "^0.1""#),
        ] {
            assert_eq!(dependency_keys(&dependency), keys);
        }
    }
}
