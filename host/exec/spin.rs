//! The host's wait for something that a kernel writes.

use crate::base::error::Result;
use crate::plan::tuning::Tuning;
use std::time::{Duration, Instant};

/// A spinning thread must not starve one that it waits for, so it yields once in this many turns.
const TURNS_PER_YIELD: u32 = 256;

/// Calls `poll` until it gives a value, or gives `None` once `patience` has run out.
///
/// Now and then it calls `check`, which must ask the driver about the kernel's stream. Without that, CUDA
/// does not promise that the kernel starts, and a kernel that has faulted would look like a slow one.
///
/// It never calls `arch::pause`: inside `run_block` that would run the caller's other code in mid-copy.
#[inline]
pub fn spin<T>(
    tuning: &Tuning,
    patience: Duration,
    mut check: impl FnMut() -> Result<()>,
    mut poll: impl FnMut() -> Option<T>,
) -> Result<Option<T>> {
    let (start, period) = (Instant::now(), Duration::from_micros(tuning.query_us));
    let (mut next_check, mut turns) = (period.min(patience), 0u32);
    loop {
        if let Some(value) = poll() {
            return Ok(Some(value));
        }
        let waited = start.elapsed();
        if waited >= next_check {
            let checked = check();
            if checked.is_err() || waited >= patience {
                // A value that came before the end still counts.
                return poll().map_or(checked.map(|()| None), |value| Ok(Some(value)));
            }
            next_check = (waited + period).min(patience);
        }
        turns = turns.wrapping_add(1);
        if turns.is_multiple_of(TURNS_PER_YIELD) { std::thread::yield_now() } else { std::hint::spin_loop() }
    }
}
