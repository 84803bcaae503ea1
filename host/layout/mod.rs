//! Shapes, strides and indices: slicing, validation, simplification and overlap. Pure arithmetic.

pub mod array;
pub mod chunks;
pub mod conflicts;
pub mod conversion;
pub mod indices;
pub mod overlap;
pub mod picks;
pub mod request;
pub mod side;
pub mod transfer;
