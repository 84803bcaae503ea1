//! What `auto` has learnt from its own copies: how many times as long as predicted each means has been taking.
//!
//! The model predicts an idle machine. A busy GPU, scarce cores or a card unlike the profile's all show as
//! copies that take longer, so the lessons need not know the cause. A means that has lost its place gets one
//! trial now and then, which is how the choice moves back.

use crate::base::terms::{Memory, Route};
use crate::layout::side::End;
use crate::layout::transfer::Transfer;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// A means is slow from this many times its prediction on. Less is within the model's error.
const SLOW: f64 = 1.5;
/// A kernel that takes this many times its prediction has waited for a multiprocessor, as any other would.
const SHUT_OUT: f32 = 8.0;
/// A slow means waits for its next trial for this many times as long as its last copy took. The wait grows
/// from the first value to the second, so that noise is soon forgotten and trials cost a few percent at most.
const PATIENCE: [u32; 2] = [4, 64];
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// Timing a queued copy costs two events, so only this many of a kind are timed in each period.
const TIMED_IN_A_PERIOD: (u8, Duration) = (3, Duration::from_millis(2));

/// The ways to move bytes that load slows differently: the routes, with staging as two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Means {
    Dma,
    Kernel,
    Pack,
    StagedByDma,
    StagedByKernel,
    Other,
}

impl Means {
    const COUNT: usize = 6;
    const LAUNCHING: [Self; 3] = [Self::Kernel, Self::Pack, Self::StagedByKernel];

    pub fn launches(self) -> bool {
        Self::LAUNCHING.contains(&self)
    }

    /// The means of a route. `with_kernel` matters only to staging.
    pub fn of(route: Route, with_kernel: bool) -> Self {
        match route {
            Route::Dma => Self::Dma,
            Route::Kernel => Self::Kernel,
            Route::Pack => Self::Pack,
            Route::Staged if with_kernel => Self::StagedByKernel,
            Route::Staged => Self::StagedByDma,
            Route::Auto | Route::Resident | Route::Cpu => Self::Other,
        }
    }
}

/// For each means, how many times its prediction it takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slowdowns([f32; Means::COUNT]);

impl Slowdowns {
    pub const NONE: Self = Self([1.0; Means::COUNT]);

    pub fn of(&self, means: Means) -> f64 {
        self.0[means as usize].into()
    }

    pub fn is_slow(&self, means: Means) -> bool {
        self.of(means) > SLOW
    }
}

/// Copies that are alike enough to share their lessons.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind(u64);

impl Kind {
    fn new(memory: [Memory; 2], bytes: usize, run: usize, traits: u8) -> Self {
        let [bytes, run] = [bytes, run].map(|size| size.max(1).ilog2() as u8);
        Self(u64::from_le_bytes([memory[0] as u8, memory[1] as u8, bytes, run / 2, traits, 0, 0, 0]))
    }

    /// `in_stream` is as for the planner.
    pub fn of_copy(transfer: &Transfer, in_stream: bool) -> Self {
        let indices = |end| transfer.index_of(end).map_or(0, |pick| 1 + u8::from(pick.list.checked));
        let flags = [in_stream, transfer.conversion.is_some(), transfer.reads_a_file()];
        let traits = flags
            .into_iter()
            .fold(indices(End::Src) | indices(End::Dst) << 2, |traits, flag| traits << 1 | u8::from(flag));
        Self::new(transfer.memory(), transfer.bytes(), transfer.run_bytes(), traits)
    }

    /// `memory` is that of any one piece.
    pub fn of_batch(memory: [Memory; 2], bytes: usize, pieces: usize) -> Self {
        Self::new(memory, bytes, bytes / pieces.max(1), u8::MAX)
    }
}

/// Goes with a copy, so that its time can be learnt from.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub kind: Kind,
    pub means: Means,
    /// The model's time, in microseconds.
    pub predicted: f64,
}

#[derive(Clone, Copy)]
struct Lesson {
    /// The last three times over their predictions. Their median counts, so one accident changes nothing.
    ratios: [f32; 3],
    patience: u32,
    wait: Duration,
    next_trial: Instant,
    /// The next copy of this means will follow a wait, and so find the helper threads asleep.
    is_cold: bool,
    /// When the current period began, and the queued copies that have been timed in it.
    period: (Instant, u8),
}

