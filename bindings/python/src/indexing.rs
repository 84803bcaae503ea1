//! NumPy's rules for an index, worked out on a shape alone. `cuferry._indexing` vets its arrays.

use crate::import::import_quickly;
use crate::view::View;
use cuferry::dlpack::Span;
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyEllipsis, PyInt, PySlice, PyTuple};

/// What an index does to a view.
pub struct Resolved {
    /// The positions that it keeps along each axis.
    pub spans: Vec<Span>,
    /// The axes that remain, in their new order. `None` is a new axis.
    pub order: Vec<Option<usize>>,
    /// The place in `order` of the first list's axis. A second one's follows it.
    pub axis: usize,
    pub lists: Vec<View>,
}

#[expect(clippy::large_enum_variant, reason = "each is taken apart at once")]
enum Item<'py> {
    Integer(Bound<'py, PyAny>),
    /// Positions, in a type that copies take.
    List(View),
}

fn integer_or_list<'py>(item: &Bound<'py, PyAny>, extent: usize) -> PyResult<Item<'py>> {
    static VET: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    if item.is_exact_instance_of::<PyInt>() {
        return Ok(Item::Integer(item.clone()));
    }
    // The usual list needs no vetting, which would take longer than all the rest.
    if let Some(list) = import_quickly(item).filter(|list| list.tensor.is_index_list()) {
        return Ok(Item::List(list));
    }
    let item = VET.import(item.py(), "cuferry._indexing", "integer_or_array")?.call1((item, extent))?;
    if item.is_instance_of::<PyInt>() { Ok(Item::Integer(item)) } else { View::single(&item).map(Item::List) }
}

fn position(integer: &Bound<'_, PyAny>, axis: usize, extent: usize) -> PyResult<usize> {
    let from_start = |at: isize| if at < 0 { extent.checked_add_signed(at) } else { Some(at as usize) };
    integer.extract().ok().and_then(from_start).filter(|&at| at < extent).ok_or_else(|| {
        PyIndexError::new_err(format!("index {integer} is outside axis {axis}, whose extent is {extent}"))
    })
}

fn span(slice: &Bound<'_, PySlice>, extent: usize) -> PyResult<Span> {
    let kept = slice.indices(extent as isize)?;
    let step = if kept.slicelength > 1 { kept.step } else { 1 };
    Ok(Span { start: kept.start.max(0) as usize, len: kept.slicelength, step })
}

pub fn resolve(shape: &[usize], index: &Bound<'_, PyAny>) -> PyResult<Resolved> {
    let items = index.cast::<PyTuple>().map_or_else(|_| vec![index.clone()], |items| items.iter().collect());
    let ellipses = items.iter().filter(|item| item.is_instance_of::<PyEllipsis>()).count();
    let named = items.iter().filter(|item| !item.is_none()).count() - ellipses;
    if ellipses > 1 || named > shape.len() {
        return Err(PyIndexError::new_err(format!(
            "an index of {named} items and {ellipses} ellipses does not fit {} axes",
            shape.len()
        )));
    }
    let mut spans = Vec::from_iter(shape.iter().map(|&len| Span { start: 0, len, step: 1 }));
    let (mut order, mut picked, mut lists, mut axis) = (Vec::new(), Vec::new(), Vec::new(), 0);
    // For each integer and list: its place in the index, and the number of axes that remain before it.
    let mut advanced = Vec::new();
    for (place, item) in items.iter().enumerate() {
        if item.is_none() {
            order.push(None);
        } else if item.is_instance_of::<PyEllipsis>() {
            order.extend((axis..).take(shape.len() - named).map(Some));
            axis += shape.len() - named;
        } else if let Ok(slice) = item.cast::<PySlice>() {
            spans[axis] = span(slice, shape[axis])?;
            order.push(Some(axis));
            axis += 1;
        } else {
            match integer_or_list(item, shape[axis])? {
                Item::Integer(at) => {
                    spans[axis] = Span { start: position(&at, axis, shape[axis])?, len: 1, step: 1 }
                }
                Item::List(list) => {
                    picked.push(Some(axis));
                    lists.push(list);
                }
            }
            advanced.push((place, order.len()));
            axis += 1;
        }
    }
    order.extend((axis..shape.len()).map(Some));
    if lists.len() > 2 {
        return Err(PyIndexError::new_err(format!("an index has at most two arrays, not {}", lists.len())));
    }
    // The picked axis takes their place if they stand together, and otherwise comes first.
    let are_together = !lists.is_empty() && advanced.windows(2).all(|pair| pair[0].0 + 1 == pair[1].0);
    let axis = if are_together { advanced[0].1 } else { 0 };
    order.splice(axis..axis, picked);
    Ok(Resolved { spans, order, axis, lists })
}
