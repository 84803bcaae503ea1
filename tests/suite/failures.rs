//! Failures injected into the CPU back end.

use crate::common::{MIB, pattern};
use cuferry::{Config, Error, Fault, Ferry, Memory, Pipeline, Result, Route, Simulation};

crate::tests!(
    a_failure_at_any_point_is_an_error_and_leaks_nothing,
    an_error_says_which_transfer_failed_and_stops_the_queue,
    a_failed_request_reaches_both_the_kernel_and_the_caller
);

/// Uses every kind of step, and returns the bytes that came through.
fn workload(ferry: &Ferry, bytes: &[u8]) -> Result<Vec<u8>> {
    let (mut device, mut pinned) = (ferry.device::<u8>(&[bytes.len()])?, ferry.pinned::<u8>(&[bytes.len()])?);
    let (mut registered, mut result) =
        (ferry.buffer::<u8>(Memory::Registered, &[bytes.len()])?, vec![0; bytes.len()]);
    ferry.scope(|queue| {
        let (device, fork) = (queue.lend(device.view_mut()), queue.fork()?);
        queue.copy_with(bytes, device, Route::Staged)?;
        queue.hand_over(device, fork)?;
        fork.copy_with(device.flip(0)?, &mut pinned, Route::Pack)
    })?;
    ferry.scope(|queue| {
        let cut = Pipeline { axis: 0, chunk: (bytes.len() / 4).try_into().ok() };
        queue.pipeline(pinned.view().flip(0)?, registered.view_mut(), cut, |chunk| {
            queue.copy(chunk.input, chunk.output)
        })
    })?;
    let (_, mut device) = ferry.start_copy(registered, device).wait()?;
    ferry.copy_with(&bytes[..8], device.view_mut().slice(0, ..8)?, Route::Resident)?;
    ferry.copy_with(&device, &mut result, Route::Staged).map(|_| result)
}

fn a_failure_at_any_point_is_an_error_and_leaks_nothing() {
    let bytes = pattern(MIB);
    for fault in [Fault::Allocation, Fault::Registration, Fault::Submission, Fault::Execution] {
        let failures = (0..200).map_while(|after| {
            let simulation = Simulation::default();
            let ferry = Config::default().simulate(simulation.clone());
            simulation.fail(fault, after, usize::MAX);
            let result = workload(&ferry, &bytes);
            simulation.fail(fault, 0, 0);
            assert!(result.as_ref().map_or(true, |result| *result == bytes), "{fault:?} after {after}");
            assert!(workload(&ferry, &bytes).unwrap() == bytes, "no recovery from {fault:?} after {after}");
            ferry.trim();
            assert_eq!(Memory::ALL.map(|memory| ferry.usage(memory).held), [0; 4], "{fault:?} after {after}");
            result.err()
        });
        let failures: Vec<_> = failures.map(|error| error.to_string()).collect();
        assert!((1..200).contains(&failures.len()), "{fault:?}");
        assert!(
            failures.iter().all(|message| message.contains(&format!("injected {fault:?}"))),
            "{failures:?}"
        );
    }
}

fn an_error_says_which_transfer_failed_and_stops_the_queue() -> Result<()> {
    for fault in [Fault::Submission, Fault::Execution] {
        let simulation = Simulation::default();
        let (ferry, bytes) = (Config::default().simulate(simulation.clone()), pattern(4 * MIB));
        let (mut device, mut after) = (ferry.device::<u8>(&[4 * MIB])?, ferry.pinned::<u8>(&[4 * MIB])?);
        simulation.fail(fault, 3, 1);
        let error = ferry.scope(|queue| {
            let device = queue.lend(device.view_mut());
            queue.copy(&bytes[..1], device.slice(0, ..1)?)?;
            queue.copy_with(&bytes, device, Route::Staged)?;
            queue.copy(device, &mut after)
        });
        let error = error.unwrap_err();
        assert!(
            error.to_string().starts_with(
                "step 2 of the queue, a copy of 4194304 bytes from pageable to device memory by `staged`"
            ),
            "{error}"
        );
        assert!(
            matches!(error.root(), Error::Driver { .. }) && after.as_slice()?.iter().all(|&byte| byte == 0)
        );
    }
    Ok(())
}

fn a_failed_request_reaches_both_the_kernel_and_the_caller() -> Result<()> {
    let simulation = Simulation::default();
    let ferry = Config::default().simulate(simulation.clone());
    let (lab, mut src, mut dst) =
        (cuferry::harness::Lab::new(&ferry)?, ferry.pinned::<u8>(&[64])?, ferry.device::<u8>(&[64])?);
    let mut done = ferry.pinned_from(&[7u32][..])?;
    let result = ferry.serve_dma(|port| {
        // The launch succeeds, and the copy that it asks for does not.
        simulation.fail(Fault::Submission, 1, 1);
        // SAFETY: the views are whole buffers, and the port is being served.
        ferry
            .scope(|queue| unsafe {
                lab.request(
                    queue,
                    port,
                    queue.lend(src.view_mut()),
                    queue.lend(dst.view_mut()),
                    queue.lend(done.view_mut()),
                )
            })
            .inspect_err(|error| panic!("{error}"))
    });
    assert!(result.unwrap_err().to_string().starts_with("request 0 of a kernel, for 64 bytes failed"));
    assert_eq!(done.as_slice()?, [0]);
    Ok(())
}
