//! The command line.

use clap::{Args, Parser, Subcommand, ValueEnum};
use cuferry::harness::{Location, dtype_named, dtype_size};
use cuferry::{Goal, Memory, Options};
use std::num::NonZeroU32;
use std::path::PathBuf;

/// Times and checks copies to, from and within a GPU: Rust kernels against DMA and CPU threads.
///
/// With no command, runs a short suite.
#[derive(Parser)]
#[command(name = "cuferry", version)]
pub struct Cli {
    #[command(flatten)]
    pub setup: Setup,
    #[command(flatten)]
    pub output: Output,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Args, Clone, Copy)]
pub struct Setup {
    /// A GPU's number, or `cpu` for the CPU back end [default: 0, or `cpu` on a machine with no driver]
    #[arg(long, global = true, value_parser = device)]
    pub device: Option<Device>,
    /// Keeps `auto` to the cost model's choice, whatever its copies take
    #[arg(long, global = true)]
    pub no_learning: bool,
}

#[derive(Clone, Copy)]
pub enum Device {
    Cpu,
    Gpu(u32),
}

fn device(text: &str) -> Result<Device, String> {
    if text.eq_ignore_ascii_case("cpu") {
        Ok(Device::Cpu)
    } else {
        text.parse().map(Device::Gpu).map_err(|_| "expected a number or `cpu`".into())
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Checks and times every route
    Bench {
        #[command(flatten)]
        run: RunOptions,
        /// How long to time each route of each case, in milliseconds
        #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=60_000))]
        millis: u64,
    },
    /// Runs every route once and checks every byte
    Check(RunOptions),
    /// Predicts each route's time and says which `auto` takes; needs no GPU
    Explain {
        #[command(flatten)]
        cases: Cases,
        #[command(flatten)]
        routing: Routing,
    },
    /// Lists the names of the cases
    List(Cases),
    /// Prints or draws results that `--json` saved
    Report {
        /// The saved JSON
        file: PathBuf,
        #[command(flatten)]
        output: Output,
    },
    /// Measures this machine for `auto`, and stores the profile
    Calibrate,
    /// Describes the device
    Info {
        /// Prints JSON
        #[arg(long)]
        json: bool,
    },
    /// Prints a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct RunOptions {
    #[command(flatten)]
    pub cases: Cases,
    /// Runs only these routes or methods
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    pub routes: Vec<String>,
    #[command(flatten)]
    pub routing: Routing,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
#[command(next_help_heading = "Cases (the built-in suite by default)")]
pub struct Cases {
    /// A case file
    #[arg(long = "cases", value_name = "FILE", conflicts_with = "shape")]
    pub file: Option<PathBuf>,
    /// Keeps the cases whose names contain any of these
    #[arg(long, value_delimiter = ',', value_name = "TEXTS")]
    pub filter: Vec<String>,
    /// One array's shape, such as 512,512,512
    #[arg(long, value_parser = numbers, requires_all = ["from", "to"])]
    pub shape: Option<Numbers>,
    /// The source's memory: device, pinned, registered or pageable
    #[arg(long, value_parser = memory, value_name = "MEMORY", requires = "shape")]
    pub from: Option<Memory>,
    /// The destination's memory
    #[arg(long, value_parser = memory, value_name = "MEMORY", requires = "shape")]
    pub to: Option<Memory>,
    /// The element type [default: f32]
    #[arg(long, value_parser = sized_type, requires = "shape")]
    pub dtype: Option<(String, usize)>,
    /// Converts the elements to this float type: f64, f32, f16, bf16, e4m3 or e5m2
    #[arg(long, value_parser = dtype_named, value_name = "DTYPE", requires = "shape")]
    pub to_dtype: Option<cuferry::Dtype>,
    /// The part of the array to copy, in NumPy's notation, such as ':,:,1'
    #[arg(long, allow_hyphen_values = true, requires = "shape")]
    pub slice: Option<String>,
    /// A new order for the part's axes, such as 0,2,1
    #[arg(long, value_parser = numbers, value_name = "AXES", requires = "shape")]
    pub permute: Option<Numbers>,
    /// Copies into the part, from a packed array, instead of out of it
    #[arg(long, requires = "shape")]
    pub into_slice: bool,
}

/// A type's name, and its size.
fn sized_type(name: &str) -> Result<(String, usize), String> {
    dtype_size(name).map(|size| (name.into(), size))
}

#[derive(Clone)]
pub struct Numbers(pub Vec<usize>);

/// Reads `512,512`, `512x512` or NumPy's `(512, 512)`.
fn numbers(text: &str) -> Result<Numbers, String> {
    let items = text.trim_matches(['(', ')', '[', ']', ' ']).split_terminator([',', 'x', 'X']).map(str::trim);
    items
        .map(|item| item.parse().map_err(|_| format!("`{item}` is not a whole number")))
        .collect::<Result<_, _>>()
        .map(Numbers)
}

fn memory(text: &str) -> Result<Memory, String> {
    match text.parse() {
        Ok(Location::Own(memory)) => Ok(memory),
        _ => Err("expected device, pinned, registered or pageable".into()),
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Aim {
    /// DMA unless another route is 15% faster
    Balanced,
    /// The fastest route
    Latency,
    /// No kernel unless one is ten times as fast
    Quiet,
}

#[derive(Args)]
#[command(next_help_heading = "Routing")]
pub struct Routing {
    /// What `auto` aims for
    #[arg(long, default_value = "balanced", ignore_case = true)]
    goal: Aim,
    /// The most multiprocessors that a copy kernel may take
    #[arg(long, value_name = "N")]
    sms: Option<NonZeroU32>,
}

impl Routing {
    pub fn options(&self) -> Options {
        let goal = [Goal::Balanced, Goal::Latency, Goal::Quiet][self.goal as usize];
        Options { goal, multiprocessors: self.sms, ..Options::default() }
    }
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Output (a table by default)")]
pub struct Output {
    /// Prints JSON
    #[arg(long, conflicts_with = "csv")]
    pub json: bool,
    /// Prints CSV
    #[arg(long)]
    pub csv: bool,
    /// Also writes a page with plots
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
}
