//! Copies on a stream of the caller's. Both back ends have the null stream.

use crate::common::{Gate, MIB, pattern};
use cuferry::Memory::{Device, Pageable, Pinned};
use cuferry::{Error, Ferry, Pending, Queue, Result, Route};
use std::ptr::null_mut;
use std::sync::mpsc;
use std::time::Duration;

crate::on_each_backend!(
    a_batch_on_the_default_stream,
    copies_of_any_memory_take_their_turn_without_waiting,
    a_visit_ends_at_its_own_event,
    dropping_a_handle_returns_at_once_and_keeps_the_buffers_until_the_end,
    steps_that_must_wait_are_still_right,
);

fn start<B: Send + 'static>(
    ferry: &Ferry,
    buffers: B,
    work: impl for<'a> FnOnce(&Queue<'a>, &'a mut B) -> Result<()>,
) -> Pending<B> {
    // SAFETY: null is the default stream, and nothing captures.
    unsafe { ferry.start_on_raw(null_mut(), buffers, work) }
}

fn a_batch_on_the_default_stream(ferry: &Ferry) -> Result<()> {
    let src = ferry.pinned_from(&pattern(8192))?.reshape(&[2, 4096])?;
    for route in [Route::Dma, Route::Kernel] {
        let mut dst = ferry.device::<u8>(&[2, 4096])?;
        // SAFETY: null is the default stream.
        unsafe {
            ferry.scope_on_raw(null_mut(), |queue| {
                let (mut batch, dst) = (ferry.batch(), queue.lend(dst.view_mut()));
                (0..2).try_for_each(|row| batch.push(src.view().index(0, row)?, dst.index(0, row)?))?;
                queue.copy_batch(batch, route)
            })
        }?;
        assert!(ferry.to_vec(&dst)? == pattern(8192), "{route}");
    }
    Ok(())
}

fn copies_of_any_memory_take_their_turn_without_waiting(ferry: &Ferry) -> Result<()> {
    for (memory, len, step) in
        [(Pinned, 100, 1), (Pageable, 100, 1), (Pinned, 6 * MIB, 3), (Pageable, 70 * MIB, 1)]
    {
        let (bytes, gate) = (pattern(len), Gate::new(ferry)?);
        let relay =
            [memory, Device, memory, Pageable].map(|memory| ferry.buffer::<u8>(memory, &[len]).unwrap());
        let (first, mut relay) =
            (ferry.device_from(&bytes)?, relay.map(|buffer| (buffer.view().as_ptr() as usize, buffer)));
        let blocked = start(ferry, (), |queue, ()| gate.close(queue));
        // Each hop is a call of its own, so only the stream orders them.
        let (mut from, mut hops) = (first.view().as_ptr() as usize, Vec::new());
        for (to, _) in &mut relay {
            hops.push(start(ferry, (), |queue, ()| {
                // SAFETY: the buffers outlive the hops, which the stream keeps apart.
                let (src, dst) = unsafe {
                    (ferry.view_raw(from as *const u8, len)?, ferry.view_raw_mut(*to as *mut u8, len)?)
                };
                queue.copy(src.step(0, step)?, dst.step(0, step)?)
            }));
            from = *to;
        }
        let waiting = !blocked.is_done() && !hops.iter().any(Pending::is_done);
        gate.release();
        hops.into_iter().try_for_each(Pending::wait)?;
        assert!(waiting, "a copy of {len} {memory} bytes waited for the stream");
        assert!(
            relay[3].1.as_slice()?.iter().step_by(step).eq(bytes.iter().step_by(step)),
            "{len} {memory} bytes"
        );
    }
    Ok(())
}

fn a_visit_ends_at_its_own_event(ferry: &Ferry) -> Result<()> {
    let (buffers, gate) = ((vec![7u8; 64], ferry.device::<u8>(&[64])?), Gate::new(ferry)?);
    let copy = start(ferry, buffers, |queue, (src, dst)| queue.copy(&*src, dst));
    let later = start(ferry, (), |queue, ()| gate.close(queue));
    let ((_, dst), waiting) = (futures_lite::future::block_on(copy)?, !later.is_done());
    gate.release();
    assert!(waiting && ferry.to_vec(&dst)? == [7; 64]);
    Ok(())
}

fn dropping_a_handle_returns_at_once_and_keeps_the_buffers_until_the_end(ferry: &Ferry) -> Result<()> {
    struct Telling(Vec<u8>, mpsc::Sender<Vec<u8>>);

    impl Drop for Telling {
        fn drop(&mut self) {
            self.1.send(std::mem::take(&mut self.0)).unwrap();
        }
    }

    let (gate, (sender, dropped)) = (Gate::new(ferry)?, mpsc::channel());
    let buffers = (ferry.device_from(&pattern(MIB))?, Telling(vec![0; MIB], sender));
    drop(start(ferry, buffers, |queue, (src, dst)| {
        gate.close(queue).and_then(|()| queue.copy(&*src, &mut dst.0))
    }));
    let early = dropped.recv_timeout(Duration::from_millis(20));
    gate.release();
    assert!(early.is_err() && dropped.recv_timeout(Duration::from_secs(60)) == Ok(pattern(MIB)));
    Ok(())
}

fn steps_that_must_wait_are_still_right(ferry: &Ferry) -> Result<()> {
    let buffers =
        (vec![10u32, 11, 12], ferry.device_from(&[2u32, 0])?, ferry.device::<u32>(&[2])?, [0u32; 2]);
    let pending = start(ferry, buffers, |queue, (table, rows, picked, back)| {
        let picked = queue.lend(picked.view_mut());
        queue.copy(cuferry::View::from(&table[..]).rows(&*rows), picked)?;
        queue.copy_with(picked, back, Route::Resident).map(drop)
    });
    assert_eq!(pending.wait()?.3, [12, 10]);

    let buffers = (ferry.pinned::<u32>(&[3])?, ferry.device_from(&[2u32, 3])?, ferry.device::<u32>(&[2])?);
    let failure =
        start(ferry, buffers, |queue, (table, rows, picked)| queue.copy(table.view().rows(&*rows), picked))
            .wait();
    assert_eq!(failure.unwrap_err().error.root(), &Error::IndexRange { position: 1, index: 3, rows: 3 });
    Ok(())
}
