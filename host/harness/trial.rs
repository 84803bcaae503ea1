//! One case's memory, and its copy by each route.

use super::case::Geometry;
use super::pattern::{self, Contents};
use super::{Case, Check, Driver, Experiment, Outcome, Picked};
use crate::{Buffer, Explanation, Ferry, IndexList, Indices, Layout, Options, Result, Route, Shared};
use std::collections::HashMap;

/// Timing rotates among sets of random rows that add up to more than any cache holds.
const ROTATED_BYTES: usize = 512 << 20;
/// But there are at least two sets, and no more than this many sets or indices.
const MOST_SETS: usize = 128;
const MOST_INDICES: usize = 1 << 23;
/// The method that makes one driver copy for each row.
const BY_ROWS: &str = "row-loop";

/// The rows that one side picks. The first set is the one that is checked.
enum Sets {
    Listed(Vec<i64>),
    Random { first: Vec<i64>, all: Vec<IndexList> },
}

impl Sets {
    fn new(
        ferry: &Ferry,
        picked: &Picked,
        count: usize,
        rows: usize,
        bytes: usize,
        seed: u64,
    ) -> Result<Self> {
        if let Picked::Listed(list) = picked {
            return Ok(Self::Listed(list.clone()));
        }
        let sets = (ROTATED_BYTES / bytes.max(1)).min(MOST_SETS).min(MOST_INDICES / count.max(1)).max(2);
        let mut rng = fastrand::Rng::with_seed(seed);
        // The start of a shuffle of all the rows, storing only those that moved.
        let mut draw = || {
            let mut moved = HashMap::with_capacity(count);
            let mut swap = |i: usize| {
                let (j, here) = (rng.usize(i..rows), moved.get(&i).copied().unwrap_or(i));
                moved.insert(j, here).unwrap_or(j) as i64
            };
            (0..count).map(&mut swap).collect::<Vec<_>>()
        };
        let sets: Vec<_> = (0..sets).map(|_| draw()).collect();
        let store =
            |set: &Vec<i64>| match set.iter().map(|&row| u32::try_from(row)).collect::<Result<Vec<_>, _>>() {
                Ok(narrow) => ferry.index_list(&narrow),
                Err(_) => ferry.index_list(set),
            };
        Ok(Self::Random { all: sets.iter().map(store).collect::<Result<_>>()?, first: sets[0].clone() })
    }

    fn first(&self) -> &[i64] {
        let (Self::Listed(first) | Self::Random { first, .. }) = self;
        first
    }

    fn indices(&self, turn: usize) -> Indices<'_> {
        match self {
            Self::Listed(list) => list.into(),
            Self::Random { all, .. } => (&all[turn % all.len()]).into(),
        }
    }
}

/// Calls `$ferry.$call` on two views, picking the rows of turn `$turn` where a side has sets.
macro_rules! with_rows {
    ($ferry:ident.$call:ident($views:expr, $sets:expr, $turn:expr, $options:expr)) => {
        match ($views, $sets.each_ref().map(|sets| sets.as_ref().map(|sets| sets.indices($turn)))) {
            ([src, dst], [None, None]) => $ferry.$call(src, dst, $options),
            ([src, dst], [Some(from), None]) => $ferry.$call(src.rows(from), dst, $options),
            ([src, dst], [None, Some(to)]) => $ferry.$call(src, dst.rows(to), $options),
            ([src, dst], [Some(from), Some(to)]) => $ferry.$call(src.rows(from), dst.rows(to), $options),
        }
    };
}

struct Memories {
    layouts: [Layout; 2],
    src: Buffer<u8>,
    /// `None` for a copy within the source's allocation.
    dst: Option<Buffer<u8>>,
}

impl Memories {
    fn views(&mut self) -> Result<[Shared<'_, u8>; 2]> {
        let src = self.src.view_mut().shared();
        let dst = self.dst.as_mut().map_or(src, |dst| dst.view_mut().shared());
        let [src, dst] =
            [(src, self.layouts[0]), (dst, self.layouts[1])].map(|(all, layout)| pattern::part(all, &layout));
        Ok([src?, dst?])
    }

    /// What people write first: one driver copy for each contiguous row of a plane.
    fn copy_by_rows(&mut self, ferry: &Ferry) -> Result<()> {
        let (Some(dst), [from, to]) = (&mut self.dst, &self.layouts) else {
            unreachable!("no such case is in place")
        };
        ferry.scope(|queue| {
            let src = pattern::part(self.src.view(), from)?;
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
    sets: [Option<Sets>; 2],
    expected: Vec<u8>,
    bytes: usize,
    by_rows: bool,
}

impl Trial {
    pub fn new(ferry: &Ferry, case: &Case, by_rows: bool) -> Result<Self> {
        // Refuses a bad layout before any memory is spent on it.
        let moved = case.explain(ferry.profile(), Options::default())?.bytes;
        let Geometry { memory, layouts, bytes, in_place } = case.geometry()?;
        let src = Contents::Pattern.buffer(ferry, memory[0], bytes[0])?;
        let dst = (!in_place).then(|| Contents::Untouched.buffer(ferry, memory[1], bytes[1])).transpose()?;
        let [from, to] = [(&case.src, 1), (&case.dst, 2)].map(|(side, seed)| {
            side.index
                .as_ref()
                .zip(side.rows)
                .map(|(picked, rows)| Sets::new(ferry, picked, case.shape[0], rows, moved, seed))
                .transpose()
        });
        let memories = Memories { layouts, src, dst };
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
        let [src, dst] = [0, 1].map(|end| (&layouts[end], trial.sets[end].as_ref().map(Sets::first)));

        pattern::reference(&mut trial.expected, src, dst);

        Ok(trial)
    }

    fn explain(&mut self, options: Options) -> Result<Explanation> {
        let ferry = &self.ferry;
        with_rows!(ferry.explain(self.memories.views()?, self.sets, 0, options))
    }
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
            with_rows!(ferry.copy_with(views, self.sets, turn, options)).map(drop)
        })
    }

    fn check(&mut self, _: &str) -> Result<Check> {
        pattern::compare(
            &self.ferry,
            self.memories.dst.as_ref().unwrap_or(&self.memories.src),
            &self.expected,
        )
    }
}
