//! Turns described arrays into the operands of a copy, by asking the driver what their memory is.

use super::tensor::{Home, Picking, Tensor};
use super::types;
use crate::api::ferry::Ferry;
use crate::base::error::{Error, Result};
use crate::base::terms::Memory;
use crate::layout::array::Layout;
use crate::memory::given::{GivenList, Operand, Picked};
use crate::memory::members::Members;
use crate::memory::place::Place;
use crate::memory::scales::{Converting, Values};
use crate::memory::untyped::{Loan, UntypedView};
use std::sync::Arc;

/// Makes the operands of one call.
pub struct Operands<'a> {
    pub ferry: &'a Ferry,
    /// The caller's earlier work has ended, so pinned lists can be read now.
    pub is_caught_up: bool,
    pub skips: bool,
    /// The scale and the shift for every copy.
    pub factors: [Option<Result<Values>>; 2],
}

impl<'a> Operands<'a> {
    /// For copies with no scale or shift.
    pub fn plain(ferry: &'a Ferry, is_caught_up: bool, skips: bool) -> Self {
        Self { ferry, is_caught_up, skips, factors: [None, None] }
    }

    pub fn is_pageable(&self, tensor: &Tensor) -> bool {
        tensor.devices().next().is_none()
            && self.view(tensor).is_ok_and(|view| view.place.memory == Memory::Pageable)
    }

    fn place(&self, home: &Home, start: usize, layout: &Layout) -> Result<Place> {
        let (reach, backend) = (layout.reach(), &*self.ferry.resources().backend);
        let lowest = match home {
            Home::File(file) => return Ok(file.bytes().raw.place.at(start)),
            _ if layout.is_empty() => return Ok(Place::pageable(start)),
            Home::Compressed(table, _) => return Ok(table.at(start)),
            _ => Place::classify(backend, start + reach.start, reach.len())?,
        };
        if matches!(home, Home::Device(_)) && lowest.memory == Memory::Pageable {
            return Err(Error::ForeignMemory { address: start + reach.start });
        }
        Ok(lowest.at(lowest.address - reach.start))
    }

    /// The memory of an array that is no stack and is not picked from.
    pub fn plain_place(&self, tensor: &Tensor) -> Option<Place> {
        let is_plain = tensor.stack_axis.is_none() && tensor.picking.is_none();
        is_plain.then(|| self.place(&tensor.home, tensor.starts[0], &tensor.layout).ok()).flatten()
    }

    fn view(&self, tensor: &Tensor) -> Result<UntypedView> {
        let place = self.place(&tensor.home, tensor.starts[0], &tensor.layout)?;
        Ok(UntypedView { place, layout: tensor.layout, loan: Loan::Blocking })
    }

    fn stack(&self, tensor: &Tensor, axis: usize) -> Result<Operand> {
        let layout = tensor.layout.index(axis, 0)?;
        let first = self.place(&tensor.home, tensor.starts[0], &layout)?;
        // The library that says that they are all on one GPU is believed, once the driver agrees about the first.
        // And one pageable array makes a whole stack count as pageable.
        let is_on_device = first.memory == Memory::Device && tensor.device().is_some();
        let place = |start: usize| match is_on_device || first.memory == Memory::Pageable {
            true => Ok(first.at(start)),
            false => self.place(&tensor.home, start, &layout),
        };
        let known = tensor.known_members.as_ref().filter(|_| is_on_device);
        let recalled = known.and_then(|known| {
            known
                .lock()
                .as_ref()
                .filter(|known| (known.0, known.1) == (first, layout))
                .map(|known| known.2.clone())
        });
        let members = recalled.map_or_else(
            || {
                let places = tensor.starts.iter().copied().map(place).collect::<Result<Vec<_>>>()?;
                let views =
                    places.into_iter().map(|place| UntypedView { place, layout, loan: Loan::Blocking });
                let members = Arc::new(Members::new(views)?);
                known.into_iter().for_each(|known| *known.lock() = Some((first, layout, members.clone())));
                Result::<_>::Ok(members)
            },
            Ok,
        )?;
        let mut operand = Operand::from(members.repeated(axis)?);
        operand.extras_mut().stack = Some((members, axis));
        Ok(operand)
    }

    /// A list in host memory is copied, since its owner could change it after it has been checked. A pinned one that
    /// earlier work may still write is left where it is, and checked when the copy runs.
    ///
    /// # Safety
    /// The list is alive.
    unsafe fn list(&self, list: &Tensor, is_paired_with_a_late_one: bool) -> Result<GivenList> {
        let (view, kind) = (self.view(list)?, types::index_type(list.dtype)?);
        if self.is_late(&view) {
            return Ok(GivenList { view, kind, owner: None });
        }
        view.place.check_on_host("an index list")?;
        let (pools, len, size) = (&self.ferry.resources().pools, view.layout.len(), kind.size());
        let block = pools
            .take(if is_paired_with_a_late_one { Memory::Pinned } else { Memory::Pageable }, len * size)?;
        let (pieces, bytes) =
            if view.layout.is_contiguous() { (len.min(1), len * size) } else { (len, size) };
        for (piece, offset) in view.layout.offsets().take(pieces).enumerate() {
            let (from, to) =
                ((view.place.address + offset) as *const u8, (block.address() + piece * size) as *mut u8);
            // SAFETY: the caller's list has these entries, and the block is ours and has room for them all.
            unsafe { to.copy_from_nonoverlapping(from, bytes) };
        }
        let view =
            UntypedView { place: block.place(), layout: Layout::dense(&[len], size)?, loan: Loan::Borrowed };
        Ok(GivenList { view, kind, owner: Some(Arc::new(block)) })
    }

    fn is_late(&self, list: &UntypedView) -> bool {
        list.place.memory == Memory::Device || list.place.memory != Memory::Pageable && !self.is_caught_up
    }

    /// # Safety
    /// Any index lists are alive.
    pub unsafe fn of(&self, tensor: &Tensor) -> Result<Operand> {
        let mut operand = match tensor.stack_axis.filter(|_| !tensor.layout.is_empty()) {
            Some(axis) => self.stack(tensor, axis)?,
            None => self.view(tensor)?.into(),
        };
        if let Some(&Picking { axis, ref lists }) = tensor.picking.as_deref() {
            let any_late = lists.len() > 1
                && lists.iter().any(|list| self.view(list).is_ok_and(|view| self.is_late(&view)));
            // SAFETY: the caller keeps the lists alive.
            let mut lists = lists.iter().map(|list| unsafe { self.list(list, any_late) });
            let (first, second) =
                (lists.next().expect("there is a list")?, lists.next().transpose()?.map(Box::new));
            operand.extras_mut().picked =
                Some(Picked { second, skips: self.skips, ..Picked::new(axis, first) });
        }
        Ok(operand)
    }

    /// The two ends of a copy, which converts if their types differ or it scales.
    ///
    /// # Safety
    /// As [`of`](Self::of).
    pub unsafe fn pair(&self, [src, dst]: [&Tensor; 2]) -> Result<[Operand; 2]> {
        if let Home::File(_) = dst.home {
            return Err(Error::InFile { what: "a destination" });
        }
        // SAFETY: the caller's promise is the same.
        let mut operands = unsafe { [self.of(src)?, self.of(dst)?] };
        if !types::are_same(src.dtype, dst.dtype) || self.factors.iter().any(Option::is_some) {
            let types = Ok(types::numbers([src.dtype, dst.dtype])?);
            operands[0].extras_mut().converting = Some(Converting { types, factors: self.factors.clone() });
        }
        Ok(operands)
    }
}
