//! Reads the parts of a file that a transfer needs.
//!
//! A contiguous part goes straight to its destination. Runs that lie close together are read in one call, gaps
//! included, and rearranged in memory. Any other part is halved until it is one or the other.

use crate::base::error::Result;
use crate::base::files::OpenFile;
use crate::layout::chunks::narrow;
use crate::layout::side::{End, Side};
use crate::layout::transfer::Transfer;
use crate::plan::tuning::Tuning;
use std::cell::RefCell;

/// The most that is read at a time to be rearranged. It stays in the second cache.
const WINDOW: usize = 256 << 10;

/// Reads a transfer's source. `in_memory` makes a part whose source is a copy of some of the file.
///
/// # Safety
/// The source's file is open, the destination is valid host memory that nobody else uses meanwhile, and the lists
/// are checked and alive.
pub unsafe fn read(transfer: &Transfer, tuning: &Tuning, in_memory: &dyn Fn(&Transfer)) -> Result<()> {
    thread_local!(static ROOM: RefCell<Vec<u8>> = RefCell::new(vec![0; WINDOW]));
    // SAFETY: the caller keeps the file open.
    let file = unsafe { OpenFile::at(transfer.sides[End::Src].file.expect("the source is a file")) };
    // SAFETY: the caller's promise is the same.
    ROOM.with_borrow_mut(|window| unsafe {
        Reader { file, window, tuning, in_memory }.read(transfer.clone())
    })
}

struct Reader<'a> {
    file: &'a OpenFile,
    window: &'a mut [u8],
    tuning: &'a Tuning,
    in_memory: &'a dyn Fn(&Transfer),
}

impl Reader<'_> {
    /// # Safety
    /// As [`read`].
    unsafe fn read(&mut self, mut part: Transfer) -> Result<()> {
        // SAFETY: the caller's lists are checked and alive.
        if !unsafe { resolve_single_positions(&mut part) } {
            return Ok(());
        }
        let (reach, run) = (part.reach(End::Src), part.run_bytes_at(End::Src));
        let is_dense = reach.len() <= part.runs().saturating_mul(run + self.tuning.file_gap_bytes);
        if part.conversion.is_none()
            && (part.runs() == 1 && !part.is_picked() || run >= self.tuning.file_gap_bytes && !is_dense)
        {
            // SAFETY: the caller's lists are checked and alive, and each run of the destination is ours.
            return (0..part.runs())
                .filter_map(|number| unsafe { part.addresses(number, |_| true) })
                .try_for_each(|[src, dst]| {
                    // SAFETY: the run is valid memory that nobody else uses.
                    self.file.read(src, unsafe { std::slice::from_raw_parts_mut(dst as *mut u8, run) })
                });
        }
        if is_dense && reach.len() <= WINDOW {
            self.file.read(reach.start, &mut self.window[..reach.len()])?;
            let src = &mut part.sides[End::Src];
            *src = Side {
                address: self.window.as_ptr() as usize + (src.address - reach.start),
                file: None,
                ..*src
            };
            (self.in_memory)(&part);
            return Ok(());
        }
        let span = |axis: usize| {
            let listed =
                part.picks_along(axis).filter(|pick| pick.end == Some(End::Src)).map(|pick| pick.table());
            let own = (part.axes[axis].extent, part.axes[axis].stride[End::Src]);
            listed.chain([own]).map(|(extent, stride)| (extent - 1) * stride.unsigned_abs()).sum::<usize>()
        };
        let widest =
            (0..part.axes.len()).filter(|&axis| part.axes[axis].extent > 1).max_by_key(|&axis| span(axis));
        let (level, extent) =
            widest.map_or((part.axes.len(), part.run), |axis| (axis, part.axes[axis].extent));
        let mut second = part.clone();
        narrow(&mut part, level, 0, extent / 2);
        narrow(&mut second, level, extent / 2, extent);
        // SAFETY: both are parts of the caller's transfer.
        unsafe { self.read(part).and_then(|()| self.read(second)) }
    }
}

/// Follows the lists of axes that have one position left, and drops them. Gives `false` if that is left out.
///
/// # Safety
/// The lists are checked and alive.
unsafe fn resolve_single_positions(part: &mut Transfer) -> bool {
    for axis in 0..part.axes.len() {
        if part.axes[axis].extent == 1 && part.is_listed(axis) {
            // SAFETY: the axis has this position.
            let Some(offsets) = (unsafe { part.offsets(axis, 0) }) else { return false };
            End::BOTH.into_iter().for_each(|end| part.sides[end].advance(1, offsets[end]));
            let label = part.axes[axis].label;
            part.picks.retain(|pick| pick.label != label);
        }
    }
    true
}
