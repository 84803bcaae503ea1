//! A device's streams, which its queues take turns on.
//!
//! Each stream costs half a megabyte of device memory, the device runs copies from only eight at once, and
//! making about every fortieth waits for all running kernels. So once there are many, a queue has one only
//! while it submits, and hands it on with its work still running. An event then stands for that work.

use super::turns::Turns;
use crate::backend::device::{Backend, Priority};
use crate::backend::op::Op;
use crate::backend::stream::{Mark, Stream};
use crate::base::error::Result;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;

/// For each priority, the lanes that queues may keep.
const MOST_KEPT: usize = 8;
/// The lanes with handed-on work beyond which queues share them.
const MOST_RUNNING: usize = 16;
/// Each search for a lane whose work has ended asks the driver about this many.
const ASKED: usize = 4;

/// Tells the queues that exist at one time apart.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct User(pub usize);

/// A stream, with what is known of the work on it.
pub struct Lane {
    pub stream: Arc<dyn Stream>,
    turns: Turns,
    turn_bytes: usize,
    /// The end of its earlier users' work, if that may still be running.
    pub tail: Option<Arc<dyn Mark>>,
    /// It has the user's kernels or waits, which may last for any time.
    pub is_open_ended: bool,
    /// The queue that had it last.
    user: User,
    /// Its priority, and the token that counts it as taken. `None` while it is in stock, or is not ours.
    loan: Option<(Priority, Arc<()>)>,
}

impl Lane {
    /// # Safety
    /// As [`Stream::submit`].
    pub unsafe fn submit(&mut self, op: &Op) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.turns.submit(&*self.stream, op, self.turn_bytes) }
    }

    /// Notes that all of its work has ended.
    pub fn note_idle(&mut self) {
        self.turns.reset();
        (self.tail, self.is_open_ended) = (None, false);
    }
}

#[derive(Default)]
struct Stock {
    idle: Vec<Lane>,
    /// Those with a tail. The one that was last looked at comes last.
    running: VecDeque<Lane>,
}

impl Stock {
    fn keep(&mut self, lane: Lane) {
        match lane.tail {
            Some(_) => self.running.push_back(lane),
            None if self.idle.len() < MOST_KEPT + MOST_RUNNING => self.idle.push(lane),
            None => {}
        }
    }

    /// Looks at `count` running lanes. Those whose work has ended become idle, or are dropped if it failed.
    fn collect(&mut self, count: usize) {
        for _ in 0..count.min(self.running.len()) {
            let Some(mut lane) = self.running.pop_front() else { break };
            match lane.tail.as_ref().filter(|tail| tail.has_ended()).map(|tail| tail.fault()) {
                None => self.running.push_back(lane),
                Some(Ok(())) => {
                    lane.note_idle();
                    self.keep(lane);
                }
                Some(Err(_)) => {}
            }
        }
    }

    /// See [`Lanes::take`].
    fn find(&mut self, user: User, may_share: bool) -> Option<Lane> {
        if let Some(own) = self.running.iter().rposition(|lane| lane.user == user) {
            return self.running.remove(own);
        }
        if self.idle.is_empty() || self.running.len() >= MOST_RUNNING {
            self.collect(ASKED);
        }
        if !may_share || self.running.len() < MOST_RUNNING {
            return self.idle.pop();
        }
        // If possible, one whose work ends by itself.
        self.running.remove(self.running.iter().position(|lane| !lane.is_open_ended).unwrap_or(0))
    }
}

pub struct Lanes {
    /// For each priority, the lanes that nobody has, and a token of which each taken lane has a clone.
    stocks: [(Mutex<Stock>, Arc<()>); 3],
    turn_bytes: usize,
    backend: Arc<dyn Backend>,
}

impl Lanes {
    /// The first streams are made now, since there may be no memory for them later.
    pub fn new(backend: &Arc<dyn Backend>, turn_bytes: usize) -> Result<Self> {
        let lanes = Self { stocks: Default::default(), turn_bytes, backend: backend.clone() };
        let take = |priority| lanes.take(priority, User::default(), false);
        for lane in [take(Priority::Normal)?, take(Priority::High)?, take(Priority::High)?] {
            lanes.give_back(lane);
        }
        Ok(lanes)
    }

    /// A lane on a stream that the caller provides.
    pub fn on(&self, stream: Arc<dyn Stream>) -> Lane {
        Lane {
            stream,
            turns: Turns::default(),
            turn_bytes: self.turn_bytes,
            tail: None,
            is_open_ended: false,
            user: User::default(),
            loan: None,
        }
    }

    /// The running lane that `user` had last; or an idle one; or, if the user `may_share` and many are running,
    /// one that has others' work on it.
    pub fn take(&self, priority: Priority, user: User, may_share: bool) -> Result<Lane> {
        let (stock, token) = &self.stocks[priority as usize];
        let found = stock.lock().find(user, may_share);
        let any_other = || self.stocks.iter().find_map(|(stock, _)| stock.lock().idle.pop());
        let make = || {
            self.backend
                .stream(priority)
                .map(|stream| self.on(stream))
                .or_else(|error| any_other().ok_or(error))
        };
        Ok(Lane { user, loan: Some((priority, token.clone())), ..found.map_or_else(make, Ok)? })
    }

    /// Takes back a lane of ours that has had no failure. Any work on it is before its `tail`.
    pub fn give_back(&self, mut lane: Lane) {
        if let Some((priority, _)) = lane.loan.take() {
            self.stocks[priority as usize].0.lock().keep(lane);
        }
    }

    /// Whether so many lanes are taken that no queue should keep one.
    pub fn is_crowded(&self, priority: Priority) -> bool {
        Arc::strong_count(&self.stocks[priority as usize].1) > MOST_KEPT + 1
    }

    /// Lets `work` submit to an idle lane of high priority, and waits for it, even after a failure or a panic.
    pub fn run<T>(&self, work: impl FnOnce(&mut Lane) -> Result<T>) -> Result<T> {
        struct Waiting(Option<Lane>);
        impl Drop for Waiting {
            fn drop(&mut self) {
                // The panic is the failure to report.
                drop(self.0.as_ref().map(|lane| lane.stream.wait()));
            }
        }
        let mut waiting = Waiting(None);
        let result = work(waiting.0.insert(self.take(Priority::High, User::default(), false)?));
        let mut lane = waiting.0.take().expect("it was put there above");
        let waited = lane.stream.wait();
        lane.note_idle();
        self.give_back(lane);
        result.and_then(|value| waited.map(|()| value))
    }

    /// Destroys the idle streams.
    pub fn trim(&self) {
        for (stock, _) in &self.stocks {
            let mut stock = stock.lock();
            stock.collect(usize::MAX);
            stock.idle.clear();
        }
    }
}
