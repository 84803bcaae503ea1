//! Compiles with the program's own rustc, and its NVPTX target.

use crate::Result;
use crate::files;
use crate::ptx::Ptx;
use crate::wrapper::Wrapper;
use serde_json::Value;
use std::path::{Path, PathBuf};

/// Each compute capability, and the version of PTX that its instructions need.
const TARGETS: [(u32, u32); 2] = [(70, 70), (90, 86)];

pub fn compile(wrapper: &Wrapper) -> Result<Vec<Ptx>> {
    let sysroot = files::output(files::tool("rustc").args(["--print", "sysroot"]), "rustc does not run")?;
    if !Path::new(sysroot.trim()).join("lib/rustlib/src/rust/library/core").is_dir() {
        return Err(format!(
            "compiling kernels needs the source of `core`, which the toolchain in {} lacks. Install it with:\n\n    \
             rustup component add rust-src\n",
            sysroot.trim()
        ));
    }
    TARGETS.into_iter().map(|(sm, version)| compile_for(wrapper, sm, version)).collect()
}

fn compile_for(wrapper: &Wrapper, sm: u32, version: u32) -> Result<Ptx> {
    let flags = format!(
        "-Ctarget-cpu=sm_{sm} -Ctarget-feature=+ptx{version} -Zunstable-options -Cpanic=immediate-abort"
    );
    // rustc takes a comma in a path for the start of another output, so this one is relative.
    let (target, assembly) = (wrapper.scratch.join("target"), "../kernels.ptx");
    // Cargo knows nothing of that file. Without a change it would leave an earlier build's PTX there.
    let root = wrapper.folder.join("lib.rs");
    std::fs::write(&root, files::read(&root)?).map_err(files::failed(&root))?;
    let _ = std::fs::remove_file(wrapper.folder.join(assembly));
    let mut cargo = files::tool("cargo");
    cargo
        .current_dir(&wrapper.folder)
        .args(["rustc", "--quiet", "--profile=ptx", "--target=nvptx64-nvidia-cuda", "-Zbuild-std=core"])
        .arg("--message-format=json-render-diagnostics")
        .args(wrapper.arguments(sm))
        .args(["--", &format!("--emit=asm={assembly}")])
        // The target is unstable. The host's build has shown the kernels' warnings already.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", (flags + " -Awarnings").replace(' ', "\x1f"))
        // The outer Cargo has locked its own folders, and may be Clippy.
        .envs([("CARGO_TARGET_DIR", &target), ("CARGO_BUILD_BUILD_DIR", &target)])
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    let messages = files::output(&mut cargo, &format!("the kernels do not compile for sm_{sm}"))?;
    let library = last_artifact(&messages).ok_or("Cargo names no result")?;
    Ptx::new(&files::read(&wrapper.folder.join(assembly))?, files::sources_of(&library)?)
}

fn last_artifact(messages: &str) -> Option<PathBuf> {
    let file = |line| Some(serde_json::from_str::<Value>(line).ok()?["filenames"][0].as_str()?.into());
    messages.lines().rev().find_map(file)
}
