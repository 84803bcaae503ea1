//! The route `split`: a kernel copies one part of a transfer while CPU threads stage the rest.
//!
//! Short scattered runs in host memory leave a kernel waiting for address translations, and CPU threads for
//! cache misses. Neither fills the link, and they do not slow each other.

use super::{Builder, HostWork};
use crate::layout::Transfer;
use crate::plan;

impl Builder<'_> {
    /// The transfer's index lists are checked and mapped.
    pub(super) fn split(&mut self, transfer: &Transfer) {
        let (share, _) = plan::split(transfer, &self.engine.profile).expect("the plan accepted the transfer");
        let share = match crate::tune!(SHARE, 0) {
            0 => share,
            n => n as f64 / 100.0,
        };
        let extent = transfer.axes[0].extent;
        let [direct, staged] = transfer.split_at(((share * extent as f64) as usize).clamp(1, extent - 1));
        let beside = Self::launches(self.engine, self.options, direct);
        self.push_host(HostWork::Staged(staged, self.options, beside));
    }
}
