//! Compressed tables.

use crate::errors::OrRaise;
use crate::process::ferry;
use crate::view::View;
use cuferry::Ferry;
use cuferry::dlpack::Tensor;
use pyo3::prelude::*;
use std::sync::Arc;

/// A table of bfloat16 that lies compressed in pinned memory. `cuferry.compressed` makes one.
#[pyclass(frozen, extends = View, module = "cuferry")]
pub struct Compressed {
    table: Arc<cuferry::Compressed>,
    ferry: &'static Ferry,
}

#[pymethods]
impl Compressed {
    #[new]
    fn new(py: Python<'_>, shape: Vec<usize>, gpu: u32) -> PyResult<PyClassInitializer<Self>> {
        let gpu = Ferry::has_driver().then_some(gpu);
        let ferry = ferry(py, gpu)?;
        let table = Arc::new(py.detach(|| ferry.compressed(&shape)).or_raise()?);
        let bare = View::bare(Tensor::compressed(&table, gpu));
        let view = View { holds: [table.clone() as _].into(), is_read_only: false, ..bare };
        Ok(PyClassInitializer::from(view).add_subclass(Self { table, ferry }))
    }

    /// The bytes that reading all of it would take over the link, once the copies in flight have ended.
    fn link_bytes(&self, py: Python<'_>) -> PyResult<usize> {
        py.detach(|| self.ferry.wait_for_copies().and_then(|()| self.table.link_bytes())).or_raise()
    }
}
