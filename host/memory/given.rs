//! One end of a copy as the caller gave it, without its type and lifetime.

use super::members::Members;
use super::pool::Block;
use super::scales::Converting;
use super::untyped::{Loan, UntypedView};
use crate::backend::device::ContextId;
use crate::base::error::{Error, Result};
use crate::base::terms::{Memory, Resource};
use crate::layout::array::Layout;
use crate::layout::indices::{MOST_INDICES, Summary};
use crate::layout::picks::{List, Pick, Role};
use crate::layout::side::End;
use cuferry_gpu::picks::{Address, IndexType};
use std::sync::Arc;

/// The memory of an [`IndexList`](crate::IndexList), and what its check found.
pub struct StoredList {
    pub host: Block,
    /// A buffer with the list, the same in rising order, and the position of each of those.
    pub _device: Resource,
    pub summary: Summary,
    /// No row is named twice.
    pub distinct: bool,
}

/// An index list.
#[derive(Clone)]
pub struct GivenList {
    pub view: UntypedView,
    pub kind: IndexType,
    /// What keeps it alive, unless it is borrowed. For an `IndexList` that is its [`StoredList`].
    pub owner: Option<Resource>,
}

impl GivenList {
    fn stored(&self) -> Option<&StoredList> {
        self.owner.as_ref()?.downcast_ref()
    }

    /// Whether the host can read it now, and nobody can change it.
    fn is_fixed(&self) -> bool {
        let UntypedView { place, layout, loan } = &self.view;
        layout.is_empty() || *loan == Loan::Borrowed && (place.memory.is_host() || self.stored().is_some())
    }

    fn len(&self) -> Result<usize> {
        let &[len] = self.view.layout.shape() else {
            return Err(Error::Rank {
                what: "the index list",
                expected: 1,
                found: self.view.layout.shape().len(),
            });
        };
        Error::limit("the number of indices", len, 0, MOST_INDICES).map(|()| len)
    }

    /// Where the list lies, and for an `IndexList` where it lies sorted.
    fn locate(&self, context: ContextId, checked: bool) -> Result<(List, Option<[Address; 2]>)> {
        self.view.place.check_plain("an index list")?;
        self.view.aligned(self.kind.size())?;
        let (side, mut list) =
            (self.view.side(context)?, List { checked, ..List::nowhere(self.kind, self.len()?) });
        [list.host, list.device] = side.addresses();
        if list.len > 1 {
            list.step = self.view.layout.strides()[0];
        }
        if !checked && side.memory == Memory::Pageable {
            let what = "an index list that is shared, or is paired with one on the device,";
            return Err(Error::WrongMemory { what, needed: "device or pinned", found: side.memory });
        }
        let Some(stored) = self.stored().filter(|_| checked) else { return Ok((list, None)) };
        let part = |number: usize| Address::new(side.address + number * list.bytes());
        let sorted = part(1).zip(part(2)).map(Into::into);
        Ok((List { host: stored.host.addresses()[0], stored: true, ..list }, sorted))
    }
}

/// The positions that are picked along one axis, or along that and the next.
#[derive(Clone)]
pub struct Picked {
    pub axis: usize,
    pub first: GivenList,
    pub second: Option<Box<GivenList>>,
    pub skips: bool,
    /// The caller has promised that no position is repeated.
    pub trusted: bool,
    /// Others may be writing the table's other rows.
    pub shares_table: bool,
}

impl Picked {
    pub fn new(axis: usize, first: GivenList) -> Self {
        Self { axis, first, second: None, skips: false, trusted: false, shares_table: false }
    }

    fn lists(&self) -> impl Iterator<Item = &GivenList> {
        [&self.first].into_iter().chain(self.second.as_deref())
    }

    /// Whether any position is left out, if the check that an `IndexList` had when it was made covers this use.
    pub fn known_skips(&self, pick: &Pick, clashes: &[usize]) -> Option<bool> {
        let StoredList { summary, distinct, .. } = self.first.stored().filter(|_| self.second.is_none())?;
        (summary.suits(pick) && (!pick.distinct || *distinct && clashes.is_empty()))
            .then(|| summary.has_negatives())
    }

    /// A table's layout with one axis in place of the picked ones. Its stride is 0, since the lists do the moving.
    fn layout(&self, table: &Layout) -> Result<Layout> {
        let len = self.first.len()?;
        match self.second.as_ref().map(|second| second.len()).transpose()? {
            Some(second) if second != len => Err(Error::ListLengths { first: len, second }),
            second => table.replace_axes(self.axis, 1 + usize::from(second.is_some()), len),
        }
    }
}

/// What an operand has beyond a view.
#[derive(Clone, Default)]
pub struct Extras {
    /// The arrays of a stack, and the axis that runs through them. The view is that of the lowest, repeated.
    pub stack: Option<(Arc<Members>, usize)>,
    pub picked: Option<Picked>,
    pub converting: Option<Converting>,
}

