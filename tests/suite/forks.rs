//! What a child inherits through `fork`.
#![cfg(target_os = "linux")]

use crate::common::{Gate, MIB, in_own_process, pattern};
use cuferry::{Error, Ferry, Memory, Route, View};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

crate::on_each_backend!(a_child_gets_errors_and_quiet_drops);

fn a_child_gets_errors_and_quiet_drops(ferry: &Ferry) {
    in_own_process("forks::a_child_gets_errors_and_quiet_drops", ferry, || {
        let (ferry, bytes) = (crate::common::reopen(ferry, Default::default()), pattern(8 * MIB));
        // Every kind of thread is started, and work is in flight.
        let (mut device, large, small) =
            (ferry.device_from(&bytes)?, ferry.pinned_from(&bytes)?, ferry.pinned::<u8>(&[9])?);
        ferry.scope(|queue| queue.copy_with(&bytes, &mut device, Route::Staged))?;
        ferry.copy_with(&[1], device.view_mut().slice(0, ..1)?, Route::Resident)?;
        let (registered, gate, flag, mut end) =
            (ferry.register_vec(bytes.clone())?, Gate::new(&ferry)?, ferry.flag()?, None);
        let pending = ferry.start((ferry.device_from(&bytes)?, vec![0; bytes.len()]), |queue, (src, dst)| {
            gate.close(queue)?;
            queue.copy(&*src, dst)?;
            queue.record().map(|event| end = Some(event))
        });
        let slices = [large.as_slice()?, small.as_slice()?];

        // SAFETY: this process has only the test's threads, and the child ends with `_exit`.
        let child = unsafe { libc::fork() };
        if child == 0 {
            // SAFETY: a hang then ends in a signal.
            unsafe { libc::alarm(30) };
            let slices_are_mapped = slices.iter().all(|slice| slice.iter().all(|&byte| byte == 0));
            let checked = catch_unwind(AssertUnwindSafe(move || {
                assert!(slices_are_mapped, "the large pinned buffer was copied for the child");
                assert_eq!(ferry.copy(&bytes, &mut device), Err(Error::Forked));
                assert_eq!(ferry.scope(|_| Ok(())), Err(Error::Forked));
                assert_eq!(ferry.pinned::<u8>(&[1]).err(), Some(Error::Forked));
                assert_eq!(
                    [large.as_slice().err(), small.as_slice().err()],
                    [Some(Error::Forked), Some(Error::Forked)]
                );
                assert_eq!(flag.wait(1, Duration::from_secs(9)), Err(Error::Forked));
                assert_eq!(
                    (end.unwrap().wait(), pending.wait().unwrap_err().error),
                    (Err(Error::Forked), Error::Forked)
                );
                flag.raise(1);
                ferry.trim();

                let own = Ferry::cpu();
                assert_eq!(own.to_vec(&large).err(), Some(Error::Forked));
                assert_eq!(View::from(registered.as_slice().unwrap()).memory(), Memory::Pageable);
                assert!(own.to_vec(&own.device_from(&registered).unwrap()).unwrap() == bytes);
                drop((ferry, device, large, small, registered, gate, flag));
            }));
            // SAFETY: nothing of the parent's test runner may run here.
            unsafe { libc::_exit(checked.is_err().into()) };
        }
        let mut status = -1;
        // SAFETY: the call only writes `status`.
        unsafe { libc::waitpid(child, &mut status, 0) };
        gate.release();
        assert_eq!((status, flag.get()), (0, 0));
        assert!(pending.wait()?.1 == bytes && large.as_slice()? == bytes);
        Ok(())
    });
}
