//! The `cuferry` command: arguments in, text out. The work is the library's.

mod args;
mod page;
mod spreadsheet;
mod table;

use args::{Cases, Cli, Command, Device, Output, Run};
use clap::{CommandFactory, Parser};
use cuferry::harness::{self, Entry, Report, Runner, Shape, suite};
use cuferry::{Ferry, Options, Profile};
use std::error::Error;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

/// Whether every case was right, or why the command could not run.
type Status = Result<bool, Box<dyn Error>>;

fn main() -> ExitCode {
    match run(Cli::parse(), &mut io::stdout().lock()) {
        Ok(right) => ExitCode::from(u8::from(!right)),
        // A reader such as `head` has seen enough.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}

fn run(Cli { device, command }: Cli, out: &mut impl Write) -> Status {
    match command {
        None => {
            let runner = Runner { budget: Some(Duration::from_millis(40)), ..Runner::default() };
            print(&measure(&open(device)?, &runner, &suite::short()), &Output::default(), out)
        }
        Some(Command::Bench { run, millis }) => {
            run_cases(device, &run, Some(Duration::from_millis(millis)), out)
        }
        Some(Command::Check(run)) => run_cases(device, &run, None, out),
        Some(Command::Explain { cases, tuning }) => explain(device, &entries(&cases)?, tuning.options(), out),
        Some(Command::List(cases)) => Ok(entries(&cases)?
            .iter()
            .try_for_each(|entry| writeln!(out, "{}", table::plain(&entry.name)))
            .map(|()| true)?),
        Some(Command::Report { file, output }) => print(&Report::read(&file)?, &output, out),
        Some(Command::Calibrate) => calibrate(&open(device)?, out),
        Some(Command::Info { json }) => {
            let ferry = open(device)?;
            writeln!(
                out,
                "{}",
                if json { serde_json::to_string_pretty(ferry.info())? } else { table::info(&ferry) }
            )?;
            Ok(true)
        }
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "cuferry", &mut script);
            Ok(out.write_all(&script).map(|()| true)?)
        }
    }
}

fn open(device: Option<Device>) -> cuferry::Result<Ferry> {
    let ferry = match device {
        Some(Device::Cpu) => Ferry::cpu(),
        Some(Device::Gpu(ordinal)) => Ferry::cuda(ordinal)?,
        None => Ferry::for_this_build()?,
    };
    let has_driver = ["/proc/driver/nvidia/version", "/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1"]
        .iter()
        .any(|path| std::path::Path::new(path).exists());
    if !cfg!(feature = "cuda") && device.is_none() && has_driver {
        eprintln!(
            "note: this machine has an NVIDIA driver, but this build has no CUDA. Rebuild with `--features cuda` to use the GPU."
        );
    }
    if let Some(fault) = ferry.profile_fault() {
        eprintln!("warning: {fault}. Using the built-in profile; `cuferry calibrate` replaces the file.");
    }
    Ok(ferry)
}

fn entries(cases: &Cases) -> Result<Vec<Entry>, Box<dyn Error>> {
    let mut entries = match (&cases.file, &cases.shape, cases.from.zip(cases.to)) {
        (Some(file), ..) => harness::read_cases(file)?.into_iter().map(Entry::from).collect(),
        (_, Some(shape), Some((from, to))) => {
            let (elem, permute) = (cases.dtype.unwrap_or(4), cases.permute.clone().map(|order| order.0));
            vec![
                Shape {
                    from,
                    to,
                    elem,
                    shape: shape.0.clone(),
                    slice: cases.slice.clone(),
                    permute,
                    into_slice: cases.into_slice,
                }
                .case()?
                .into(),
            ]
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

fn run_cases(device: Option<Device>, run: &Run, budget: Option<Duration>, out: &mut impl Write) -> Status {
    let entries = entries(&run.cases)?;
    if let Some(path) = &run.output.html {
        // Finds a bad path now rather than after minutes of timing.
        std::fs::File::options()
            .append(true)
            .create(true)
            .open(path)
            .map_err(|error| format!("{}: {error}", path.display()))?;
    }
    let report = measure(
        &open(device)?,
        &Runner { budget, only: run.routes.clone(), options: run.tuning.options() },
        &entries,
    );
    let ran = |name: &str| {
        report.cases.iter().any(|row| {
            row.error.is_some() || row.routes.iter().any(|outcome| outcome.route.eq_ignore_ascii_case(name))
        })
    };
    match run.routes.iter().find(|name| !ran(name) && name.parse::<cuferry::Route>().is_err()) {
        Some(name) => Err(format!("no selected case has a route or method `{name}`").into()),
        None => print(&report, &run.output, out),
    }
}

fn measure(ferry: &Ferry, runner: &Runner, entries: &[Entry]) -> Report {
    let (mut report, terminal) = (Report::new(ferry), io::stderr().is_terminal());
    for (number, entry) in entries.iter().enumerate() {
        let progress = format!("[{}/{}] {}", number + 1, entries.len(), table::plain(&entry.name));
        if terminal {
            eprint!("\r\x1b[K{progress}")
        } else {
            eprintln!("{progress}")
        }
        report.cases.push(runner.run(ferry, entry));
    }
    if terminal {
        eprint!("\r\x1b[K");
    }
    report
}

fn print(report: &Report, output: &Output, out: &mut impl Write) -> Status {
    if let Some(path) = &output.html {
        std::fs::write(path, page::render(report)?)
            .map_err(|error| format!("{}: {error}", path.display()))?;
    }
    let text = match output {
        Output { json: true, .. } => serde_json::to_string_pretty(report)? + "\n",
        Output { csv: true, .. } => spreadsheet::results(report)?,
        _ => table::results(report),
    };
    out.write_all(text.as_bytes())?;
    Ok(report.cases.iter().all(harness::Row::is_right))
}

fn explain(device: Option<Device>, entries: &[Entry], options: Options, out: &mut impl Write) -> Status {
    let profile = match open(device) {
        Ok(ferry) if ferry.info().is_gpu || device.is_some() => ferry.profile().clone(),
        Err(error) if device.is_some() => return Err(error.into()),
        _ => Profile::default(),
    };
    writeln!(
        out,
        "A prediction for {}, not a measurement. Profile: {}.",
        profile.machine.device, profile.origin
    )?;
    let mut right = true;
    for case in entries.iter().filter_map(|entry| entry.case.as_ref()) {
        let explanation = case.explain(&profile, options).inspect_err(|_| right = false);
        writeln!(
            out,
            "\n{}\n{}",
            table::plain(&case.name),
            explanation.map_or_else(|error| format!("refused: {error}"), |explained| explained.to_string())
        )?;
    }
    Ok(right)
}

fn calibrate(ferry: &Ferry, out: &mut impl Write) -> Status {
    let path = Profile::path(ferry.info()).ok_or("this user has no cache folder; set CUFERRY_CACHE_DIR")?;
    eprintln!("Measuring {}...", ferry.info().name);
    let profile = harness::calibrate(ferry)?;
    profile.save(&path)?;
    writeln!(out, "{}\nStored in {}", table::profile(&profile), path.display())?;
    Ok(true)
}
