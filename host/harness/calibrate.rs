//! Measures the cost model's numbers on this machine.

use super::case::{Case, Picked, SideSpec};
use super::runner::{Entry, Runner};
use super::timing::time;
use crate::Memory::{self, Device, Pageable, Pinned};
use crate::{
    CpuCosts, DmaCosts, Error, Ferry, KernelCosts, Options, Profile, Result, Route, Tuning, View, Ways,
};
use std::time::Duration;

const BUDGET: Duration = Duration::from_millis(25);
const LARGE: usize = 64 << 20;
const SMALL: usize = 64;
/// Runs in the copies that measure the cost of one.
const RUNS: usize = 1 << 18;
/// Pieces in the batch that measures the cost of one.
const PIECES: usize = 1 << 10;

/// The median time of a case by each of some routes, checked like any other.
fn micros<const N: usize>(ferry: &Ferry, case: Case, routes: [Route; N]) -> Result<[f64; N]> {
    micros_with(ferry, case, routes, Options::default())
}

fn micros_with<const N: usize>(
    ferry: &Ferry,
    case: Case,
    routes: [Route; N],
    options: Options,
) -> Result<[f64; N]> {
    let runner = Runner { budget: Some(BUDGET), only: routes.map(|route| route.to_string()).into(), options };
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

/// A side as a table, of which a list that the host can read picks `count` rows that lie apart.
fn spread_rows(side: SideSpec, count: usize) -> SideSpec {
    let mut index: Vec<_> = (0..count as i64).map(|row| 16 * row).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut index);
    SideSpec { rows: Some(16 * count), index: Some(Picked::Listed(index)), ..side }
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
    let [batch] = micros(ferry, case(host, |side| spread_rows(side, PIECES), 1024, PIECES), [Route::Dma])?;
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

/// The fewest blocks with which a kernel comes within 3% of its best upload. Fewer than eight are never
/// tried: they may do for a flat copy, but gathers and strided copies use the same number.
fn link_blocks(ferry: &Ferry) -> Result<f64> {
    let timed = |blocks: u32| {
        let options = Options { multiprocessors: blocks.try_into().ok(), ..Options::default() };
        micros_with(ferry, flat([Pinned, Device], LARGE), [Route::Kernel], options)
            .map(|[time]| (blocks, time))
    };
    let times = [8, 16, 32, 64].map(timed).into_iter().collect::<Result<Vec<_>>>()?;
    let best = times.iter().map(|&(_, time)| time).fold(f64::INFINITY, f64::min);
    Ok(times.into_iter().find(|&(_, time)| time <= 1.03 * best).map_or(f64::NAN, |(blocks, _)| blocks.into()))
}

/// Measures the settings whose basis is [`Calibrated`](crate::Basis::Calibrated), and keeps the others.
fn tuning(ferry: &Ferry, latency_us: f64) -> Result<Tuning> {
    const CALLS: usize = 8;
    let calls = Case::new("", SMALL, &[CALLS], spread_rows(Pinned.into(), CALLS), Device);
    let [calls] = micros(ferry, calls, [Route::Dma])?;
    let (list, src, mut dst) = (Vec::from_iter((0..RUNS as u32).rev()), vec![0u8; RUNS], vec![0u8; RUNS]);
    let check = || {
        ferry
            .route_for(View::from(&src[..]), crate::ViewMut::from(&mut dst[..]).rows(&list), Route::Cpu)
            .map(drop)
    };
    let mut measured = vec![
        ("call_us", beyond(calls, latency_us) / (CALLS - 1) as f64),
        ("repeat_check_us", time(BUDGET, check)?.median_us / RUNS as f64),
    ];
    // The CPU back end does not confine its kernels.
    measured.extend(
        ferry.info().is_gpu.then(|| link_blocks(ferry)).transpose()?.map(|blocks| ("link_blocks", blocks)),
    );
    let mut tuning = ferry.profile().tuning.clone();
    let absurd = |error: Error| Error::Calibration { cause: error.to_string() };
    measured.into_iter().try_for_each(|(name, value)| tuning.set(name, value)).map_err(absurd)?;
    Ok(tuning)
}

/// Measures a profile in a few seconds. Other work on the machine makes it wrong.
///
/// # Errors
/// [`Error::Calibration`] if a copy fails or a measurement is absurd.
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
        tuning: tuning(ferry, up.0.latency_us)?,
    };
    profile.is_sane().then_some(profile).ok_or(Error::Calibration { cause: "a measurement is absurd".into() })
}
