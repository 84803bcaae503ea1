//! A conversion as the caller asked for it, with its scales and shifts.

use super::untyped::UntypedView;
use crate::base::error::{Error, Result};
use crate::base::terms::Resource;
use crate::layout::array::Layout;
use crate::layout::conversion::{Conversion, Scaling};
use crate::layout::picks::List;
use crate::layout::transfer::Transfer;
use cuferry_gpu::convert::Dtype;
use std::sync::Arc;

/// The most pairs of a scale and a shift, which keeps offsets in their table within 32 bits.
const MOST_SCALES: usize = (1 << 28) - 1;

/// A row-major array of scales or of shifts.
#[derive(Clone)]
pub struct Values {
    values: Arc<[f32]>,
    shape: Vec<usize>,
}

impl Values {
    pub fn one(value: f32) -> Self {
        Self { values: [value].into(), shape: Vec::new() }
    }

    /// # Safety
    /// The view's elements are `f32`s that nobody writes meanwhile.
    pub unsafe fn read(view: &UntypedView) -> Result<Self> {
        view.place.check_on_host("a scale or shift")?;
        Error::limit("the number of scales or shifts", view.layout.len(), 0, MOST_SCALES)?;
        // SAFETY: each offset is that of an element, which the caller keeps unchanged in host memory.
        let read = |offset: usize| unsafe { ((view.place.address + offset) as *const f32).read_unaligned() };
        Ok(Self { values: view.layout.offsets().map(read).collect(), shape: view.layout.shape().to_vec() })
    }

    /// Where each element of an array of this shape finds its value.
    fn broadcast(&self, shape: &[usize]) -> Result<Layout> {
        Layout::dense(&self.shape, 1)?.broadcast(shape)
    }
}

#[derive(Clone)]
pub struct Converting {
    /// The types, or why the caller's cannot be.
    pub types: Result<[Dtype; 2]>,
    /// The scale and the shift, where they were given.
    pub factors: [Option<Result<Values>>; 2],
}

impl Converting {
    /// Checks the conversion, and adds it to a transfer whose axes are still those of its layouts.
    pub fn apply(
        &self,
        transfer: &mut Option<Transfer>,
        [_, dst]: [&Layout; 2],
        holds: &mut Vec<Resource>,
    ) -> Result<()> {
        let types @ [from, to] = self.types.clone()?;
        let is_scaled = self.factors.iter().any(Option::is_some);
        if from == to && !is_scaled {
            return Ok(());
        }
        let conversion = Conversion::new(types, Scaling::None)?;
        // Adding a negative zero changes nothing, not even the sign of a zero.
        let [scale, shift] = [(0, 1.0), (1, -0.0)]
            .map(|(which, neutral)| self.factors[which].clone().unwrap_or_else(|| Ok(Values::one(neutral))));
        let [scale, shift] = [scale?, shift?];
        let spread = [scale.broadcast(dst.shape())?, shift.broadcast(dst.shape())?];
        let Some(transfer) = transfer else { return Ok(()) };
        let scaling = match (&*scale.values, &*shift.values) {
            _ if !is_scaled => Scaling::None,
            (&[scale], &[shift]) => Scaling::Same([scale, shift]),
            (scales, shifts) => {
                // The table has only the axes along which either varies.
                let varies = |axis: usize| spread.iter().any(|layout| layout.strides()[axis] != 0);
                let mut constant = (0..dst.shape().len()).filter(|&axis| !varies(axis));
                let [a, b] = constant.try_fold(spread, |[a, b], axis| {
                    Result::<_>::Ok([a.slice(axis, ..1)?, b.slice(axis, ..1)?])
                })?;
                Error::limit("the number of pairs of a scale and a shift", a.len(), 0, MOST_SCALES)?;
                let pair = |(a, b): (usize, usize)| bytemuck::cast::<_, u64>([scales[a], shifts[b]]);
                let table = Arc::new(Vec::from_iter(a.offsets().zip(b.offsets()).map(pair)));
                let strides = Layout::dense(a.shape(), size_of::<u64>())?.broadcast(dst.shape())?;
                for (axis, &stride) in transfer.axes.iter_mut().zip(strides.strides()) {
                    axis.scale_stride = if axis.extent > 1 { stride as i32 } else { 0 };
                }
                holds.push(table.clone());
                Scaling::Each(List::of_table(&table), 0)
            }
        };
        transfer.conversion = Some(Box::new(Conversion { scaling, ..conversion }));
        Ok(())
    }
}
