//! Which figures a report gets, and what is said about each. Every timed row appears in one.

use super::plot::{self, Bar, LinePlot, Result, Title};
use super::sweep::{CLEAR_LEAD, Sweep, in_words};
use super::units::{number, size, time};
use crate::table::heading;
use cuferry::harness::{Outcome, Report, Row};
use maud::{Markup, html};

/// Each direction's name in a series, and in words. The first two cross the link.
const WAYS: [(&str, &str); 3] =
    [("h2d", "host to device"), ("d2h", "device to host"), ("d2d", "within the device")];
/// The largest copy in the plots of latency.
const SMALL: usize = 64 << 10;
/// The slowdown that fills a chart's width, in percent, so that a slight one looks slight.
const FULL_SLOWDOWN: f64 = 25.0;

/// What the built-in comparisons do, by the start of their names.
const CAPTIONS: [(&str, &str); 8] = [
    (
        "sum-",
        "A kernel sums pinned memory: after a copy, where it lies, or through one block's streaming reader.",
    ),
    (
        "in-kernel-",
        "A user's kernel makes the copy in each style, or requests DMA, against DMA from the host.",
    ),
    ("mixed-batch-", "Pieces of many sizes: as one batch by each route, prepared once, or one call each."),
    ("six-faces-", "The six faces of a cube: as one batch by each route, prepared once, or one call each."),
    ("pipeline", "Upload, compute and download: in turn, or overlapped in chunks."),
    ("cpu-beside-", "An upload and equally long work on the calling thread: in turn, or overlapped."),
    ("pin-and-free-", "Allocating pinned memory that no cache holds, and freeing it."),
    ("cpu-read", "One thread sums a pinned buffer, or an ordinary one."),
];

/// Figures under one heading.
pub struct Section {
    /// The heading.
    pub title: &'static str,
    /// How to read the figures.
    pub about: String,
    /// At least one.
    pub figures: Vec<Markup>,
}

fn figure(svg: Markup, caption: &str) -> Markup {
    html! { figure { (svg) @if !caption.is_empty() { figcaption { (caption) } } } }
}

fn timed(row: &Row) -> impl Iterator<Item = (&Outcome, f64)> {
    row.routes.iter().filter_map(|outcome| Some((outcome, outcome.median_us?)))
}

/// Whether the row is a single copy, whose name is the user's to choose. Only those have predictions.
fn is_case(row: &Row) -> bool {
    row.routes.iter().any(|outcome| outcome.chose.is_some() || outcome.predicted_us.is_some())
}

/// The time of the kernels with no copy beside them, if the row measures disturbance.
fn alone(row: &Row) -> Option<f64> {
    row.micros("alone").filter(|_| row.name.starts_with("kernel-beside-"))
}

struct Figures {
    machine: String,
    is_gpu: bool,
    /// The best rate of a large flat copy in each of [`WAYS`].
    limits: [Option<f64>; 3],
}

impl Figures {
    fn title(&self, text: String) -> Title<'_> {
        Title { text, machine: &self.machine }
    }

    fn rates(&self, subject: &str, x_label: &str, way: usize, sweep: &Sweep) -> Result<Markup> {
        let leads = sweep.leads();
        let name = if self.is_gpu && way < 2 { "link's limit" } else { "best flat copy" };
        let lines = LinePlot {
            x_label,
            y_label: "GB/s",

            curves: sweep.curves(Row::rate),
            limit: self.limits[way].map(|rate| (rate, format!("{name}: {} GB/s", number(rate)))),
            crossovers: leads
                .windows(2)
                .map(|pair| (pair[0].to as f64 * pair[1].from as f64).sqrt())
                .collect(),
        };
        let title = self.title(format!("{subject}, {}", WAYS[way].1));
        Ok(figure(plot::lines(&title, &lines)?, &in_words(&leads)))
    }

    fn latency(&self, way: usize, sweep: &Sweep) -> Result<Markup> {
        let curves = sweep.curves(|_, micros| micros);
        let smallest = curves.iter().map(|(_, points)| points[0].0).fold(f64::MAX, f64::min);
        let times = curves.iter().filter(|(_, points)| points[0].0 == smallest);
        let times: Vec<_> = times.map(|(route, points)| format!("{route} {}", time(points[0].1))).collect();
        let lines = LinePlot { x_label: "size", y_label: "µs", curves, limit: None, crossovers: vec![] };
        let svg = plot::lines(&self.title(format!("Latency, {}", WAYS[way].1)), &lines)?;
        Ok(figure(svg, &format!("For {}: {}.", size(smallest), times.join(", "))))
    }

    fn methods<'a>(&self, row: &'a Row, more: impl IntoIterator<Item = Bar<'a>>) -> Result<Markup> {
        let bars = timed(row).map(|(outcome, micros)| {
            let chose = outcome.chose.as_ref().map(|route| format!(" ({route})")).unwrap_or_default();
            let label = format!("{} GB/s, {}{chose}", number(row.rate(micros)), time(micros));
            Bar { method: &outcome.route, length: row.rate(micros), label }
        });
        let bars: Vec<_> = bars.chain(more).collect();
        let svg = plot::bars(&self.title(format!("{} ({})", row.name, size(row.bytes as f64))), &bars, 0.0)?;
        let caption = CAPTIONS.iter().find(|(start, _)| !is_case(row) && row.name.starts_with(start));
        Ok(figure(svg, caption.map_or("", |caption| caption.1)))
    }

    fn duplex(&self, row: &Row) -> Result<Markup> {
        let one_way = self.limits[..2].iter().zip(WAYS).filter_map(|(&limit, (method, words))| {
            Some(Bar { method, length: limit?, label: format!("{} GB/s, only {words}", number(limit?)) })
        });
        self.methods(row, one_way)
    }

    fn slowdown(&self, row: &Row, alone: f64) -> Result<Markup> {
        let bars = timed(row).filter(|(outcome, _)| outcome.route != "alone").map(|(outcome, micros)| {
            let percent = 100.0 * (micros / alone - 1.0);
            Bar {
                method: &outcome.route,
                length: percent,
                label: format!("{percent:+.1}%, {}", time(micros)),
            }
        });
        let title = self.title(format!("Slowdown: {}", row.name));
        let caption =
            format!("Alone, the kernels take {}. The upload is {}.", time(alone), size(row.bytes as f64));
        Ok(figure(plot::bars(&title, &bars.collect::<Vec<_>>(), FULL_SLOWDOWN)?, &caption))
    }
}

