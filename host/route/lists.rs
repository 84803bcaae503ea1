//! Puts a copy's lists where its legs can read them.

use super::builder::Builder;
use super::dma;
use crate::backend::op::{Dma, Op};
use crate::base::error::Result;
use crate::base::terms::Memory;
use crate::layout::picks::List;
use crate::layout::side::Side;
use crate::layout::transfer::Transfer;
use cuferry_gpu::picks::Address;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// Who reads a list. Each asks more of its place than the one before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reader {
    /// Only the host.
    Host,
    /// A kernel that reads it in place, since it reads it once or its steps are not the program's.
    Mapped,
    /// A kernel that reads it again and again.
    Kernel,
}

/// The lists of some copies, and where they have moved to.
#[derive(Default)]
pub struct Lists(BTreeMap<List, (Reader, List)>);

impl Lists {
    pub fn add(&mut self, list: &List, reader: Reader) {
        // An `IndexList` is checked and on both sides already. A list with no address is a sort's result.
        if !list.stored && list.host.or(list.device).is_some() {
            let (known, _) = self.0.entry(*list).or_insert((reader, *list));
            *known = reader.max(*known);
        }
    }

    pub fn add_all(&mut self, transfer: &Transfer, reader: Reader) {
        transfer.lists().for_each(|list| self.add(list, reader));
    }

    /// Notes where a list that had no address is.
    pub fn resolve(&mut self, list: List, address: usize) {
        self.0.insert(list, (Reader::Kernel, List { device: Address::new(address), ..list }));
    }

    /// Where a list is now.
    pub fn get(&self, list: &List) -> List {
        self.0.get(list).map_or(*list, |placed| placed.1)
    }

    /// Points a leg at the lists' new places.
    pub fn redirect(&self, leg: &mut Transfer) {
        if !self.0.is_empty() {
            leg.redirect(|list| self.get(list));
        }
    }

    /// Adds the steps that put the lists in place for copies of `bytes` bytes, which write within `written`.
    ///
    /// Kernels get a copy on the device of a list that is overwritten, or that they would read too often over the link.
    ///
    /// # Safety
    /// The lists are alive.
    pub unsafe fn place(&mut self, builder: &mut Builder, bytes: usize, written: Range<usize>) -> Result<()> {
        let (tuning, lasting) = (&builder.profile.tuning, builder.lasting);
        let is_far = |reader, list: &List| {
            reader == Reader::Kernel
                && (list.len > tuning.most_mapped_indices || bytes >= tuning.long_copy_bytes)
        };
        let (snapped, others): (Vec<_>, Vec<_>) = self.0.values_mut().partition(|(reader, list)| {
            list.checked && (lasting || *reader > Reader::Host && (list.device.is_none() || list.has_gaps()))
        });
        let to_device = snapped.iter().any(|(reader, list)| is_far(*reader, list));
        // SAFETY: the caller's lists are alive, and the host can read those that are checked.
        unsafe { snapshot(builder, snapped, to_device) }?;
        for (reader, list) in others.into_iter().filter(|(reader, _)| *reader > Reader::Host) {
            let reach = list.reach();
            let is_overwritten = reach.start < written.end && written.start < reach.end;
            if is_overwritten && *reader == Reader::Kernel || list.host.is_some() && is_far(*reader, list) {
                let room = builder.temporary(Memory::Device, list.bytes())?.side(0);
                let copy = dma::copy_list(list, room, builder.profile, |op| builder.push(op));
                // Only a checked list is read by the host too, and such a one has no gaps here.
                *list = List { host: list.host.filter(|_| list.checked), ..copy };
            }
        }
        Ok(())
    }
}

/// Copies lists end to end into memory of the program's, and if they go `to_device`, from there in one step.
///
/// # Safety
/// The host can read them.
unsafe fn snapshot(
    builder: &mut Builder,
    mut lists: Vec<&mut (Reader, List)>,
    to_device: bool,
) -> Result<()> {
    let room = |list: &List| list.bytes().next_multiple_of(16);
    let Some(reader) = lists.iter().map(|list| list.0).max() else { return Ok(()) };
    let bytes = lists.iter().map(|list| room(&list.1)).sum();
    let block =
        builder.pools.take(if reader == Reader::Host { Memory::Pageable } else { Memory::Pinned }, bytes)?;
    let on_device = to_device.then(|| builder.temporary(Memory::Device, bytes)).transpose()?;
    let mut offset = 0;
    for (_, list) in lists.iter_mut().map(|list| &mut **list) {
        let (here, size): (Side, _) = (block.side(offset), list.kind.size());
        let (first, step) = (list.host.expect("a checked list is in host memory").get(), list.step);
        let (pieces, len) = if list.has_gaps() { (list.len, size) } else { (1, list.bytes()) };
        for piece in 0..pieces {
            let from = first.wrapping_add_signed(piece as isize * step) as *const u8;
            // SAFETY: the caller can read the entries, and the block is ours and has room for them.
            unsafe { ((here.address + piece * size) as *mut u8).copy_from_nonoverlapping(from, len) };
        }
        let [host, mapped] = here.addresses();
        let device = on_device.as_ref().map_or(mapped, |copy| Address::new(copy.address() + offset));
        *list = List { host, device, step: size as isize, ..*list };
        offset += room(list);
    }
    if let Some(copy) = on_device {
        builder.push(Op::Copy(Dma::flat([block.address(), copy.address()], [true, false], bytes)));
    }
    builder.hold(Arc::new(block));
    Ok(())
}
