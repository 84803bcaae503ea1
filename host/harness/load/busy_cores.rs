//! Copies of pageable memory while the cores are busy, asleep, or wanted by other copies.

use super::scene::{MIB, Scene, copy_whole, timed};
use crate::Memory::{self, Device, Pageable, Pinned};
use crate::harness::experiments::ends::{Ends, scaled};
use crate::harness::runner::Entry;
use crate::{Buffer, Ferry, Result};
use futures_lite::future::{BoxedLocal, block_on, ready, zip};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// A thread that spins for each core, until this is dropped.
struct Spinners(Arc<AtomicBool>, Vec<JoinHandle<()>>);

impl Spinners {
    fn new() -> Self {
        let stop = Arc::<AtomicBool>::default();
        let spinner = |_| {
            let stop = stop.clone();
            thread::Builder::new().spawn(move || while !stop.load(Relaxed) {}).ok()
        };
        let threads =
            (0..thread::available_parallelism().map_or(1, usize::from)).filter_map(spinner).collect();
        Self(stop, threads)
    }
}

impl Drop for Spinners {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
        self.1.drain(..).for_each(|thread| drop(thread.join()));
    }
}

fn with_every_core_busy(ferry: &Ferry, memory: [Memory; 2]) -> Result<Scene> {
    let (ends, spinners) = (Ends::whole(ferry, memory, 16 * MIB)?, Spinners::new());
    Ok(Scene::new(ends, 16 * MIB, move |ends, method| {
        let _while_the_scene_lasts = &spinners;
        copy_whole(ends, method)
    }))
}

fn after_idling(ferry: &Ferry, memory: [Memory; 2]) -> Result<Scene> {
    Ok(Scene::new(Ends::whole(ferry, memory, MIB)?, MIB, |ends, method| {
        thread::sleep(Duration::from_millis(50));
        copy_whole(ends, method)
    }))
}

/// Uploads of eight parts of 64 MiB, each four times: from eight threads, or `one-by-one` from one.
fn eight_uploaders(ferry: &Ferry) -> Result<Scene> {
    const ROUNDS: usize = 4;
    let each = scaled(ferry, 64 * MIB);
    let ends = Ends::whole(ferry, [Pageable, Device], 8 * each)?;
    Ok(Scene::new(ends, ROUNDS * 8 * each, move |Ends { ferry, src, dst, .. }, method| {
        let (mut rest, mut uploads, ferry) = (dst.view_mut(), Vec::new(), &*ferry);
        for src in src.as_slice()?.chunks(each) {
            let (mut dst, later) = rest.split_at(0, each)?;
            uploads.push(move || {
                (0..ROUNDS).try_for_each(|_| ferry.copy_with(src, dst.view_mut(), method.options).map(drop))
            });
            rest = later;
        }
        if method.name == "one-by-one" {
            return timed(|| uploads.iter_mut().try_for_each(|upload| upload()));
        }
        timed(|| on_threads(uploads))
    }))
}

/// Runs each job on a thread of its own.
fn on_threads(jobs: impl IntoIterator<Item = impl FnOnce() -> Result<()> + Send>) -> Result<()> {
    thread::scope(|threads| {
        let running: Vec<_> = jobs.into_iter().map(|job| threads.spawn(job)).collect();
        running
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// `tasks` tasks on one thread, which start and await 16 GiB of uploads between them. That takes about 300 ms.
fn awaiting(ferry: &Ferry, tasks: usize) -> Result<Scene> {
    const UPLOADS: usize = 64;
    let each = scaled(ferry, 256 * MIB);
    let (ends, mut spare) = (Ends::whole(ferry, [Pinned, Device], each)?, Vec::new());
    (1..tasks).try_for_each(|_| ferry.device::<u8>(&[each]).map(|dst| spare.push(dst)))?;
    let src = Arc::new(ferry.pinned_from(&ends.src)?);
    let scene = Scene::new(ends, UPLOADS * each, move |Ends { ferry, dst, .. }, _| {
        let start = |dst: &mut Buffer<u8>| {
            let owned = (src.clone(), std::mem::replace(dst, Vec::new().into()));
            ferry.start(owned, |queue, (src, dst)| {
                let dst = queue.lend(dst.view_mut());
                (0..UPLOADS / tasks).try_for_each(|_| queue.copy(&**src, dst))
            })
        };
        timed(|| {
            let mut all: BoxedLocal<Result<Vec<_>>> = Box::pin(ready(Ok(Vec::new())));
            for pending in spare.iter_mut().chain([&mut *dst]).map(start) {
                all = Box::pin(async {
                    let (earlier, own) = zip(all, pending).await;
                    Ok(earlier?.into_iter().chain([own?.1]).collect())
                });
            }
            spare = block_on(all)?;
            *dst = spare.pop().expect("there is a task");
            Ok(())
        })
    });
    Ok(scene.counting_cores())
}

pub fn entries() -> Vec<Entry> {
    let (routes, mut entries) = (&["auto", "dma", "staged"], Vec::new());
    for (way, memory) in [("h2d", [Pageable, Device]), ("d2h", [Device, Pageable])] {
        entries.push(Scene::entry(&format!("busy-cores-{way}"), routes, move |ferry| {
            with_every_core_busy(ferry, memory)
        }));
        entries.push(Scene::entry(&format!("after-idling-{way}"), routes, move |ferry| {
            after_idling(ferry, memory)
        }));
    }
    entries.extend([
        Scene::entry("eight-uploaders", &["auto", "one-by-one", "dma"], eight_uploaders),
        Scene::entry("await-one", &["auto"], |ferry| awaiting(ferry, 1)),
        Scene::entry("await-sixteen", &["auto"], |ferry| awaiting(ferry, 16)),
    ]);
    entries
}
