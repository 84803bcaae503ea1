//! Queues that take turns on streams, because there are more of them than streams.

use crate::common::{Gate, MIB, eventually, in_own_process, pattern, process_status};
use cuferry::{Buffer, Error, Ferry, Pending, Priority, Result, Route};
use futures_lite::future::{block_on, poll_once};

crate::on_each_backend!(
    a_blocked_scope_takes_few_streams,
    a_blocked_queue_holds_up_no_later_one,
    a_paused_host_step_resumes,
    a_refused_priority_leaves_the_queue_working,
);

/// More queues than may keep their streams.
fn crowd(ferry: &Ferry) -> Result<Vec<Pending<impl Sized + use<>>>> {
    let start = |_| Ok(ferry.start_copy(ferry.pinned::<u8>(&[8])?, ferry.device(&[8])?));
    let crowd = (0..40).map(start).collect::<Result<Vec<_>>>()?;
    eventually(|| crowd.iter().all(Pending::is_done));
    Ok(crowd)
}

/// On the CPU back end, each stream is a thread.
fn a_blocked_scope_takes_few_streams(ferry: &Ferry) {
    in_own_process("crowds::a_blocked_scope_takes_few_streams", ferry, || {
        let (_crowd, gate, bytes) = (crowd(ferry)?, Gate::new(ferry)?, pattern(300));
        let (src, mut dst) = (ferry.pinned_from(&bytes)?, ferry.device::<u8>(&[300])?);
        ferry.scope(|queue| {
            let (dst, before) = (queue.lend(dst.view_mut()), process_status("Threads"));
            gate.close(queue)?;
            for at in 0..300 {
                queue.copy(src.view().slice(0, at..=at)?, dst.slice(0, at..=at)?)?;
                if at >= 150 {
                    queue.set_priority([Priority::Low, Priority::Normal][at % 2])?;
                }
            }
            let added = process_status("Threads").saturating_sub(before);
            gate.open(queue);
            assert!(added < 8, "{added} streams");
            Ok(())
        })?;
        assert!(ferry.to_vec(&dst)? == bytes);
        Ok(())
    });
}

fn a_blocked_queue_holds_up_no_later_one(ferry: &Ferry) -> Result<()> {
    let (_crowd, gate) = (crowd(ferry)?, Gate::new(ferry)?);
    let buffers = || Ok::<_, Error>((ferry.pinned_from(&[7u8; 8])?, ferry.device::<u8>(&[8])?));
    let (first, later, mut opened) = (buffers()?, buffers()?, None);
    let blocked = ferry.start(first, |queue, (src, dst)| {
        let dst = queue.lend(dst.view_mut());
        gate.close(queue)?;
        opened = Some(queue.record()?);
        (0..200).try_for_each(|_| queue.copy(&*src, dst))
    });
    let later = ferry.start_copy(later.0, later.1).wait()?;
    assert!(opened.is_some_and(|event| block_on(poll_once(event)).is_none()));
    gate.release();
    assert_eq!([ferry.to_vec(&later.1)?, ferry.to_vec(&blocked.wait()?.1)?], [[7; 8]; 2]);
    Ok(())
}

fn a_paused_host_step_resumes(ferry: &Ferry) -> Result<()> {
    let (_crowd, gate, bytes) = (crowd(ferry)?, Gate::new(ferry)?, pattern(MIB));
    let order = Vec::from_iter((0..1024u32).rev());
    let table = ferry.device_from(&bytes)?.reshape(&[1024, 1024])?;
    let start = |_| {
        let buffers = (ferry.device_from(&table)?, order.clone(), Buffer::from(vec![0u8; MIB]));
        Ok(ferry.start(buffers, |queue, (table, order, dst)| {
            gate.delay(queue)?;
            let (src, dst) = (table.view().rows(&*order), dst.view_mut().reshape(&[1024, 1024])?);
            queue.copy_with(src, dst.flip(0)?, Route::Staged).map(drop)
        }))
    };
    let downloads = (0..4).map(start).collect::<Result<Vec<_>>>()?;
    // A wait would do the steps itself.
    eventually(|| downloads.iter().all(Pending::is_done));
    for download in downloads {
        assert!(download.wait()?.2.as_slice()? == bytes);
    }
    Ok(())
}

fn a_refused_priority_leaves_the_queue_working(ferry: &Ferry) -> Result<()> {
    let (gate, src, mut dst) = (Gate::new(ferry)?, ferry.device_from(&[7u8; 64])?, vec![0u8; 64]);
    // SAFETY: null is the default stream, and nothing captures.
    unsafe {
        ferry.scope_on_raw(std::ptr::null_mut(), |queue| {
            gate.delay(queue)?;
            queue.copy(&src, &mut dst)?;
            assert!(matches!(queue.set_priority(Priority::High), Err(Error::Stream { .. })));
            Ok(())
        })
    }?;
    assert_eq!(dst, [7; 64]);
    Ok(())
}
