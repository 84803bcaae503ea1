//! Takes other libraries' arrays by DLPack, and finds their current streams.
//!
//! A PyTorch tensor, through DLPack's C interface, takes a fraction of a microsecond. `cuferry._libraries` handles the rest.

use crate::errors::OrRaise;
use crate::view::View;
use cuferry::dlpack::{Tensor, data_type_named};
use dlpark::DlpackFlags;
use dlpark::ffi::{DLDataTypeCode, DLDeviceType, DLPACK_MAJOR_VERSION, DLPackExchangeAPI, DLTensor};
use dlpark::python::{ImportedDlpack, from_dlpack};
use parking_lot::Mutex;
use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyCapsule, PyDict, PyType};
use pyo3::{Borrowed, intern};
use std::sync::Arc;

type Describe = unsafe extern "C" fn(*mut std::ffi::c_void, *mut DLTensor) -> std::ffi::c_int;

/// What is known of one type of array. It lives as long as the process, and so does the type.
pub struct Library {
    /// The address of its `DLPackExchangeAPI`, or 0.
    exchange: usize,
    /// Its name in `cuferry._libraries`.
    name: String,
}

static KNOWN: Mutex<Vec<(Py<PyType>, &Library)>> = Mutex::new(Vec::new());

pub fn helpers(py: Python<'_>) -> PyResult<Bound<'_, PyModule>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    Ok(MODULE.get_or_try_init(py, || py.import("cuferry._libraries").map(Bound::unbind))?.bind(py).clone())
}

fn raised(py: Python<'_>) -> PyErr {
    PyErr::take(py)
        .unwrap_or_else(|| PyRuntimeError::new_err("the array's library has failed, and gives no reason"))
}

