//! The executor, the crew and the staging rings, from several threads at once.
//!
//! `scripts/check-threads` runs these under ThreadSanitizer. They launch no kernel, because it cannot follow
//! the CPU back end's coroutines.

use crate::common::{MIB, pattern, reopen};
use cuferry::{Buffer, Config, Error, Ferry, Result, Route, ViewMut};
use futures_lite::future::block_on;

crate::on_each_backend!(
    more_stagers_than_rings_keep_their_bytes_apart,
    host_and_device_steps_alternate_across_two_queues,
    futures_hand_their_buffers_between_threads,
);

/// Runs `work` on three threads, each with bytes of its own, and a crew of four.
fn on_three_threads(ferry: &Ferry, work: impl Fn(&Ferry, Vec<u8>) -> Result<()> + Sync) -> Result<()> {
    let ferry = reopen(ferry, Config { threads: 4, ..Config::default() });
    // More segments than a ring has slots, and a ragged last one.
    let own = |thread: usize| pattern(3 * MIB + 1001)[thread..].to_vec();
    std::thread::scope(|threads| {
        let (ferry, work) = (&ferry, &work);
        let running = [0, 1, 2].map(|thread| threads.spawn(move || work(ferry, own(thread))));
        running.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

fn more_stagers_than_rings_keep_their_bytes_apart(ferry: &Ferry) -> Result<()> {
    on_three_threads(ferry, |ferry, mut bytes| {
        let (mut device, mut back) = (ferry.device::<u8>(&[bytes.len()])?, vec![0; bytes.len()]);
        for round in 1..4 {
            bytes.rotate_left(round);
            ferry.copy_with(&bytes, &mut device, Route::Staged)?;
            ferry.copy_with(&device, &mut back, Route::Staged)?;
            assert!(back == bytes);
        }
        Ok(())
    })
}

fn host_and_device_steps_alternate_across_two_queues(ferry: &Ferry) -> Result<()> {
    on_three_threads(ferry, |ferry, bytes| {
        let (mut device, mut pinned) = (ferry.device::<u8>(&[bytes.len()])?, ferry.pinned(&[bytes.len()])?);
        let mut back = vec![0; bytes.len()];
        ferry.scope(|first| {
            let (device, pinned) = (first.lend(device.view_mut()), first.lend(pinned.view_mut()));
            let (second, back) = (first.fork()?, ViewMut::from(&mut back[..]));
            first.copy_with(&bytes, pinned, Route::Cpu)?;
            first.copy_with(pinned, device, Route::Dma)?;
            first.hand_over(device, second)?;
            first.with_host(pinned, |pinned| pinned.fill(0))?;
            first.hand_over(pinned, second)?;
            second.copy_with(device, pinned, Route::Dma)?;
            second.copy_with(pinned, back, Route::Cpu)
        })?;
        assert!(back == bytes);
        Ok(())
    })
}

fn futures_hand_their_buffers_between_threads(ferry: &Ferry) -> Result<()> {
    on_three_threads(ferry, |ferry, bytes| {
        let buffers = || Ok::<_, Error>((bytes.clone(), ferry.device::<u8>(&[bytes.len()])?));
        let upload = |buffers| {
            ferry.start(buffers, |queue, (host, device): &mut (Vec<u8>, Buffer<u8>)| {
                queue.copy(&*host, device)
            })
        };
        drop(upload(buffers()?));
        let pending = upload(buffers()?);
        let (mut host, device) = std::thread::spawn(|| block_on(pending)).join().unwrap()?;
        host.fill(0);
        ferry.copy(&device, &mut host)?;
        assert!(host == bytes);
        Ok(())
    })
}
