//! The library's one error type.

use super::terms::{MAX_RANK, Memory, Refusal, Route};
use cuferry_gpu::convert::Dtype;

/// A result whose error is cuferry's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something was refused or failed. A refused copy has written nothing.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains it and its fields")]
pub enum Error {
    #[error("the source has shape {src:?} but the destination has shape {dst:?}")]
    ShapeMismatch { src: Vec<usize>, dst: Vec<usize> },
    #[error("the view reaches bytes {start}..{end} of an allocation of {bytes} bytes")]
    OutOfBounds { start: i128, end: i128, bytes: usize },
    #[error("shape {shape:?} with {elem}-byte elements holds more than {} bytes", isize::MAX)]
    Overflow { shape: Vec<usize>, elem: usize },
    #[error("an element must have at least 1 byte, not 0")]
    EmptyElement,
    #[error("{rank} axes are more than the limit of {MAX_RANK}")]
    TooManyAxes { rank: usize },
    #[error("{what} has {found} axes where {expected} are needed")]
    Rank { what: &'static str, expected: usize, found: usize },
    #[error("there is no axis {axis} in a view of {rank} axes")]
    NoSuchAxis { axis: usize, rank: usize },
    #[error("{start}..{end} is not within axis {axis}, whose extent is {extent}")]
    Range { axis: usize, start: usize, end: usize, extent: usize },
    #[error("the step along axis {axis} is 0")]
    ZeroStep { axis: usize },
    #[error("{order:?} does not name each of {rank} axes once")]
    Permutation { order: Vec<usize>, rank: usize },
    #[error("shape {from:?} cannot be broadcast to {to:?}")]
    Broadcast { from: Vec<usize>, to: Vec<usize> },
    #[error("this needs a contiguous view, not shape {shape:?} with strides {strides:?}")]
    NotContiguous { shape: Vec<usize>, strides: Vec<isize> },
    #[error("address {address:#x} with strides {strides:?} is not aligned to {align} bytes")]
    Misaligned { address: usize, strides: Vec<isize>, align: usize },
    #[error("the destination overlaps itself: shape {shape:?}, strides {strides:?}, {elem}-byte elements")]
    SelfOverlap { shape: Vec<usize>, strides: Vec<isize>, elem: usize },
    #[error(
        "cannot tell in {steps} steps whether a destination of shape {shape:?} and strides {strides:?} \
         overlaps itself; copy it in parts"
    )]
    Tangled { shape: Vec<usize>, strides: Vec<isize>, steps: usize },
    #[error("piece {writer} of the batch writes bytes that piece {other} uses; pieces run in any order")]
    BatchOverlap { writer: usize, other: usize },
    #[error("index {index} at position {position} is outside the table's {rows} rows")]
    IndexRange { position: usize, index: i64, rows: usize },
    #[error("index {index} at position {position} names a destination row that another position names too")]
    IndexRepeated { position: usize, index: i64 },
    #[error(
        "index {index} at position {position} names a destination row that shares bytes with an earlier one"
    )]
    RowsOverlap { position: usize, index: i64 },
    #[error("the first list of a pair has {first} indices, and the second has {second}")]
    ListLengths { first: usize, second: usize },
    #[error("array {array} of the stack has shape {found:?}, and array 0 has {expected:?}")]
    StackShape { array: usize, expected: Vec<usize>, found: Vec<usize> },
    #[error(
        "array {array} of the stack has strides {found:?}, and array 0 has {expected:?}; a batch takes such arrays"
    )]
    StackStrides { array: usize, expected: Vec<isize>, found: Vec<isize> },
    #[error("array {array} of the stack, in {found}, is not where array 0 is, in {expected}")]
    StackMemory { array: usize, expected: &'static str, found: &'static str },
    #[error("arrays {first} and {second} of the destination's stack share bytes")]
    StackOverlap { first: usize, second: usize },
    #[error("there is no conversion from {from} to {to}: only floats can be converted to, or scaled")]
    NoConversion { from: Dtype, to: Dtype },
    #[error("block {block}, at position {position}, is leased already")]
    Leased { position: usize, block: usize },
    #[error("{what} needs memory, not a file; copy it first")]
    InFile { what: &'static str },
    #[error("{what} needs plain memory, not a compressed table; copy it first")]
    IsCompressed { what: &'static str },
    #[error(
        "a compressed table moves in whole rows of {width} two-byte numbers, which shape {shape:?} with strides {strides:?} does not have"
    )]
    PartialRows { width: usize, shape: Vec<usize>, strides: Vec<isize> },
    #[error(
        "a copy between compressed tables takes each row to a row, not rows of {from} across rows of {to}"
    )]
    CrossedRows { from: usize, to: usize },
    #[error("cannot use the array: {cause}")]
    Tensor { cause: String },
    #[error("{cause}")]
    DataType { cause: String },
    #[error("{cause}")]
    Argument { cause: String },
    #[error("the route `{route}` cannot make this copy: {reason}")]
    Route { route: Route, reason: Refusal },
    #[error("{what} needs {needed} memory, not {found} memory")]
    WrongMemory { what: &'static str, needed: &'static str, found: Memory },
    #[error("the memory at {address:#x} belongs to another device or context")]
    ForeignMemory { address: usize },
    #[error(
        "the shared view at {address:#x} is not for this call: only the queue that holds a loan accepts it"
    )]
    NotLent { address: usize },
    #[error("the prepared transfer {verb} {bytes} bytes at {address:#x}, which no view given to it allows")]
    NotGranted { verb: &'static str, address: usize, bytes: usize },
    #[error("the prepared transfer is in use by another queue")]
    Busy,
    #[error("the transfer needs CPU threads, so it cannot be left on a raw stream or go into a graph")]
    NeedsHost,
    #[error("cannot allocate {bytes} bytes of {memory} memory: {cause}")]
    OutOfMemory { memory: Memory, bytes: usize, cause: String },
    #[error("cannot register {bytes} bytes at {address:#x}: some are pinned already; use that view instead")]
    AlreadyRegistered { address: usize, bytes: usize },
    #[error("cannot register {bytes} bytes at {address:#x}: {cause}; copy them as pageable memory instead")]
    Registration { address: usize, bytes: usize, cause: Box<Error> },
    #[error("no usable CUDA device: {cause}")]
    NoDevice { cause: String },
    #[error("cannot use the stream {handle:#x}: {cause}")]
    Stream { handle: usize, cause: &'static str },
    #[error(
        "this was inherited through `fork`, and works only in the parent; open a new `Ferry` in the child"
    )]
    Forked,
    #[error("{call} returned {code}: {message}")]
    Driver { call: &'static str, code: u32, message: String },
    #[error("cannot load {what}: {cause}")]
    Load { what: String, cause: String },
    #[error("{what} is {found}; it must be from {least} to {most}")]
    Limit { what: &'static str, found: usize, least: usize, most: usize },
    #[error("{what} did not happen within {millis} ms")]
    TimedOut { what: &'static str, millis: u128 },
    #[error("{what} panicked: {message}")]
    Panicked { what: String, message: String },
    #[error("{what} failed: {cause}")]
    Failed { what: String, cause: Box<Error> },
    #[error("{cause}")]
    Case { cause: &'static str },
    #[error("cannot calibrate: {cause}")]
    Calibration { cause: String },
    #[error("cannot set `{name}`: {cause}")]
    Tuning { name: String, cause: String },
    #[error("{path}: {cause}")]
    File { path: String, cause: String },
}

impl Error {
    /// The innermost cause, without the [`Failed`](Self::Failed) wrappers that say which transfer it hit.
    pub fn root(&self) -> &Self {
        match self {
            Self::Failed { cause, .. } => cause.root(),
            other => other,
        }
    }

    pub(crate) fn within(self, what: impl ToString) -> Self {
        Self::Failed { what: what.to_string(), cause: Box::new(self) }
    }

    pub(crate) fn file(path: &std::path::Path, cause: impl ToString) -> Self {
        Self::File { path: path.display().to_string(), cause: cause.to_string() }
    }

    /// Checks that a number is within its limits.
    #[inline]
    pub(crate) fn limit(what: &'static str, found: usize, least: usize, most: usize) -> Result<()> {
        if (least..=most).contains(&found) { Ok(()) } else { Err(Self::Limit { what, found, least, most }) }
    }

    /// Runs `work`, and turns a panic into an error.
    pub(crate) fn catch<T>(what: impl FnOnce() -> String, work: impl FnOnce() -> Result<T>) -> Result<T> {
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            let text =
                panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(Self::Panicked { what: what(), message: text.unwrap_or("no message").to_owned() })
        })
    }
}