impl Lesson {
    fn new(now: Instant) -> Self {
        Self {
            ratios: [1.0; 3],
            patience: PATIENCE[0],
            wait: Duration::ZERO,
            next_trial: now,
            is_cold: false,
            period: (now, 0),
        }
    }

    fn slowdown(&self) -> f32 {
        let [a, b, c] = self.ratios;
        c.clamp(a.min(b), a.max(b)).max(1.0)
    }

    fn is_slow(&self) -> bool {
        f64::from(self.slowdown()) > SLOW
    }

    fn is_due(&self, now: Instant) -> bool {
        self.is_slow() && now >= self.next_trial
    }
}

/// The kinds are few, since sizes count only by their powers of two.
#[derive(Default)]
pub struct Lessons(BTreeMap<Kind, [Lesson; Means::COUNT]>);

impl Lessons {
    fn lesson(&mut self, ticket: &Ticket, now: Instant) -> &mut Lesson {
        &mut self.0.entry(ticket.kind).or_insert_with(|| [Lesson::new(now); Means::COUNT])
            [ticket.means as usize]
    }

    /// The slowdowns that have been seen, if any is beyond the model's error, and those to choose by: none
    /// for a means that is due for a trial, and one kernel's wait for all.
    pub fn recall(&self, kind: Kind, now: impl FnOnce() -> Instant) -> [Slowdowns; 2] {
        let Some(lessons) = self.0.get(&kind).filter(|lessons| lessons.iter().any(Lesson::is_slow)) else {
            return [Slowdowns::NONE; 2];
        };
        let now = now();
        let mut for_choosing = lessons.map(|lesson| if lesson.is_due(now) { 1.0 } else { lesson.slowdown() });
        // Staging is left out of this, since it may have waited for cores instead.
        let wait = for_choosing[Means::Kernel as usize].max(for_choosing[Means::Pack as usize]);
        for means in Means::LAUNCHING.into_iter().filter(|_| wait >= SHUT_OUT) {
            if !lessons[means as usize].is_due(now) {
                for_choosing[means as usize] = for_choosing[means as usize].max(wait);
            }
        }
        [Slowdowns(lessons.map(|lesson| lesson.slowdown())), Slowdowns(for_choosing)]
    }

    /// Notes that a copy is starting, and says whether to time it even if that takes events.
    pub fn begin(&mut self, ticket: &Ticket, now: Instant) -> bool {
        let (lesson, (most, period)) = (self.lesson(ticket, now), TIMED_IN_A_PERIOD);
        if lesson.is_due(now) {
            // One trial at a time, also when a queue takes many copies before the first has ended.
            lesson.next_trial = now + lesson.wait;
            return true;
        }
        if now >= lesson.period.0 + period {
            lesson.period = (now, 0);
        }
        lesson.period.1 = lesson.period.1.saturating_add(1);
        lesson.period.1 <= most
    }

