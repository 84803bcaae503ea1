//! Results as one self-contained page: HTML with inline SVG, no scripts and nothing to fetch.

mod axis;
mod figures;
mod listing;
mod palette;
mod plot;
mod sweep;
mod units;

use crate::table::{heading, plain};
use cuferry::harness::Report;
use maud::{DOCTYPE, PreEscaped, html};
use std::ops::Range;

/// From a picosecond to thirty years. Within these, every rate and ratio is finite.
const CREDIBLE_MICROS: Range<f64> = 1e-6..1e15;
/// Tells the browser that the page needs nothing but its own styles.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

/// The report without the times of wrong copies, or numbers that no clock gave.
fn credible(report: &Report) -> Report {
    let mut report = report.clone();
    for outcome in report.cases.iter_mut().flat_map(|row| &mut row.routes) {
        outcome.median_us.take_if(|micros| outcome.wrong.is_some() || !CREDIBLE_MICROS.contains(micros));
        outcome.spread.take_if(|spread| !(0.0..CREDIBLE_MICROS.end).contains(spread));
    }
    report
}

/// The page.
pub fn render(report: &Report) -> plot::Result<String> {
    let report = &credible(report);
    let sections = figures::sections(report)?;
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { "cuferry on " (plain(&report.device)) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { "cuferry on " (plain(&report.device)) }
                p.alert[!report.info.is_gpu] { (heading(&report.info)) "." }
                (listing::summary(report))
                @if sections.is_empty() {
                    p { "Nothing was timed, so there are no plots. " code { "cuferry bench" } " times copies." }
                } @else {
                    p { "A time is the median from the call until the data is visible. A GB is 10⁹ bytes." }
                    (listing::routes())
                }
                @for section in &sections {
                    h2 { (section.title) }
                    p { (section.about) }
                    div.figures { @for figure in &section.figures { (figure) } }
                }
                h2 { "Machine" }
                (listing::machine(report))
                h2 { "All results" }
                (listing::results(report))
            }
        }
    };
    Ok(page.into_string())
}
