//! The page's text and tables.

use super::palette;
use crate::table::{cells, facts, plain};
use cuferry::Route;
use cuferry::harness::{Outcome, Report, Row};
use maud::{Markup, html};
use plotters::style::RGBColor;

const NUMBERS: [&str; 4] = ["time (µs)", "spread", "GB/s", "vs DMA"];

fn swatch(method: &str) -> Markup {
    let RGBColor(red, green, blue) = palette::colour(method);
    html! { span.swatch style=(format!("background:#{red:02X}{green:02X}{blue:02X}")) {} }
}

/// How many cases are right, with a link to each of the others.
pub fn summary(report: &Report) -> Markup {
    let faulty: Vec<_> = report.cases.iter().enumerate().filter(|(_, row)| !row.is_right()).collect();
    html! {
        p.alert[!faulty.is_empty()] {
            (report.cases.len() - faulty.len()) " of " (report.cases.len()) " cases have every byte right."
            @for (number, row) in faulty {
                " " a href={ "#case-" (number) } { (plain(&row.name)) }
                @if row.error.is_some() { " was refused." } @else { " is wrong." }
            }
        }
    }
}

/// What each route is.
pub fn routes() -> Markup {
    let about = |route| match route {
        Route::Auto => "the cost model's choice among the others, never resident; a ring in the line plots",
        Route::Dma => "the driver's copies, on the copy engines",
        Route::Kernel => "a kernel that reads and writes both sides directly",
        Route::Pack => "a kernel packs or unpacks on the device, and DMA crosses the link",
        Route::Staged => "CPU threads pack or unpack through a pinned ring",
        Route::Resident => "a kernel that is already running, for the smallest copies",
        Route::Cpu => "CPU threads, from host memory to host memory",
    };
    html! {
        table { @for route in Route::ALL {
            tr { th { (swatch(route.name())) (route) } td { (about(route)) } }
        } }
    }
}

/// The device, and what ran on it.
pub fn machine(report: &Report) -> Markup {
    let setup = [
        ("CPU threads", report.threads.to_string()),
        ("system", report.system.clone()),
        ("profile", report.profile.clone()),
        ("cuferry", report.cuferry.clone()),
    ];
    let facts = [("device", report.device.clone())].into_iter().chain(facts(&report.info)).chain(setup);
    html! { table { @for (name, value) in facts { tr { th { (name) } td { (plain(&value)) } } } } }
}

fn method(row: &Row, outcome: &Outcome) -> Markup {
    let ran = outcome.crc32.is_some() || outcome.wrong.is_some() || outcome.median_us.is_some();
    let mut numbers = cells(row, outcome);
    let (name, note) = (numbers.remove(0), numbers.pop().filter(|_| ran));
    let note =
        note.unwrap_or_else(|| format!("skipped: {}", outcome.skipped.as_deref().unwrap_or("not run")));
    numbers.resize(NUMBERS.len(), String::new());
    html! {
        tr.skipped[!ran].fault[outcome.wrong.is_some()] {
            td { (swatch(&outcome.route)) (plain(&name)) }
            @for number in numbers { td.number { (number) } }
            td { (plain(&note)) }
        }
    }
}

/// Every method of every case.
pub fn results(report: &Report) -> Markup {
    html! {
        div.wide { table.results {
            thead { tr { th { "case" } th { "route" } @for title in NUMBERS { th.number { (title) } } th {} } }
            @for (number, row) in report.cases.iter().enumerate() {
                tbody id={ "case-" (number) } {
                    tr { th scope="rowgroup" rowspan="0" { (plain(&row.name)) } }
                    @for outcome in &row.routes { (method(row, outcome)) }
                    @if let Some(error) = &row.error {
                        tr.fault { td colspan=(NUMBERS.len() + 2) { "refused: " (plain(error)) } }
                    }
                }
            }
        } }
    }
}
