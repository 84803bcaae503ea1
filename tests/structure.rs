//! Imports go one way: down the layers, and never in a circle between files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// From the bottom up.
const LAYERS: [&str; 9] = ["base", "layout", "backend", "memory", "plan", "route", "exec", "api", "harness"];

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let found = paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    found.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// The paths that start with `crate::` or `super::` in a file's code, with one level of braces opened.
fn paths(file: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(file).unwrap();
    let code = text
        .lines()
        .take_while(|line| !line.starts_with("#[cfg(test)]") && !line.starts_with("#[cfg(all(test"));
    let code: String =
        code.filter(|line| !line.trim_start().starts_with("//")).flat_map(|line| [line, " "]).collect();
    let starts = code.match_indices("crate::").chain(code.match_indices("super::"));
    // A macro's `$crate::` is resolved where the macro is used.
    let starts = starts.filter(|&(start, _)| !code[..start].ends_with('$'));
    let expand = |(start, _): (usize, &str)| {
        let (path, rest) = code[start..]
            .split_at(code[start..].find(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).unwrap());
        let names = rest.strip_prefix('{').map_or("", |rest| rest.split('}').next().unwrap());
        names.split(',').map(|name| format!("{path}{}", name.trim())).collect::<Vec<_>>()
    };
    starts.flat_map(expand).collect()
}

/// The file that a path leads into, which is `root`'s own if it names no module.
fn resolve(root: &Path, file: &Path, path: &str) -> PathBuf {
    let (first, rest) = path.split_once("::").unwrap();
    let module = if file.ends_with("mod.rs") { file.parent().unwrap() } else { file };
    let mut folder = if first == "crate" { root } else { module.parent().unwrap() }.to_owned();
    for name in rest.split("::").filter(|name| !name.is_empty()) {
        if folder.join(name).with_extension("rs").exists() {
            return folder.join(name).with_extension("rs");
        }
        if !folder.join(name).is_dir() {
            break;
        }
        folder.push(name);
    }
    ["mod.rs", "lib.rs", "main.rs"]
        .map(|name| folder.join(name))
        .into_iter()
        .find(|file| file.exists())
        .unwrap()
}

/// What each file of the crate in `folder` imports.
fn imports(folder: &str) -> BTreeMap<PathBuf, Vec<PathBuf>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    let own = sources(&root).into_iter().filter(|file| !file.starts_with(root.join("cli")));
    let relative = |file: &Path| file.strip_prefix(&root).unwrap().to_owned();
    let of = |file: PathBuf| {
        let others =
            paths(&file).into_iter().map(|path| resolve(&root, &file, &path)).filter(|other| *other != file);
        (relative(&file), others.map(|other| relative(&other)).collect())
    };
    own.map(of).collect()
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    for folder in ["host", "host/cli", "gpu/src"] {
        let mut left = imports(folder);
        assert!(left.values().flatten().count() > 10, "{folder}");
        while let Some(leaf) =
            left.iter().find(|(_, others)| others.iter().all(|other| !left.contains_key(other)))
        {
            left.remove(&leaf.0.clone());
        }
        assert!(left.is_empty(), "these are in a circle, or import one: {:#?}", left.keys());
    }
}

#[test]
fn each_layer_imports_only_those_below_it() {
    let layer = |file: &Path| LAYERS.iter().position(|layer| file.starts_with(layer));
    for (file, others) in imports("host") {
        for other in others {
            let allowed = match (layer(&file), layer(&other)) {
                // The harness is a user of the library, and shares only its plumbing.
                _ if file.starts_with("harness") => {
                    ["harness", "base", "lib.rs"].iter().any(|place| other.starts_with(place))
                }
                (Some(own), Some(imported)) => imported <= own,
                _ => false,
            };
            assert!(allowed, "{} imports {}", file.display(), other.display());
        }
    }
}

#[test]
fn the_suite_has_no_test_that_its_runner_would_miss() {
    for file in sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/suite")) {
        assert!(
            !std::fs::read_to_string(&file).unwrap().contains("#[test]"),
            "{file:?}: use the macros in main.rs"
        );
    }
}
