//! Many async tasks at once, for as long as is asked.

use crate::common::{MIB, eventually, pattern, process_status};
use cuferry::Memory::{Device, Pageable, Pinned};
use cuferry::harness::Lab;
use cuferry::{Ferry, Result};
use futures_lite::future::block_on;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

crate::on_each_backend!(sixteen_tasks_beside_a_kernel_keep_their_bytes_and_memory);

/// One task's round: up from one kind of memory and down into another, in a layout of chance.
async fn round_trip(ferry: &Ferry, rng: &mut fastrand::Rng, bytes: &[u8], most: usize) -> Result<usize> {
    // Few sizes, so that the pools soon hold all that is needed.
    let (rows, run, step) = (most >> rng.u32(10..16), [64, 1024][rng.usize(..2)], rng.usize(1..3));
    let (shape, start) = ([rows, step * run], rng.usize(..1000));
    let [from, to] = [(); 2].map(|()| [Pinned, Pageable][rng.usize(..2)]);
    let bytes = &bytes[start..start + rows * step * run];
    let mut order = Vec::from_iter(0..rows as u32);
    rng.shuffle(&mut order);
    let buffers =
        (ferry.buffer_from(from, bytes)?.reshape(&shape)?, order, ferry.device::<u8>(&[rows, run])?);
    let upload = ferry.start(buffers, |queue, (src, order, device)| {
        queue.copy(src.view().slice(1, ..run)?.rows(&*order), device)
    });
    if rng.u8(..20) == 0 {
        // As a timeout would.
        drop(upload);
        return Ok(0);
    }
    let (_, order, device) = upload.await?;
    let buffers = (device, ferry.buffer::<u8>(to, &[rows, run])?);
    let (_, back) =
        ferry.start(buffers, |queue, (device, back)| queue.copy(device.view().flip(0)?, back)).await?;
    let expected = order.iter().rev().map(|&row| &bytes[row as usize * step * run..][..run]);
    assert!(back.as_slice()?.chunks(run).eq(expected), "{shape:?} from {from} to {to}");
    Ok(2 * rows * run)
}

/// Runs 16 tasks beside a kernel. Gives the MiB moved, and the most device, pinned and resident MiB.
fn soak(ferry: &Ferry, lasting: Duration) -> Result<(usize, [usize; 3])> {
    let most = if ferry.info().is_gpu { 8 * MIB } else { MIB / 8 };
    let (bytes, lab, never, stop, moved) = (
        pattern(2 * most + 1000),
        Lab::new(ferry)?,
        ferry.flag()?,
        AtomicBool::new(false),
        AtomicUsize::new(0),
    );
    let task = |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        while !stop.load(Relaxed) {
            moved.fetch_add(block_on(round_trip(ferry, &mut rng, &bytes, most))?, Relaxed);
        }
        Ok(())
    };
    let mut peak = [0; 3];
    std::thread::scope(|threads| {
        let (tasks, start): (Vec<_>, _) =
            ((0..16).map(|seed| threads.spawn(move || task(seed))).collect(), Instant::now());
        let mut computed = Ok(());
        while computed.is_ok() && start.elapsed() < lasting {
            computed = ferry.scope(|queue| {
                (0..8).try_for_each(|_| lab.occupy(queue, &never, Duration::from_micros(1600), 4))
            });
            let now = [ferry.usage(Device).held, ferry.usage(Pinned).held, process_status("VmRSS") << 10];
            peak = [0, 1, 2].map(|kind| peak[kind].max(now[kind] / MIB));
        }
        stop.store(true, Relaxed);
        tasks.into_iter().try_for_each(|task| task.join().unwrap()).and(computed)
    })?;
    Ok((moved.into_inner().div_ceil(MIB), peak))
}

/// The resident MiB once everything is given back.
fn at_rest(ferry: &Ferry) -> usize {
    eventually(|| {
        ferry.trim();
        [Device, Pinned].map(|memory| ferry.usage(memory).held) == [0, 0]
    });
    // SAFETY: the call only gives free pages back.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0)
    };
    process_status("VmRSS") >> 10
}

/// `CUFERRY_SOAK_SECONDS` adds a long run, in six rounds, to the one of a second.
fn sixteen_tasks_beside_a_kernel_keep_their_bytes_and_memory(ferry: &Ferry) -> Result<()> {
    assert!(soak(ferry, Duration::from_secs(1))?.0 > 0);
    let before = at_rest(ferry);
    let Ok(seconds) = std::env::var("CUFERRY_SOAK_SECONDS") else { return Ok(()) };
    println!("{before} MiB resident before");
    // glibc otherwise keeps a few freed pageable buffers for each thread, where `malloc_trim` does not reach them.
    // SAFETY: the call only changes which sizes the allocator maps by themselves.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10)
    };
    let round = |_| {
        let (moved, peak) = soak(ferry, Duration::from_secs(seconds.parse().unwrap()) / 6)?;
        let after = at_rest(ferry);
        println!("{moved} MiB moved, with peaks of {peak:?}; {after} MiB resident after");
        Ok((peak, after))
    };
    let rounds = (0..6).map(round).collect::<Result<Vec<_>>>()?;
    // Nothing may grow in the second half.
    let ((early_peak, early), (late_peak, late)) = (rounds[2], rounds[5]);
    assert!((0..3).all(|kind| late_peak[kind] <= early_peak[kind] + early_peak[kind] / 4 + 32));
    assert!(late <= early + 8);
    assert!(late <= before + 32);
    Ok(())
}
