//! Order, lifetime and overlap of asynchronous work.

use crate::common::{Gate, MIB, pattern, reopen};
use cuferry::Memory::{Device, Pageable, Pinned};
use cuferry::{Config, Error, Ferry, Memory, Pending, Pipeline, Result, Route, View, ViewMut};
use futures_lite::future;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake};
use std::time::Duration;

crate::on_each_backend!(
    a_slice_of_pinned_memory_stays_asynchronous,
    pageable_copies_return_at_once_and_keep_their_order,
    the_host_reads_a_download_only_after_it_has_landed,
    only_the_holder_of_a_loan_accepts_it,
    events_order_work_across_queues,
    a_panic_in_a_scope_waits_for_the_work,
    a_handle_can_be_polled_awaited_dropped_or_forgotten,
    a_pipeline_streams_more_than_the_device_holds,
    a_pipeline_returns_while_its_chunks_are_in_flight,
    a_pipeline_follows_the_queues_earlier_steps,
    pipelines_of_many_sizes_reuse_their_memory,
    a_waker_may_drop_its_handle,
    a_panic_in_a_pipeline_names_its_chunk,
    eight_threads_make_100_000_transfers,
);

fn a_slice_of_pinned_memory_stays_asynchronous(ferry: &Ferry) -> Result<()> {
    const N: usize = 100_000;
    let (bytes, gate) = (pattern(3 * (N + 1)), Gate::new(ferry)?);
    let (matrix, mut columns) =
        (ferry.pinned_from(&bytes)?.reshape(&[3, N + 1])?, ferry.device::<u8>(&[3, N])?);
    ferry.scope(|queue| {
        gate.close(queue)?;
        assert_eq!(queue.copy_with(matrix.view().slice(1, ..N)?, &mut columns, Route::Auto)?, Route::Dma);
        gate.open(queue);
        Ok(())
    })?;
    assert!(
        ferry.to_vec(&columns)? == bytes.chunks(N + 1).flat_map(|row| &row[..N]).copied().collect::<Vec<_>>()
    );
    Ok(())
}

fn pageable_copies_return_at_once_and_keep_their_order(ferry: &Ferry) -> Result<()> {
    for len in [100, 5 * MIB] {
        let (bytes, gate) = (pattern(len), Gate::new(ferry)?);
        let mut relay = [Device, Pageable, Device, Pinned, Device, Pageable]
            .map(|memory| ferry.buffer::<u8>(memory, &[len]).unwrap());
        ferry.scope(|queue| {
            gate.close(queue)?;
            let relay = relay.each_mut().map(|buffer| queue.lend(buffer.view_mut()));
            queue.copy(&bytes, relay[0])?;
            relay.windows(2).try_for_each(|pair| queue.copy(pair[0], pair[1]))?;
            gate.open(queue);
            Ok(())
        })?;
        assert!(relay[5].as_slice()? == bytes);
    }
    Ok(())
}

fn the_host_reads_a_download_only_after_it_has_landed(ferry: &Ferry) -> Result<()> {
    let (sevens, mut host, gate) =
        (ferry.device_from(&[7u8; 64][..])?, ferry.pinned::<u8>(&[64])?, Gate::new(ferry)?);
    ferry.scope(|queue| {
        let host = queue.lend(host.view_mut());
        gate.delay(queue)?;
        queue.copy(&sevens, host)?;
        queue.with_host(host, |bytes| {
            assert_eq!(bytes, [7; 64]);
            assert!(matches!(queue.copy(&sevens, host), Err(Error::NotLent { .. })));
        })
    })
}

fn only_the_holder_of_a_loan_accepts_it(ferry: &Ferry) -> Result<()> {
    let (src, mut lent, mut shared) = ([1u8; 4], ferry.device::<u8>(&[4])?, ferry.device::<u8>(&[4])?);
    let refused = |result: Result<()>| matches!(result, Err(Error::NotLent { .. }));
    let escaped = ferry.scope(|queue| {
        let (lent, fork) = (queue.lend(lent.view_mut()), queue.fork()?);
        assert!(refused(fork.copy(&src[..], lent)) && refused(ferry.copy(&src[..], lent)));
        assert!(refused(ferry.scope(|inner| inner.copy(&src[..], lent))));
        assert!(refused(queue.copy(&src[..], shared.view_mut().shared())));
        queue.hand_over(lent, fork)?;
        assert!(refused(queue.copy(&src[..], lent)));
        fork.copy(&src[..], lent).map(|()| lent)
    })?;
    assert!(refused(ferry.scope(|queue| queue.copy(&src[..], escaped))));
    assert_eq!(ferry.to_vec(&lent)?, src);
    Ok(())
}

