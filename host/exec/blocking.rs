//! Runs programs for callers who wait, on lanes that have no other work and the highest priority.

use super::doorbell::Doorbell;
use super::engine::Engine;
use super::timeline::Timeline;
use crate::backend::device::Priority;
use crate::base::error::Result;
use parking_lot::Mutex;
use std::sync::Arc;

/// Idle lines to keep for later calls.
const MOST_IDLE: usize = 16;

/// What one blocking call runs on.
pub struct Line {
    pub timeline: Timeline,
    pub doorbell: Doorbell,
}

#[derive(Default)]
#[expect(clippy::vec_box, reason = "each call moves a line out and back")]
pub struct Lines(Mutex<Vec<Box<Line>>>);

impl Lines {
    /// Gives `work` a line of its own, on which it leaves no work.
    #[inline]
    pub fn with<T>(&self, engine: &Arc<Engine>, work: impl FnOnce(&Line) -> Result<T>) -> Result<T> {
        engine.resources.process.check()?;
        let new = || {
            Box::new(Line {
                timeline: Timeline::new(engine, Priority::High, false),
                doorbell: Doorbell::default(),
            })
        };
        let line = self.0.lock().pop().unwrap_or_else(new);
        let result = work(&line);
        let mut idle = self.0.lock();
        if idle.len() < MOST_IDLE && line.timeline.status().is_ok() {
            idle.push(line);
        } else {
            drop(idle);
            line.timeline.leave();
        }
        result
    }

    pub fn clear(&self) {
        let idle = std::mem::take(&mut *self.0.lock());
        drop(idle);
    }
}
