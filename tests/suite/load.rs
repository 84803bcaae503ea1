//! Copies beside other kernels, other copies and thousands of requests. Their speed is in `cuferry bench`.

use crate::common::{Gate, MIB, eventually, in_own_process, pattern, process_status, reopen};
use cuferry::Memory::{Device, Pageable, Pinned};
use cuferry::harness::Lab;
use cuferry::{Buffer, Config, Error, Ferry, Goal, Priority, Result, Route, View};
use futures_lite::future::{self, block_on};
use std::sync::Arc;
use std::time::Duration;

crate::on_each_backend!(
    quiet_copies_and_new_buffers_need_no_multiprocessor,
    copies_go_on_after_large_buffers_are_dropped,
    twenty_thousand_handles_take_few_threads,
    thousands_of_forks_keep_their_order,
    a_blocked_queue_holds_up_no_others_host_steps,
    an_event_can_be_awaited,
    a_queue_keeps_its_order_when_its_priority_changes,
    ferries_share_their_threads,
    a_process_can_end_with_dropped_work_in_flight,
    long_copies_are_cut_and_arrive_whole,
);
crate::on_the_gpu!(a_small_copy_overtakes_large_ones, priority_decides_who_gets_a_multiprocessor);
crate::tests!(a_surplus_of_pinned_memory_is_bounded_and_goes_in_a_lull);

fn quiet_copies_and_new_buffers_need_no_multiprocessor(ferry: &Ferry) -> Result<()> {
    let (bytes, gate) = (pattern(MIB), Gate::new(ferry)?);
    let (src, column) = (ferry.device_from(&bytes)?.reshape(&[MIB / 16, 16])?, [MIB / 16, 4]);
    let expected: Vec<_> = bytes.chunks(16).flat_map(|row| &row[..4]).copied().collect();
    ferry.scope(|queue| {
        gate.close_device(queue)?;
        for memory in [Pinned, Pageable] {
            let (src, mut dst) = (src.view().slice(1, ..4)?, ferry.buffer::<u8>(memory, &column)?);
            let legs = ferry.explain(src, &mut dst, Goal::Quiet)?.legs;
            assert!(legs.concat().contains("driver cop") || legs.concat().contains("and DMA"), "{legs:?}");
            ferry.copy_with(src, &mut dst, Goal::Quiet)?;
            assert!(dst.as_slice()? == expected);
        }
        assert!(ferry.to_vec(&ferry.device_from(&bytes)?)? == bytes);
        gate.open(queue);
        Ok(())
    })
}

fn copies_go_on_after_large_buffers_are_dropped(ferry: &Ferry) -> Result<()> {
    let ferry = reopen(ferry, Config { pinned_cache: 4 * MIB, device_cache: 4 * MIB, ..Config::default() });
    let large = [ferry.device::<u8>(&[64 * MIB])?, ferry.pinned(&[32 * MIB])?];
    let (src, mut dst, gate) =
        (ferry.pinned_from(&pattern(MIB))?, ferry.device::<u8>(&[MIB])?, Gate::new(&ferry)?);
    ferry.scope(|queue| {
        gate.close(queue)?;
        drop(large);
        eventually(|| ferry.copy(&src, &mut dst).is_ok() && ferry.usage(Device).held < 8 * MIB);
        gate.open(queue);
        Ok(())
    })
}

fn a_surplus_of_pinned_memory_is_bounded_and_goes_in_a_lull() -> Result<()> {
    let ferry = Config { pinned_cache: 4 * MIB, ..Config::default() }.cpu();
    for size in (300..312).step_by(2) {
        drop(ferry.pinned::<u8>(&[size * MIB])?);
        assert!((size * MIB..=1028 * MIB).contains(&ferry.usage(Pinned).cached));
    }
    eventually(|| ferry.usage(Pinned).held == 0);
    Ok(())
}

fn twenty_thousand_handles_take_few_threads(ferry: &Ferry) {
    in_own_process("load::twenty_thousand_handles_take_few_threads", ferry, || {
        for memory in [Pinned, Pageable] {
            let (gate, mut opened, bytes) = (Gate::new(ferry)?, None, pattern(20_000));
            let src = Arc::new(ferry.device_from(&bytes)?);
            let mut dsts: Vec<_> =
                (0..20_000).map(|_| ferry.buffer::<u8>(memory, &[1])).collect::<Result<_>>()?;
            let closed = ferry.start((), |queue, ()| {
                gate.close(queue).and_then(|()| queue.record()).map(|event| opened = Some(event))
            });
            // A stream takes only so many steps before the driver makes its caller wait.
            let held = 1000;
            let start = |(at, dst)| {
                ferry.start((src.clone(), dst), |queue, (src, dst): &mut (Arc<Buffer<u8>>, Buffer<u8>)| {
                    opened.iter().filter(|_| at < held).try_for_each(|event| queue.wait_for(event))?;
                    queue.copy(src.view().slice(0, at..=at)?, dst)
                })
            };
            let mut starting = dsts.drain(..).enumerate().map(start);
            let mut handles: Vec<_> = starting.by_ref().take(held).collect();
            assert!(handles.iter_mut().all(|handle| block_on(future::poll_once(handle)).is_none()));
            assert!(process_status("Threads") < 250 && !closed.is_done());
            gate.release();
            handles.extend(starting);
            assert!(process_status("Threads") < 250);
            for (handle, byte) in handles.into_iter().zip(bytes) {
                assert_eq!(block_on(handle)?.1.as_slice()?, [byte]);
            }
        }
        Ok(())
    });
}

