//! Reorders a copy's positions so that the host's rows rise. That spares a kernel most address translations.

use super::tuning::Tuning;
use crate::layout::picks::{List, Pick, Role};
use crate::layout::transfer::Transfer;
use cuferry_gpu::picks::IndexType;

/// The number of the pick that scatters the host's rows, if they can be visited in any order.
fn sortable(transfer: &Transfer) -> Option<usize> {
    let host = transfer.host_end()?;
    let number = transfer.picks.iter().position(|pick| pick.end == Some(host) && !pick.is_of_stack())?;
    let (pick, axis) = (&transfer.picks[number], transfer.axis_of(&transfer.picks[number]));
    let is_outermost = transfer.strided_axes(host).all(|(_, stride)| stride.abs() <= pick.stride.abs());
    let is_alone = transfer.picks_along(axis).count() == 1 && transfer.axes[axis].scale_stride == 0;
    (is_alone && (is_outermost || transfer.run_bytes() > 8)).then_some(number)
}

/// Has a pick read sorted `rows`, and the other side the `positions` that those came from.
fn reorder(transfer: &mut Transfer, number: usize, [rows, positions]: [List; 2]) {
    let pick = Pick { list: rows, sorted: None, rising: true, ..transfer.picks[number] };
    let (axis, other) = (transfer.axis_of(&pick), pick.owner.other());
    let table = (positions.len, std::mem::take(&mut transfer.axes[axis].stride[other]));
    let order = Pick::new(positions, other, pick.label.into(), table);
    transfer.picks[number] = pick;
    transfer.picks.push(Pick { role: Role::Order, first: pick.first, distinct: false, ..order });
}

/// Uses the order that an `IndexList` found beforehand. Only a kernel can read the resulting lists.
pub fn use_stored_order(transfer: &mut Transfer) {
    let Some(number) = transfer.is_picked().then(|| sortable(transfer)).flatten() else { return };
    if let Pick { list, sorted: Some([rows, positions]), .. } = transfer.picks[number] {
        let on_device = |kind, at| List { device: Some(at), stored: true, ..List::nowhere(kind, list.len) };
        reorder(transfer, number, [on_device(list.kind, rows), on_device(IndexType::U32, positions)]);
    }
}

/// A sort on the device that goes before a copy's kernel.
#[derive(Clone, Copy, Debug)]
pub struct Sort {
    /// The list to sort.
    pub pick: Pick,
}

impl Sort {
    /// The sort and the copy after it, if the list is long and the table too large for the cache of translations.
    pub fn of(transfer: &Transfer, tuning: &Tuning) -> Option<(Self, Transfer)> {
        let number = transfer.is_picked().then(|| sortable(transfer))??;
        let pick = transfer.picks[number];
        let may_pay = pick.sorted.is_none()
            && (tuning.fewest_sorted_rows..1 << 31).contains(&pick.list.len)
            && transfer.axes[transfer.axis_of(&pick)].extent == pick.list.len
            && pick.rows < 1 << 31
            && pick.rows as f64 * pick.stride.abs() as f64 > tuning.translation_reach;
        may_pay.then(|| {
            let (sort, mut sorted) = (Self { pick }, transfer.clone());
            // The sort turns a bad index into one that is skipped.
            sorted.picks[number].skips = true;
            reorder(&mut sorted, number, sort.results());
            (sort, sorted)
        })
    }

    /// The sorted rows and their positions, which have no addresses until the plan is lowered.
    pub fn results(&self) -> [List; 2] {
        [IndexType::I32, IndexType::U32].map(|kind| List::nowhere(kind, self.pick.list.len))
    }

    /// The predicted time in microseconds.
    pub fn price(&self, tuning: &Tuning) -> f64 {
        tuning.sort_us + self.pick.list.len as f64 * tuning.sorted_row_us
    }
}
