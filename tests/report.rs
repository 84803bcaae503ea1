//! `--html` and `--csv`, through the command.

use serde_json::{Value, json};
use std::collections::HashMap;
use std::process::Command;

/// Part of a run on an H100, in version 1 of the format. It must keep opening, so it is never regenerated.
const SAVED: &str = include_str!("data/report-v1.json");
const CPU_WARNING: &str = "CPU back end: no GPU was used";
const TWO_CASES: &str = "
    [[case]]
    name = 'mine'
    elem = 4
    shape = [100]
    src.memory = 'pinned'
    dst.memory = 'device'
    [[case]]
    name = 'too-small'
    elem = 4
    shape = [100]
    src = { memory = 'pinned', bytes = 8 }
    dst.memory = 'device'";

struct Output {
    status: i32,
    page: String,
    records: Vec<HashMap<String, String>>,
}

impl Output {
    /// Runs the command on a file that holds `input`, for a page and CSV.
    fn of(arguments: &[&str], input: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("input"), input).unwrap();
        let output = Command::new(env!("CARGO_BIN_EXE_cuferry"))
            .args(arguments)
            .args(["input", "--device", "cpu", "--csv", "--html", "page.html"])
            .current_dir(&folder)
            .env("CUFERRY_CACHE_DIR", folder.path())
            .output()
            .unwrap();
        let page = std::fs::read_to_string(folder.path().join("page.html"));
        Self {
            status: output.status.code().unwrap(),
            page: page.unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr))),
            records: csv::Reader::from_reader(&output.stdout[..]).deserialize().map(Result::unwrap).collect(),
        }
    }

    /// Reports the saved results after a change.
    fn of_saved(change: impl FnOnce(&mut Value)) -> Self {
        let mut report = serde_json::from_str(SAVED).unwrap();
        change(&mut report);
        Self::of(&["report"], &report.to_string())
    }

    /// Each plot, as a document whose parser has accepted it.
    fn plots(&self) -> Vec<roxmltree::Document<'_>> {
        let plot =
            |(start, _)| &self.page[start..][..self.page[start..].find("</svg>").unwrap() + "</svg>".len()];
        self.page.match_indices("<svg").map(|at| roxmltree::Document::parse(plot(at)).unwrap()).collect()
    }

    /// The texts in the plot whose title starts with `title`.
    fn texts(&self, title: &str) -> Vec<String> {
        let texts = |plot: &roxmltree::Document| -> Vec<_> {
            let nodes = plot.descendants().filter(|node| node.has_tag_name("text"));
            nodes.map(|node| node.text().unwrap().trim().to_owned()).collect()
        };
        self.plots().iter().map(texts).find(|texts| texts[0].starts_with(title)).expect(title)
    }

    fn record(&self, case: &str, route: &str) -> &HashMap<String, String> {
        self.records.iter().find(|record| record["case"] == case && record["route"] == route).unwrap()
    }
}

fn case<'a>(report: &'a mut Value, name: &str) -> &'a mut Value {
    report["cases"].as_array_mut().unwrap().iter_mut().find(|row| row["name"] == name).unwrap()
}

#[test]
fn a_version_1_report_shows_every_comparison() {
    let output = Output::of(&["report"], SAVED);
    assert_eq!(output.status, 0);
    for (title, text) in [
        ("Rate against size, host to device", "link's limit: 55.4 GB/s"),
        ("Rate against size, device to host", "staged"),
        ("Runs on the device side, host to device", "crossover"),
        ("Runs on the host side, device to host", "kernel"),
        ("Latency, host to device", "resident"),
        ("duplex", "101 GB/s, 5.3 ms"),
        ("Slowdown: kernel-beside-flat", "+0.5%, 20.3 ms"),
        ("yz-face-d2h", "row-loop"),
    ] {
        assert!(output.texts(title).iter().any(|found| found == text), "{:?}", output.texts(title));
    }
    for text in ["41.5 times as fast as dma", "dma takes over from kernel and leads at 1 KiB", "<td>132</td>"]
    {
        assert!(output.page.contains(text), "{text}");
    }
    assert!(!output.page.contains(CPU_WARNING));
}

#[test]
fn the_page_and_each_plot_stand_alone() {
    let output = Output::of(&["report"], SAVED);
    for outside in ["<script", "<link", "src=", "href=", "url(", "@import"] {
        assert!(!output.page.contains(outside), "{outside}");
    }
    for plot in output.plots() {
        let mut parts = plot.root_element().children().filter(|node| node.is_element());
        assert_eq!(plot.root_element().tag_name().namespace(), Some("http://www.w3.org/2000/svg"));
        assert!(
            parts
                .next()
                .is_some_and(|title| title.has_tag_name("title") && title.text().unwrap().contains("H100"))
        );
        assert_eq!(parts.next().unwrap().attribute("fill"), Some("#FFFFFF"));
    }
}

#[test]
fn a_slight_lead_is_no_crossover() {
    for (dma_micros, crosses) in [(99.0, false), (90.0, true)] {
        let row = |x: usize, dma: f64| {
            json!({"name": "flat", "bytes": x, "point": {"series": "size-d2d", "x": x},
                   "routes": [{"route": "dma", "median_us": dma}, {"route": "kernel", "median_us": 100.0}]})
        };
        let output =
            Output::of_saved(|report| report["cases"] = json!([row(64, 200.0), row(256, dma_micros)]));
        assert_eq!(output.page.contains("dma takes over from kernel"), crosses);
        assert_eq!(output.texts("Rate against size").contains(&"crossover".into()), crosses);
    }
}

