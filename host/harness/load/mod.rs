//! Copies beside other work: a busy GPU, busy cores, and many requests at once.

mod busy_cores;
mod busy_gpu;
mod many_requests;
mod scene;

use super::runner::Entry;

/// Every case, each with a name that starts with `load-`.
pub fn entries() -> Vec<Entry> {
    [busy_gpu::entries(), busy_cores::entries(), many_requests::entries()].into_iter().flatten().collect()
}
