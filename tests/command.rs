//! The command, as a user runs it.

use serde_json::Value;
use std::path::Path;
use std::process::Command;

const CASES: &str = r#"[[case]]
name = "plane"
elem = 8
shape = [4, 4]
src = { memory = "device", offset = 8, strides = [128, 32] }
dst = { memory = "pinned" }
"#;

struct Ran {
    status: i32,
    out: String,
    err: String,
}

fn ran(command: &mut Command, folder: &Path) -> Ran {
    let output = command.current_dir(folder).env("CUFERRY_CACHE_DIR", folder).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { status: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

fn cuferry(folder: &Path, args: &str) -> Ran {
    ran(Command::new(env!("CARGO_BIN_EXE_cuferry")).args(args.split_whitespace()), folder)
}

fn with_file(contents: impl AsRef<[u8]>, args: &str) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("cases.toml"), contents).unwrap();
    cuferry(folder.path(), args)
}

fn checked(contents: impl AsRef<[u8]>) -> Ran {
    with_file(contents, "check --device cpu --cases cases.toml --json")
}

fn json(ran: &Ran) -> Value {
    serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{}", ran.err))
}

#[test]
fn bench_times_and_checks_every_route_and_labels_the_cpu() {
    let ran = with_file(CASES, "bench --device cpu --cases cases.toml --json --millis 1");
    let (report, status) = (json(&ran), ran.status);
    assert_eq!((status, &report["device"], &report["version"]), (0, &"CPU back end".into(), &1.into()));
    let routes = report["cases"][0]["routes"].as_array().unwrap();
    let (skipped, timed): (Vec<_>, Vec<_>) = routes.iter().partition(|route| route["skipped"].is_string());
    assert_eq!((skipped.len(), timed.len()), (2, 5));
    assert!(timed.iter().all(|route| route["crc32"] == routes[0]["crc32"] && route["median_us"].is_f64()));
    let table = with_file(CASES, "bench --device cpu --cases cases.toml --millis 1").out;
    assert!(
        table.starts_with("CPU back end: no GPU was used")
            && table.contains("winner")
            && table.contains("1.00x"),
        "{table}"
    );
}

#[test]
fn a_refused_case_gives_status_1_and_the_rest_still_run() {
    let ran = checked(CASES.replace("offset = 8", "offset = -8") + CASES);
    let cases = &json(&ran)["cases"];
    assert!(ran.status == 1 && cases[0]["error"].is_string() && cases[1]["error"].is_null());
}

#[test]
fn files_pass_as_people_save_them() {
    let clean = checked(CASES).out;
    for text in [
        CASES.replace('\n', "\r\n"),
        format!("\u{feff}{CASES}"),
        CASES.replace("device", "Device"),
        CASES.trim_end().to_owned(),
    ] {
        assert_eq!(checked(&text).out, clean, "{text:?}");
    }
}

#[test]
fn a_bad_file_gives_status_2_and_names_the_line_or_cause() {
    let utf16: Vec<u8> = format!("\u{feff}{CASES}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (contents, expected) in [
        (CASES.replace("strides", "stride").into_bytes(), ["line 5", "unknown field `stride`"]),
        (CASES.replace("elem = 8", "elem = -8").into_bytes(), ["line 3", "-8"]),
        (CASES.replace("pinned", "host").into_bytes(), ["line 6", "`host` is not"]),
        (Vec::new(), ["cases.toml", "`case`"]),
        (utf16, ["cases.toml", "not UTF-8"]),
    ] {
        let ran = checked(contents);
        assert!(
            ran.status == 2 && ran.out.is_empty() && expected.iter().all(|part| ran.err.contains(part)),
            "{}",
            ran.err
        );
    }
}

#[test]
fn one_shape_needs_no_file() {
    let shape = "--from device --to pinned --dtype f32 --shape 512,512,512 --slice :,:,1";
    let explained = with_file("", &format!("explain {shape}")).out;
    assert!(
        ["A prediction", "[262144] runs of 4 bytes", "choice: `kernel`"]
            .iter()
            .all(|part| explained.contains(part)),
        "{explained}"
    );
    let checked = with_file(
        "",
        "check --device cpu --from pageable --to device --shape 9x8 --slice ::-2,1: --permute 1,0 --into-slice --json",
    );
    assert_eq!((checked.status, &json(&checked)["cases"][0]["bytes"]), (0, &(5 * 7 * 4).into()));
    let refused = with_file("", "explain --from device --to pinned --shape 4,4 --slice 4");
    assert!(
        refused.status == 2 && refused.err.contains("index 4 is outside an axis of 4"),
        "{}",
        refused.err
    );
}

