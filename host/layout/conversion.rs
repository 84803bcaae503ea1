//! A change of type on the way from the source to the destination.

use super::picks::List;
use super::side::End;
use crate::base::error::{Error, Result};
use cuferry_gpu::convert::Dtype;
use std::fmt;

/// The scale and shift of a conversion.
#[derive(Clone, Copy, Debug)]
pub enum Scaling {
    None,
    /// One scale and one shift for every element.
    Same([f32; 2]),
    /// A table of such pairs, and the first element's byte offset in it. Each axis has its stride there.
    Each(List, isize),
}

#[derive(Clone, Copy, Debug)]
pub struct Conversion {
    pub types: [Dtype; 2],
    pub scaling: Scaling,
    /// If the copy is made in two legs, the end whose leg converts. Between them lies the other end's type.
    pub at: End,
}

impl Conversion {
    /// One that keeps the narrower type between two legs.
    pub fn new(types @ [from, to]: [Dtype; 2], scaling: Scaling) -> Result<Self> {
        let at = if to.size() < from.size() { End::Src } else { End::Dst };
        if to.is_real() { Ok(Self { types, scaling, at }) } else { Err(Error::NoConversion { from, to }) }
    }
}

impl fmt::Display for Conversion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let how = if let Scaling::None = self.scaling { "converted" } else { "scaled" };
        write!(f, "{how} from {} to {}", self.types[End::Src], self.types[End::Dst])
    }
}
