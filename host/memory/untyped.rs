//! Views without their type and lifetime, which is all that the layers below the typed API see.

use super::place::Place;
use crate::base::error::{Error, Result};
use crate::layout::array::Layout;

/// Who may use a view.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loan {
    /// Anyone: the borrow checker rules out conflicts.
    Borrowed,
    /// Blocking calls only.
    Blocking,
    /// The queue that holds loan `number` of a scope.
    Lent { scope: u64, number: usize },
}

impl Loan {
    /// Refuses, for a blocking call, a view at `address` that a queue holds.
    pub fn check_not_lent(self, address: usize) -> Result<()> {
        if matches!(self, Self::Lent { .. }) { Err(Error::NotLent { address }) } else { Ok(()) }
    }
}

/// A view whose memory, layout and element size are known only at run time. Every typed view holds one.
#[derive(Clone, Copy, Debug)]
pub struct UntypedView {
    pub place: Place,
    pub layout: Layout,
    pub loan: Loan,
}

impl UntypedView {
    /// The address of element `[0, 0, ..]`.
    pub fn address(&self) -> usize {
        self.place.address + self.layout.offset()
    }

    /// Checks that every element is aligned to `align`.
    pub fn aligned(&self, align: usize) -> Result<()> {
        let strides = self.layout.axes().filter(|axis| axis.0 > 1).map(|axis| axis.1 as usize);
        if self.layout.is_empty() || strides.fold(self.address(), |a, b| a | b).is_multiple_of(align) {
            return Ok(());
        }
        Err(Error::Misaligned { address: self.address(), strides: self.layout.strides().to_vec(), align })
    }

    /// The elements, if they are contiguous and aligned in host memory. `T` has the layout's size.
    pub fn host_slice<T>(&self) -> Result<*mut [T]> {
        if !self.place.memory.is_host() {
            return Err(Error::WrongMemory { what: "a slice", needed: "host", found: self.place.memory });
        }
        self.place.check_process()?;
        self.layout.contiguous()?;
        self.aligned(align_of::<T>())?;
        let start = if self.layout.is_empty() { std::ptr::dangling_mut() } else { self.address() as *mut T };
        Ok(std::ptr::slice_from_raw_parts_mut(start, self.layout.len()))
    }
}

/// The layout of `len` elements in a row.
pub fn row<T>(len: usize) -> Layout {
    const { assert!(size_of::<T>() > 0, "elements need at least one byte") };
    Layout::dense(&[len], size_of::<T>()).expect("a slice's size fits in an isize")
}
