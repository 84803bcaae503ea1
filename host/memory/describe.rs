//! Turns the two ends of a copy, as the caller gave them, into a checked [`Request`].

use super::pinned_ranges;
use super::pool::Block;
use super::untyped::{Loan, UntypedView};
use crate::backend::device::ContextId;
use crate::base::error::{Error, Result};
use crate::base::terms::Memory;
use crate::layout::array::Layout;
use crate::layout::indices::{MOST_INDICES, Summary, check_list};
use crate::layout::request::Request;
use crate::layout::side::{Element, End, Pick};
use crate::layout::transfer::Transfer;
use cuferry_gpu::picks::{Address, IndexType};
use std::any::Any;
use std::sync::Arc;

/// Anything that must stay alive while work is in flight.
pub type Resource = Arc<dyn Any + Send + Sync>;

/// The memory of an [`IndexList`](crate::IndexList), and what its check found.
pub struct StoredList {
    pub host: Block,
    /// A buffer with the list, the same in rising order, and the position of each of those.
    pub _device: Resource,
    pub summary: Summary,
    pub distinct: bool,
}

/// An index list without its lifetime.
#[derive(Clone)]
pub struct List {
    pub view: UntypedView,
    pub kind: IndexType,
    pub stored: Option<Arc<StoredList>>,
    /// The caller has promised that no index is repeated.
    pub trusted: bool,
}

impl List {
    /// Describes the rows picked from a table, and their number. `checked` says that the host can check them.
    fn pick(&self, owner: End, rows: usize, context: ContextId) -> Result<(Pick, usize)> {
        let UntypedView { layout, loan, .. } = &self.view;
        let &[count] = layout.shape() else {
            return Err(Error::Rank { what: "the index list", expected: 1, found: layout.shape().len() });
        };
        Error::limit("the number of indices", count, 0, MOST_INDICES)?;
        layout.contiguous()?;
        self.view.aligned(self.kind.size())?;
        let side = self.view.side(context)?;
        let mut pick = Pick::new(owner, self.kind, rows);
        [pick.host, pick.device] = side.addresses();
        if let Some(stored) = &self.stored {
            let part = |number: usize| Address::new(side.address + number * layout.bytes());
            (pick.host, pick.stored) = (stored.host.addresses()[0], true);
            pick.sorted = part(1).zip(part(2)).map(Into::into);
        }
        pick.checked = count == 0 || pick.host.is_some() && *loan == Loan::Borrowed;
        if !pick.checked && pick.device.is_none() {
            return Err(Error::WrongMemory {
                what: "a shared index list",
                needed: "device or pinned",
                found: side.memory,
            });
        }
        Ok((pick, count))
    }

    /// Whether the check that an `IndexList` had when it was made covers this use.
    fn is_known_good(&self, pick: &Pick, clashes: &[usize]) -> bool {
        self.stored.as_ref().is_some_and(|stored| {
            stored.summary.within(pick.rows) && (!pick.distinct || stored.distinct && clashes.is_empty())
        })
    }
}

/// One end of a copy as the caller gave it.
pub struct Operand {
    pub(crate) view: UntypedView,
    pub(crate) list: Option<Box<List>>,
}

impl Operand {
    /// The view, and that of its index list.
    pub(crate) fn views(&self) -> impl Iterator<Item = &UntypedView> {
        [&self.view].into_iter().chain(self.list.iter().map(|list| &list.view))
    }

    /// The shape of what is copied.
    pub(crate) fn shape(&self) -> Result<Vec<usize>> {
        let mut shape = self.view.layout.shape().to_vec();
        if let Some(list) = &self.list {
            self.view.layout.extent(0)?;
            shape[0] = list.view.layout.len();
        }
        Ok(shape)
    }

    /// What must outlive a copy that uses this operand's [`IndexList`](crate::IndexList).
    pub(crate) fn owner(&self) -> Option<Resource> {
        self.list.as_ref()?.stored.clone().map(|stored| stored as _)
    }
}

/// Whether two layouts have one shape, which is not empty, and no gaps.
#[inline(always)]
pub fn is_flat(src: &Layout, dst: &Layout) -> bool {
    if let (&[len @ (2..)], &[same]) = (src.shape(), dst.shape()) {
        return len == same && [src, dst].iter().all(|layout| layout.strides()[0] == layout.elem() as isize);
    }
    src.shape().iter().eq(dst.shape()) && !src.is_empty() && src.is_contiguous() && dst.is_contiguous()
}

fn is_partly_registered(transfer: &Transfer) -> bool {
    let pageable = transfer.host_end().filter(|&host| transfer.sides[host].memory == Memory::Pageable);
    pageable.is_some_and(|host| pinned_ranges::touches(&transfer.reach(host)))
}

/// Checks and simplifies a copy, which is `None` if it is empty. Indices that the host can read are checked.
///
/// # Safety
/// The operands' borrows are still in force.
pub unsafe fn describe(operands: [&Operand; 2], context: ContextId) -> Result<Option<Request>> {
    let [src, dst] = operands.map(|operand| &operand.view);
    let may_overlap = src.loan != Loan::Borrowed && dst.loan != Loan::Borrowed;
    // The smallest copies are flat, and only they would notice the time that the general case takes.
    if operands.iter().all(|operand| operand.list.is_none()) && is_flat(&src.layout, &dst.layout) {
        let mut transfer = Transfer::flat([src.side(context)?, dst.side(context)?], src.layout.len());
        transfer.sides.iter_mut().for_each(|side| side.element = Element { bytes: src.layout.elem() });
        let (overlaps, partly_registered) =
            (may_overlap && transfer.overlaps(), is_partly_registered(&transfer));
        return Ok(Some(Request { transfer, overlaps, partly_registered, clashes: Vec::new() }));
    }
    let mut counts = [None; 2];
    let mut side = |end: End| -> Result<_> {
        let Operand { view, list } = operands[end];
        let mut side = view.side(context)?;
        if let Some(list) = list {
            let (pick, count) = list.pick(end, view.layout.extent(0)?, context)?;
            (side.pick, counts[end]) = (Some(pick), Some(count));
        }
        Ok(side)
    };
    let (sides, layouts) = ([side(End::Src)?, side(End::Dst)?], operands.map(|operand| &operand.view.layout));
    let mut request = match Transfer::new(&sides, layouts, counts)? {
        Some(transfer) => Some(Request::new(transfer, layouts[End::Dst], may_overlap)?),
        None => None,
    };
    for end in End::BOTH {
        let (Some(list), Some(pick), Some(count)) = (&operands[end].list, &sides[end].pick, counts[end])
        else {
            continue;
        };
        let clashes = request.as_ref().map_or(&[][..], |request| &request.clashes);
        if pick.checked && !list.is_known_good(pick, clashes) {
            // SAFETY: `pick` found the list aligned, and it is borrowed for reading or is an `IndexList`'s.
            unsafe { check_list(pick, count, clashes) }?;
        }
        // A promise that no row is repeated says nothing of rows that interleave.
        if let Some(request) = request.as_mut().filter(|request| list.trusted && request.clashes.is_empty()) {
            request.transfer.sides[end].pick = Some(Pick { distinct: false, ..*pick });
        }
    }
    if let Some(request) = &mut request {
        request.partly_registered = is_partly_registered(&request.transfer);
    }
    Ok(request)
}
