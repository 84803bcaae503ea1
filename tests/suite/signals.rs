//! A host that spins for a kernel must keep asking the driver about it.

use crate::common::in_own_process;
use cuferry::gpu::kernel;
use cuferry::{Config, Error, Ferry, Grid, Ptx, Result, Route, Simulation};
use std::time::Duration;

crate::tests!(spinning_on_a_flag_or_ring_starts_the_kernel, spinning_on_a_copy_asks_the_driver);
crate::on_each_backend!(a_kernels_fault_is_no_timeout);

const PATIENCE: Duration = Duration::from_secs(20);

fn lazy_driver() -> (Ferry, Simulation) {
    let mut simulation = Simulation::default();
    simulation.starts_on_query = true;
    (Config::default().simulate(simulation.clone()), simulation)
}

kernel! {
    unsafe fn raise(flag: cuferry::gpu::Flag) {
        flag.raise(1);
    }
}

kernel! {
    unsafe fn send(ring: cuferry::gpu::Ring) {
        assert!({ ring }.try_send(0, [7; 7]));
    }
}

kernel! {
    unsafe fn fault(_flag: cuferry::gpu::Flag) {
        panic!("on purpose");
    }
}

fn spinning_on_a_flag_or_ring_starts_the_kernel() -> Result<()> {
    let (ferry, _) = lazy_driver();
    let (module, one) = (ferry.load(&[Ptx { sm: 70, text: "" }])?, Grid::new(1, 1));
    let (raise, send) = (module.kernel("raise", raise)?, module.kernel("send", send)?);
    let (waited, polled, mut ring) = (ferry.flag()?, ferry.flag()?, ferry.ring(1)?);
    // SAFETY: each kernel touches only its flag or ring, which is this scope's.
    ferry.scope(|queue| unsafe {
        queue.launch(&raise, one, waited.arg(queue)?)?;
        assert_eq!(waited.wait(1, PATIENCE)?, 1);
        queue.fork()?.launch(&send, one, ring.arg(queue)?)?;
        assert_eq!(ring.receive(PATIENCE)?, [7; 7]);
        queue.launch(&raise, one, polled.arg(queue)?)?;
        let start = std::time::Instant::now();
        while polled.get() == 0 {
            assert!(start.elapsed() < PATIENCE);
        }
        Ok(())
    })
}

fn spinning_on_a_copy_asks_the_driver() -> Result<()> {
    for route in [Route::Kernel, Route::Resident] {
        let (ferry, simulation) = lazy_driver();
        let (src, mut dst) = (ferry.device_from(&[7u8; 64])?, ferry.pinned::<u8>(&[64])?);
        let before = simulation.queries();
        ferry.copy_with(&src, &mut dst, route)?;
        assert!(simulation.queries() > before && dst.as_slice()? == [7; 64], "{route}");
    }
    Ok(())
}

fn a_kernels_fault_is_no_timeout(ferry: &Ferry) {
    const TRAP: &str =
        ".version 7.0\n.target sm_70\n.address_size 64\n.entry fault(.param .u64 flag) { trap; }";
    in_own_process("signals::a_kernels_fault_is_no_timeout", ferry, || {
        let kernel = ferry.load(&[Ptx { sm: 70, text: TRAP }])?.kernel("fault", fault)?;
        let (flag, mut waited) = (ferry.flag()?, Ok(0));
        let ended = ferry.scope(|queue| {
            // SAFETY: the kernel touches nothing.
            unsafe { queue.launch(&kernel, Grid::new(1, 1), flag.arg(queue)?) }?;
            waited = flag.wait(1, PATIENCE);
            Ok(())
        });
        for error in [waited.unwrap_err(), ended.unwrap_err()] {
            assert!(matches!(error.root(), Error::Driver { .. } | Error::Panicked { .. }), "{error}");
        }
        Ok(())
    });
}
