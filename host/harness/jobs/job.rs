//! An experiment in which one side may be many allocations, and each method is a route.

use crate::harness::experiment::{Check, Driver, Experiment};
use crate::harness::experiments::ends::Ends;
use crate::harness::results::Outcome;
use crate::harness::runner::Entry;
use crate::{Buffer, Ferry, Index, Layout, Memory, Options, Result, Route, Strided};
use bytemuck::Pod;

/// Timing rotates among this many sets of indices. The first is the one whose result is checked.
const SETS: usize = 32;

/// A job's memory.
pub struct Stage {
    pub ends: Ends,
    /// Separate allocations, which hold the source, or stand for the destination, part by part.
    pub parts: Vec<Buffer<u8>>,
    /// Whether they stand for the destination.
    pub fills_parts: bool,
}

impl From<Ends> for Stage {
    fn from(ends: Ends) -> Self {
        Self { ends, parts: Vec::new(), fills_parts: false }
    }
}

impl Stage {
    /// With the source or the destination in `count` equal parts of its kind of memory.
    pub fn in_parts(ends: Ends, count: usize, fills_parts: bool) -> Result<Self> {
        let whole = if fills_parts { &ends.dst } else { &ends.src };
        let rows = array::<u8, _>(whole.view(), &[count, whole.shape()[0] / count])?;
        let parts = (0..count).map(|part| ends.ferry.buffer_from(whole.memory(), rows.index(0, part)?));
        Ok(Self { parts: parts.collect::<Result<_>>()?, ends, fills_parts })
    }

    /// Copies each part that stands for the destination to its place there, or back.
    fn exchange(&mut self, collects: bool) -> Result<()> {
        let (Ends { ferry, dst, .. }, mut start) = (&mut self.ends, 0);
        self.parts.iter_mut().filter(|_| self.fills_parts).try_for_each(|part| {
            let place = dst.view_mut().slice(0, start..start + part.shape()[0])?;
            start += part.shape()[0];
            let [place, part] = [place, part.view_mut()];
            let [src, dst] = if collects { [part, place] } else { [place, part] };
            ferry.copy_with(src, dst, Route::Dma).map(drop)
        })
    }
}

/// The row-major array at the start of some bytes.
pub fn array<'a, T: Pod, A>(bytes: Strided<'a, u8, A>, shape: &[usize]) -> Result<Strided<'a, T, A>> {
    bytes.as_strided(0, shape, Layout::dense(shape, size_of::<T>())?.strides())
}

/// Sets of `count` distinct rows of `rows`, from a seed.
pub fn random_sets(rows: usize, count: usize, seed: u64) -> Vec<Vec<i64>> {
    let (mut rng, mut all) = (fastrand::Rng::with_seed(seed), Vec::from_iter(0..rows as i64));
    let set = |_| {
        (0..count).for_each(|at| all.swap(at, rng.usize(at..rows)));
        all[..count].to_vec()
    };
    (0..SETS).map(set).collect()
}

/// The same sets in some kind of memory, and as some type.
pub fn placed<I: Index + TryFrom<i64>>(
    ferry: &Ferry,
    sets: &[Vec<i64>],
    memory: Memory,
) -> Result<Vec<Buffer<I>>> {
    let narrowed = |set: &Vec<i64>| Vec::from_iter(set.iter().filter_map(|&row| I::try_from(row).ok()));
    sets.iter().map(|set| ferry.buffer_from(memory, &narrowed(set))).collect()
}

/// Hands `driver` a call that gets the number of its set of indices.
pub fn in_turns(driver: Driver<'_>, mut call: impl FnMut(usize) -> Result<Route>) -> Result<()> {
    let mut turns = (0..SETS).cycle();
    driver(&mut || call(turns.next().unwrap_or(0)).map(drop))
}

type Drive = Box<dyn FnMut(&mut Stage, Options, Driver<'_>) -> Result<()>>;

pub struct Job {
    stage: Stage,
    /// Those that must cross the link, or within the device those that are written.
    bytes: usize,
    drive: Drive,
    routes: &'static [&'static str],
}

impl Job {
    /// `drive` does what a program does once, and hands its driver what it does each time.
    pub fn new(
        stage: impl Into<Stage>,
        bytes: usize,
        drive: impl FnMut(&mut Stage, Options, Driver<'_>) -> Result<()> + 'static,
    ) -> Self {
        Self { stage: stage.into(), bytes, drive: Box::new(drive), routes: &[] }
    }

    pub fn entry(
        name: &str,
        routes: &'static [&'static str],
        build: impl Fn(&Ferry) -> Result<Self> + 'static,
    ) -> Entry {
        Entry::with_methods(format!("job-{name}"), routes, move |ferry| Ok(Self { routes, ..build(ferry)? }))
    }
}

impl Experiment for Job {
    fn bytes(&self) -> usize {
        self.bytes
    }

    fn methods(&mut self, _: Options) -> Result<Vec<Outcome>> {
        Ok(self.routes.iter().copied().map(Outcome::named).collect())
    }

    fn reset(&mut self) -> Result<()> {
        self.stage.ends.reset().and_then(|()| self.stage.exchange(false))
    }

    fn drive(&mut self, method: &str, options: Options, driver: Driver<'_>) -> Result<()> {
        (self.drive)(
            &mut self.stage,
            Options { route: method.parse().unwrap_or_default(), ..options },
            driver,
        )
    }

    fn check(&mut self, _: &str) -> Result<Check> {
        self.stage.exchange(true).and_then(|()| self.stage.ends.check())
    }
}