fn events_order_work_across_queues(ferry: &Ferry) -> Result<()> {
    let bytes = pattern(MIB);
    // Behind a pageable copy, the event is recorded only later, by the queue's own thread.
    for (from, to) in [(Device, Pinned), (Pageable, Pinned), (Device, Pageable)] {
        let (src, mut middle, mut dst) =
            (ferry.buffer_from(from, &bytes)?, ferry.device::<u8>(&[MIB])?, ferry.buffer::<u8>(to, &[MIB])?);
        let gate = Gate::new(ferry)?;
        ferry.scope(|first| {
            let (middle, second) = (first.lend(middle.view_mut()), first.fork()?);
            gate.close(first)?;
            first.copy_with(&src, middle, if from == Device { Route::Kernel } else { Route::Auto })?;
            first.hand_over(middle, second)?;
            second.copy(middle, &mut dst)?;
            let end = second.record()?;
            assert!(!end.is_reached());
            gate.open(second);
            end.wait()
        })?;
        assert!(dst.as_slice()? == bytes, "{from} to {to}");
    }
    Ok(())
}

/// Reuses whatever memory has been freed.
fn churn(ferry: &Ferry, len: usize) -> Result<()> {
    (0..4).try_for_each(|_| ferry.pinned_from(&vec![0xFFu8; len]).map(drop))
}

fn a_panic_in_a_scope_waits_for_the_work(ferry: &Ferry) -> Result<()> {
    for memory in [Pinned, Pageable] {
        let (mut dst, gate) = (ferry.device::<u8>(&[MIB])?, Gate::new(ferry)?);
        let panicked = catch_unwind(AssertUnwindSafe(|| {
            let src = ferry.buffer_from(memory, &pattern(MIB))?;
            ferry.scope(|queue| -> Result<()> {
                let fork = queue.fork()?;
                gate.delay(fork)?;
                fork.copy(&src, &mut dst)?;
                panic!("on purpose")
            })
        }));
        churn(ferry, MIB)?;
        assert!(panicked.is_err() && ferry.to_vec(&dst)? == pattern(MIB));
    }
    Ok(())
}

fn a_handle_can_be_polled_awaited_dropped_or_forgotten(ferry: &Ferry) -> Result<()> {
    let buffers =
        |memory| (ferry.buffer_from(memory, &pattern(MIB)).unwrap(), ferry.device::<u8>(&[MIB]).unwrap());
    for memory in [Pinned, Pageable] {
        let gate = Gate::new(ferry)?;
        let mut pending = ferry.start(buffers(memory), |queue, (src, dst)| {
            gate.close(queue).and_then(|()| queue.copy(&*src, dst))
        });
        assert!(!pending.is_done() && future::block_on(future::poll_once(&mut pending)).is_none());
        gate.release();
        let (src, dst) = std::thread::spawn(|| future::block_on(pending)).join().unwrap()?;
        assert!(ferry.to_vec(&dst)? == pattern(MIB));

        let failure = ferry.start_copy(src, ferry.device(&[1])?).wait().unwrap_err();
        assert!(
            matches!(failure.error, Error::ShapeMismatch { .. })
                && failure.buffers.0.as_slice()? == pattern(MIB)
        );

        for forget in [false, true] {
            // A destination that outlives the handle, to show what the abandoned work read.
            let (witness, gate, mut end) = (vec![0u8; MIB].leak().as_mut_ptr(), Gate::new(ferry)?, None);
            let pending = ferry.start(buffers(memory), |queue, (src, dst)| {
                let dst = queue.lend(dst.view_mut());
                gate.delay(queue)?;
                queue.copy(&*src, dst)?;
                // SAFETY: the bytes are leaked, and read only after the event.
                queue.copy(dst, unsafe { std::slice::from_raw_parts_mut(witness, MIB) })?;
                queue.record().map(|event| end = Some(event))
            });
            if forget {
                std::mem::forget(pending)
            } else {
                drop(pending)
            }
            churn(ferry, MIB)?;
            end.unwrap().wait()?;
            // SAFETY: as above.
            assert!(unsafe { std::slice::from_raw_parts(witness, MIB) } == pattern(MIB));
        }
    }
    Ok(())
}

