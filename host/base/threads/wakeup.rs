//! Wakes a task when some work has ended.

use super::errands::WAKERS;
use super::timer;
use crate::base::fork::Process;
use parking_lot::Mutex;
use std::sync::Arc;
use std::task::{Poll, Waker};

struct Sleeper {
    waker: Waker,
    has_ended: Box<dyn Fn() -> bool + Send>,
}

/// A future's link to the timer. Once it is dropped, the timer holds nothing of the future's.
#[derive(Default)]
pub struct Wakeup(Option<(Arc<Mutex<Option<Sleeper>>>, Process)>);

impl Wakeup {
    /// Has `waker` woken once the work has ended, or is ready if it has. The first call makes the test for
    /// that, which must not block.
    pub fn poll<F>(&mut self, waker: &Waker, test: impl FnOnce() -> F) -> Poll<()>
    where
        F: Fn() -> bool + Send + 'static,
    {
        // Cloning and dropping a waker are the caller's code, so both happen outside the lock.
        let mut waker = waker.clone();
        if let Some((slot, _)) = &self.0 {
            let swapped = slot.lock().as_mut().map(|sleeper| std::mem::swap(&mut sleeper.waker, &mut waker));
            return if swapped.is_some() { Poll::Pending } else { Poll::Ready(()) };
        }
        let slot = Arc::new(Mutex::new(Some(Sleeper { waker, has_ended: Box::new(test()) })));
        self.0 = Some((slot.clone(), Process::default()));
        timer::watch(move || {
            let mut slot = slot.lock();
            let waker = slot.take_if(|sleeper| (sleeper.has_ended)()).map(|sleeper| sleeper.waker);
            let is_over = slot.is_none();
            drop(slot);
            // A waker may poll its task there and then.
            waker.into_iter().for_each(|waker| WAKERS.run(|| waker.wake()));
            is_over
        });
        Poll::Pending
    }
}

impl Drop for Wakeup {
    fn drop(&mut self) {
        let ours = self.0.as_ref().filter(|(_, process)| !process.is_inherited());
        drop(ours.and_then(|(slot, _)| slot.lock().take()));
    }
}
