//! Stacks of arrays.

use crate::errors::OrRaise;
use crate::view::View;
use cuferry::dlpack::Tensor;
use numpy::npyffi::NPY_ARRAY_WRITEABLE;
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use std::sync::Arc;

/// The stack of NumPy arrays that are all alike, or `None` for any others. Only the first is exported: a batch may
/// have hundreds of images, and exporting each would take a seventh as long as copying it.
fn of_numpy(arrays: &[Bound<'_, PyAny>]) -> Option<View> {
    let first = arrays.first()?.cast_exact::<PyUntypedArray>().ok()?;
    let (dtype, mut is_read_only) = (first.dtype(), false);
    let address = |array: &Bound<'_, PyAny>| {
        let array = array.cast_exact::<PyUntypedArray>().ok()?;
        // SAFETY: it is a live array, and no other thread runs Python code meanwhile.
        let fields = unsafe { &(*array.as_array_ptr()).fields };
        is_read_only |= fields.flags & NPY_ARRAY_WRITEABLE == 0;
        let is_alike = (array.shape(), array.strides()) == (first.shape(), first.strides());
        (is_alike && array.dtype().is_equiv_to(&dtype)).then_some(fields.data as usize)
    };
    let addresses = arrays.iter().map(address).collect::<Option<Vec<_>>>()?;
    let tensor = View::single(first).ok()?.tensor.stack_at(&addresses).ok()?;
    let holds = [Arc::new(Vec::from_iter(arrays.iter().map(|array| array.clone().unbind()))) as _].into();
    Some(View { holds, is_read_only, ..View::bare(tensor) })
}

/// The stack of a list or tuple of arrays or views.
pub fn stack(arrays: &Bound<'_, PyAny>) -> PyResult<View> {
    let arrays = arrays.try_iter()?.collect::<PyResult<Vec<_>>>()?;
    if let Some(stack) = of_numpy(&arrays) {
        return Ok(stack);
    }
    let views = arrays.iter().map(View::single).collect::<PyResult<Vec<_>>>()?;
    let mut stack = View::bare(Tensor::stack(views.iter().map(|view| &view.tensor)).or_raise()?);
    views.iter().for_each(|view| stack.join(view));
    // One hold for all, so that a copy does not take as many.
    let holds = [Arc::new(std::mem::take(&mut stack.holds)) as _].into();
    Ok(View { holds, is_read_only: views.iter().any(|view| view.is_read_only), ..stack })
}
