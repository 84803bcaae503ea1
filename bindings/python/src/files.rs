//! The tensors of a safetensors file, as views.

use crate::errors::OrRaise;
use crate::process::ferry;
use crate::view::View;
use cuferry::SourceFile;
use cuferry::dlpack::{Tensor, data_type_named};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use safetensors::tensor::{Dtype, Metadata};
use std::path::PathBuf;

/// The format's own limit.
const LONGEST_HEADER: u64 = 100_000_000;

fn name_of(dtype: Dtype) -> Option<&'static str> {
    use Dtype::*;
    const NAMES: [(Dtype, &str); 17] = [
        (F64, "float64"),
        (F32, "float32"),
        (F16, "float16"),
        (BF16, "bfloat16"),
        (F8_E4M3, "float8_e4m3fn"),
        (F8_E5M2, "float8_e5m2"),
        (F8_E8M0, "float8_e8m0fnu"),
        (U8, "uint8"),
        (I8, "int8"),
        (U16, "uint16"),
        (I16, "int16"),
        (U32, "uint32"),
        (I32, "int32"),
        (U64, "uint64"),
        (I64, "int64"),
        (BOOL, "bool"),
        (C64, "complex64"),
    ];
    NAMES.into_iter().find_map(|(known, name)| (known == dtype).then_some(name))
}

/// Each tensor's name and view, in the file's order. Only the header is read.
#[pyfunction]
pub fn read_safetensors(py: Python<'_>, path: PathBuf) -> PyResult<Vec<(String, View)>> {
    let (host, file) = (ferry(py, None)?, SourceFile::open(&path).or_raise()?);
    let damaged = |cause: String| {
        PyValueError::new_err(format!("{}: not a whole safetensors file: {cause}", path.display()))
    };
    let (len, read) = (file.bytes().shape()[0], |start, len| {
        py.detach(|| host.to_vec::<u8>(file.view(start, &[len])?)).or_raise()
    });
    let Some(rest) = len.checked_sub(8) else { return Err(damaged(format!("it has only {len} bytes"))) };
    let header_len = u64::from_le_bytes(read(0, 8)?.try_into().expect("eight were read"));
    if header_len > LONGEST_HEADER.min(rest as u64) {
        return Err(damaged(format!("its header claims {header_len} bytes of {len}")));
    }
    let header: Metadata =
        serde_json::from_slice(&read(8, header_len as usize)?).map_err(|error| damaged(error.to_string()))?;
    let start = 8 + header_len as usize;
    if header.data_len() != len - start {
        return Err(damaged(format!(
            "its tensors take {} bytes, and it has {} for them",
            header.data_len(),
            len - start
        )));
    }
    let mut tensors = Vec::from_iter(header.tensors());
    tensors.sort_by(|a, b| (a.1.data_offsets, &a.0).cmp(&(b.1.data_offsets, &b.0)));
    let view = |(name, tensor): (String, &safetensors::tensor::TensorInfo)| {
        let unknown =
            || PyTypeError::new_err(format!("cannot load `{name}`, whose dtype is {}", tensor.dtype));
        let dtype = name_of(tensor.dtype).and_then(data_type_named).ok_or_else(unknown)?;
        Ok((
            name,
            View::bare(
                Tensor::in_file(&file, start + tensor.data_offsets.0, &tensor.shape, dtype).or_raise()?,
            ),
        ))
    };
    tensors.into_iter().map(view).collect()
}
