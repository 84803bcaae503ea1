//! Files and commands, with errors that name them.

use crate::Result;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

pub fn failed(path: &Path) -> impl Fn(io::Error) -> String {
    move |error| format!("{}: {error}", path.display())
}

pub fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).map_err(failed(path))
}

/// Leaves a file alone if it has this text already, so that Cargo sees no change.
pub fn write(path: &Path, text: &str) -> Result<()> {
    if read(path).is_ok_and(|old| old == text) {
        return Ok(());
    }
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(path, text))
        .map_err(failed(path))
}

/// The paths in a folder, in order.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).map_err(failed(folder))?;
    let mut paths =
        entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>().map_err(failed(folder))?;
    paths.sort();
    Ok(paths)
}

/// The `cargo` or `rustc` that builds the program, which Cargo names in a variable.
pub fn tool(name: &str) -> Command {
    Command::new(env::var_os(name.to_uppercase()).unwrap_or(name.into()))
}

/// What a command prints, if it succeeds. Its own messages go to the user.
pub fn output(command: &mut Command, failure: &str) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output().map_err(failed(command.get_program().as_ref()))?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into()).ok_or(failure.into())
}

/// The sources that Cargo lists beside an artifact, in the form of a Makefile's rule.
pub fn sources_of(artifact: &Path) -> Result<Vec<PathBuf>> {
    let rule = read(&artifact.with_extension("d"))?.replace("\\ ", "\0");
    Ok(rule.split_whitespace().skip(1).map(|path| path.replace('\0', " ").into()).collect())
}
