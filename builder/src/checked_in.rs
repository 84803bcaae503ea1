//! PTX that is kept in files. Each starts with a checksum of the code that it was compiled from.

use crate::Result;
use crate::files::{self, failed};
use crate::ptx::Ptx;
use std::fs;
use std::path::{Path, PathBuf};

/// Adds the Rust code in a folder. Comments, indentation and line ends do not count.
fn add_code(folder: &Path, checksum: &mut crc32fast::Hasher) -> Result<()> {
    for path in files::list(folder)? {
        if path.is_dir() {
            add_code(&path, checksum)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = files::read(&path)?;
            let code = text.lines().map(str::trim).filter(|line| !line.starts_with("//"));
            code.for_each(|line| checksum.update(line.as_bytes()));
        }
    }
    Ok(())
}

fn header(sources: &Path) -> Result<String> {
    let mut checksum = crc32fast::Hasher::new();
    add_code(sources, &mut checksum)?;
    Ok(format!("// Compiled from code with the checksum {:08x}.", checksum.finalize()))
}

fn ptx_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_ptx = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "ptx");
    Ok(files::list(folder)?.into_iter().filter(is_ptx).collect())
}

/// Replaces every PTX file in `folder`. None changes until all the new ones are on the disk.
pub fn write(folder: &Path, sources: &Path, versions: &[Ptx]) -> Result<()> {
    let header = header(sources)?;
    let paths: Vec<_> = versions.iter().map(|ptx| folder.join(format!("sm_{}.ptx", ptx.sm))).collect();
    for (path, ptx) in paths.iter().zip(versions) {
        files::write(&path.with_extension("new"), &format!("{header}\n{}", ptx.text))?;
    }
    for old in ptx_files(folder)?.iter().filter(|old| !paths.contains(old)) {
        fs::remove_file(old).map_err(failed(old))?;
    }
    paths.iter().try_for_each(|path| fs::rename(path.with_extension("new"), path).map_err(failed(path)))
}

/// The PTX in `folder`, if all of it was compiled from the code that is in `sources` now.
pub fn read(folder: &Path, sources: &Path) -> Result<Vec<Ptx>> {
    let (header, paths) = (header(sources)?, ptx_files(folder)?);
    let current = |path: &PathBuf| match files::read(path)?.strip_prefix(&header) {
        Some(text) => Ptx::new(text, Vec::new()),
        None => Err(format!(
            "{} is stale: the code in {} has changed. Run cuferry's `scripts/build-ptx`, or compile the \
             kernels at each build with `cuferry_build::kernels`",
            path.display(),
            sources.display()
        )),
    };
    if paths.is_empty() {
        return Err(format!("{} holds no PTX", folder.display()));
    }
    paths.iter().map(current).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_replaced_together_and_go_stale_with_their_code() {
        let root = tempfile::tempdir().unwrap();
        let (folder, sources) = (root.path().join("ptx"), root.path().join("src"));
        let edit = |code| files::write(&sources.join("deep/kernel.rs"), code).unwrap();
        let versions = |sms: [u32; 2]| sms.map(|sm| Ptx::new(&format!(".target sm_{sm}"), vec![]).unwrap());
        let found = || read(&folder, &sources).map(|all| Vec::from_iter(all.iter().map(|ptx| ptx.sm)));
        edit("struct Params {\n    a: u32,\n    b: f32,\n}\n");
        write(&folder, &sources, &versions([70, 90])).unwrap();
        edit("/// Saved on Windows.\r\nstruct Params {\r\n\ta: u32,\r\n\tb: f32,\r\n}\r\n");
        assert_eq!(found(), Ok(vec![70, 90]));
        edit("struct Params {\n    b: f32,\n    a: u32,\n}\n");
        assert!(found().unwrap_err().contains("sm_70.ptx is stale"));
        write(&folder, &sources, &versions([75, 90])).unwrap();
        assert_eq!((found(), files::list(&folder).unwrap().len()), (Ok(vec![75, 90]), 2));
    }
}
