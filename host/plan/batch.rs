//! Chooses between one launch and the driver's copies for the pieces of a batch.

use super::{Options, Problem, Profile, Route};
use crate::{Memory, Result};

/// Adds up what a batch costs by each of the two routes, in microseconds.
pub struct BatchCosts<'a> {
    profile: &'a Profile,
    options: Options,
    dma: f64,
    kernel: f64,
}

impl<'a> BatchCosts<'a> {
    pub fn new(profile: &'a Profile, options: Options) -> Self {
        // The kernel's table crosses the link first.
        Self {
            profile,
            options,
            dma: profile.dma.up.latency_us,
            kernel: profile.kernel.up.latency_us + super::cost::CALL_US,
        }
    }

    /// Counts a contiguous piece, which always joins.
    pub fn add_flat(&mut self, memory: [Memory; 2], len: usize) -> bool {
        let (dma, kernel) = (self.profile.dma.of(memory), self.profile.kernel.of(memory));
        let each = if self.profile.machine.batch_copies { dma.piece_us } else { super::cost::CALL_US };
        self.dma += each + super::cost::at_rate(len as f64, dma.gb_per_s);
        self.kernel += kernel.access_ns / 1e3 + super::cost::at_rate(len as f64, kernel.gb_per_s);
        true
    }

    /// Counts a strided piece, unless it is much better off with a route or a kernel of its own.
    pub fn add(&mut self, problem: &Problem) -> Result<bool> {
        let (profile, memory) = (self.profile, problem.transfer.memory());
        let (_, alone) = problem.choose(profile, &self.options)?;
        let time = |route| problem.predict(route, profile, &self.options).unwrap_or(f64::INFINITY);
        let (dma, kernel) = (
            time(Route::Dma) - profile.dma.of(memory).latency_us,
            time(Route::Kernel) - profile.kernel.of(memory).latency_us,
        );
        let tiled = self.options.route != Route::Dma
            && kernel > super::cost::CALL_US
            && super::kernel::suits_tiles(&problem.transfer);
        let joins = !tiled && (self.options.route != Route::Auto || dma.min(kernel) <= alone);
        if joins {
            self.dma += dma + super::cost::CALL_US;
            self.kernel += kernel;
        }
        Ok(joins)
    }

    /// The route for the pieces that joined, and its predicted time.
    pub fn choose(&self) -> (Route, f64) {
        match self.options.route {
            Route::Auto if self.kernel * self.options.goal.handicap(Route::Kernel) < self.dma => {
                (Route::Kernel, self.kernel)
            }
            Route::Kernel => (Route::Kernel, self.kernel),
            _ => (Route::Dma, self.dma),
        }
    }
}
