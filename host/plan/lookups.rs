//! A transfer's axes and lists, as kernels take them.

use crate::layout::picks::{Pick, Role};
use crate::layout::transfer::{Axis, Transfer};
use cuferry_gpu::index::{Dimension, Dimensions, Divisor, Pair};
use cuferry_gpu::picks::{Address, Lookup, Lookups, Picks};
use cuferry_gpu::rows::Rows;
use std::ops::Range;

/// Where kernels report the bad indices of each end's first and second list.
#[derive(Clone, Copy, Default)]
pub struct Reports([[Option<Address>; 2]; 2]);

impl Reports {
    pub fn set(&mut self, pick: &Pick, report: Option<Address>) {
        self.0[pick.owner][usize::from(pick.role == Role::Second)] = report;
    }

    /// A list that the device can read.
    pub fn picks(&self, pick @ &Pick { list, first, rows, skips, .. }: &Pick) -> Picks {
        let start = list.device.expect("a kernel's list is in device or pinned memory").get();
        Picks {
            list: start.wrapping_add_signed(first as isize * list.step),
            step: list.step,
            rows,
            report: self.0[pick.owner][usize::from(pick.role == Role::Second)].filter(|_| !list.checked),
            first: first as u32,
            kind: list.kind,
            skips,
        }
    }
}

pub fn dimension(axis: &Axis) -> Dimension {
    Dimension::new(axis.extent as u32, axis.stride[0], axis.stride[1])
}

/// The lists along some of a transfer's axes, for a kernel that numbers the points of just those.
pub fn lookups<const N: usize>(transfer: &Transfer, axes: Range<usize>, reports: &Reports) -> Lookups<N> {
    let lookup = |pick: &Pick| {
        let axis = Some(transfer.axis_of(pick)).filter(|axis| axes.contains(axis))?;
        let inner: usize = transfer.axes[axis + 1..axes.end].iter().map(|axis| axis.extent).product();
        Some(Lookup {
            picks: reports.picks(pick),
            axis: dimension(&Axis { stride: pick.strides(), ..transfer.axes[axis] }),
            inner: Divisor::new(inner as u32),
            stack: pick.stack.map(|(starts, _)| starts.device.expect("a kernel can read a stack's list")),
        })
    };
    Lookups::collect(transfer.picks.iter().filter_map(lookup)).expect("the kernel has room for every list")
}

/// The first `count` of a transfer's axes, as the rows of a kernel.
pub fn rows(transfer: &Transfer, count: usize, reports: &Reports) -> Rows {
    let [src, dst] = transfer.sides.each_ref().map(|side| side.for_kernel());
    let axes = Dimensions::collect(transfer.axes[..count].iter().rev().map(dimension));
    Rows {
        base: Pair { src, dst },
        lookups: lookups(transfer, 0..count, reports),
        axes: axes.expect("there is room for every axis"),
    }
}