    /// Learns from a copy that `took` this long.
    pub fn learn(&mut self, ticket: &Ticket, took: Duration, now: Instant) {
        let lesson = self.lesson(ticket, now);
        let is_staged = matches!(ticket.means, Means::StagedByDma | Means::StagedByKernel);
        let ratio = took.as_secs_f64() * 1e6 / ticket.predicted.max(1.0);
        if std::mem::take(&mut lesson.is_cold) && ratio > SLOW {
            // That copy only woke the threads. The next shows what a run of them would take.
            return lesson.next_trial = now;
        }
        lesson.ratios = [lesson.ratios[1], lesson.ratios[2], ratio as f32];
        if !lesson.is_slow() {
            lesson.patience = (lesson.patience / 2).max(PATIENCE[0]);
        } else if ratio <= SLOW || is_staged && ratio * SLOW < f64::from(lesson.slowdown()) {
            // One more such copy clears it, or brings it down to this.
            lesson.next_trial = now;
        } else {
            lesson.is_cold = is_staged;
            lesson.wait = (took * lesson.patience).min(LONGEST_WAIT);
            (lesson.next_trial, lesson.patience) =
                (now + lesson.wait, (4 * lesson.patience).min(PATIENCE[1]));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A choice between a kernel that is predicted to take 300 us, and DMA that always takes 400.
    struct Machine {
        lessons: Lessons,
        now: Instant,
    }

    impl Machine {
        fn new() -> Self {
            Self { lessons: Lessons::default(), now: Instant::now() }
        }

        fn choose(&mut self) -> Ticket {
            let kind = Kind::of_batch([Memory::Pinned, Memory::Device], 16 << 20, 512);
            let [_, slowdowns] = self.lessons.recall(kind, || self.now);
            let (means, predicted) = if 300.0 * slowdowns.of(Means::Kernel) < 400.0 {
                (Means::Kernel, 300.0)
            } else {
                (Means::Dma, 400.0)
            };
            let ticket = Ticket { kind, means, predicted };
            self.lessons.begin(&ticket, self.now);
            ticket
        }

        /// Makes copies while a kernel takes `kernel_us`, and counts those that it makes.
        fn kernels_in(&mut self, copies: usize, kernel_us: u64) -> usize {
            let copy = |_: &usize| {
                let ticket = self.choose();
                let took = Duration::from_micros(if ticket.means == Means::Kernel { kernel_us } else { 400 });
                self.now += took;
                self.lessons.learn(&ticket, took, self.now);
                ticket.means == Means::Kernel
            };
            (0..copies).filter(copy).count()
        }
    }

    #[test]
    fn one_accident_changes_nothing() {
        let mut machine = Machine::new();
        for _ in 0..10 {
            assert_eq!(machine.kernels_in(1, 50_000) + machine.kernels_in(2, 310), 3);
        }
    }

    #[test]
    fn load_moves_the_choice_within_two_copies_and_trials_stay_cheap() {
        let mut machine = Machine::new();
        assert_eq!(machine.kernels_in(10, 1600), 2);
        assert!((30..45).contains(&machine.kernels_in(10_000, 1600)));
    }

    #[test]
    fn the_choice_moves_back_even_after_a_long_and_heavy_load() {
        let mut machine = Machine::new();
        machine.kernels_in(100_000, 200_000);
        machine.kernels_in(LONGEST_WAIT.as_micros() as usize / 400 + 1, 310);
        assert_eq!(machine.kernels_in(100, 310), 100);
    }

    #[test]
    fn one_kernels_long_wait_counts_for_every_means_that_launches() {
        for (kernel_us, expected) in [(900, 1.0), (30_000, 100.0)] {
            let mut machine = Machine::new();
            machine.kernels_in(2, kernel_us);
            let kind = machine.choose().kind;
            let [_, slowdowns] = machine.lessons.recall(kind, || machine.now);
            let others = [Means::Pack, Means::StagedByKernel, Means::StagedByDma];
            assert_eq!(others.map(|means| slowdowns.of(means).round()), [expected, expected, 1.0]);
        }
    }

    #[test]
    fn staging_comes_back_although_each_trial_finds_its_threads_asleep() {
        // Staging is predicted to take 500 us, and a kernel always takes 1,200.
        for warm_us in [520, 850] {
            let Machine { mut lessons, mut now } = Machine::new();
            let kind = Kind::of_batch([Memory::Pinned, Memory::Device], 16 << 20, 512);
            let (ticket, mut in_a_row) = (Ticket { kind, means: Means::StagedByDma, predicted: 500.0 }, 0);
            (0..3).for_each(|_| lessons.learn(&ticket, Duration::from_micros(2000), now));
            for _ in 0..400 {
                let is_staged = 500.0 * lessons.recall(kind, || now)[1].of(ticket.means) < 1200.0;
                in_a_row = if is_staged { in_a_row + 1 } else { 0 };
                let took = Duration::from_micros([1200, 1500, warm_us][in_a_row.min(2)]);
                now += took;
                if is_staged {
                    lessons.learn(&ticket, took, now);
                }
            }
            assert!(in_a_row > 200, "{warm_us}: {in_a_row}");
        }
    }

    #[test]
    fn a_burst_of_queued_copies_holds_one_trial() {
        let mut machine = Machine::new();
        machine.kernels_in(2, 1600);
        machine.now += LONGEST_WAIT;
        assert_eq!((0..64).filter(|_| machine.choose().means == Means::Kernel).count(), 1);
    }
}
