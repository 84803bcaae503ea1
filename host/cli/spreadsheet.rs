//! Results as CSV: a record for each method of each case, and one for each refusal.

use cuferry::harness::{Outcome, Report, Row};
use std::error::Error;

const COLUMNS: [&str; 18] = [
    "device",
    "is_gpu",
    "case",
    "bytes",
    "series",
    "x",
    "route",
    "status",
    "chose",
    "median_us",
    "spread",
    "samples",
    "gb_per_s",
    "vs_dma",
    "predicted_us",
    "crc32",
    "note",
    "cores",
];

/// Puts an apostrophe before text that a spreadsheet would run as a formula.
fn inert(text: String) -> String {
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{text}") } else { text }
}

fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn number(value: Option<f64>) -> String {
    cell(value.filter(|value| value.is_finite()))
}

/// The record of one method, or with none, of the row's refusal.
fn record(report: &Report, row: &Row, outcome: Option<&Outcome>) -> [String; COLUMNS.len()] {
    let (status, note) = match outcome {
        None => ("refused", row.error.as_ref()),
        Some(Outcome { wrong: Some(fault), .. }) => ("wrong", Some(fault)),
        Some(Outcome { crc32: None, skipped, .. }) => ("skipped", skipped.as_ref()),
        Some(_) => ("right", None),
    };
    let blank = Outcome::default();
    let outcome = outcome.unwrap_or(&blank);
    [
        report.device.clone(),
        report.info.is_gpu.to_string(),
        row.name.clone(),
        row.bytes.to_string(),
        cell(row.point.as_ref().map(|point| &point.series)),
        cell(row.point.as_ref().map(|point| point.x)),
        outcome.route.clone(),
        status.into(),
        cell(outcome.chose.as_ref()),
        number(outcome.median_us),
        number(outcome.spread),
        cell(outcome.samples),
        number(outcome.median_us.map(|micros| row.rate(micros))),
        number(outcome.median_us.and_then(|micros| Some(row.baseline()? / micros))),
        number(outcome.predicted_us),
        cell(outcome.crc32),
        cell(note),
        number(outcome.cores),
    ]
    .map(inert)
}

/// The whole report, with a header.
pub fn results(report: &Report) -> Result<String, Box<dyn Error>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(COLUMNS)?;
    for row in &report.cases {
        for outcome in row.routes.iter().map(Some).chain(row.error.iter().map(|_| None)) {
            writer.write_record(record(report, row, outcome))?;
        }
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}
