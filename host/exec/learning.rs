//! Keeps one device's lessons, and times the copies that they come from.

use crate::backend::stream::Mark;
use crate::plan::lessons::{Kind, Lessons, Slowdowns, Ticket};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// `None` if `auto` is not to learn.
pub struct Learning(Option<Mutex<Lessons>>);

impl Learning {
    pub fn new(is_on: bool) -> Self {
        Self(is_on.then(Mutex::default))
    }

    /// As [`Lessons::recall`], or `None` if learning is off.
    pub fn recall(&self, kind: Kind) -> Option<[Slowdowns; 2]> {
        Some(self.0.as_ref()?.lock().recall(kind, Instant::now))
    }

    /// As [`Lessons::begin`].
    pub fn begin(&self, ticket: &Ticket) -> bool {
        self.0.as_ref().is_some_and(|lessons| lessons.lock().begin(ticket, Instant::now()))
    }

    pub fn learn(&self, ticket: Option<&Ticket>, took: Duration) {
        if let Some((lessons, ticket)) = self.0.as_ref().zip(ticket) {
            lessons.lock().learn(ticket, took, Instant::now());
        }
    }

    /// Learns from a queued copy that has ended, and lay between two marks.
    pub fn learn_between(&self, ticket: Option<&Ticket>, start: &Arc<dyn Mark>, end: &Arc<dyn Mark>) {
        if let Some(took) = end.since(&**start) {
            self.learn(ticket, took);
        }
    }
}
