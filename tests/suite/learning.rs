//! `auto` under a load that comes and goes.

use crate::common::{Gate, eventually};
use cuferry::{Buffer, Config, Ferry, Profile, Result, Route, Simulation};
use std::time::Duration;

crate::tests!(
    queued_gathers_fall_back_on_dma_and_blocking_ones_on_staging,
    a_busy_device_moves_the_choice_and_it_moves_back,
    without_learning_the_choice_stays
);
crate::on_the_gpu!(auto_stops_waiting_for_a_multiprocessor);

#[derive(Clone, Copy, Debug)]
enum Call {
    Blocking,
    Queued,
    Batch,
}

/// A column on the device, which a kernel is predicted to copy faster than DMA.
struct Column(Ferry, Buffer<u32>, Buffer<u32>);

impl Column {
    fn new(ferry: Ferry) -> Result<Self> {
        let (src, dst) = (ferry.device(&[16_384, 4])?, ferry.pinned(&[16_384])?);
        Ok(Self(ferry, src, dst))
    }

    fn copy(&mut self, call: Call) -> Result<Route> {
        let (ferry, src, dst) = (&self.0, self.1.view().index(1, 0)?, self.2.view_mut());
        match call {
            Call::Blocking => ferry.copy_with(src, dst, Route::Auto),
            Call::Queued => ferry.scope(|queue| queue.copy_with(src, dst, Route::Auto)),
            Call::Batch => {
                let (mut batch, (first, second)) = (ferry.batch(), dst.split_at(0, 8192)?);
                batch.push(src.slice(0, ..8192)?, first)?;
                batch.push(src.slice(0, 8192..)?, second)?;
                ferry.copy_batch(&batch, Route::Auto)
            }
        }
    }
}

/// A pretended device whose predicted times are far above what the CPU back end takes, even on a busy machine.
fn slow_device(learning: bool) -> Result<(Simulation, Column)> {
    let (mut simulation, mut profile) = (Simulation::default(), Profile::default());
    simulation.teaches = true;
    (profile.kernel.down.latency_us, profile.kernel.up.latency_us) = (100e3, 100e3);
    (profile.kernel.within.latency_us, profile.dma.down.latency_us, profile.dma.up.latency_us) =
        (900e3, 150e3, 150e3);
    profile.tuning.set("staged_margin", 100.0)?;
    let ferry = Config { learning, profile: Some(profile), ..Config::default() }.simulate(simulation.clone());
    simulation.delay_launches(Duration::from_millis(200));
    Ok((simulation, Column::new(ferry)?))
}

fn a_busy_device_moves_the_choice_and_it_moves_back() -> Result<()> {
    for call in [Call::Blocking, Call::Queued, Call::Batch] {
        let (simulation, mut column) = slow_device(true)?;
        let routes = [(); 3].map(|()| column.copy(call));
        assert_eq!(routes, [Route::Kernel, Route::Kernel, Route::Dma].map(Ok), "{call:?}");
        if !matches!(call, Call::Batch) {
            let explained = column.0.explain(column.1.view().index(1, 0)?, &mut column.2, Route::Auto)?;
            assert!(
                matches!(explained.learnt[..], [(Route::Kernel, 1.9..)]) && explained.choice == Route::Dma,
                "{explained}"
            );
            assert!(explained.to_string().contains("learnt: `kernel` has lately taken"));
        }
        simulation.delay_launches(Duration::ZERO);
        eventually(|| (0..5).all(|_| column.copy(call) == Ok(Route::Kernel)));
    }
    Ok(())
}

fn queued_gathers_fall_back_on_dma_and_blocking_ones_on_staging() -> Result<()> {
    let (mut simulation, mut profile) = (Simulation::default(), Profile::default());
    simulation.teaches = true;
    // The driver takes about as long to prepare the pages as they take to move.
    (profile.kernel.up.latency_us, profile.dma.up.latency_us, profile.dma.up.piece_us) =
        (100e3, 110e3, 1900.0);
    let ferry = Config { profile: Some(profile), ..Config::default() }.simulate(simulation.clone());
    simulation.delay_launches(Duration::from_millis(300));
    let (table, mut dst) = (ferry.pinned::<u8>(&[64, 4096])?, ferry.device::<u8>(&[64, 4096])?);
    let order = Vec::from_iter((0..64u32).map(|page| page * 5 % 64));
    let mut gather = |queued| match queued {
        true => ferry.scope(|queue| queue.copy_with(table.view().rows(&order), &mut dst, Route::Auto)),
        false => ferry.copy_with(table.view().rows(&order), &mut dst, Route::Auto),
    };
    let routes = [true, true, true, false].map(&mut gather);
    assert_eq!(routes, [Route::Kernel, Route::Kernel, Route::Dma, Route::Staged].map(Ok));
    Ok(())
}

fn without_learning_the_choice_stays() -> Result<()> {
    let (_, mut column) = slow_device(false)?;
    assert!((0..4).all(|_| column.copy(Call::Blocking) == Ok(Route::Kernel)));
    Ok(())
}

fn auto_stops_waiting_for_a_multiprocessor(ferry: &Ferry) -> Result<()> {
    for call in [Call::Blocking, Call::Queued, Call::Batch] {
        let mut column = Column::new(Ferry::cuda(0)?)?;
        let mut behind_a_kernel = || {
            let gate = Gate::new(ferry)?;
            ferry.scope(|queue| {
                gate.close_device(queue)?;
                std::thread::scope(|threads| {
                    threads.spawn(|| {
                        std::thread::sleep(Duration::from_millis(50));
                        gate.release();
                    });
                    column.copy(call)
                })
            })
        };
        let routes = [(); 3].map(|()| behind_a_kernel());
        assert_eq!(routes, [Route::Kernel, Route::Kernel, Route::Dma].map(Ok), "{call:?}");
        eventually(|| (0..5).all(|_| column.copy(call) == Ok(Route::Kernel)));
    }
    Ok(())
}
