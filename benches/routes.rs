//! Every method of the built-in suite under criterion: `cargo bench --bench routes -- flat-h2d`.
//!
//! A benchmark is named `gpu/CASE/METHOD`, or `cpu-back-end/CASE/METHOD` on a machine with no driver. A case's
//! methods are known only once its memory exists, so `--list` shows the cases, and a filter reads as `CASE`,
//! `CASE/METHOD` or `/METHOD`.

use criterion::{Criterion, SamplingMode, Throughput};
use cuferry::harness::{Entry, suite};
use cuferry::{Ferry, Options, Result};
use std::time::Duration;

/// Whether criterion's `filter` can select a method of `case`. Any pattern but alternatives might.
fn may_select(filter: &str, back_end: &str, case: &str) -> bool {
    let names_case = |text: &str| {
        let text = text.strip_prefix(back_end).map_or(text, |rest| rest.trim_start_matches('/'));
        case.contains(text.split_once('/').map_or(text, |(case, _)| case))
    };
    filter.contains(|c: char| !c.is_alphanumeric() && !"-/|".contains(c)) || filter.split('|').any(names_case)
}

fn bench(criterion: &mut Criterion, name: &str, ferry: &Ferry, entry: &Entry) -> Result<()> {
    let (mut experiment, options) = (entry.build(ferry)?, Options::default());
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat).throughput(Throughput::BytesDecimal(experiment.bytes() as u64));
    for outcome in experiment.methods(options)?.iter().filter(|outcome| outcome.skipped.is_none()) {
        let (method, mut verified) = (&outcome.route, false);
        // criterion calls this for each sample, and never for a method that the filter leaves out.
        group.bench_function(method, |bencher| {
            if !std::mem::replace(&mut verified, true) {
                let check = experiment.verify(method, options).expect("the method runs");
                assert_eq!(check.wrong, None, "{name}/{method} is wrong");
            }
            let timed = experiment.drive(method, options, &mut |call| {
                bencher.iter(|| call().expect("the method runs again"));
                Ok(())
            });
            timed.expect("the method can be set up");
        });
    }
    group.finish();
    Ok(())
}

fn main() -> Result<()> {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(50))
        .measurement_time(Duration::from_millis(250))
        .nresamples(10_000)
        .configure_from_args();
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let has = |flag| arguments.iter().any(|argument| argument == flag);
    // A filter in a later place still works, but saves no memory from being built.
    let filter = arguments.iter().find(|argument| !["--bench", "--list"].contains(&argument.as_str()));
    let filter = filter.filter(|argument| !argument.starts_with('-')).map_or("", String::as_str);

    let ferry = Ferry::for_this_build()?;
    let back_end = if ferry.info().is_gpu { "gpu" } else { "cpu-back-end" };
    // Under `cargo test`, one case shows that this program works.
    let entries = suite::full().into_iter().take(if has("--bench") { usize::MAX } else { 1 });
    for entry in entries.filter(|entry| may_select(filter, back_end, &entry.name)) {
        let name = format!("{back_end}/{}", entry.name);
        if has("--list") {
            println!("{name}: benchmark");
        } else {
            bench(&mut criterion, &name, &ferry, &entry)?;
            ferry.trim();
        }
    }
    criterion.final_summary();
    Ok(())
}
