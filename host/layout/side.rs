//! One end of a copy: where it lies, what its elements are, and which rows it picks.

use crate::base::terms::Memory;
use cuferry_gpu::picks::{Address, IndexType};
use std::ops::{Index, IndexMut};

/// One end of a copy. It indexes pairs that hold the source's value first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Src,
    Dst,
}

impl End {
    pub const BOTH: [Self; 2] = [Self::Src, Self::Dst];

    pub fn other(self) -> Self {
        [Self::Dst, Self::Src][self]
    }
}

impl<T> Index<End> for [T; 2] {
    type Output = T;

    fn index(&self, end: End) -> &T {
        &self[end as usize]
    }
}

impl<T> IndexMut<End> for [T; 2] {
    fn index_mut(&mut self, end: End) -> &mut T {
        &mut self[end as usize]
    }
}

/// The type of a side's elements. Copies move elements as they are, so its size is all that matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element {
    pub bytes: usize,
}

impl Element {
    pub const BYTE: Self = Self { bytes: 1 };
}

/// An index list, which picks a side's rows from its table.
#[derive(Clone, Copy, Debug)]
pub struct Pick {
    /// The whole list's address for the CPU, if it is in host memory.
    pub host: Option<Address>,
    /// Its address for the GPU, unless it is pageable.
    pub device: Option<Address>,
    pub kind: IndexType,
    /// Rows in the table.
    pub rows: usize,
    /// The position in the whole list at which this part of the copy starts.
    pub first: usize,
    /// The end of the whole copy that the list was given for. A leg may use it on its other end.
    pub owner: End,
    /// The list is known to be good, and the CPU can read it now. Otherwise earlier work may still write it.
    pub checked: bool,
    /// `device` is in device memory, and the list outlives any program that holds its `IndexList`.
    pub stored: bool,
    /// Where the device has the whole list in rising order, and where each entry's position, as a `u32`.
    pub sorted: Option<[Address; 2]>,
    /// The list is in rising order.
    pub rising: bool,
    /// No two picked rows may share a byte, and nobody has promised that they do not.
    pub distinct: bool,
}

impl Pick {
    /// A list that nothing is known about yet.
    pub fn new(owner: End, kind: IndexType, rows: usize) -> Self {
        Self {
            host: None,
            device: None,
            kind,
            rows,
            first: 0,
            owner,
            checked: false,
            stored: false,
            sorted: None,
            rising: false,
            distinct: owner == End::Dst,
        }
    }

    /// The row at `position` of this part.
    ///
    /// # Safety
    /// The list is checked, still alive, and that long.
    #[inline]
    pub unsafe fn row(&self, position: usize) -> usize {
        let list = self.host.expect("the host can read a checked list").get();
        // SAFETY: the caller's list is alive, and has the entry.
        unsafe { self.kind.read(list, self.first + position) as usize }
    }

    /// The host's copy of this part's `count` indices.
    ///
    /// # Safety
    /// They are readable at `host`, and stay unchanged while the result is used.
    pub unsafe fn bytes<'a>(&self, count: usize) -> &'a [u8] {
        let start = self.host.expect("the list is in host memory").get() + self.first * self.kind.size();
        // SAFETY: the caller keeps that many indices readable and unchanged.
        unsafe { std::slice::from_raw_parts(start as *const u8, count * self.kind.size()) }
    }
}

/// Where one end of a copy lies.
#[derive(Clone, Copy, Debug)]
pub struct Side {
    pub memory: Memory,
    /// The first run's address: the CPU's for host memory, the GPU's for device memory.
    pub address: usize,
    /// What to add to `address` for the GPU's.
    pub shift: usize,
    /// It lies in a plan's temporary, which has no address yet. Until it has, `address` is an offset.
    pub in_temporary: bool,
    pub element: Element,
    pub pick: Option<Pick>,
}

impl Side {
    /// A side of plain bytes. A [`Transfer`](super::transfer::Transfer) gives it its own element.
    pub fn new(memory: Memory, address: usize, shift: usize) -> Self {
        Self { memory, address, shift, in_temporary: false, element: Element::BYTE, pick: None }
    }

    /// The start of a plan's temporary.
    pub fn temporary(memory: Memory) -> Self {
        Self { in_temporary: true, ..Self::new(memory, 0, 0) }
    }

    /// The first run's address in a kernel.
    pub fn for_kernel(&self) -> usize {
        self.address.wrapping_add(self.shift)
    }

    /// The first run's addresses for the CPU and for a kernel, where they can reach it.
    pub fn addresses(&self) -> [Option<Address>; 2] {
        [
            Address::new(self.address).filter(|_| self.memory.is_host()),
            Address::new(self.for_kernel()).filter(|_| self.memory != Memory::Pageable),
        ]
    }

    /// The row at `position` of axis 0: the one that its list names, if it has a list.
    ///
    /// # Safety
    /// Any list is checked, still alive, and that long.
    #[inline(always)]
    pub unsafe fn row(&self, position: usize) -> usize {
        // SAFETY: the caller's list is checked, alive and long enough.
        self.pick.as_ref().map_or(position, |pick| unsafe { pick.row(position) })
    }

    pub fn advance(&mut self, steps: usize, stride: isize) {
        self.address = self.address.wrapping_add_signed(steps as isize * stride);
    }
}