#[test]
fn cases_can_be_listed_and_filtered() {
    assert_eq!(with_file("", "list --filter FACE-d2h").out, "xy-face-d2h\nxz-face-d2h\nyz-face-d2h\n");
    assert_eq!(with_file("", "list --filter nothing-like-it").status, 2);
    assert_eq!(with_file(CASES, "check --device cpu --cases cases.toml --routes dam").status, 2);
    assert!(with_file("", "completions bash").out.contains("--into-slice"));
}

#[test]
fn a_missing_device_is_an_error() {
    let ran = with_file("", "info --device 4096");
    assert!(ran.status == 2 && ran.err.contains("no usable CUDA device"), "{}", ran.err);
}

#[test]
fn a_calibrated_profile_is_used_and_a_damaged_or_foreign_one_is_not() {
    let folder = tempfile::tempdir().unwrap();
    let (info, file) =
        (|| cuferry(folder.path(), "info --device cpu"), folder.path().join("CPU-back-end.json"));
    assert_eq!(cuferry(folder.path(), "calibrate --device cpu").status, 0);
    assert!(info().out.contains("calibrated on this machine") && info().err.is_empty());
    let good = std::fs::read_to_string(&file).unwrap();
    assert!(["call_us", "repeat_check_us"].iter().all(|name| good.contains(name)), "{good}");
    for (bad, cause) in [
        (good[..good.len() / 2].to_owned(), "not a cuferry profile"),
        (good.replace("CPU back end", "Another card"), "is for Another card"),
        (good.replace("\"version\": 1", "\"version\": 99"), "version 99"),
    ] {
        std::fs::write(&file, bad).unwrap();
        let ran = info();
        assert!(ran.status == 0 && ran.err.contains(cause) && ran.out.contains("built in"), "{}", ran.err);
    }
}

/// Runs a shell line in which `$0` is the command, beside a case file.
#[cfg(target_os = "linux")]
fn in_shell(cases: &str, line: &str) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("cases.toml"), cases).unwrap();
    ran(Command::new("bash").args(["-c", line, env!("CARGO_BIN_EXE_cuferry")]), folder.path())
}

#[test]
fn closed_pipes_change_no_status() {
    let folder = tempfile::tempdir().unwrap();
    for (cases, status) in
        [(CASES.to_owned(), 0), (CASES.replace("offset = 8", "offset = -8"), 1), ("[[".into(), 2)]
    {
        std::fs::write(folder.path().join("cases.toml"), cases).unwrap();
        let [out, err] = [(); 2].map(|()| std::io::pipe().unwrap().1);
        let mut command = Command::new(env!("CARGO_BIN_EXE_cuferry"));
        command.args("check --device cpu --cases cases.toml --json".split(' ')).stdout(out).stderr(err);
        assert_eq!(ran(&mut command, folder.path()).status, status);
    }
}

#[test]
fn mistakes_are_found_before_the_run() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("cases.toml"), CASES).unwrap();
    for (args, cause) in [
        ("check --cases cases.toml --html ./cases.toml", "would overwrite"),
        ("report cases.toml --html cases.toml", "would overwrite"),
        ("check --cases cases.toml --html no/such.html", "no/such.html"),
        ("check --cases cases.toml --routes dma,row-loop", "`row-loop`"),
        ("--html no/such.html", "no/such.html"),
        ("--json check", "after the command's name"),
    ] {
        let ran = cuferry(folder.path(), &format!("--device cpu {args}"));
        assert!(
            ran.status == 2 && ran.err.contains(cause) && !ran.err.contains("[1/"),
            "{args}: {}",
            ran.err
        );
    }
    assert_eq!(std::fs::read_to_string(folder.path().join("cases.toml")).unwrap(), CASES);
    assert_eq!(cuferry(folder.path(), "check --device cpu --filter sum-64 --routes Reader").status, 0);
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_found_before_the_run() {
    let ran = in_shell(CASES, "$0 check --device cpu --cases cases.toml > /dev/full");
    assert!(ran.status == 2 && ran.err.starts_with("error: standard output"), "{}", ran.err);
}

