//! One case's memory, and its copy by each route.

use super::case::{Case, Geometry};
use super::experiment::{Check, Driver, Experiment, Listed, time_calls};
use super::pattern::{self, Contents};
use super::picks::{RowSets, Table};
use super::results::Outcome;
use crate::{Buffer, Converted, Dtype, Explanation, Ferry, Layout, Options, Result, Route, Shared};
use cuferry_gpu::with_bits;
use std::time::Duration;

/// The method that makes one driver copy for each row.
pub const BY_ROWS: &str = "row-loop";

/// Evaluates an expression with a view, or with the rows that a set of indices picks from it.
macro_rules! with_rows {
    ($view:expr, $sets:expr, $turn:expr, $side:ident => $body:expr) => {
        match ($view, &$sets) {
            ($side, None) => $body,
            (view, Some(sets)) => {
                let $side = view.rows(sets.indices($turn));
                $body
            }
        }
    };
}

/// Calls `$ferry.$call` on a trial's two sides, with the rows of turn `$turn` where a side has sets.
macro_rules! call {
    ($ferry:ident.$call:ident($views:expr, $sets:expr, $turn:expr, $options:expr)) => {
        match $views {
            Views::Bytes([src, dst]) => {
                with_rows!(*src, $sets[0], $turn, src => with_rows!(*dst, $sets[1], $turn, dst => $ferry.$call(src, dst, $options)))
            }
            Views::Numbers([src, dst], layouts, [from, to]) => with_bits!(to.size(), To => {
                let src: Converted<To> = with_bits!(from.size(), From => {
                    with_rows!(pattern::part::<From, _>(*src, &layouts[0])?, $sets[0], $turn, src => Converted::between(src, *from, *to))
                });
                with_rows!(pattern::part(*dst, &layouts[1])?, $sets[1], $turn, dst => $ferry.$call(src, dst, $options))
            }),
        }
    };
}