/// Draws each direction that has rows.
fn each_way(sweeps: &[Sweep; 3], draw: impl Fn(usize, &Sweep) -> Result<Markup>) -> Result<Vec<Markup>> {
    sweeps
        .iter()
        .enumerate()
        .filter(|(_, sweep)| !sweep.is_empty())
        .map(|(way, sweep)| draw(way, sweep))
        .collect()
}

/// The sections for which the report has times.
pub fn sections(report: &Report) -> Result<Vec<Section>> {
    let sweeps = ["size", "device-run", "host-run"]
        .map(|kind| WAYS.map(|(way, _)| Sweep::new(report, &format!("{kind}-{way}"))));
    let [sizes, device_runs, host_runs] = &sweeps;
    let limits = sizes.each_ref().map(Sweep::limit);
    let draw = Figures { machine: heading(&report.info), is_gpu: report.info.is_gpu, limits };
    let runs =
        |subject, sweeps| each_way(sweeps, |way, sweep| draw.rates(subject, "contiguous run", way, sweep));

    let (mut duplex, mut slowdown, mut others) = (Vec::new(), Vec::new(), Vec::new());
    let swept = |row| sweeps.as_flattened().iter().any(|sweep| sweep.holds(row));
    for row in report.cases.iter().filter(|row| !swept(row) && timed(row).next().is_some()) {
        match alone(row) {
            Some(alone) => slowdown.push(draw.slowdown(row, alone)?),
            None if row.name == "duplex" && !is_case(row) => duplex.push(draw.duplex(row)?),
            None => others.push(draw.methods(row, [])?),
        }
    }

    let crossovers = format!(
        "The dashed level is the best rate measured for a large flat copy. A route keeps the lead until it \
         stops applying or another is {:.0}% faster; the crossover lies between two measured points.",
        100.0 * (CLEAR_LEAD - 1.0)
    );
    let section = |title, about: &str, figures| Section { title, about: about.into(), figures };
    let mut sections = vec![
        section(
            "Rate against size",
            &format!("One contiguous copy; host memory is pinned. {crossovers}"),
            each_way(sizes, |way, sweep| draw.rates("Rate against size", "size", way, sweep))?,
        ),
        section(
            "Rate against run length",
            &format!(
                "One side is contiguous, and the other lies in runs with gaps between them. {crossovers}"
            ),
            [runs("Runs on the device side", device_runs)?, runs("Runs on the host side", host_runs)?]
                .concat(),
        ),
        section(
            "Latency of small copies",
            "The time of one contiguous copy, planning and launch included. Lower is better.",
            each_way(&sizes.each_ref().map(|sweep| sweep.up_to(SMALL)), |way, sweep| {
                draw.latency(way, sweep)
            })?,
        ),
        section(
            "Both directions at once",
            "An upload and a download together. The rate counts both.",
            duplex,
        ),
        section(
            "Slowdown of a concurrent kernel",
            "Memory-bound kernels fill the device while an upload runs beside them. A bar is the extra time until \
             both are done, against the kernels alone. Shorter is better. An upload so slow that it outlasts the \
             kernels also makes a long bar.",
            slowdown,
        ),
        section(
            "Case by case",
            "Each method's rate, on a scale for that case alone. Longer is better.",
            others,
        ),
    ];
    sections.retain(|section| !section.figures.is_empty());
    Ok(sections)
}
