//! DLPack's element types: their names, their sizes, and those that copies can convert.

use crate::base::error::{Error, Result};
use cuferry_gpu::convert::Dtype;
use cuferry_gpu::picks::IndexType;
use dlpark::ffi::{DLDataType, DLDataTypeCode as Code};

/// Each type that has a name in NumPy or PyTorch, with what it is to a conversion.
const KNOWN: [(&str, Code, u8, Option<Dtype>); 20] = [
    ("float64", Code::FLOAT, 64, Some(Dtype::F64)),
    ("float32", Code::FLOAT, 32, Some(Dtype::F32)),
    ("float16", Code::FLOAT, 16, Some(Dtype::F16)),
    ("bfloat16", Code::BFLOAT, 16, Some(Dtype::Bf16)),
    ("float8_e4m3fn", Code::FLOAT8_E4M3FN, 8, Some(Dtype::E4M3)),
    ("float8_e5m2", Code::FLOAT8_E5M2, 8, Some(Dtype::E5M2)),
    ("uint8", Code::UINT, 8, Some(Dtype::U8)),
    ("int8", Code::INT, 8, Some(Dtype::I8)),
    ("uint16", Code::UINT, 16, Some(Dtype::U16)),
    ("int16", Code::INT, 16, Some(Dtype::I16)),
    ("uint32", Code::UINT, 32, None),
    ("int32", Code::INT, 32, None),
    ("uint64", Code::UINT, 64, None),
    ("int64", Code::INT, 64, None),
    ("bool", Code::BOOL, 8, None),
    ("complex64", Code::COMPLEX, 64, None),
    ("complex128", Code::COMPLEX, 128, None),
    ("float8_e8m0fnu", Code::FLOAT8_E8M0FNU, 8, None),
    ("float8_e4m3fnuz", Code::FLOAT8_E4M3FNUZ, 8, None),
    ("float8_e5m2fnuz", Code::FLOAT8_E5M2FNUZ, 8, None),
];

pub fn are_same(a: DLDataType, b: DLDataType) -> bool {
    (a.code, a.bits, a.lanes) == (b.code, b.bits, b.lanes)
}

fn find(dtype: DLDataType) -> Option<(&'static str, Option<Dtype>)> {
    let is_it = |&&(_, code, bits, _): &&_| are_same(dtype, DLDataType { code, bits, lanes: 1 });
    KNOWN.iter().find(is_it).map(|&(name, .., number)| (name, number))
}

/// The type that has this name in NumPy or PyTorch, such as `float32` or `bfloat16`.
pub fn data_type_named(name: &str) -> Option<DLDataType> {
    KNOWN.iter().find(|known| known.0 == name).map(|&(_, code, bits, _)| DLDataType { code, bits, lanes: 1 })
}

/// A type's name in NumPy or PyTorch, or else its numbers.
pub fn data_type_name(dtype @ DLDataType { code, bits, lanes }: DLDataType) -> String {
    find(dtype).map_or_else(|| format!("code {} of {lanes} x {bits} bits", code.0), |known| known.0.into())
}

pub fn size(dtype: DLDataType) -> Result<usize> {
    match usize::from(dtype.bits) * usize::from(dtype.lanes) {
        bits @ 1.. if bits % 8 == 0 => Ok(bits / 8),
        _ => Err(Error::DataType {
            cause: format!("an element of {} is not whole bytes", data_type_name(dtype)),
        }),
    }
}

/// The types of a conversion.
pub fn numbers(types: [DLDataType; 2]) -> Result<[Dtype; 2]> {
    let [from, to] = types.map(|dtype| find(dtype).and_then(|known| known.1));
    from.zip(to).filter(|(_, to)| to.is_real()).map(Into::into).ok_or_else(|| {
        let [from, to] = types.map(data_type_name);
        let rule = "floats, and integers of 8 or 16 bits, can be converted or scaled to floats";
        Error::DataType { cause: format!("there is no conversion from {from} to {to}: only {rule}") }
    })
}

pub fn index_type(dtype: DLDataType) -> Result<IndexType> {
    match find(dtype).map(|known| known.0) {
        Some("uint32") => Ok(IndexType::U32),
        Some("int32") => Ok(IndexType::I32),
        Some("int64") => Ok(IndexType::I64),
        _ => Err(Error::DataType {
            cause: format!("indices are int32, uint32 or int64, not {}", data_type_name(dtype)),
        }),
    }
}
