//! The streaming reader, the resident kernel, and kernels beside waiting ones.

use crate::common::{Gate, MIB, checked, pattern, reopen};
use cuferry::Memory::{Device, Pageable, Pinned};
use cuferry::harness::{Case, Entry, Lab, Runner, SideSpec, suite};
use cuferry::{Config, Ferry, Options, Result, Route};
use std::sync::atomic::{AtomicBool, Ordering};

crate::on_each_backend!(
    the_reader_delivers_every_byte_once,
    the_resident_kernel_comes_back_on_demand,
    nothing_hangs_behind_a_busy_resident_kernel,
    the_first_use_of_each_kernel_needs_no_idle_device,
    one_multiprocessor_is_enough,
    the_built_in_comparisons_check_out,
);

fn the_reader_delivers_every_byte_once(ferry: &Ferry) -> Result<()> {
    let bytes = pattern(70_000);
    for portable_ptx in [false, true] {
        let ferry = reopen(ferry, Config { portable_ptx, ..Config::default() });
        let (lab, mut host, mut sum) =
            (Lab::new(&ferry)?, ferry.pinned_from(&bytes)?, ferry.pinned::<u32>(&[1])?);
        for (start, len) in [0, 16, 3]
            .into_iter()
            .flat_map(|start| [0, 1, 16, 1023, 1024, 1025, 4096, 5000, 69_001].map(|len| (start, len)))
        {
            ferry.scope(|queue| {
                let src = queue.lend(host.view_mut().slice(0, start..start + len)?);
                // SAFETY: the view is contiguous, the block is two warps, and the chunk a multiple of 16.
                unsafe { lab.sum(queue, 64, Some(1024), src, queue.lend(sum.view_mut())) }
            })?;
            let expected = bytes[start..start + len]
                .iter()
                .enumerate()
                .fold(0u32, |sum, (i, &byte)| sum.wrapping_add(u32::from(byte) << (i % 4 * 8)));
            assert_eq!(sum.as_slice()?, [expected], "{len} bytes from {start}");
        }
    }
    Ok(())
}

/// Sends bytes up and back through the resident kernel.
fn echo(ferry: &Ferry, rounds: usize) -> Result<()> {
    let (bytes, mut device) = (pattern(5000), ferry.device::<u8>(&[4096])?);
    let mut hosts = [ferry.buffer::<u8>(Pageable, &[91])?, ferry.pinned(&[4096])?];
    for round in 0..rounds {
        let host = &mut hosts[round % 2];
        let sent = &bytes[round % 900..][..round * 37 % host.shape()[0] + 1];
        let (mut host, device) =
            (host.view_mut().slice(0, ..sent.len())?, device.view_mut().slice(0, ..sent.len())?.shared());
        host.view_mut().into_slice()?.copy_from_slice(sent);
        ferry.copy_with(host.view(), device, Route::Resident)?;
        host.view_mut().into_slice()?.fill(0);
        ferry.copy_with(device, host.view_mut(), Route::Resident)?;
        assert_eq!(host.into_slice()?, sent, "round {round}");
    }
    Ok(())
}

fn the_resident_kernel_comes_back_on_demand(ferry: &Ferry) -> Result<()> {
    // Requests arrive before, around and after the moment at which the kernel gives up waiting.
    for pause in 0..30 {
        echo(ferry, 4)?;
        std::thread::sleep(std::time::Duration::from_micros(70 * pause));
    }
    // And for several of its lives without a pause.
    echo(ferry, if ferry.info().is_gpu { 10_000 } else { 600 })
}

fn nothing_hangs_behind_a_busy_resident_kernel(ferry: &Ferry) -> Result<()> {
    let (stop, other) = (AtomicBool::new(false), reopen(ferry, Config::default()));
    std::thread::scope(|threads| {
        let busy = threads.spawn(|| {
            std::iter::repeat_with(|| echo(ferry, 50))
                .take_while(|_| !stop.load(Ordering::Relaxed))
                .collect::<Result<()>>()
        });
        let freed = (0..5).try_for_each(|_| {
            drop((
                other.pinned::<u8>(&[4 * MIB])?,
                other.device::<u8>(&[MIB])?,
                other.register_vec(vec![0u8; 4096])?,
            ));
            other.trim();
            drop(reopen(ferry, Config::default()));
            Ok(())
        });
        stop.store(true, Ordering::Relaxed);
        busy.join().unwrap().and(freed)
    })?;
    assert_eq!(other.usage(Pinned).held + other.usage(Device).held, 0);
    Ok(())
}

/// Each test opens its own `Ferry`, whose module is newly loaded.
fn the_first_use_of_each_kernel_needs_no_idle_device(ferry: &Ferry) -> Result<()> {
    let (gate, strided) = (Gate::new(ferry)?, |strides: &[isize]| SideSpec::from(Device).strided(0, strides));
    ferry.scope(|queue| {
        gate.close(queue)?;
        checked(ferry, Case::new("plane, resident", 1, &[64], Pinned, Device));
        checked(ferry, Case::new("words", 4, &[3, 3, 3], strided(&[400, 40, 8]), Pinned));
        checked(ferry, Case::new("slots", 1, &[3, 301], strided(&[403, 1]), Pinned));
        checked(ferry, Case::new("tiles", 4, &[200, 200], strided(&[4, 800]), Pinned));
        let (rows, mut table) = (ferry.device_from(&[1u32, 0][..])?, ferry.pinned::<u32>(&[2])?);
        ferry.copy(&rows, table.view_mut().rows(&rows))?;
        let (mut batch, shared) = (ferry.batch(), table.view_mut().shared());
        (0..2).try_for_each(|i| batch.push(rows.view().index(0, i)?, shared.index(0, i)?))?;
        ferry.copy_batch(&batch, Route::Kernel)?;
        gate.open(queue);
        Ok(())
    })
}

fn one_multiprocessor_is_enough(ferry: &Ferry) {
    let options = Options { multiprocessors: 1.try_into().ok(), ..Options::default() };
    let runner = Runner { only: vec!["kernel".into()], options, budget: None };
    for strides in [[4, 2804], [2004, 4], [4001, 4]] {
        let row = runner.run(
            ferry,
            &Entry::from(Case::new("", 4, &[701, 500], SideSpec::from(Pinned).strided(0, &strides), Device)),
        );
        assert!(row.is_right() && row.routes[0].crc32.is_some(), "{row:?}");
    }
}

fn the_built_in_comparisons_check_out(ferry: &Ferry) {
    let wanted = ["in-kernel-h2d-misaligned", "in-kernel-d2h-misaligned", "sum-64KiB", "xz-face-d2h"];
    let rows: Vec<_> = suite::full()
        .iter()
        .filter(|entry| wanted.contains(&&*entry.name))
        .map(|entry| Runner::default().run(ferry, entry))
        .collect();
    assert!(rows.len() == wanted.len() && rows.iter().all(|row| row.is_right()), "{rows:?}");
}
