//! Arrays whose type is known only at run time, as DLPack describes them. The Python and C bindings stand on this.
//!
//! Nothing here borrows: the caller promises that the memory lives. Any two arrays may overlap.
//!
//! ```
//! use cuferry::dlpack::{Call, Tensor, ffi};
//! # let ferry = cuferry::Ferry::cpu();
//! let (mut bytes, mut floats, mut shape) = ([1u8, 2, 3], [0f32; 3], [3]);
//! let (device, shape) = (ffi::DLDevice::CPU, shape.as_mut_ptr());
//! let described = |data, dtype| ffi::DLTensor { data, device, dtype, ndim: 1, shape, ..Default::default() };
//! let src = described(bytes.as_mut_ptr().cast(), ffi::DLDataType::of::<u8>());
//! let dst = described(floats.as_mut_ptr().cast(), ffi::DLDataType::of::<f32>());
//! // SAFETY: both arrays outlive the call, which waits.
//! unsafe { ferry.copy_tensors(&[[&Tensor::new(&src)?, &Tensor::new(&dst)?]], &Call::default(), || ()) }?;
//! assert_eq!(floats, [1.0, 2.0, 3.0]);
//! # Ok::<(), cuferry::Error>(())
//! ```

mod call;
mod operands;
mod tensor;
mod types;

pub use call::{Call, Registered};
pub use dlpark::ffi;
pub use tensor::{Span, Tensor};
pub use types::{data_type_name, data_type_named};
