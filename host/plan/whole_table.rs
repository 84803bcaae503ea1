//! Sends a host table whole, and picks on the device. That is quicker than fetching many short runs one by one.

use super::tuning::Tuning;
use crate::base::terms::{MOST_CALLS, Memory};
use crate::layout::chunks::Chunks;
use crate::layout::picks::Pick;
use crate::layout::side::{End, Side};
use crate::layout::transfer::Transfer;

/// Longer runs cross the link well enough by themselves.
const LONGEST_RUN: usize = 8;

pub struct WholeTable<'a> {
    /// Parts of the copy, each with every position of the picked axis.
    pub parts: Chunks<'a>,
    pub temporary_bytes: usize,
}

/// The only list along the last axis that moves the source, if it stays within one array that nobody is writing.
fn last_pick(transfer: &Transfer) -> Option<&Pick> {
    let mut picks =
        transfer.picks_along(transfer.axes.len().checked_sub(1)?).filter(|pick| pick.end == Some(End::Src));
    picks.next().filter(|pick| picks.next().is_none() && !pick.is_of_stack() && !pick.shares_table)
}

impl<'a> WholeTable<'a> {
    /// `None` unless the copy, which is in its source's order, is an upload that picks much of its fastest axis.
    pub fn of(transfer: &'a Transfer, tuning: &Tuning) -> Option<Self> {
        let pick = last_pick(transfer).filter(|_| transfer.host_end() == Some(End::Src))?;
        let (count, run) = (transfer.axes.last()?.extent, transfer.run_bytes());
        let line = pick.rows.checked_mul(run).filter(|&line| line / count <= tuning.whole_table_bytes)?;
        let lines = (tuning.pack_bytes / line.max(1)).min(transfer.runs() / count);
        if pick.stride != run as isize || run > LONGEST_RUN || lines == 0 || line == 0 {
            return None;
        }
        // A part's length is rounded down to 128 runs, which may not cut a line.
        let most = (lines * count * run).next_multiple_of(128 * run);
        let (parts, temporary_bytes) = (Chunks::new(transfer, most), most / (count * run) * line);
        (2 * parts.len() <= MOST_CALLS).then_some(Self { parts, temporary_bytes })
    }

    /// For each part, the copy of its table to the temporary, and the part itself with that as its source.
    pub fn legs(&self) -> impl Iterator<Item = [Transfer; 2]> {
        self.parts.iter().map(|mut part| {
            let (pick, mut table) = (*last_pick(&part).expect("each part has the list"), part.clone());
            table.picks.retain(|other| other.end == Some(End::Src) && other.label != pick.label);
            let last = table.axes.last_mut().expect("the list has its axis");
            (last.extent, last.stride[End::Src]) = pick.table();

            let middle = Side { element: part.element(), ..Side::temporary(Memory::Device) };
            part.sides[End::Src] = middle;
            // Any other list of the source's is a stack's, which the first leg has followed.
            part.picks.retain(|other| other.end != Some(End::Src) || other.label == pick.label);
            part.axes.iter_mut().rev().skip(1).fold(pick.rows as isize * pick.stride, |stride, axis| {
                axis.stride[End::Src] = stride;
                stride * axis.extent as isize
            });
            [table.leg(End::Src, middle), part]
        })
    }
}
