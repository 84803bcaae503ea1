//! Memory that the package allocates or pins.

use crate::errors::OrRaise;
use crate::import::helpers;
use crate::process::ferry;
use crate::view::View;
use cuferry::dlpack::{Registered, data_type_name, data_type_named};
use cuferry::{Buffer, Ferry, Layout, Memory};
use dlpark::ffi::{DLDataType, DLDevice, DLDeviceType, DLManagedTensor, DLManagedTensorVersioned};
use dlpark::metadata::Dynamic;
use dlpark::python::{DlpackExporter, ExportRequest, export_dlpack};
use dlpark::{DlpackFlags, Managed, ManagedTensorBase};
use parking_lot::Mutex;
use pyo3::exceptions::{PyBufferError, PyMemoryError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use std::sync::Arc;

/// Each array starts at a multiple of this.
const ALIGNMENT: usize = 256;
/// The library's own pinned memory reads as zeros in a forked child from this size on. Registered memory does not.
const WIPED_BY_FORK: usize = 1 << 20;

/// One allocation, which several arrays may share.
struct Allocation {
    /// `None` only during `drop`.
    buffer: Option<Buffer<u8>>,
    ferry: &'static Ferry,
    gpu: u32,
}

impl Drop for Allocation {
    /// Other libraries let go of an array as soon as their kernels are queued, so it must outlast those.
    fn drop(&mut self) {
        let Some(buffer) = self.buffer.take().filter(|_| self.ferry.info().is_gpu) else { return };
        let ask = |py: Python<'_>| {
            helpers(py)?.call_method1("current_streams", (self.gpu,))?.extract::<Vec<usize>>()
        };
        // An exception that is on its way must not stop the question, nor be lost.
        let streams = Python::try_attach(|py| {
            let (pending, streams) = (PyErr::take(py), ask(py));
            pending.into_iter().for_each(|error| error.restore(py));
            streams
        });
        match streams {
            // SAFETY: they are this thread's current streams.
            Some(Ok(streams)) => unsafe { self.ferry.drop_after(&streams, buffer) },
            // The interpreter is exiting, and the driver will free it.
            _ => std::mem::forget(buffer),
        }
    }
}

/// A row-major array that cuferry has allocated. Other libraries take it with their `from_dlpack`.
#[pyclass(frozen, weakref, module = "cuferry")]
pub struct Array {
    allocation: Arc<Allocation>,
    address: usize,
    shape: Vec<usize>,
    dtype: DLDataType,
    device: DLDevice,
}

impl Array {
    fn export<M: ManagedTensorBase>(&self) -> PyResult<Managed<M>> {
        let metadata = Dynamic::compact(&self.shape[..]).initialize_as::<M>(self.allocation.clone());
        let mut tensor = metadata.map_err(|error| PyBufferError::new_err(error.to_string()))?;
        tensor.set_data(self.address as _).set_device(self.device).set_dtype(self.dtype);
        // SAFETY: the description is of the array's own memory, which the allocation keeps alive.
        Ok(unsafe { tensor.finish() })
    }
}

impl DlpackExporter for Array {
    fn device(&self) -> DLDevice {
        self.device
    }

    fn flags(&self) -> DlpackFlags {
        DlpackFlags::empty()
    }

    /// Copies into it may be on another stream than the consumer's.
    fn prepare_export(&self, py: Python<'_>, request: &ExportRequest<'_>) -> PyResult<()> {
        let wants_order = request.stream().is_none_or(|stream| stream.extract::<i64>().ok() != Some(-1));
        if wants_order && self.device.device_type == DLDeviceType::CUDA {
            py.detach(|| self.allocation.ferry.wait_for_copies()).or_raise()?;
        }
        Ok(())
    }

    fn export_legacy(&self, _: Python<'_>) -> PyResult<Managed<DLManagedTensor>> {
        self.export()
    }

    fn export_versioned(&self, _: Python<'_>) -> PyResult<Managed<DLManagedTensorVersioned>> {
        self.export()
    }
}

