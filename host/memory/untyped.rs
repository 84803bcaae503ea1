//! Views without their type and lifetime, which is all that the layers below the typed API see.

use super::place::Place;
use crate::backend::device::ContextId;
use crate::base::error::{Error, Result};
use crate::base::terms::Memory;
use crate::layout::array::Layout;
use crate::layout::side::Side;
use bytemuck::Pod;
use cuferry_gpu as gpu;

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

    /// The view's start as one end of a copy that `context` makes.
    #[inline]
    pub fn side(&self, context: ContextId) -> Result<Side> {
        Ok(self.place.seen_from(context)?.side(self.layout.offset()))
    }

    /// Checks that every element is aligned to `align`.
    pub fn aligned(&self, align: usize) -> Result<()> {
        let strides = self.layout.axes().filter(|axis| axis.0 > 1).map(|axis| axis.1 as usize);
        if self.layout.is_empty() || strides.fold(self.address(), |a, b| a | b).is_multiple_of(align) {
            return Ok(());
        }
        Err(Error::Misaligned { address: self.address(), strides: self.layout.strides().to_vec(), align })
    }

    /// The address that a kernel has for element `[0, 0, ..]`, if it can use the elements as `T`s.
    fn kernel_address<T>(&self) -> Result<usize> {
        let side = self.place.side(self.layout.offset());
        if side.memory == Memory::Pageable {
            let needed = "device, pinned or registered";
            return Err(Error::WrongMemory { what: "a kernel", needed, found: side.memory });
        }
        self.place.check_plain("a kernel's view, slice or pointer")?;
        self.aligned(align_of::<T>())?;
        Ok(side.for_kernel())
    }

    /// That address alone, which says nothing of strides. So the elements must be row-major, and may only have
    /// gaps between their rows, whose pitch a kernel can be told.
    pub fn kernel_pointer<T>(&self) -> Result<*mut T> {
        let address = self.kernel_address::<T>()?;
        if self.layout.is_empty() {
            return Ok(std::ptr::dangling_mut());
        }
        let (mut axes, size) = (self.layout.axes().rev(), self.layout.elem() as isize);
        let row = axes
            .next()
            .map_or(Some(size), |(len, step)| (len == 1 || step == size).then(|| len as isize * size));
        let beyond = |inner: isize, (extent, stride)| {
            (stride >= inner).then(|| stride * (extent as isize - 1) + inner)
        };
        if row.and_then(|row| axes.filter(|axis| axis.0 > 1).try_fold(row, beyond)).is_none() {
            self.layout.contiguous()?;
        }
        Ok(address as *mut T)
    }

    /// The view as a kernel takes it, which is valid there for as long as the elements are.
    pub fn kernel_view<T: Pod, const N: usize>(&self) -> Result<gpu::View<T, N>> {
        let (address, layout) = (self.kernel_address::<T>()?, &self.layout);
        let (Ok(shape), Ok(strides)) = (layout.shape().try_into(), layout.strides().try_into()) else {
            return Err(Error::Rank { what: "the view", expected: N, found: layout.shape().len() });
        };
        // SAFETY: the elements are aligned and mapped. Reading through the result is unsafe, and whoever
        // launches a kernel that does so promises that they are still borrowed.
        Ok(unsafe { gpu::View::from_raw(address, shape, strides, self.place.memory.is_host()) })
    }

    /// Refuses a `layout` of a compressed table that has only parts of its rows.
    pub fn check_whole_rows(&self, layout: &Layout) -> Result<()> {
        let Some(width) = self.place.compressed.map(|width| width.get() as usize) else { return Ok(()) };
        // Rows never touch, so only a whole one has so many adjacent numbers.
        let has_row =
            width == 1 || layout.axes().any(|(extent, stride)| (extent, stride.abs()) == (width, 2));
        if layout.is_empty() || has_row && layout.elem() == 2 {
            return Ok(());
        }
        Err(Error::PartialRows { width, shape: layout.shape().to_vec(), strides: layout.strides().to_vec() })
    }

    /// Some rows of a compressed table as a kernel takes them, which is valid there for as long as they are.
    pub fn kernel_rows(&self) -> Result<gpu::CompressedRows> {
        let (Some(width), layout) = (self.place.compressed, &self.layout) else {
            return Err(Error::WrongMemory {
                what: "`CompressedRows`",
                needed: "compressed",
                found: self.place.memory,
            });
        };
        let &[rows, _] = layout.shape() else {
            return Err(Error::Rank { what: "the view", expected: 2, found: layout.shape().len() });
        };
        if rows > 0 {
            let row = layout.index(0, 0)?;
            self.check_whole_rows(&row).and(Error::limit(
                "the width of the view",
                row.len(),
                width.get() as usize,
                width.get() as usize,
            ))?;
            row.contiguous()?;
        }
        let (address, shape) = (self.place.side(layout.offset()).for_kernel(), [rows, width.get() as usize]);
        // SAFETY: they are whole rows of the table. Whoever launches a kernel that reads them still borrows them.
        Ok(unsafe { gpu::CompressedRows::from_raw(address, shape, layout.strides()[0]) })
    }

    /// The elements, if they are contiguous and aligned in host memory. `T` has the layout's size.
    pub fn host_slice<T>(&self) -> Result<*mut [T]> {
        self.place.check_on_host("a slice")?;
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
