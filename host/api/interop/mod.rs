//! Working on other libraries' contexts, streams and arrays.

#[cfg(feature = "cudarc")]
mod cudarc;
#[cfg(feature = "cust")]
pub mod cust;
#[cfg(feature = "ndarray")]
mod ndarray;
mod raw;
