//! Wall-clock timing of a call that returns when its data is visible.

use crate::Result;
use std::time::{Duration, Instant};

const MOST_SAMPLES: usize = 1000;
const FEWEST_SAMPLES: usize = 3;

/// The distribution of a call's times, in microseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    /// The median.
    pub median_us: f64,
    /// The range of the middle half, as a fraction of the median.
    pub spread: f64,
    /// How many calls were timed.
    pub samples: usize,
}

/// Warms `call` up for a fifth of `budget`, and then times it for about `budget`.
///
/// A call that alone takes four budgets is timed once.
///
/// # Errors
/// The first of `call`'s.
pub fn time(budget: Duration, mut call: impl FnMut() -> Result<()>) -> Result<Timing> {
    let mut sample = || {
        let start = Instant::now();
        call().map(|()| start.elapsed())
    };
    let (start, first) = (Instant::now(), sample()?);
    let mut times = Vec::new();
    if first > 4 * budget && !budget.is_zero() {
        times.push(first);
    } else {
        while start.elapsed() < budget / 5 {
            sample()?;
        }
        let start = Instant::now();
        while times.len() < FEWEST_SAMPLES || times.len() < MOST_SAMPLES && start.elapsed() < budget {
            times.push(sample()?);
        }
    }
    times.sort_unstable();
    let quartile = |k: usize| times[times.len() * k / 4].as_secs_f64().max(1e-9) * 1e6;
    Ok(Timing {
        median_us: quartile(2),
        spread: (quartile(3) - quartile(1)) / quartile(2),
        samples: times.len(),
    })
}