#[test]
fn csv_has_a_record_for_each_method() {
    let (output, mut saved) = (Output::of(&["report"], SAVED), serde_json::from_str::<Value>(SAVED).unwrap());
    let methods =
        saved["cases"].as_array().unwrap().iter().map(|row| row["routes"].as_array().unwrap().len());
    assert_eq!(output.records.len(), methods.sum::<usize>());
    let (record, outcome) = (output.record("duplex", "dma"), &case(&mut saved, "duplex")["routes"][0]);
    let [micros, rate] = ["median_us", "gb_per_s"].map(|column| record[column].parse::<f64>().unwrap());
    assert_eq!(micros, outcome["median_us"]);
    assert!((rate * micros * 1e3 - f64::from(512 << 20)).abs() < 1.0);
    assert_eq!([&record["status"], &record["vs_dma"], &record["is_gpu"]], ["right", "1", "true"]);
    let skipped = output.record("yz-face-d2h", "cpu");
    assert_eq!([&skipped["status"], &skipped["note"]], ["skipped", "one side is on the device"]);
}

#[test]
fn a_users_cases_get_bars_that_say_they_are_the_cpus() {
    let output = Output::of(&["bench", "--millis", "1", "--cases"], TWO_CASES);
    assert_eq!((output.status, output.plots().len()), (1, 1));
    assert!(output.texts("mine")[1].starts_with(CPU_WARNING));
    assert!(output.page.contains(&format!("<p class=\"alert\">{CPU_WARNING}")));
    assert!(output.page.contains("too-small</a> was refused"));
    assert_eq!(output.record("too-small", "")["status"], "refused");
    assert_eq!(output.record("mine", "auto")["is_gpu"], "false");
}

#[test]
fn untimed_results_get_a_table_and_no_plots() {
    let output = Output::of(&["check", "--filter", "mine", "--cases"], TWO_CASES);
    assert_eq!((output.status, output.plots().len()), (0, 0));
    assert!(output.page.contains("Nothing was timed") && output.page.contains("<td>right</td>"));
    assert_eq!(output.record("mine", "kernel")["median_us"], "");
}

#[test]
fn a_wrong_copy_is_flagged_and_not_plotted() {
    let output = Output::of_saved(|report| case(report, "duplex")["routes"][1]["wrong"] = json!("byte 7"));
    assert_eq!(output.status, 1);
    assert!(output.page.contains("duplex</a> is wrong") && output.page.contains("WRONG: byte 7"));
    assert!(!output.texts("duplex").contains(&"kernel".into()));
    assert_eq!(output.record("duplex", "kernel")["status"], "wrong");
}

#[test]
fn markup_in_names_stays_text() {
    let text = "</svg><script>\"&\u{1}\u{ffff}";
    let output = Output::of_saved(|report| {
        for key in ["device", "system", "profile", "cuferry"] {
            report[key] = json!(text);
        }
        (report["info"]["name"], report["info"]["pci"]) = (json!(text), json!(text));
        let routes = [
            json!({"route": text, "chose": text, "median_us": 1.0}),
            json!({"route": "dma", "wrong": text}),
            json!({"route": "cpu", "skipped": text}),
        ];
        report["cases"] = json!([{"name": text, "error": text, "bytes": 1, "routes": routes}]);
    });
    assert!(!output.page.contains("<script"));
    assert!(output.texts("</svg><script>\"&")[1].starts_with("</svg><script>"));
    assert_eq!(output.record(text, "dma")["note"], text);
}

#[test]
fn formulas_in_names_stay_text() {
    let names = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", "=\"a\",\n=2"];
    let row = |name| json!({"name": name, "error": name, "bytes": 0, "routes": []});
    let output = Output::of_saved(|report| report["cases"] = json!(names.map(row)));
    for name in names.map(|name| format!("'{name}")) {
        assert_eq!(output.record(&name, "")["note"], name);
    }
}

#[test]
fn any_numbers_give_finite_output() {
    let (sizes, times) = ([0, 1, u64::MAX], [0.0, -1.0, 5e-324, 1e-6, 9e14, f64::MAX]);
    for (size, micros) in sizes.into_iter().flat_map(|size| times.map(|micros| (size, micros))) {
        // Either every row or every other one, so that the numbers also share axes with ordinary ones.
        for step in [1, 2] {
            let output = Output::of_saved(|report| {
                for row in report["cases"].as_array_mut().unwrap().iter_mut().step_by(step) {
                    row["bytes"] = json!(size);
                    row.pointer_mut("/point/x").into_iter().for_each(|x| *x = json!(size));
                    for outcome in row["routes"].as_array_mut().unwrap().iter_mut().step_by(step) {
                        (outcome["median_us"], outcome["spread"]) = (json!(micros), json!(micros));
                    }
                }
            });
            assert_eq!(output.status, 0);
            assert!(output.plots().len() < 20 && output.page.len() < 1 << 20);
            let cells = output.records.iter().flat_map(HashMap::values);
            for text in cells.chain([&output.page]) {
                assert!(!text.contains("NaN") && !text.contains("inf"), "{size} bytes in {micros} us");
            }
        }
    }
}

#[test]
fn an_empty_report_is_a_page() {
    let output = Output::of_saved(|report| report["cases"] = json!([]));
    assert_eq!((output.status, output.records.len()), (0, 0));
    assert!(output.page.contains("0 of 0 cases"));
}

#[test]
fn a_page_that_cannot_be_written_is_a_bad_call() {
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_cuferry"))
        .args(["report", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/report-v1.json"), "--html"])
        .arg(folder.path().join("missing/page.html"))
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("page.html"));
}