fn a_pipeline_streams_more_than_the_device_holds(ferry: &Ferry) -> Result<()> {
    let ferry = reopen(ferry, Config { device_budget: Some(2 * MIB), ..Config::default() });
    let (shape, bytes) = ([3, 1009, 2000], pattern(3 * 1009 * 2000));
    for memory in [Pinned, Pageable] {
        let (input, mut output) =
            (ferry.buffer_from(memory, &bytes)?.reshape(&shape)?, ferry.buffer::<u8>(memory, &[3, 1009])?);
        let mut next = 0;
        ferry.scope(|queue| {
            queue.pipeline(input.view(), output.view_mut(), 1, |chunk| {
                assert_eq!(std::mem::replace(&mut next, chunk.range.end), chunk.range.start);
                queue.copy(chunk.input.index(2, 77)?, chunk.output)
            })
        })?;
        assert!(output.as_slice()? == bytes.chunks(2000).map(|row| row[77]).collect::<Vec<_>>());
    }
    Ok(())
}

fn pipelines_of_many_sizes_reuse_their_memory(ferry: &Ferry) -> Result<()> {
    let sizes = (1..=40).flat_map(|round| [round * MIB / 40, 1000]).chain([3 * MIB, MIB].repeat(10));
    let (input, mut outputs) = (pattern(3 * MIB), sizes.map(|len| vec![0; len]).collect::<Vec<_>>());
    let (mut no_bytes, mut chunks) = (ferry.pinned::<u8>(&[1 << 50, 0])?, 0);
    ferry.scope(|queue| {
        for output in &mut outputs {
            let (input, output) = (View::from(&input[..output.len()]), ViewMut::from(&mut output[..]));
            queue.pipeline(input, output, 0, |chunk| queue.copy(chunk.input, chunk.output))?;
        }
        assert!(ferry.usage(Device).held <= 12 * MIB, "{:?}", ferry.usage(Device));
        let empty = View::from(&input[..0]).reshape(&[1 << 50, 0])?;
        queue.pipeline(empty, no_bytes.view_mut(), 0, |_| {
            chunks += 1;
            assert_eq!(chunks, 1, "no bytes take one chunk");
            Ok(())
        })
    })?;
    assert!(outputs.iter().all(|output| input.starts_with(output)));
    Ok(())
}

fn a_pipeline_returns_while_its_chunks_are_in_flight(ferry: &Ferry) -> Result<()> {
    let (input, mut output, gate) = (pattern(10_000), vec![0u8; 10_000], Gate::new(ferry)?);
    ferry.scope(|queue| {
        let cut = Pipeline { axis: 0, chunk: 999.try_into().ok() };
        queue.pipeline(View::from(&input[..]), ViewMut::from(&mut output[..]), cut, |chunk| {
            gate.close(queue)?;
            queue.copy(chunk.input, chunk.output)
        })?;
        gate.open(queue);
        Ok(())
    })?;
    assert!(output == input);
    Ok(())
}

fn a_panic_in_a_pipeline_names_its_chunk(ferry: &Ferry) -> Result<()> {
    let (input, mut output) = (pattern(40), vec![0u8; 40]);
    let result = ferry.scope(|queue| {
        queue.pipeline(
            View::from(&input[..]),
            ViewMut::from(&mut output[..]),
            Pipeline { axis: 0, chunk: 10.try_into().ok() },
            |chunk| {
                assert!(chunk.range.start < 20, "on purpose");
                queue.copy(chunk.input, chunk.output)
            },
        )
    });
    assert_eq!(
        result.unwrap_err().to_string(),
        "chunk 2 (20..30) of the pipeline failed: the closure panicked: on purpose"
    );
    assert_eq!((&output[..20], &output[20..]), (&input[..20], &[0; 20][..]));
    ferry.trim();
    assert_eq!(ferry.usage(Device).held, 0);
    Ok(())
}

