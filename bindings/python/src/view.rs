//! Lazy views: an array, a stack of arrays, or some positions of either.

use crate::errors::OrRaise;
use crate::import::{Library, helpers, import};
use crate::indexing::{Resolved, resolve};
use crate::process::Hold;
use crate::stacks::stack;
use cuferry::dlpack::{Tensor, data_type_name};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use smallvec::SmallVec;

/// Some elements of one or many arrays. `cuferry.view` makes one, and indexing it makes another; nothing moves.
///
/// It keeps its arrays alive. Index arrays are read by each copy that uses it.
#[pyclass(frozen, subclass, module = "cuferry")]
#[derive(Clone)]
pub struct View {
    pub tensor: Tensor,
    /// What keeps its memory and its index lists' alive.
    pub holds: SmallVec<[Hold; 1]>,
    /// The libraries of those of its arrays and lists that are on a GPU.
    pub libraries: SmallVec<[&'static Library; 1]>,
    pub is_read_only: bool,
}

impl View {
    /// A whole array, whose memory `hold` keeps alive.
    #[inline]
    pub fn of(tensor: Tensor, hold: Hold, library: &'static Library, is_read_only: bool) -> Self {
        let libraries = tensor.device().map(|_| library).into_iter().collect();
        Self { tensor, holds: [hold].into(), libraries, is_read_only }
    }

    /// A read-only view that holds nothing, as one of a file need not.
    pub fn bare(tensor: Tensor) -> Self {
        Self { tensor, holds: SmallVec::new(), libraries: SmallVec::new(), is_read_only: true }
    }

    pub fn single(array: &Bound<'_, PyAny>) -> PyResult<Self> {
        if let Ok(view) = array.cast::<Self>() { Ok(view.get().clone()) } else { import(array) }
    }

    /// Also keeps what `other` keeps, and its order with that one's streams.
    pub fn join(&mut self, other: &Self) {
        self.holds.extend(other.holds.iter().cloned());
        for &library in &other.libraries {
            if !self.libraries.iter().any(|&known| std::ptr::eq(known, library)) {
                self.libraries.push(library);
            }
        }
    }
}

#[pymethods]
impl View {
    /// A view of an array, or of the stack of a list or tuple of arrays.
    #[new]
    pub fn new(array: &Bound<'_, PyAny>) -> PyResult<Self> {
        if array.is_instance_of::<PyList>() || array.is_instance_of::<PyTuple>() {
            stack(array)
        } else {
            Self::single(array)
        }
    }

    /// The shape of what a copy moves.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.tensor.shape())
    }

    /// The name of the elements' type, such as `"bfloat16"`.
    #[getter]
    fn dtype(&self) -> String {
        data_type_name(self.tensor.dtype())
    }

    fn __repr__(&self) -> String {
        let home = self.tensor.device().map_or("the host".into(), |gpu| format!("GPU {gpu}"));
        format!("<cuferry.View of {:?} {} on {home}>", self.tensor.shape(), self.dtype())
    }

    fn __getitem__(&self, index: &Bound<'_, PyAny>) -> PyResult<Self> {
        let Resolved { spans, order, axis, lists } = resolve(&self.tensor.shape(), index)?;
        let mut view = Self { tensor: self.tensor.select(&spans, &order).or_raise()?, ..self.clone() };
        if !lists.is_empty() {
            view.tensor =
                view.tensor.pick(axis, &Vec::from_iter(lists.iter().map(|list| &list.tensor))).or_raise()?;
            lists.iter().for_each(|list| view.join(list));
        }
        Ok(view)
    }
}

/// A scale or shift, which may be a number or a list of them.
pub fn factors(values: &Bound<'_, PyAny>) -> PyResult<View> {
    View::single(&helpers(values.py())?.call_method1("as_factors", (values,))?)
}
