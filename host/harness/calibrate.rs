//! Measures the cost model's numbers on this machine.

use super::{Case, Entry, Runner, SideSpec};
use crate::Memory::{self, Device, Pageable, Pinned};
use crate::{CpuCosts, DmaCosts, Error, Ferry, KernelCosts, Profile, Result, Route, Ways};
use std::time::Duration;

const LARGE: usize = 64 << 20;
const SMALL: usize = 64;
/// Runs in the copies that measure the cost of one.
const RUNS: usize = 1 << 18;
/// Pieces in the batch that measures the cost of one.
const PIECES: usize = 1 << 10;

/// The median time of a case by each of some routes, checked like any other.
fn micros<const N: usize>(ferry: &Ferry, case: Case, routes: [Route; N]) -> Result<[f64; N]> {
    let runner = Runner {
        budget: Some(Duration::from_millis(25)),
        only: routes.map(|route| route.to_string()).into(),
        ..Runner::default()
    };
    let row = runner.run(ferry, &Entry::from(case));
    let fault = row
        .error
        .clone()
        .or_else(|| row.routes.iter().find_map(|outcome| outcome.wrong.clone().or(outcome.skipped.clone())));
    fault.map_or_else(
        || Ok(routes.map(|route| row.micros(route.name()).unwrap_or(f64::NAN))),
        |cause| Err(Error::Calibration { cause }),
    )
}

fn flat([from, to]: [Memory; 2], bytes: usize) -> Case {
    Case::new("", 1, &[bytes], from, to)
}

/// What a time has beyond `fixed`. Noise must not make it zero or less.
fn beyond(time: f64, fixed: f64) -> f64 {
    (time - fixed).max(time / 10.0)
}

fn rate(bytes: usize, micros: f64) -> f64 {
    bytes as f64 / micros / 1e3
}

fn direction(ferry: &Ferry, memory: [Memory; 2]) -> Result<(DmaCosts, KernelCosts)> {
    const BOTH: [Route; 2] = [Route::Dma, Route::Kernel];
    let [dma_latency, kernel_latency] = micros(ferry, flat(memory, SMALL), BOTH)?;
    let [dma_large, kernel_large] = micros(ferry, flat(memory, LARGE), BOTH)?;
    let case = |end: usize, spec: fn(SideSpec) -> SideSpec, elem, count| {
        let mut sides = memory.map(SideSpec::from);
        sides[end] = spec(sides[end].clone());
        let [src, dst] = sides;
        Case::new("", elem, &[count], src, dst)
    };
    // Each cost is measured where nothing else adds to it: DMA's rows on the device, a kernel's on the host.
    let (host, apart) = (usize::from(memory[1].is_host()), |side: SideSpec| side.strided(0, &[128]));
    let [dma_runs] = micros(ferry, case(1 - host, apart, 16, RUNS), [Route::Dma])?;
    let [kernel_runs] = micros(ferry, case(host, apart, 16, RUNS), [Route::Kernel])?;
    let [batch] =
        micros(ferry, case(host, |side| side.random_rows(16 * PIECES), 1024, PIECES), [Route::Dma])?;
    let [pageable] = micros(
        ferry,
        flat(memory.map(|memory| if memory == Pinned { Pageable } else { memory }), LARGE),
        [Route::Dma],
    )?;
    let dma = DmaCosts {
        latency_us: dma_latency,
        gb_per_s: rate(LARGE, beyond(dma_large, dma_latency)),
        row_ns: beyond(dma_runs, dma_latency) * 1e3 / RUNS as f64,
        piece_us: beyond(batch, dma_latency) / PIECES as f64,
        pageable_gb_per_s: rate(LARGE, pageable),
    };
    let kernel = KernelCosts {
        latency_us: kernel_latency,
        gb_per_s: rate(LARGE, beyond(kernel_large, kernel_latency)),
        access_ns: beyond(kernel_runs, kernel_latency) * 1e3 / RUNS as f64,
    };
    Ok((dma, kernel))
}

fn cpu(ferry: &Ferry) -> Result<CpuCosts> {
    let alone = crate::Config { threads: 1, profile: Some(Profile::default()), ..Default::default() }.cpu();
    let on = |ferry, case| micros(ferry, case, [Route::Cpu]).map(|[time]| time);
    let (threads, host) = (ferry.profile().machine.threads, [Pinned; 2]);
    let column = Case::new("", 4, &[RUNS], SideSpec::from(Pinned).strided(0, &[8]), Pinned);
    // One chunk for each thread takes as long as one chunk alone, and the time that the threads need to
    // start.
    let chunk = 256 << 10;
    Ok(CpuCosts {
        thread_gb_per_s: rate(LARGE, on(&alone, flat(host, LARGE))?),
        total_gb_per_s: rate(4 * LARGE, on(ferry, flat(host, 4 * LARGE))?),
        run_ns: on(&alone, column)? * 1e3 / RUNS as f64,
        wake_us: beyond(on(ferry, flat(host, threads * chunk))?, on(&alone, flat(host, chunk))?),
    })
}

/// Measures a profile in a few seconds. Other work on the machine makes it wrong.
pub fn calibrate(ferry: &Ferry) -> Result<Profile> {
    let [up, down, within] = [
        direction(ferry, [Pinned, Device])?,
        direction(ferry, [Device, Pinned])?,
        direction(ferry, [Device; 2])?,
    ];
    let profile = Profile {
        origin: "calibrated on this machine".into(),
        machine: ferry.profile().machine.clone(),
        dma: Ways { up: up.0, down: down.0, within: within.0 },
        kernel: Ways { up: up.1, down: down.1, within: within.1 },
        cpu: cpu(ferry)?,
        tuning: Default::default(),
    };
    profile.is_sane().then_some(profile).ok_or(Error::Calibration { cause: "a measurement is absurd".into() })
}