enum Views<'a> {
    Bytes([Shared<'a, u8>; 2]),
    /// The whole allocations, and where in them numbers of these types lie.
    Numbers([Shared<'a, u8>; 2], &'a [Layout; 2], [Dtype; 2]),
}

struct Memories {
    layouts: [Layout; 2],
    types: Option<[Dtype; 2]>,
    src: Buffer<u8>,
    /// `None` for a copy within the source's allocation.
    dst: Option<Buffer<u8>>,
}

impl Memories {
    fn views(&mut self) -> Result<Views<'_>> {
        let src = self.src.view_mut().shared();
        let dst = self.dst.as_mut().map_or(src, |dst| dst.view_mut().shared());
        Ok(match self.types {
            Some(types) => Views::Numbers([src, dst], &self.layouts, types),
            None => {
                Views::Bytes([pattern::part(src, &self.layouts[0])?, pattern::part(dst, &self.layouts[1])?])
            }
        })
    }

    /// What people write first: one driver copy for each contiguous row of a plane.
    fn copy_by_rows(&mut self, ferry: &Ferry) -> Result<()> {
        let (Some(dst), [from, to]) = (&mut self.dst, &self.layouts) else {
            unreachable!("no such case is in place")
        };
        ferry.scope(|queue| {
            let src = pattern::part::<u8, _>(self.src.view(), from)?;
            let dst = queue.lend(pattern::part(dst.view_mut(), to)?);
            (0..src.shape()[0]).try_for_each(|row| {
                let (src, dst) = (src.index(0, row)?, dst.index(0, row)?);
                if src.layout().is_contiguous() && dst.layout().is_contiguous() {
                    return queue.copy_with(src, dst, Route::Dma).map(drop);
                }
                (0..src.shape()[0]).try_for_each(|i| {
                    queue.copy_with(src.index(0, i)?, dst.index(0, i)?, Route::Dma).map(drop)
                })
            })
        })
    }
}

pub struct Trial {
    ferry: Ferry,
    memories: Memories,
    sets: [Option<RowSets>; 2],
    expected: Vec<u8>,
    bytes: usize,
    by_rows: bool,
}

impl Trial {
    pub fn new(ferry: &Ferry, case: &Case, by_rows: bool) -> Result<Self> {
        // Refuses a bad layout before any memory is spent on it.
        let moved = case.explain(ferry.profile(), Options::default())?.bytes;
        let Geometry { memory, layouts, bytes, in_place, types } = case.geometry()?;
        let src = Contents::Pattern.buffer(ferry, memory[0], bytes[0])?;
        let dst = (!in_place).then(|| Contents::Untouched.buffer(ferry, memory[1], bytes[1])).transpose()?;
        let [from, to] = [(0, &case.src), (1, &case.dst)].map(|(end, side)| {
            let table =
                |rows| Table { memory: memory[end], rows, picked_rows: case.shape[0], picked_bytes: moved };
            let sets = |(picked, rows)| RowSets::new(ferry, picked, table(rows), 1 + end as u64);
            side.index.as_ref().zip(side.rows).map(sets).transpose()
        });
        let memories = Memories { layouts, types, src, dst };
        let mut trial = Self {
            ferry: ferry.clone(),
            memories,
            sets: [from?, to?],
            expected: Vec::new(),
            bytes: moved,
            by_rows,
        };
        // Refuses bad indices before the reference follows them.
        trial.explain(Options::default())?;
        trial.expected =
            if in_place { Contents::Pattern } else { Contents::Untouched }.to_vec(ferry, bytes[1])?;
        let (sets, count) =
            (&trial.sets, case.shape.first().copied().filter(|_| trial.sets.iter().any(Option::is_some)));
        let row =
            |end: usize, position| sets[end].as_ref().map_or(position as i64, |sets| sets.first(position));
        pattern::reference(&mut trial.expected, &layouts, count.map(|count| (count, &row as _)), types);
        Ok(trial)
    }

    fn explain(&mut self, options: Options) -> Result<Explanation> {
        let ferry = &self.ferry;
        call!(ferry.explain(&self.memories.views()?, self.sets, 0, options))
    }
}

impl Listed for Trial {
    const METHODS: &[&str] = &Route::NAMES;
}

impl Experiment for Trial {
    fn bytes(&self) -> usize {
        self.bytes
    }

    fn methods(&mut self, options: Options) -> Result<Vec<Outcome>> {
        let Explanation { estimates, choice, .. } = self.explain(options)?;
        let auto =
            Outcome { chose: (!estimates.is_empty()).then(|| choice.to_string()), ..Outcome::named("auto") };
        let routes = estimates.into_iter().map(|estimate| Outcome {
            skipped: estimate.micros.err().map(|reason| reason.to_string()),
            predicted_us: estimate.micros.ok(),
            ..Outcome::named(estimate.route.name())
        });
        Ok([auto].into_iter().chain(routes).chain(self.by_rows.then(|| Outcome::named(BY_ROWS))).collect())
    }

    fn reset(&mut self) -> Result<()> {
        match &mut self.memories.dst {
            Some(dst) => Contents::Untouched.fill(&self.ferry, dst),
            None => Contents::Pattern.fill(&self.ferry, &mut self.memories.src),
        }
    }

    fn drive(&mut self, method: &str, options: Options, driver: Driver<'_>) -> Result<()> {
        let ferry = &self.ferry;
        let Ok(route) = method.parse() else { return driver(&mut || self.memories.copy_by_rows(ferry)) };
        let (views, options, mut turns) = (self.memories.views()?, Options { route, ..options }, 0..);
        driver(&mut || {
            let turn = turns.next().unwrap_or(0);
            call!(ferry.copy_with(&views, self.sets, turn, options)).map(drop)
        })
    }

    fn measure(&mut self, outcome: &mut Outcome, options: Options, budget: Duration) -> Result<()> {
        time_calls(self, outcome, options, budget)?;
        // The choice and the predictions depend on what the calls have taught, and on whether threads are awake.
        if let Some(now) = self.methods(options)?.into_iter().find(|now| now.route == outcome.route) {
            (outcome.chose, outcome.predicted_us) = (now.chose, now.predicted_us);
        }
        Ok(())
    }

    fn check(&mut self, _: &str) -> Result<Check> {
        pattern::compare(
            &self.ferry,
            self.memories.dst.as_ref().unwrap_or(&self.memories.src),
            &self.expected,
        )
    }
}
