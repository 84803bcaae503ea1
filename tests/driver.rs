//! A driver that is present but cannot be used is an error, never a reason to run on the CPU.
#![cfg(target_os = "linux")]

use std::path::Path;
use std::process::Command;

/// Runs `cuferry info` with the driver that `install` puts at the path that it gets. Returns the error.
fn error_with(install: impl FnOnce(&Path)) -> String {
    let folder = tempfile::tempdir().unwrap();
    install(&folder.path().join("libcuda.so.1"));
    let run = |args: &[&str]| {
        Command::new(env!("CARGO_BIN_EXE_cuferry"))
            .args(args)
            .env("LD_LIBRARY_PATH", folder.path())
            .output()
            .unwrap()
    };
    let (refused, on_cpu) = (run(&["info"]), run(&["info", "--device", "cpu"]));
    assert!(
        refused.status.code() == Some(2) && refused.stdout.is_empty() && on_cpu.status.success(),
        "{refused:?}"
    );
    String::from_utf8(refused.stderr).unwrap()
}

/// Builds a driver of this version, all of whose other calls return `status`.
fn fake(version: i32, status: u32) -> impl FnOnce(&Path) {
    move |library| {
        let words =
            include_str!("../host/backend/cuda/driver.rs").split(|c: char| !c.is_alphanumeric() && c != '_');
        let is_call =
            |word: &&str| word.strip_prefix("cu").is_some_and(|rest| rest.starts_with(char::is_uppercase));
        let define = |call| match call {
            "cuDriverGetVersion" => {
                format!("#[no_mangle] extern \"C\" fn {call}(v: &mut i32) -> u32 {{ *v = {version}; 0 }}")
            }
            _ => format!("#[no_mangle] extern \"C\" fn {call}() -> u32 {{ {status} }}"),
        };
        let calls = std::collections::BTreeSet::from_iter(words.filter(is_call));
        let source = library.with_file_name("fake.rs");
        std::fs::write(&source, calls.into_iter().map(define).collect::<String>()).unwrap();
        assert!(
            Command::new("rustc")
                .args(["--crate-type=cdylib", "-o"])
                .args([library, &source])
                .status()
                .unwrap()
                .success()
        );
    }
}

#[test]
fn a_driver_that_fails_names_its_status() {
    let error = error_with(fake(13_000, 803));
    assert!(error.contains("cuInit returned 803") && error.contains("--device cpu"), "{error}");
}

#[test]
fn a_driver_that_is_too_old_names_both_versions() {
    let error = error_with(fake(10_020, 0));
    assert!(error.contains("CUDA 10.2") && error.contains("11.0"), "{error}");
}

#[test]
fn a_damaged_library_is_not_an_absent_one() {
    let error = error_with(|library| std::fs::write(library, "not a library").unwrap());
    assert!(error.contains("/libcuda.so.1"), "{error}");
}