#[pymethods]
impl Array {
    /// The extent of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.shape)
    }

    /// The name of the elements' type, such as `"bfloat16"`.
    #[getter]
    fn dtype(&self) -> String {
        data_type_name(self.dtype)
    }

    /// The address of a host array's first element.
    #[getter]
    fn _address(&self) -> usize {
        self.address
    }

    fn __repr__(&self) -> String {
        let memory = self.allocation.buffer.as_ref().map_or(Memory::Pageable, Buffer::memory);
        format!("<cuferry.Array of {:?} {} in {memory} memory>", self.shape, self.dtype())
    }

    fn __dlpack_device__(&self) -> (u32, i32) {
        (self.device.device_type.0, self.device.device_id)
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<&Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Py<PyAny>> {
        export_dlpack(self, py, ExportRequest::parse(stream, max_version, dl_device, copy)?)
    }
}

/// Zeroed arrays of these shapes and dtypes in one allocation. `memory` is "device", "pinned" or "pageable".
#[pyfunction]
pub fn allocate(
    py: Python<'_>,
    arrays: Vec<(Vec<usize>, String)>,
    memory: &str,
    gpu: u32,
) -> PyResult<Vec<Array>> {
    let (mut bytes, mut placed) = (0usize, Vec::new());
    for (shape, name) in arrays {
        let dtype = data_type_named(&name)
            .ok_or_else(|| PyTypeError::new_err(format!("cannot allocate arrays of {name}")))?;
        let len = Layout::dense(&shape, usize::from(dtype.bits / 8)).or_raise()?.bytes();
        placed.push((bytes, shape, dtype));
        let end = bytes.checked_add(len.next_multiple_of(ALIGNMENT)).filter(|&end| end < 1 << 62);
        bytes =
            end.ok_or_else(|| PyMemoryError::new_err(format!("cannot allocate {len} bytes after {bytes}")))?;
    }
    let memory = match memory {
        "device" => Memory::Device,
        "pinned" if Ferry::has_driver() => {
            if bytes < WIPED_BY_FORK {
                Memory::Pinned
            } else {
                Memory::Registered
            }
        }
        _ => Memory::Pageable,
    };
    let (ferry, slack) = (
        ferry(py, (memory != Memory::Pageable).then_some(gpu))?,
        if matches!(memory, Memory::Device | Memory::Pinned) { 0 } else { ALIGNMENT },
    );
    let mut buffer = py.detach(|| ferry.buffer::<u8>(memory, &[bytes + slack])).or_raise()?;
    let first = (buffer.view_mut().as_ptr() as usize).next_multiple_of(ALIGNMENT);
    let allocation = Arc::new(Allocation { buffer: Some(buffer), ferry, gpu });
    let device = if memory == Memory::Device { DLDevice::cuda(gpu as i32) } else { DLDevice::CPU };
    let array = |(offset, shape, dtype)| Array {
        allocation: allocation.clone(),
        address: first + offset,
        shape,
        dtype,
        device,
    };
    Ok(placed.into_iter().map(array).collect())
}

/// Keeps an array's memory pinned, but does not keep the array.
#[pyclass(frozen)]
pub struct Registration(Mutex<Option<Registered>>, &'static Ferry);

#[pymethods]
impl Registration {
    /// Waits for the copies in flight, and unpins the memory.
    fn close(&self, py: Python<'_>) {
        let registered = self.0.lock().take();
        py.detach(|| {
            // Where this cannot wait, the driver does, when it unpins.
            let _ = self.1.wait_for_copies();
            drop(registered);
        });
    }
}

/// Pins a host array. The caller closes the result before the array's memory is freed.
#[pyfunction]
pub fn register(py: Python<'_>, array: &View, gpu: u32) -> PyResult<Registration> {
    let ferry = ferry(py, Some(gpu))?;
    // SAFETY: `cuferry.register` closes it when the array goes.
    let registered = py.detach(|| unsafe { ferry.register_tensor(&array.tensor) }).or_raise()?;
    Ok(Registration(Mutex::new(Some(registered)), ferry))
}
