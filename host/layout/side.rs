//! One end of a copy: where it lies, and how large its elements are.

use crate::base::terms::Memory;
use cuferry_gpu::picks::Address;
use std::num::NonZeroU32;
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

/// A side's elements. Their type matters only to a conversion, which knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element {
    pub bytes: usize,
}

impl Element {
    pub const BYTE: Self = Self { bytes: 1 };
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
    /// The [`OpenFile`](crate::base::files::OpenFile) that it lies in, if any. `address` is then an offset there.
    pub file: Option<Address>,
    /// If it is a compressed table, the elements in each row. The copy takes those whole, and only kernels code them.
    pub compressed: Option<NonZeroU32>,
}

impl Side {
    /// A side of plain bytes. A [`Transfer`](super::transfer::Transfer) gives it its own element.
    pub fn new(memory: Memory, address: usize, shift: usize) -> Self {
        Self {
            memory,
            address,
            shift,
            in_temporary: false,
            element: Element::BYTE,
            file: None,
            compressed: None,
        }
    }

    /// The start of a plan's temporary.
    pub fn temporary(memory: Memory) -> Self {
        Self { in_temporary: true, ..Self::new(memory, 0, 0) }
    }

    /// Its kind of memory, for a message.
    pub fn name(&self) -> &'static str {
        match self {
            Self { file: Some(_), .. } => "a file",
            Self { compressed: Some(_), .. } => "compressed",
            _ => self.memory.name(),
        }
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

    pub fn advance(&mut self, steps: usize, stride: isize) {
        self.address = self.address.wrapping_add_signed(steps as isize * stride);
    }
}
