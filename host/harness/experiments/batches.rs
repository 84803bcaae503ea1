//! Many copies at once, against making them one by one.

use super::ends::Ends;
use crate::harness::experiment::{Check, Driver, Experiment, Listed};
use crate::harness::pattern;
use crate::harness::results::Outcome;
use crate::{Ferry, Layout, Memory, Options, Result, Route};

/// A list of copies between two allocations.
pub struct Pieces {
    ends: Ends,
    /// Each piece's source and destination, in bytes.
    layouts: Vec<[Layout; 2]>,
}

impl Pieces {
    fn new(ferry: &Ferry, memory: [Memory; 2], layouts: Vec<[Layout; 2]>) -> Result<Self> {
        let bytes = [0, 1]
            .map(|end| layouts.iter().map(|pair| pair[end].reach().end).max().unwrap_or(0) + pattern::MARGIN);
        let mut ends = Ends::new(ferry, memory, bytes)?;
        layouts.iter().for_each(|pair| pattern::reference(&mut ends.expected, pair, None, None));
        Ok(Self { ends, layouts })
    }

    /// The six inner faces of a cube of `f32`s on the device, packed into pinned memory.
    pub fn faces(ferry: &Ferry, n: usize) -> Result<Self> {
        let (cube, packed) = (Layout::dense(&[n, n, n, 4], 1)?, Layout::dense(&[6, n, n, 4], 1)?);
        let face = |i: usize| Ok([cube.index(i / 2, [1, n - 2][i % 2])?, packed.index(0, i)?]);
        Self::new(ferry, [Memory::Device, Memory::Pinned], (0..6).map(face).collect::<Result<_>>()?)
    }

    /// Contiguous pieces that lie end to end on both sides, in a shuffled order on the host.
    pub fn shuffled(ferry: &Ferry, memory: [Memory; 2], sizes: &[usize]) -> Result<Self> {
        let all = Layout::dense(&[sizes.iter().sum()], 1)?;
        let (mut layouts, mut order) = (vec![[all; 2]; sizes.len()], Vec::from_iter(0..sizes.len()));
        for end in [0, 1] {
            order.sort_unstable();
            if memory[end].is_host() {
                fastrand::Rng::with_seed(3).shuffle(&mut order);
            }
            order.iter().try_fold(0, |start, &piece| -> Result<_> {
                layouts[piece][end] = all.slice(0, start..start + sizes[piece])?;
                Ok(start + sizes[piece])
            })?;
        }
        Self::new(ferry, memory, layouts)
    }
}

/// `count` sizes, spread evenly in their logarithm from 64 B to 1 MiB, in a scrambled order.
pub fn log_uniform(count: usize) -> Vec<usize> {
    (0..count)
        .map(|i| (6.0 + 14.0 * (i * 2_654_435_761 % count) as f64 / count as f64).exp2() as usize)
        .collect()
}

impl Listed for Pieces {
    const METHODS: &[&str] = &["auto", "dma", "kernel", "prepared", "one-by-one"];
}

impl Experiment for Pieces {
    fn bytes(&self) -> usize {
        self.layouts.iter().map(|[src, _]| src.bytes()).sum()
    }

    fn methods(&mut self, _: Options) -> Result<Vec<Outcome>> {
        Self::all_methods()
    }

    fn reset(&mut self) -> Result<()> {
        self.ends.reset()
    }

    fn drive(&mut self, method: &str, options: Options, driver: Driver<'_>) -> Result<()> {
        let (Ends { ferry, src, dst, .. }, layouts) = (&mut self.ends, &self.layouts);
        let source = |layout: &Layout| pattern::part::<u8, _>(src.view(), layout);
        if method == "one-by-one" {
            return driver(&mut || {
                ferry.scope(|queue| {
                    let dst = queue.lend(dst.view_mut());
                    layouts.iter().try_for_each(|[from, to]| {
                        queue.copy_with(source(from)?, pattern::part(dst, to)?, options).map(drop)
                    })
                })
            });
        }
        let (mut batch, shared) = (ferry.batch(), dst.view_mut().shared());
        layouts.iter().try_for_each(|[from, to]| batch.push(source(from)?, pattern::part(shared, to)?))?;
        if let Ok(route) = method.parse::<Route>() {
            return driver(&mut || ferry.copy_batch(&batch, Options { route, ..options }).map(drop));
        }
        let mut prepared = ferry.prepare(&batch, options)?;
        driver(&mut || prepared.run([src.view().into(), shared.into()]))
    }

    fn check(&mut self, _: &str) -> Result<Check> {
        self.ends.check()
    }
}
