//! The `cuferry` command: arguments in, text out. The work is the library's.

mod args;
mod output;
mod page;
mod spreadsheet;
mod table;

use args::{Cases, Cli, Command, Device, Output, RunOptions, Setup};
use clap::{CommandFactory, Parser};
use cuferry::harness::{self, Entry, Report, Row, Runner, Shape, suite};
use cuferry::{Config, Ferry, Options, Profile, Route};
use output::{note, print};
use std::error::Error;
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

/// Whether every case was right, or why the command could not run.
type Status = Result<bool, Box<dyn Error>>;

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(right) => ExitCode::from(u8::from(!right)),
        Err(error) => {
            note(format_args!("error: {error}\n"));
            ExitCode::from(2)
        }
    }
}

fn run(Cli { setup, output, command }: Cli) -> Status {
    let Some(command) = command else {
        output.check(None)?;
        let runner = Runner { budget: Some(Duration::from_millis(40)), ..Runner::default() };
        return show(&measure(&open(setup)?, &runner, &suite::short())?, &output);
    };
    if output != Output::default() {
        return Err("`--json`, `--csv` and `--html` go after the command's name".into());
    }
    let text = match command {
        Command::Bench { run, millis } => {
            return run_cases(setup, &run, Some(Duration::from_millis(millis)));
        }
        Command::Check(run) => return run_cases(setup, &run, None),
        Command::Explain { cases, routing } => return explain(setup, &entries(&cases)?, routing.options()),
        Command::Report { file, output } => {
            output.check(Some(&file))?;
            return show(&Report::read(&file)?, &output);
        }
        Command::List(cases) => {
            entries(&cases)?.iter().map(|entry| table::plain(&entry.name) + "\n").collect()
        }
        Command::Calibrate => calibrate(&open(setup)?)?,
        Command::Info { json: true } => serde_json::to_string_pretty(open(setup)?.info())? + "\n",
        Command::Info { json: false } => table::info(&open(setup)?) + "\n",
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "cuferry", &mut script);
            String::from_utf8(script)?
        }
    };
    Ok(print(text).map(|()| true)?)
}

fn open(Setup { device, no_learning }: Setup) -> Result<Ferry, String> {
    let config = Config { learning: !no_learning, ..Config::default() };
    let ferry = match device {
        Some(Device::Gpu(ordinal)) => config.cuda(ordinal).map_err(|error| error.to_string())?,
        None if Ferry::has_driver() => {
            config.cuda(0).map_err(|error| format!("{error}. `--device cpu` runs without a GPU"))?
        }
        Some(Device::Cpu) | None => config.cpu(),
    };
    if device.is_none() && !ferry.info().is_gpu {
        let cause = if cfg!(feature = "cuda") {
            "there is no NVIDIA driver"
        } else {
            "this build lacks the feature `cuda`"
        };
        note(format_args!("note: {cause}, so this runs on the CPU back end.\n"));
    }
    if let Some(fault) = ferry.profile_fault() {
        note(format_args!(
            "warning: {fault}. Using the built-in profile; `cuferry calibrate` replaces the file.\n"
        ));
    }
    Ok(ferry)
}

fn entries(cases: &Cases) -> Result<Vec<Entry>, Box<dyn Error>> {
    let mut entries = match (&cases.file, &cases.shape, cases.from.zip(cases.to)) {
        (Some(file), ..) => harness::read_cases(file)?.into_iter().map(Entry::from).collect(),
        (_, Some(shape), Some((from, to))) => {
            let (dtype, elem) = cases.dtype.clone().unwrap_or(("f32".into(), 4));
            let (slice, permute) = (cases.slice.clone(), cases.permute.clone().map(|order| order.0));
            let shape = Shape {
                from,
                to,
                elem,
                shape: shape.0.clone(),
                slice,
                permute,
                into_slice: cases.into_slice,
            };
            let converting = |to| shape.converting_case([harness::dtype_named(&dtype)?, to]);
            vec![cases.to_dtype.map_or_else(|| shape.case(), converting)?.into()]
        }
        _ => suite::full(),
    };
    let count = entries.len();
    entries.retain(|entry| {
        cases.filter.is_empty()
            || cases.filter.iter().any(|text| entry.name.to_lowercase().contains(&text.to_lowercase()))
    });
    if entries.is_empty() {
        return Err(format!("none of the {count} cases is selected; `cuferry list` shows their names").into());
    }
    Ok(entries)
}

fn run_cases(setup: Setup, run: &RunOptions, budget: Option<Duration>) -> Status {
    let entries = entries(&run.cases)?;
    let is_known =
        |name: &&String| name.parse::<Route>().is_ok() || entries.iter().any(|entry| entry.has_method(name));
    if let Some(name) = run.routes.iter().find(|name| !is_known(name)) {
        let routes = Route::NAMES.join(", ");
        return Err(
            format!("no selected case has a route or method `{name}`; the routes are {routes}").into()
        );
    }
    run.output.check(run.cases.file.as_deref())?;
    let runner = Runner { budget, only: run.routes.clone(), options: run.routing.options() };
    show(&measure(&open(setup)?, &runner, &entries)?, &run.output)
}

fn measure(ferry: &Ferry, runner: &Runner, entries: &[Entry]) -> Result<Report, String> {
    // The threads that fill and compare memory start now, before a large case can leave no room for them.
    rayon::ThreadPoolBuilder::new()
        .build_global()
        .map_err(|error| format!("cannot start threads: {error}"))?;
    let mut report = Report::new(ferry);
    let (start, end) = if io::stderr().is_terminal() { ("\r\x1b[K", "") } else { ("", "\n") };
    for (number, entry) in entries.iter().enumerate() {
        note(format_args!("{start}[{}/{}] {}{end}", number + 1, entries.len(), table::plain(&entry.name)));
        report.cases.push(runner.run(ferry, entry));
    }
    note(start);
    Ok(report)
}

fn show(report: &Report, output: &Output) -> Status {
    output.write(report).map(|()| report.cases.iter().all(Row::is_right))
}

fn explain(setup @ Setup { device, .. }: Setup, entries: &[Entry], options: Options) -> Status {
    let profile = match (device.is_some() || Ferry::has_driver()).then(|| open(setup)) {
        Some(Ok(ferry)) => ferry.profile().clone(),
        Some(Err(error)) if device.is_some() => return Err(error.into()),
        Some(Err(error)) => {
            note(format_args!("warning: {error}.\n"));
            Profile::default()
        }
        None => Profile::default(),
    };
    print(format_args!(
        "A prediction for {}, not a measurement. Profile: {}.\n",
        profile.machine.device, profile.origin
    ))?;
    let mut right = true;
    for case in entries.iter().filter_map(|entry| entry.case.as_ref()) {
        let explanation = case.explain(&profile, options).inspect_err(|_| right = false);
        let text =
            explanation.map_or_else(|error| format!("refused: {error}"), |explained| explained.to_string());
        print(format_args!("\n{}\n{text}\n", table::plain(&case.name)))?;
    }
    Ok(right)
}

fn calibrate(ferry: &Ferry) -> Result<String, Box<dyn Error>> {
    let path = Profile::path(ferry.info()).ok_or("this user has no cache folder; set CUFERRY_CACHE_DIR")?;
    note(format_args!("Measuring {}...\n", ferry.info().name));
    let profile = harness::calibrate(ferry)?;
    profile.save(&path)?;
    Ok(format!("{}\nStored in {}\n", table::profile(&profile), path.display()))
}
