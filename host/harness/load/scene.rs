//! An experiment in which each call first sets up some load, and then times only the copy beside it.

use crate::harness::experiment::{Check, Driver, Experiment};
use crate::harness::experiments::ends::Ends;
use crate::harness::results::Outcome;
use crate::harness::runner::Entry;
use crate::harness::timing::{FEWEST_SAMPLES, processor_time, summary};
use crate::{Ferry, Goal, Options, Result, Route};
use std::time::{Duration, Instant};

pub const MIB: usize = 1 << 20;
/// Calls that are not timed. `auto` needs two to learn from.
const WARM_UP: usize = 2;
/// A method is timed for this many budgets, since setting the load up takes most of that.
const BUDGETS: u32 = 8;
const MOST_SAMPLES: usize = 200;

/// What one call took.
pub struct Sample {
    pub wall: Duration,
    processor: Option<Duration>,
}

pub fn timed(work: impl FnOnce() -> Result<()>) -> Result<Sample> {
    let (before, start) = (processor_time(), Instant::now());
    work()?;
    Ok(Sample {
        wall: start.elapsed(),
        processor: processor_time().zip(before).map(|(after, before)| after - before),
    })
}

/// A method, with the options that its name asks for: those of a route, or of the goal `quiet`.
#[derive(Clone, Copy)]
pub struct Method<'a> {
    pub name: &'a str,
    pub options: Options,
}

type Call = Box<dyn FnMut(&mut Ends, Method<'_>) -> Result<Sample>>;

pub struct Scene {
    ends: Ends,
    bytes: usize,
    call: Call,
    methods: &'static [&'static str],
    counts_cores: bool,
}

impl Scene {
    /// `call` moves `bytes` bytes between the ends.
    pub fn new(
        ends: Ends,
        bytes: usize,
        call: impl FnMut(&mut Ends, Method<'_>) -> Result<Sample> + 'static,
    ) -> Self {
        Self { ends, bytes, call: Box::new(call), methods: &[], counts_cores: false }
    }

    /// Also reports the cores that the process keeps busy during a call.
    pub fn counting_cores(self) -> Self {
        Self { counts_cores: true, ..self }
    }

    pub fn entry(
        name: &str,
        methods: &'static [&'static str],
        build: impl Fn(&Ferry) -> Result<Self> + 'static,
    ) -> Entry {
        Entry::with_methods(format!("load-{name}"), methods, move |ferry| {
            Ok(Self { methods, ..build(ferry)? })
        })
    }

    fn sample(&mut self, name: &str, options: Options) -> Result<Sample> {
        let goal = if name == "quiet" { Goal::Quiet } else { options.goal };
        let options = Options { route: name.parse().unwrap_or(Route::Auto), goal, ..options };
        (self.call)(&mut self.ends, Method { name, options })
    }
}

impl Experiment for Scene {
    fn bytes(&self) -> usize {
        self.bytes
    }

    fn methods(&mut self, _: Options) -> Result<Vec<Outcome>> {
        Ok(self.methods.iter().copied().map(Outcome::named).collect())
    }

    fn reset(&mut self) -> Result<()> {
        self.ends.reset()
    }

    fn drive(&mut self, method: &str, options: Options, driver: Driver<'_>) -> Result<()> {
        driver(&mut || self.sample(method, options).map(drop))
    }

    fn check(&mut self, _: &str) -> Result<Check> {
        self.ends.check()
    }

    fn measure(&mut self, outcome: &mut Outcome, options: Options, budget: Duration) -> Result<()> {
        (0..WARM_UP).try_for_each(|_| self.sample(&outcome.route, options).map(drop))?;
        let (start, mut samples) = (Instant::now(), Vec::new());
        while samples.len() < FEWEST_SAMPLES
            || samples.len() < MOST_SAMPLES && start.elapsed() < BUDGETS * budget
        {
            samples.push(self.sample(&outcome.route, options)?);
        }
        let (walls, processor): (Vec<_>, Vec<_>) =
            samples.iter().map(|sample| (sample.wall, sample.processor)).unzip();
        let processor = processor.into_iter().sum::<Option<Duration>>().filter(|_| self.counts_cores);
        outcome.cores = processor.map(|time| time.div_duration_f64(walls.iter().sum()));
        outcome.set_timing(summary(walls));
        Ok(())
    }
}

/// Times a copy of the whole source.
pub fn copy_whole(Ends { ferry, src, dst, .. }: &mut Ends, method: Method<'_>) -> Result<Sample> {
    timed(|| ferry.copy_with(&*src, dst, method.options).map(drop))
}