fn thousands_of_forks_keep_their_order(ferry: &Ferry) -> Result<()> {
    let (bytes, mut back) = (pattern(3000), vec![0u8; 3000]);
    let (mut device, mut pinned) = (ferry.device::<u8>(&[3000])?, ferry.pinned::<u8>(&[3000])?);
    let src = ferry.pinned_from(&bytes)?;
    ferry.scope(|first| {
        let (mut rests, mut hops) =
            ([device.view_mut(), pinned.view_mut(), (&mut back[..]).into()].map(Some), Vec::new());
        for at in 0..3000 {
            let queue = first.fork()?;
            let views = rests.each_mut().map(|rest| {
                let (own, later) = rest.take().unwrap().split_at(0, 1).unwrap();
                *rest = Some(later);
                queue.lend(own)
            });
            queue.copy(src.view().slice(0, at..=at)?, views[0])?;
            hops.push((queue, views));
        }
        // By now most queues have handed their streams on, so these steps go on others.
        (0..2).try_for_each(|hop| {
            hops.iter().try_for_each(|(queue, views)| queue.copy(views[hop], views[hop + 1]))
        })
    })?;
    assert!(back == bytes);
    Ok(())
}

fn a_blocked_queue_holds_up_no_others_host_steps(ferry: &Ferry) -> Result<()> {
    let (gate, mut opened) = (Gate::new(ferry)?, None);
    let closed = ferry.start((), |queue, ()| {
        gate.close(queue).and_then(|()| queue.record()).map(|event| opened = Some(event))
    });
    let copy = |event: Option<_>| {
        ferry.start((vec![7u8; 64], vec![0u8; 64]), |queue, (src, dst)| {
            event.into_iter().try_for_each(|event| queue.wait_for(event))?;
            queue.copy(&*src, dst)
        })
    };
    // More than there are threads for such steps.
    let blocked: Vec<_> = (0..100).map(|_| copy(opened.as_ref())).collect();
    assert!(block_on(copy(None))?.1 == [7; 64] && !closed.is_done());
    gate.release();
    blocked
        .into_iter()
        .try_for_each(|pending| Ok::<_, Error>(block_on(pending)?.1).map(|dst| assert_eq!(dst, [7; 64])))
}

fn an_event_can_be_awaited(ferry: &Ferry) -> Result<()> {
    for memory in [Pinned, Pageable] {
        let (gate, src, mut dst) =
            (Gate::new(ferry)?, ferry.device_from(&[7u8; 64])?, ferry.buffer::<u8>(memory, &[64])?);
        ferry.scope(|queue| {
            gate.close(queue)?;
            queue.copy(&src, &mut dst)?;
            let mut event = queue.record()?;
            assert!(block_on(future::poll_once(&mut event)).is_none());
            gate.release();
            block_on(future::zip(event.clone(), event)).0.map(|()| assert!(queue.is_done()))
        })?;
    }
    Ok(())
}

fn a_queue_keeps_its_order_when_its_priority_changes(ferry: &Ferry) -> Result<()> {
    let (bytes, gate, mut back) = (pattern(MIB), Gate::new(ferry)?, vec![0u8; MIB]);
    let (src, mut hops) = (ferry.pinned_from(&bytes)?, [ferry.device::<u8>(&[MIB])?, ferry.device(&[MIB])?]);
    ferry.scope(|queue| {
        let [first, second] = hops.each_mut().map(|hop| queue.lend(hop.view_mut()));
        gate.close(queue)?;
        queue.copy_with(&src, first, Route::Kernel)?;
        queue.set_priority(Priority::High)?;
        queue.copy_with(first, second, Route::Kernel)?;
        queue.copy(second, &mut back)?;
        queue.set_priority(Priority::Low)?;
        gate.open(queue);
        Ok(())
    })?;
    assert!(back == bytes);
    Ok(())
}

