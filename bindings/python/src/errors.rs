//! The library's errors, as the exceptions that a NumPy user expects.

use cuferry::Error;
use pyo3::exceptions::{PyIndexError, PyMemoryError, PyOSError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

fn exception(error: Error) -> PyErr {
    use Error::*;
    let message = error.to_string();
    match error.root() {
        IndexRange { .. } | IndexRepeated { .. } | RowsOverlap { .. } | ListLengths { .. } => {
            PyIndexError::new_err(message)
        }
        NoSuchAxis { .. } | Range { .. } | Rank { .. } => PyIndexError::new_err(message),
        DataType { .. } | NoConversion { .. } => PyTypeError::new_err(message),
        OutOfMemory { .. } => PyMemoryError::new_err(message),
        File { .. } => PyOSError::new_err(message),
        Driver { .. } | NoDevice { .. } | Forked | Load { .. } | Panicked { .. } => {
            PyRuntimeError::new_err(message)
        }
        NeedsHost | Stream { .. } | Registration { .. } => PyRuntimeError::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

impl<T> OrRaise<T> for cuferry::Result<T> {
    #[inline]
    fn or_raise(self) -> PyResult<T> {
        self.map_err(exception)
    }
}
