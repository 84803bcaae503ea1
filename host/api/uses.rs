//! The memory that a batch's pieces use, and that a caller grants.

use crate::backend::device::ContextId;
use crate::base::terms::Memory;
use crate::layout::overlap::Runs;
use crate::memory::untyped::{Loan, UntypedView};
use cuferry_gpu::picks::Address;
use smallvec::SmallVec;
use std::num::NonZeroU32;
use std::ops::Range;

/// What some memory is: its kind, its shift to the device's addresses, the context that those hold for, its
/// file, and the width of its compressed rows.
pub type Nature = (Memory, usize, Option<ContextId>, Option<Address>, Option<NonZeroU32>);

/// Some bytes that are read, or written.
#[derive(Clone)]
pub struct Use {
    /// The addresses from its lowest byte to its highest.
    pub reach: Range<usize>,
    /// The extents and strides of its elements, from the lowest one on. There are none if it has no gaps.
    pub axes: SmallVec<[(usize, isize); 2]>,
    pub nature: Nature,
    pub writes: bool,
    pub loan: Loan,
}

impl Use {
    pub fn new(UntypedView { place, layout, loan }: &UntypedView, writes: bool) -> Self {
        let reach = layout.reach();
        Self {
            reach: place.address + reach.start..place.address + reach.end,
            axes: if layout.is_contiguous() { SmallVec::new() } else { layout.rising_axes().collect() },
            nature: (place.memory, place.shift, place.context, place.file, place.compressed),
            writes,
            loan: *loan,
        }
    }

    pub fn runs(&self) -> Runs<impl Iterator<Item = (usize, isize)> + Clone> {
        let spans: usize = self.axes.iter().map(|&(extent, stride)| (extent - 1) * stride as usize).sum();
        Runs { base: self.reach.start, run: self.reach.len() - spans, axes: self.axes.iter().copied() }
    }

    /// Whether permission for this allows `other`: it has no gaps and contains that, or is the same bytes.
    #[inline]
    pub fn covers(&self, other: &Self) -> bool {
        let is_inside = self.reach.start <= other.reach.start && other.reach.end <= self.reach.end;
        is_inside
            && (self.writes || !other.writes)
            && self.nature == other.nature
            && (self.axes.is_empty() || self.reach == other.reach && self.axes == other.axes)
    }
}