fn priority_decides_who_gets_a_multiprocessor(ferry: &Ferry) -> Result<()> {
    let (lab, src) = (Lab::new(ferry)?, ferry.pinned_from(&pattern(8 * MIB))?);
    let mut dst = ferry.device::<u8>(&[8 * MIB])?;
    for priority in [Priority::Low, Priority::Normal, Priority::High] {
        let release = ferry.flag()?;
        let overtook = ferry.scope(|busy| {
            lab.occupy(busy, &release, Duration::from_millis(400), 400)?;
            std::thread::sleep(Duration::from_millis(5));
            let queue = busy.fork()?;
            queue.set_priority(priority)?;
            queue.copy_with(&src, &mut dst, Route::Kernel)?;
            queue.wait()?;
            // A kernel that waited its turn ends within a wave or two of the other.
            std::thread::sleep(Duration::from_millis(20));
            let overtook = !busy.is_done();
            release.raise(1);
            Ok(overtook)
        })?;
        assert_eq!(overtook, priority != Priority::Low, "{priority:?}");
    }
    Ok(())
}

fn a_process_can_end_with_dropped_work_in_flight(ferry: &Ferry) {
    in_own_process("load::a_process_can_end_with_dropped_work_in_flight", ferry, || {
        let gate = Gate::new(ferry)?;
        for _ in 0..50 {
            let buffers = (pattern(MIB), ferry.device::<u8>(&[MIB])?);
            drop(
                ferry.start(buffers, |queue, (src, dst)| {
                    gate.delay(queue).and_then(|()| queue.copy(&*src, dst))
                }),
            );
        }
        // Unloading its kernel would wait for the work.
        std::mem::forget(gate);
        Ok(())
    });
}

fn ferries_share_their_threads(ferry: &Ferry) {
    in_own_process("load::ferries_share_their_threads", ferry, || {
        let (src, mut dst, mut ferries) = (pattern(8 * MIB), vec![0u8; 8 * MIB], Vec::new());
        let mut threads_with_another = || {
            ferries.push(reopen(ferry, Config { threads: 9, ..Config::default() }));
            ferries.last().unwrap().copy(&src, &mut dst).map(|()| process_status("Threads"))
        };
        let first = threads_with_another()?;
        (0..4).try_for_each(|_| threads_with_another().map(|threads| assert!(threads < first + 8)))
    });
}

fn long_copies_are_cut_and_arrive_whole(ferry: &Ferry) -> Result<()> {
    let mut profile = ferry.profile().clone();
    profile.tuning.set("turn_bytes", MIB as f64)?;
    let (ferry, bytes) =
        (reopen(ferry, Config { profile: Some(profile), ..Config::default() }), pattern(24 * MIB));
    let src = ferry.pinned_from(&bytes)?;
    let (cube, rows) = (src.view().reshape(&[6, 1024, 4096])?, Vec::from_iter((0..6144u32).rev()));
    for view in [src.view().slice(0, 3..)?, cube.slice(2, 1..)?, cube.slice(1, 1..)?.slice(2, ..4000)?] {
        let mut dst = ferry.device::<u8>(view.shape())?;
        // More breaks than a stream is given at once.
        ferry.scope(|queue| {
            let dst = queue.lend(dst.view_mut());
            (0..10).try_for_each(|_| queue.copy_with(view, dst, Route::Dma).map(drop))
        })?;
        assert!(ferry.to_vec(&dst)? == ferry.to_vec(view)?);
    }
    let (table, mut dst) = (src.view().reshape(&[6144, 4096])?, ferry.device::<u8>(&[6144, 4096])?);
    ferry.copy_with(table.rows(&rows), &mut dst, Route::Dma)?;
    assert!(ferry.to_vec(dst.view().flip(0)?)? == bytes);
    Ok(())
}

fn a_small_copy_overtakes_large_ones(ferry: &Ferry) -> Result<()> {
    let (large, bytes) = (ferry.pinned::<u8>(&[1024 * MIB])?, pattern(MIB));
    let (small, mut dst) = (ferry.pinned_from(&bytes)?, ferry.device::<u8>(&[MIB / 4])?);
    let mut dsts = [ferry.device::<u8>(large.shape())?, ferry.device(large.shape())?];
    for src in [small.view().slice(0, ..MIB / 4)?, View::from(&bytes[..]).step(0, 4)?] {
        let route = if src.memory() == Pinned { Route::Dma } else { Route::Staged };
        ferry.copy_with(src, &mut dst, route)?;
        ferry.scope(|queue| {
            let start = |dst| queue.fork().and_then(|fork| fork.copy(&large, dst).map(|()| fork));
            let running = dsts.iter_mut().map(start).collect::<Result<Vec<_>>>()?;
            ferry.copy_with(src, &mut dst, route)?;
            assert!(!running.iter().any(|queue| queue.is_done()), "{route}");
            Ok(())
        })?;
    }
    Ok(())
}
