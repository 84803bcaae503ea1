//! Tens of thousands of requests at once, where the time is the host's.

use super::scene::{Scene, timed};
use crate::Memory::{Device, Pinned};
use crate::harness::experiments::ends::{Ends, scaled};
use crate::harness::runner::Entry;
use crate::{Buffer, Error, Ferry, Grant, Queue, Result, Route, Shared, View};
use std::ops::Range;
use std::sync::Arc;

/// Builds and queues a batch. The method `issue` is timed until that returns, and `auto` until the bytes arrive.
fn batch_scene(
    ends: Ends,
    fill: impl for<'a> Fn(&Queue<'a>, View<'a, u8>, Shared<'a, u8>) -> Result<()> + 'static,
) -> Scene {
    let bytes = ends.expected.len();
    Scene::new(ends, bytes, move |Ends { ferry, src, dst, .. }, method| {
        ferry.scope(|queue| {
            let (src, dst) = (src.view(), queue.lend(dst.view_mut()));
            timed(|| {
                fill(queue, src, dst)
                    .and_then(|()| if method.name == "issue" { Ok(()) } else { queue.wait() })
            })
        })
    })
}

/// 4,000 pages in a shuffled order, each with 4 KiB in each of two planes.
fn interleaved(ferry: &Ferry) -> Result<Scene> {
    let shape = [2, scaled(ferry, 4000), 4096];
    let mut pages = Vec::from_iter(0..shape[1]);
    fastrand::Rng::with_seed(6).shuffle(&mut pages);
    Ok(batch_scene(Ends::whole(ferry, [Pinned, Device], shape.iter().product())?, move |queue, src, dst| {
        let (src, dst, mut batch) = (src.reshape(&shape)?, dst.reshape(&shape)?, queue.ferry().batch());
        pages.iter().try_for_each(|&page| batch.push(src.index(1, page)?, dst.index(1, page)?))?;
        queue.copy_batch(batch, Route::Auto).map(drop)
    }))
}

/// 51,828 pieces of 64 B to 64 KiB, in a shuffled order.
fn mixed(ferry: &Ferry) -> Result<Scene> {
    let (mut rng, mut bytes) = (fastrand::Rng::with_seed(7), 0);
    let piece = |_| {
        let start = bytes;
        bytes += (6.0 + 10.0 * rng.f64()).exp2() as usize;
        start..bytes
    };
    let mut pieces: Vec<Range<usize>> = (0..scaled(ferry, 51_828)).map(piece).collect();
    rng.shuffle(&mut pieces);
    Ok(batch_scene(Ends::whole(ferry, [Pinned, Device], bytes)?, move |queue, src, dst| {
        let mut batch = queue.ferry().batch();
        pieces
            .iter()
            .try_for_each(|piece| batch.push(src.slice(0, piece.clone())?, dst.slice(0, piece.clone())?))?;
        queue.copy_batch(batch, Route::Auto).map(drop)
    }))
}

/// A buffer on the device for each `len` bytes of the source.
fn parts(Ends { ferry, src, .. }: &Ends, len: usize) -> Result<Vec<Buffer<u8>>> {
    src.as_slice()?.chunks(len).map(|part| ferry.device(&[part.len()])).collect()
}

/// Moves `parts` into the destination, to be checked, and clears them.
fn collect(Ends { ferry, dst, .. }: &mut Ends, parts: &mut [Buffer<u8>]) -> Result<()> {
    let (len, zeros) = (parts[0].shape()[0], ferry.device::<u8>(parts[0].shape())?);
    let (mut collecting, all) = (ferry.batch(), dst.view_mut().shared());
    parts
        .iter()
        .enumerate()
        .try_for_each(|(at, part)| collecting.push(part, all.slice(0, at * len..(at + 1) * len)?))?;
    ferry.copy_batch(&collecting, Route::Auto)?;
    drop(collecting);
    let mut clearing = ferry.batch();
    parts.iter_mut().try_for_each(|part| clearing.push(&zeros, part))?;
    ferry.copy_batch(&clearing, Route::Auto).map(drop)
}

/// 4,000 pieces of 2 KiB between 8,000 views: the run of a `batch`, or of the `prepared` one with its grants.
fn prepared(ferry: &Ferry) -> Result<Scene> {
    const LEN: usize = 2048;
    let ends = Ends::whole(ferry, [Pinned, Device], scaled(ferry, 4000) * LEN)?;
    let (mut parts, bytes) = (parts(&ends, LEN)?, ends.expected.len());
    Ok(Scene::new(ends, bytes, move |ends, method| {
        let (ferry, sources) =
            (&ends.ferry, Vec::from_iter(ends.src.as_slice()?.chunks(LEN).map(View::from)));
        let mut batch = ferry.batch();
        sources.iter().zip(&mut parts).try_for_each(|(&src, dst)| batch.push(src, dst))?;
        let sample = if method.name == "batch" {
            timed(|| ferry.copy_batch(&batch, method.options).map(drop))?
        } else {
            let mut prepared = ferry.prepare(&batch, method.options)?;
            drop(batch);
            let grants = sources.iter().map(|&src| Grant::from(src)).chain(parts.iter_mut().map(Grant::from));
            let grants = Vec::from_iter(grants);
            timed(|| prepared.run(&grants))?
        };
        collect(ends, &mut parts).map(|()| sample)
    }))
}

/// 20,000 uploads of 256 B that are all started before the first is waited for.
fn pendings(ferry: &Ferry) -> Result<Scene> {
    const LEN: usize = 256;
    let ends = Ends::whole(ferry, [Pinned, Device], scaled(ferry, 20_000) * LEN)?;
    let (mut parts, bytes, src) =
        (parts(&ends, LEN)?, ends.expected.len(), Arc::new(ferry.pinned_from(&ends.src)?));
    Ok(Scene::new(ends, bytes, move |ends, _| {
        let start = |(at, part)| {
            ends.ferry.start((src.clone(), part), |queue, (src, part): &mut (Arc<Buffer<u8>>, Buffer<u8>)| {
                queue.copy(src.view().slice(0, at * LEN..(at + 1) * LEN)?, part)
            })
        };
        let sample = timed(|| {
            let running: Vec<_> = parts.drain(..).enumerate().map(start).collect();
            running
                .into_iter()
                .try_for_each(|pending| pending.wait().map(|owned| parts.push(owned.1)).map_err(Error::from))
        })?;
        collect(ends, &mut parts).map(|()| sample)
    }))
}

pub fn entries() -> Vec<Entry> {
    vec![
        Scene::entry("interleaved-batch", &["issue", "auto"], interleaved),
        Scene::entry("mixed-batch", &["issue", "auto"], mixed),
        Scene::entry("8000-grants", &["batch", "prepared"], prepared),
        Scene::entry("20000-pendings", &["auto"], pendings),
    ]
}