impl Library {
    fn known(class: &Bound<'_, PyType>) -> Option<&'static Self> {
        KNOWN.lock().iter().find(|known| known.0.is(class)).map(|known| known.1)
    }

    fn of(array: &Bound<'_, PyAny>) -> PyResult<&'static Self> {
        let (py, class) = (array.py(), array.get_type());
        if let Some(library) = Self::known(&class) {
            return Ok(library);
        }
        let name: String = helpers(py)?.call_method1("library_of", (&class,))?.extract()?;
        let capsule =
            class.getattr_opt("__dlpack_c_exchange_api__")?.and_then(|it| it.cast_into::<PyCapsule>().ok());
        let table = capsule.and_then(|capsule| capsule.pointer_checked(Some(c"dlpack_exchange_api")).ok());
        // SAFETY: a capsule of that name holds a table that starts with its version, and lives as long as the process.
        let is_known = |table: &usize| unsafe { (*table as *const u32).read() } == DLPACK_MAJOR_VERSION;
        let exchange = table
            .map(|table| table.as_ptr() as usize)
            .filter(is_known)
            .filter(|_| name == "torch")
            .unwrap_or(0);
        let library = Box::leak(Box::new(Self { exchange, name }));
        KNOWN.lock().push((class.unbind(), library));
        Ok(library)
    }

    pub fn is_torch(&self) -> bool {
        self.name == "torch"
    }

    fn exchange(&self) -> Option<&'static DLPackExchangeAPI> {
        // SAFETY: `of` has found a table of this version there, or has left it null.
        unsafe { (self.exchange as *const DLPackExchangeAPI).as_ref() }
    }

    /// The stream on which it now puts its work for a GPU.
    pub fn current_stream(&self, py: Python<'_>, gpu: u32) -> PyResult<usize> {
        let Some(ask) = self.exchange().and_then(|table| table.current_work_stream) else {
            return helpers(py)?.call_method1(intern!(py, "current_stream"), (&self.name, gpu))?.extract();
        };
        let mut stream = std::ptr::null_mut();
        // SAFETY: the call only writes `stream`.
        let status = unsafe { ask(DLDeviceType::CUDA, gpu as i32, &mut stream) };
        if status == 0 { Ok(stream as usize) } else { Err(raised(py)) }
    }
}

fn described(managed: &ImportedDlpack) -> &DLTensor {
    // SAFETY: the array's library keeps the description valid for as long as it is held.
    unsafe {
        match managed {
            ImportedDlpack::Legacy(managed) => managed.tensor(),
            ImportedDlpack::Versioned(managed) => managed.tensor(),
        }
    }
}

/// PyTorch exports such views as if they were plain.
fn refuse_lazy_signs(array: &Bound<'_, PyAny>, described: &DLTensor) -> PyResult<()> {
    let py = array.py();
    if described.dtype.code == DLDataTypeCode::COMPLEX
        && array.call_method0(intern!(py, "is_conj"))?.is_truthy()?
    {
        return Err(PyValueError::new_err("the tensor is a conjugated view; call resolve_conj() first"));
    }
    if array.call_method0(intern!(py, "is_neg"))?.is_truthy()? {
        return Err(PyValueError::new_err("the tensor is a negated view; call resolve_neg() first"));
    }
    Ok(())
}

/// Describes a PyTorch tensor with no capsule. It holds the storage, since a tensor can be given another.
fn borrow_from_torch(
    array: &Bound<'_, PyAny>,
    library: &'static Library,
    describe: Describe,
) -> PyResult<View> {
    let (py, mut described) = (array.py(), DLTensor::default());
    // SAFETY: the function is for arrays of this type, and only writes `described`.
    if unsafe { describe(array.as_ptr().cast(), &mut described) } != 0 {
        let cause = raised(py).to_string();
        let cause = cause.lines().next().unwrap_or("");
        return Err(PyTypeError::new_err(format!("the array cannot be exported: {cause}")));
    }
    // SAFETY: the shape and the strides are the tensor's own, and no Python code has run since.
    let tensor = unsafe { Tensor::new(&described) }.or_raise()?;
    let hold = Arc::new(array.call_method0(intern!(py, "untyped_storage"))?.unbind());
    refuse_lazy_signs(array, &described)?;
    Ok(View::of(tensor, hold, library, false))
}

/// An array's capsule, and the name of its dtype if the capsule has another.
fn export<'py>(array: &Bound<'py, PyAny>, library: &str) -> PyResult<(Bound<'py, PyAny>, Option<String>)> {
    static VERSIONED: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let py = array.py();
    let keywords =
        VERSIONED.get_or_try_init(py, || [("max_version", (1, 3))].into_py_dict(py).map(Bound::unbind))?;
    // Most of NumPy's need no help, and a batch may have hundreds.
    if library == "numpy"
        && let Ok(capsule) = array.call_method(intern!(py, "__dlpack__"), (), Some(keywords.bind(py)))
    {
        return Ok((capsule, None));
    }
    helpers(py)?.call_method1(intern!(py, "export"), (array, library))?.extract()
}

/// A view of a PyTorch tensor of a type that has been seen before. Anything else gives `None`.
pub fn import_quickly(array: &Bound<'_, PyAny>) -> Option<View> {
    let library = Library::known(&array.get_type())?;
    borrow_from_torch(array, library, library.exchange()?.dltensor_from_py_object_no_sync?).ok()
}

pub fn import(array: &Bound<'_, PyAny>) -> PyResult<View> {
    let library = Library::of(array)?;
    if let Some(describe) = library.exchange().and_then(|table| table.dltensor_from_py_object_no_sync) {
        return borrow_from_torch(array, library, describe);
    }
    let name = &library.name;
    let (capsule, dtype) = export(array, name)?;
    let managed = from_dlpack(Borrowed::from(&capsule), None, None)?;
    if library.is_torch() {
        refuse_lazy_signs(array, described(&managed))?;
    }
    // SAFETY: the array's library provides the shape and the strides.
    let mut tensor = unsafe { Tensor::new(described(&managed)) }.or_raise()?;
    if let Some(dtype) = dtype {
        let known = data_type_named(&dtype)
            .ok_or_else(|| PyTypeError::new_err(format!("cannot copy arrays of {dtype}")))?;
        tensor = tensor.viewed_as(known).or_raise()?;
    }
    let is_read_only =
        name == "jax" || managed.flags().intersects(DlpackFlags::READ_ONLY | DlpackFlags::IS_COPIED);
    Ok(View::of(tensor, Arc::new(managed), library, is_read_only))
}