#[test]
#[cfg(target_os = "linux")]
fn large_inputs_under_a_memory_limit_run_or_are_refused() {
    let gather = |shape: &str, rows: usize, index: &str| {
        format!(
            "[[case]]\nname = 'many'\nelem = 1\nshape = {shape}\ndst.memory = 'device'\nsrc = {{ memory = 'device', rows = {rows}, index = {index} }}"
        )
    };
    let limited = "ulimit -v 2097152; $0 check --device cpu --cases cases.toml --routes auto";
    let empty_rows = in_shell(&gather("[67108864, 0]", 1 << 26, "'random'"), limited);
    assert_eq!(empty_rows.status, 0, "{}{}", empty_rows.out, empty_rows.err);
    let long_list = in_shell(&gather("[15000000]", 9, &format!("[{}]", "7,".repeat(15_000_000))), limited);
    assert!(long_list.status == 2 && long_list.err.contains("parsing it may take"), "{}", long_list.err);
}

#[test]
fn a_typo_in_a_long_line_gets_a_short_message() {
    let long = "7, ".repeat(100_000);
    for (typo, place) in
        [(format!("[{long}x7]"), "line 4, column 300010"), (format!("'{long}'"), "line 4, column 9")]
    {
        let ran = checked(CASES.replace("[4, 4]", &typo));
        assert!(ran.status == 2 && ran.err.len() < 500 && ran.err.contains(place), "{:.600}", ran.err);
    }
}

#[test]
fn a_route_that_would_take_minutes_runs_only_if_it_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let mut slow = cuferry::Profile::default();
    (slow.machine.device, slow.dma.down.latency_us) = ("CPU back end".into(), 900_000.0);
    slow.save(&folder.path().join("CPU-back-end.json")).unwrap();
    // The driver takes a call for each of the 200 elements.
    let check = |more| {
        cuferry(
            folder.path(),
            &format!("check --device cpu --from device --to pageable --shape 200 --slice ::-1 {more}"),
        )
    };
    let (all, named) = (check(""), check("--routes dma --json"));
    assert!(
        all.status == 0 && all.out.contains("by dma was skipped: it is predicted to take 180 s"),
        "{}",
        all.out
    );
    assert!(json(&named)["cases"][0]["routes"][0]["crc32"].is_u64());
}

#[test]
fn the_short_suite_prints_json() {
    let report = json(&with_file("", "--device cpu --json"));
    assert!(
        report["cases"].as_array().is_some_and(|cases| cases.len() > 10) && report["info"]["is_gpu"] == false
    );
}

#[test]
fn cases_and_shapes_convert_between_named_types() {
    let case = |src: &str, dst: &str| {
        format!(
            "[[case]]\nname = 'c'\nshape = [3]\nsrc = {{ memory = 'pinned'{src} }}\ndst = {{ memory = 'device'{dst} }}"
        )
    };
    let converted = checked(case(", dtype = 'UInt8'", ", dtype = 'bfloat16'"));
    let mut source = [0; 3];
    cuferry::harness::fill_pattern(&mut source, 0);
    let halves = source.map(|byte| ((f32::from(byte).to_bits() >> 16) as u16).to_le_bytes());
    let expected = crc32fast::hash(&[halves.as_flattened(), &[0xA5; 64]].concat());
    assert_eq!(
        (converted.status, &json(&converted)["cases"][0]["routes"][0]["crc32"]),
        (0, &expected.into())
    );

    for (ran, status, message) in [
        (checked(case(", dtype = 'f32'", ", dtype = 'u8'")), 1, "no conversion from f32 to u8"),
        (checked(case(", dtype = 'i32'", "")), 2, "`i32` is not one of f64"),
        (checked(case("", "")), 2, "missing field `elem`"),
        (
            with_file("", "explain --from pageable --to device --shape 9 --dtype f64 --to-dtype e4m3"),
            0,
            "from f64 to e4m3",
        ),
        (
            with_file(
                "",
                "check --device cpu --from device --to pinned --shape 9,9 --slice ::2 --into-slice --to-dtype f16",
            ),
            0,
            "right",
        ),
        (
            with_file("", "check --from pinned --to device --shape 9 --dtype c64 --to-dtype f16"),
            2,
            "`c64` is not one of",
        ),
    ] {
        assert!(
            ran.status == status && (ran.out.clone() + &ran.err).contains(message),
            "{}{}",
            ran.out,
            ran.err
        );
    }
}
