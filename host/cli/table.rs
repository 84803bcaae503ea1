//! Aligned text for a terminal.

use comfy_table::{CellAlignment, Table, presets};
use cuferry::harness::{Outcome, Report, Row};
use cuferry::{Basis, DeviceInfo, Ferry, Profile};

/// A user's text with no control characters, which a terminal would obey.
pub fn plain(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

fn aligned(rows: impl IntoIterator<Item = Vec<String>>, numeric: &[usize]) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .add_rows(rows.into_iter().map(|row| row.iter().map(|cell| plain(cell)).collect::<Vec<_>>()));
    for (number, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if numeric.contains(&number) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

pub fn heading(info: &DeviceInfo) -> String {
    match info.is_gpu {
        true => format!(
            "{} (sm_{}, CUDA driver {}.{})",
            plain(&info.name),
            info.sm,
            info.driver / 1000,
            info.driver % 1000 / 10
        ),
        false => "CPU back end: no GPU was used, and these results say nothing about one".into(),
    }
}

/// The method, then its time, spread, rate and speed against DMA if it was timed, then a note.
pub fn cells(row: &Row, outcome: &Outcome) -> Vec<String> {
    let route =
        outcome.chose.as_ref().map_or(outcome.route.clone(), |chose| format!("{} ({chose})", outcome.route));
    let note = match &outcome.wrong {
        Some(wrong) => format!("WRONG: {wrong}"),
        None if outcome.median_us.is_none() => "right".into(),
        None if row.winner().is_some_and(|winner| winner.route == outcome.route) => "winner".into(),
        None => String::new(),
    };
    let note = outcome.cores.map_or(note, |cores| format!("{cores:.3} cores"));
    let Some(micros) = outcome.median_us else { return vec![route, note] };
    let spread =
        outcome.spread.filter(|_| outcome.samples > Some(1)).map(|spread| format!("{:.0}%", 100.0 * spread));
    let ratio = row.baseline().map(|dma| format!("{:.2}x", dma / micros));
    vec![
        route,
        format!("{micros:.1}"),
        spread.unwrap_or_default(),
        format!("{:.2}", row.rate(micros)),
        ratio.unwrap_or_default(),
        note,
    ]
}

/// A line for each method that ran. Those that do not apply are in the JSON, and in `explain`.
pub fn results(report: &Report) -> String {
    let timed = report.cases.iter().flat_map(|row| &row.routes).any(|outcome| outcome.median_us.is_some());
    let header = if timed {
        &["case", "route", "time (us)", "spread", "GB/s", "vs DMA", ""][..]
    } else {
        &["case", "route", "bytes"]
    };
    let (mut lines, mut faults) =
        (vec![header.iter().map(|title| title.to_string()).collect()], String::new());
    for row in &report.cases {
        let mut name = Some(row.name.clone());
        for outcome in row.routes.iter().filter(|outcome| outcome.crc32.is_some() || outcome.wrong.is_some())
        {
            lines.push([name.take().unwrap_or_default()].into_iter().chain(cells(row, outcome)).collect());
            faults.extend(
                outcome
                    .wrong
                    .iter()
                    .map(|wrong| plain(&format!("{} by {}: {wrong}", row.name, outcome.route)) + "\n"),
            );
        }
        // Only a route that applies has a prediction.
        for outcome in row.routes.iter().filter(|outcome| outcome.predicted_us.is_some()) {
            let line = |why| plain(&format!("{} by {} was skipped: {why}", row.name, outcome.route)) + "\n";
            faults.extend(outcome.skipped.iter().map(line));
        }
        faults.extend(
            row.error.iter().map(|error| plain(&format!("{} was refused: {error}", row.name)) + "\n"),
        );
    }
    let right = report.cases.iter().filter(|row| row.is_right()).count();
    let table = aligned(lines, if timed { &[2, 3, 4, 5] } else { &[] });
    format!(
        "{}\n\n{table}\n\n{faults}{right} of {} cases have every byte right.\n",
        heading(&report.info),
        report.cases.len()
    )
}

/// What a device has and can do, by name.
pub fn facts(info: &DeviceInfo) -> impl Iterator<Item = (&'static str, String)> {
    let yes = |able: bool| if able { "yes" } else { "no" }.to_string();
    let rate = |rate: Option<f64>| rate.map_or("unknown".into(), |rate| format!("{rate:.0} GB/s"));
    let card = [
        ("multiprocessors", info.multiprocessors.to_string()),
        ("memory", format!("{} MiB", info.memory >> 20)),
        ("shared memory for a block", format!("{} KiB", info.shared_memory >> 10)),
        ("the memory's peak rate", rate(info.memory_gb_per_s)),
        ("the link's peak rate", rate(info.link_gb_per_s)),
        ("integrated", yes(info.integrated)),
        ("coherent with the host", yes(info.coherent)),
        ("copy engines", info.copy_engines.to_string()),
        ("PCI address", info.pci.clone().unwrap_or_default()),
        ("NUMA node", info.numa_node.map_or("none".into(), |node| node.to_string())),
    ];
    let common = [
        ("pins memory in place", yes(info.can_register)),
        ("pins read-only pages", yes(info.can_register_read_only)),
        ("batch copies", yes(info.batch_copies)),
    ];
    card.into_iter().filter(|_| info.is_gpu).chain(common)
}

pub fn info(ferry: &Ferry) -> String {
    let info = ferry.info();
    let setup = [
        ("CPU threads", ferry.profile().machine.threads.to_string()),
        (
            "kernels",
            if !info.is_gpu {
                "compiled for the CPU"
            } else if cfg!(feature = "rust-cuda") {
                "built by Rust-CUDA"
            } else {
                "checked-in PTX"
            }
            .into(),
        ),
        ("profile", ferry.profile().origin.clone()),
    ];
    let facts = facts(info).chain(setup);
    format!("{}\n{}", heading(info), aligned(facts.map(|(name, value)| vec![name.into(), value]), &[]))
}

pub fn profile(Profile { dma, kernel, cpu, machine, tuning, .. }: &Profile) -> String {
    let header =
        ["", "DMA us", "DMA GB/s", "pageable GB/s", "kernel us", "kernel GB/s"].map(String::from).to_vec();
    let ways = [
        ("to device", dma.up, kernel.up),
        ("to host", dma.down, kernel.down),
        ("within device", dma.within, kernel.within),
    ]
    .map(|(name, dma, kernel)| {
        let numbers =
            [dma.latency_us, dma.gb_per_s, dma.pageable_gb_per_s, kernel.latency_us, kernel.gb_per_s];
        [name.to_string()].into_iter().chain(numbers.map(|number| format!("{number:.1}"))).collect()
    });
    let table = aligned([header].into_iter().chain(ways), &[1, 2, 3, 4, 5]);
    let measured = tuning.settings().filter(|setting| setting.basis == Basis::Calibrated);
    let settings =
        aligned(measured.map(|setting| vec![setting.name.into(), format!("{:.4}", setting.value)]), &[1]);
    format!(
        "{}\n{table}\nCPU threads: {:.1} GB/s for one, {:.1} GB/s for {}\n{settings}",
        machine.device, cpu.thread_gb_per_s, cpu.total_gb_per_s, machine.threads
    )
}
