//! The lists that move a side along an axis in place of a stride: indices, and the arrays of a stack.

use super::overlap::reach;
use super::side::End;
use cuferry_gpu::picks::{Address, IndexType};
use std::ops::Range;

/// Where a list of numbers lies. Two that are equal are the same list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct List {
    /// Its first entry's address for the CPU, if it is in host memory.
    pub host: Option<Address>,
    /// That entry's address for the GPU, unless it is pageable.
    pub device: Option<Address>,
    pub kind: IndexType,
    /// The bytes from one entry to the next.
    pub step: isize,
    pub len: usize,
    /// The list is known to be good, and the CPU can read it now. Otherwise earlier work may still write it.
    pub checked: bool,
    /// `device` is in device memory, and the program holds the list's owner.
    pub stored: bool,
}

impl List {
    /// A list with no gaps and no address yet.
    pub fn nowhere(kind: IndexType, len: usize) -> Self {
        Self { host: None, device: None, kind, step: kind.size() as isize, len, checked: true, stored: false }
    }

    /// One of the library's own tables, in pageable memory, whose entries have eight bytes.
    pub fn of_table<T>(entries: &[T]) -> Self {
        const { assert!(size_of::<T>() == 8) };
        Self { host: Address::new(entries.as_ptr() as usize), ..Self::nowhere(IndexType::I64, entries.len()) }
    }

    pub fn bytes(&self) -> usize {
        self.len * self.kind.size()
    }

    /// The addresses of its entries: the host's, or failing that the device's.
    pub fn reach(&self) -> Range<usize> {
        reach(
            self.host.or(self.device).map_or(0, usize::from),
            self.kind.size(),
            [(self.len, self.step)].into_iter(),
        )
    }

    pub fn has_gaps(&self) -> bool {
        self.step != self.kind.size() as isize
    }

    /// # Safety
    /// The host can read the list now, and it has that entry.
    #[inline(always)]
    pub unsafe fn get(&self, position: usize) -> i64 {
        let first = self.host.expect("the list is in host memory").get();
        // SAFETY: the caller's list has the entry, and lists are aligned.
        unsafe { self.kind.read(first.wrapping_add_signed(position as isize * self.step)) }
    }
}

/// What a list is to its copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The caller's indices, or the first list of a pair.
    Index,
    /// The second list of a pair.
    Second,
    /// Where each array of a stack starts.
    Stack,
    /// Where each entry of a sorted list stood before.
    Order,
}

/// A list with an entry for each position of one axis. Each names a row, and rows are `stride` bytes apart.
#[derive(Clone, Copy, Debug)]
pub struct Pick {
    pub list: List,
    /// The position in the list at which this part of the copy starts.
    pub first: usize,
    /// The [label](super::transfer::Axis::label) of its axis.
    pub label: u8,
    /// The end that it moves. With none, it only says which positions are left out.
    pub end: Option<End>,
    /// The end of the whole copy that it was given for.
    pub owner: End,
    pub role: Role,
    /// Every entry is below this.
    pub rows: usize,
    pub stride: isize,
    /// If the entries name arrays of a stack: the row at which each array starts, and a bound on those rows.
    pub stack: Option<(List, usize)>,
    /// A negative entry leaves its position out.
    pub skips: bool,
    /// No two picked rows may share a byte, and nobody has promised that they do not.
    pub distinct: bool,
    /// Others may be writing the rows that it does not name, so nothing may read them.
    pub shares_table: bool,
    /// Where the device has the whole list in rising order, and where each entry's position, as a `u32`.
    pub sorted: Option<[Address; 2]>,
    /// The list is in rising order, or nearly so.
    pub rising: bool,
}

impl Pick {
    /// Indices into a table of `rows` rows.
    pub fn new(list: List, end: End, label: usize, (rows, stride): (usize, isize)) -> Self {
        Self {
            list,
            first: 0,
            label: label as u8,
            end: Some(end),
            owner: end,
            role: Role::Index,
            rows,
            stride,
            stack: None,
            skips: false,
            distinct: end == End::Dst,
            shares_table: false,
            sorted: None,
            rising: false,
        }
    }

    /// The extent and stride of the table that it moves its end within.
    pub fn table(&self) -> (usize, isize) {
        (self.stack.map_or(self.rows, |(_, rows)| rows).max(1), self.stride)
    }

    /// Its own list, and any stack's.
    pub fn lists(&self) -> impl Iterator<Item = &List> {
        [&self.list].into_iter().chain(self.stack.as_ref().map(|(starts, _)| starts))
    }

    /// Whether it moves among the arrays of a stack, rather than within one array.
    pub fn is_of_stack(&self) -> bool {
        self.role == Role::Stack || self.stack.is_some()
    }

    /// The bytes by which each row moves each end.
    pub fn strides(&self) -> [isize; 2] {
        End::BOTH.map(|end| if self.end == Some(end) { self.stride } else { 0 })
    }

    /// The same list for a leg that does not touch its table, if it may leave positions out.
    pub fn as_mask(&self) -> Option<Self> {
        (self.skips || !self.list.checked).then_some(Self { end: None, stack: None, sorted: None, ..*self })
    }

    /// The row at `position` of this part, unless that is left out.
    ///
    /// # Safety
    /// Its lists are checked and alive, and the position is on its axis.
    #[inline(always)]
    pub unsafe fn row(&self, position: usize) -> Option<usize> {
        // SAFETY: the caller's list has the entry, and a checked entry names an array of the stack.
        unsafe {
            let row = usize::try_from(self.list.get(self.first + position)).ok()?;
            Some(self.stack.as_ref().map_or(row, |(starts, _)| starts.get(row) as usize))
        }
    }
}
