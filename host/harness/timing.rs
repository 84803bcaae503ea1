//! Wall-clock timing of a call that returns when its data is visible.

use crate::Result;
use std::time::{Duration, Instant};

const MOST_SAMPLES: usize = 1000;
pub(super) const FEWEST_SAMPLES: usize = 3;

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
    Ok(summary(times))
}

/// The distribution of some times, of which there is at least one.
pub(super) fn summary(mut times: Vec<Duration>) -> Timing {
    times.sort_unstable();
    let quartile = |k: usize| times[times.len() * k / 4].as_secs_f64().max(1e-9) * 1e6;
    Timing { median_us: quartile(2), spread: (quartile(3) - quartile(1)) / quartile(2), samples: times.len() }
}

/// The processor time that all of the process's threads have used, if the system tells.
pub(super) fn processor_time() -> Option<Duration> {
    #[cfg(target_os = "linux")]
    {
        let mut time = libc::timespec::default();
        // SAFETY: the call only writes `time`.
        let status = unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
        (status == 0).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }
    #[cfg(not(target_os = "linux"))]
    None
}
