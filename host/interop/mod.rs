//! Working on other libraries' contexts, streams and arrays.

#[cfg(feature = "cudarc")]
mod cudarc;
#[cfg(feature = "cuda")]
mod cust;
#[cfg(feature = "ndarray")]
mod ndarray;
#[cfg(feature = "cuda")]
mod raw;