#[derive(Clone)]
pub struct Operand {
    pub(crate) view: UntypedView,
    pub(crate) extras: Option<Box<Extras>>,
}

impl From<UntypedView> for Operand {
    fn from(view: UntypedView) -> Self {
        Self { view, extras: None }
    }
}

impl Operand {
    /// Whether it is a view, and not of a compressed table.
    pub(crate) fn is_view(&self) -> bool {
        self.extras.is_none() && self.view.place.compressed.is_none()
    }

    pub(crate) fn extras_mut(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    pub(crate) fn picked(&self) -> Option<&Picked> {
        self.extras.as_ref()?.picked.as_ref()
    }

    pub(crate) fn stack(&self) -> Option<&Arc<Members>> {
        Some(&self.extras.as_ref()?.stack.as_ref()?.0)
    }

    pub(crate) fn converting(&self) -> Option<&Converting> {
        self.extras.as_ref()?.converting.as_ref()
    }

    fn lists(&self) -> impl Iterator<Item = &GivenList> {
        self.picked().into_iter().flat_map(Picked::lists)
    }

    /// Checks the loan of each of its arrays and lists, with an address for an error to name.
    #[inline]
    pub(crate) fn check_loans(&self, check: impl Fn(Loan, usize) -> Result<()>) -> Result<()> {
        check(self.view.loan, self.view.address())?;
        if self.is_view() {
            return Ok(());
        }
        self.lists().try_for_each(|list| check(list.view.loan, list.view.address()))?;
        self.stack()
            .into_iter()
            .flat_map(|stack| &stack.loans)
            .try_for_each(|&(loan, address)| check(loan, address))
    }

    /// Visits its view, or those of a stack's arrays.
    pub(crate) fn for_each_array(&self, mut visit: impl FnMut(&UntypedView)) {
        match self.stack() {
            Some(stack) => stack.views().for_each(|view| visit(&view)),
            None => visit(&self.view),
        }
    }

    /// The lists that are read when the copy runs. The others cannot change, and a prepared transfer keeps copies.
    pub(crate) fn late_lists(&self) -> impl Iterator<Item = &UntypedView> {
        let are_late = !self.lists().all(GivenList::is_fixed);
        self.lists().filter(move |list| are_late && list.owner.is_none()).map(|list| &list.view)
    }

    /// What must outlive a copy that uses it.
    pub(crate) fn resources(&self) -> impl Iterator<Item = Resource> {
        self.lists().filter_map(|list| list.owner.clone()).chain(self.stack().map(|stack| stack.clone() as _))
    }

    /// Checks that every element is aligned to `align`.
    pub(crate) fn aligned(&self, align: usize) -> Result<()> {
        match self.stack() {
            Some(stack) if !stack.unit.is_multiple_of(align) => {
                stack.views().try_for_each(|view| view.aligned(align))
            }
            _ => self.view.aligned(align),
        }
    }

    /// The layout of what is copied. Its stride is 0 along an axis that lists move it along.
    pub(crate) fn layout(&self) -> Result<Layout> {
        self.picked().map_or(Ok(self.view.layout), |picked| picked.layout(&self.view.layout))
    }

    /// Gives that layout, and adds those lists to `picks`.
    pub(crate) fn spread(&self, end: End, context: ContextId, picks: &mut Vec<Pick>) -> Result<Layout> {
        let (layout, table) = (self.layout()?, &self.view.layout);
        let mut stack =
            self.extras.as_ref().and_then(|extras| extras.stack.as_ref()).map(|(all, axis)| (all, *axis));
        stack.iter().try_for_each(|(members, _)| members.check_process())?;
        if let Some(picked @ &Picked { skips, shares_table, .. }) = self.picked() {
            let checked = picked.lists().all(GivenList::is_fixed);
            for ((given, role), axis) in picked.lists().zip([Role::Index, Role::Second]).zip(picked.axis..) {
                let (list, sorted) = given.locate(context, checked)?;
                let plain = Pick::new(list, end, picked.axis, (table.shape()[axis], table.strides()[axis]));
                let mut pick = Pick { role, skips, shares_table, sorted, ..plain };
                if let Some((members, _)) = stack.take_if(|stack| stack.1 == axis) {
                    (pick.stack, pick.stride) = (Some(members.starts()), members.unit as isize);
                }
                picks.push(pick);
            }
            // A pair has become one axis.
            stack
                .iter_mut()
                .for_each(|(_, axis)| *axis -= usize::from(picked.second.is_some() && *axis > picked.axis));
        }
        if let Some((members, axis)) = stack {
            let (starts, rows) = members.starts();
            let pick = Pick::new(starts, end, axis, (rows, members.unit as isize));
            picks.push(Pick { role: Role::Stack, distinct: false, ..pick });
        }
        Ok(layout)
    }
}