fn eight_threads_make_100_000_transfers(ferry: &Ferry) -> Result<()> {
    let bytes = pattern(2 * MIB);
    let round_trip = |rng: &mut fastrand::Rng| -> Result<()> {
        let longest = if rng.u16(..500) == 0 { MIB } else { 2000 };
        let (len, start, step) = (rng.usize(1..longest), rng.usize(..1000), [1, 1, 2][rng.usize(..3)]);
        let src = View::from(&bytes[start..start + len]).step(0, step)?;
        let [mut a, mut b, mut c, mut d] = [Pinned, Device, Device, [Pinned, Pageable][rng.usize(..2)]]
            .map(|memory| ferry.buffer::<u8>(memory, src.shape()).unwrap());
        ferry.copy(src, &mut a)?;
        ferry.copy_with(&a, &mut b, [Route::Auto, Route::Kernel, Route::Staged][rng.usize(..3)])?;
        match rng.u8(..3) {
            0 => (b, c) = ferry.start_copy(b, c).wait()?,
            _ => ferry.scope(|queue| queue.copy(&b, &mut c))?,
        }
        ferry.scope(|queue| queue.copy(c.view().flip(0)?, b.view_mut()))?;
        ferry.copy(b.view().flip(0)?, &mut d)?;
        assert!(d.as_slice()?.iter().eq(bytes[start..start + len].iter().step_by(step)));
        Ok(())
    };
    std::thread::scope(|threads| {
        let workers: Vec<_> = (0..8)
            .map(|seed| {
                let mut rng = fastrand::Rng::with_seed(seed);
                threads.spawn(move || (0..2500).try_for_each(|_| round_trip(&mut rng)))
            })
            .collect();
        workers.into_iter().try_for_each(|worker| worker.join().unwrap())
    })?;
    ferry.trim();
    assert_eq!(Memory::ALL.map(|memory| ferry.usage(memory).held), [0; 4]);
    Ok(())
}

fn a_pipeline_follows_the_queues_earlier_steps(ferry: &Ferry) -> Result<()> {
    let (mut input, mut outputs) = (ferry.pinned::<u8>(&[64])?, [[0u8; 64]; 2]);
    let (gate, sevens) = (Gate::new(ferry)?, ferry.device_from(&[7u8; 64][..])?);
    let first = input.as_mut_slice()?.as_mut_ptr();
    ferry.scope(|queue| {
        gate.delay(queue)?;
        // SAFETY: as another library's work on the same stream would, this step writes the input before the
        // pipelines read it.
        queue.copy(&sevens, unsafe { std::slice::from_raw_parts_mut(first, 64) })?;
        let mut copies = outputs.iter_mut().map(|output| ViewMut::from(&mut output[..]));
        copies.try_for_each(|output| {
            queue.pipeline(input.view(), output, 0, |chunk| queue.copy(chunk.input, chunk.output))
        })
    })?;
    assert_eq!(outputs, [[7; 64]; 2]);
    Ok(())
}

fn a_waker_may_drop_its_handle(ferry: &Ferry) -> Result<()> {
    struct Task(Mutex<Option<Pending<()>>>, mpsc::Sender<()>);

    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            drop(self.0.lock().unwrap().take());
            self.1.send(()).unwrap();
        }
    }

    let (gate, (sender, dropped)) = (Gate::new(ferry)?, mpsc::channel());
    let task = Arc::new(Task(Mutex::new(Some(ferry.start((), |queue, ()| gate.close(queue)))), sender));
    let waker = task.clone().into();
    assert!(
        Pin::new(task.0.lock().unwrap().as_mut().unwrap())
            .poll(&mut Context::from_waker(&waker))
            .is_pending()
    );
    gate.release();
    assert_eq!(dropped.recv_timeout(Duration::from_secs(60)), Ok(()));
    Ok(())
}
