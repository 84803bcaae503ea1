//! What the queues of one scope share: who holds each loan, and what must outlive them all.

use crate::base::error::Result;
use crate::base::fork::Process;
use crate::base::terms::Resource;
use crate::exec::timeline::Timeline;
use crate::memory::untyped::Loan;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// A number that no other scope or queue has.
pub fn unique() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// The number of the queue that holds a loan, or `None` while no queue may use it.
pub type Holder = Option<u64>;

pub struct ScopeState {
    id: u64,
    /// For each loan, its holder.
    holders: Mutex<Vec<Holder>>,
    /// Memory that work of any of the queues may use, by its address.
    kept: Mutex<HashMap<usize, Resource>>,
    /// Each queue's, so that a host that waits for one of the scope's kernels can ask about it.
    timelines: Mutex<Vec<Arc<Timeline>>>,
    process: Process,
}

impl ScopeState {
    pub fn new() -> Self {
        let (holders, kept, timelines, process) = Default::default();
        Self { id: unique(), holders, kept, timelines, process }
    }

    pub fn new_loan(&self, holder: Holder) -> Loan {
        let mut holders = self.holders.lock();
        holders.push(holder);
        Loan::Lent { scope: self.id, number: holders.len() - 1 }
    }

    /// The holder, if this is a loan of this scope's and has one.
    pub fn holder(&self, loan: Loan) -> Holder {
        match loan {
            Loan::Lent { scope, number } if scope == self.id => self.holders.lock()[number],
            _ => None,
        }
    }

    pub fn set_holder(&self, loan: Loan, holder: Holder) {
        if let Loan::Lent { number, .. } = loan {
            self.holders.lock()[number] = holder;
        }
    }

    /// Keeps a resource until every queue of the scope has ended.
    pub fn keep(&self, resource: Resource) {
        self.kept.lock().insert(Arc::as_ptr(&resource).addr(), resource);
    }

    pub fn watch(&self, timeline: &Arc<Timeline>) {
        self.timelines.lock().push(timeline.clone());
    }

    /// Asks the driver about every queue, without waiting, and gives the failure of one that has failed.
    pub fn check(&self) -> Result<()> {
        self.process.check()?;
        self.timelines.lock().iter().try_for_each(|timeline| timeline.check())
    }
}
