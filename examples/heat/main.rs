//! Heat diffusion in a periodic cube, split among MPI ranks, with the halo exchange behind the interior's
//! update. docs/heat.md describes it.

mod bench;
#[path = "../common/mod.rs"]
mod common;
mod field;
mod partition;
mod reference;
mod region;
mod solver;
#[cfg_attr(feature = "mpi", path = "world_mpi.rs")]
#[cfg_attr(not(feature = "mpi"), path = "world_alone.rs")]
mod world;

use clap::{Parser, builder::RangedU64ValueParser};
use cuferry::Ferry;
use partition::Partition;
use solver::Solver;
use std::process::ExitCode;
use std::time::Instant;
use world::World;

/// Accepts the length of a cube's edge.
fn edge() -> RangedU64ValueParser<usize> {
    (2..=1 << 16).into()
}

/// Heat diffusion in a periodic cube. With the feature `mpi`, start it with mpirun to use several ranks.
#[derive(Parser)]
struct Args {
    /// Cells along each edge of the whole cube.
    #[arg(long, default_value_t = 96, value_parser = edge())]
    size: usize,
    /// Time steps.
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    steps: u32,
    /// Compare the result with a plain CPU solver's, and fail if any cell differs.
    #[arg(long)]
    check: bool,
    /// Instead of solving, time getting six faces off the device and back, with EDGE^3 cells a rank.
    #[arg(long, value_name = "EDGE", num_args = 0..=1, default_missing_value = "512", value_parser = edge())]
    #[arg(conflicts_with_all = ["size", "steps", "check"])]
    halo_bench: Option<usize>,
}

/// Solves, and returns how many cells of the whole cube were found to be wrong.
fn solve(ferry: &Ferry, world: &World, args: &Args) -> Result<u64, Box<dyn std::error::Error>> {
    let &Args { size, steps, check, .. } = args;
    let partition = Partition::new(size, world.ranks(), world.rank())?;
    let mut solver = Solver::new(ferry, &partition)?;
    world.barrier();
    let start = Instant::now();
    (0..steps).try_for_each(|_| solver.step(world))?;
    let micros = world.max(start.elapsed().as_secs_f64() * 1e6 / f64::from(steps));

    let cells = solver.cells()?;
    let mean = world.sum(cells.iter().copied().map(f64::from).sum()) / size.pow(3) as f64;
    let hottest = world.max(cells.iter().copied().fold(0.0, f32::max).into());
    if world.rank() == 0 {
        println!("{size}^3 cells on {:?} ranks (z, y, x): {steps} steps of {micros:.1} us", partition.ranks);
        println!("Temperature: mean {mean:.6}, highest {hottest:.6}");
    }
    if !check {
        return Ok(0);
    }
    let expected = reference::solve(size, steps);
    let expected = partition.region().points().map(|[z, y, x]| expected[(z * size + y) * size + x]);
    let wrong = world.sum(expected.zip(cells).filter(|(a, b)| a != b).count() as f64) as u64;
    if wrong == 0 && world.rank() == 0 {
        println!("Every cell equals the plain CPU solver's.");
    }
    Ok(wrong)
}

fn run(world: &World, args: &Args) -> Result<u64, Box<dyn std::error::Error>> {
    let ferry = Ferry::for_this_build()?;
    if world.rank() == 0 {
        common::introduce(&ferry);
    }
    match args.halo_bench {
        Some(edge) => Ok(bench::run(&ferry, world, edge)?),
        None => solve(&ferry, world, args),
    }
}

fn main() -> ExitCode {
    let (args, world) = (Args::parse(), World::join());
    let wrong = run(&world, &args).unwrap_or_else(|error| {
        eprintln!("rank {}: {error}", world.rank());
        // Returning would finalize MPI, which waits for ranks that are waiting for this one.
        std::process::exit(1)
    });
    if wrong == 0 {
        return ExitCode::SUCCESS;
    }
    if world.rank() == 0 {
        eprintln!("{wrong} cells are wrong");
    }
    ExitCode::FAILURE
}
