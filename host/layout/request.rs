//! A copy that has been checked, with the facts about its memory that decide how it can be made.

use super::array::Layout;
use super::overlap;
use super::side::End;
use super::transfer::Transfer;
use crate::base::error::{Error, Result};

#[derive(Clone, Debug)]
pub struct Request {
    pub transfer: Transfer,
    /// The sides may share bytes, so the copy goes through a temporary.
    pub overlaps: bool,
    /// Part of a pageable side is registered, which the driver's copies refuse.
    pub partly_registered: bool,
    /// If the destination is a table whose rows interleave, the distances at which two rows share bytes.
    /// Its index list may not name two such rows.
    pub clashes: Vec<usize>,
}

impl Request {
    /// A copy whose sides are known to be apart, and whose destination has no repeats.
    pub fn plain(transfer: Transfer) -> Self {
        Self { transfer, overlaps: false, partly_registered: false, clashes: Vec::new() }
    }

    /// Refuses a copy that writes a byte twice whichever rows it picks. `dst` is for the message.
    #[inline(always)]
    pub fn new(transfer: Transfer, dst: &Layout, may_overlap: bool) -> Result<Self> {
        let (shape, strides) = (|| dst.shape().to_vec(), || dst.strides().to_vec());
        let tangled = || Error::Tangled { shape: shape(), strides: strides(), steps: overlap::SELF_STEPS };
        let repeats = || Error::SelfOverlap { shape: shape(), strides: strides(), elem: dst.elem() };
        let (run, table) = (transfer.run_bytes(), || transfer.table(End::Dst));
        let clashes = match (overlap::with_itself(run, table()), &transfer.sides[End::Dst].pick) {
            (Some(false), _) => Vec::new(),
            (Some(true), None) => return Err(repeats()),
            (None, None) => return Err(tangled()),
            (_, Some(pick)) => {
                let (count, stride) =
                    (transfer.axes[0].extent, transfer.axes[0].stride[End::Dst].unsigned_abs());
                if overlap::with_itself(run, table().skip(1)).ok_or_else(tangled)? || count > 1 && stride == 0
                {
                    return Err(repeats());
                }
                match count {
                    1 => Vec::new(),
                    _ => {
                        overlap::row_distances(pick.rows, stride, run, table().skip(1)).ok_or_else(tangled)?
                    }
                }
            }
        };
        Ok(Self { overlaps: may_overlap && transfer.overlaps(), clashes, ..Self::plain(transfer) })
    }
}
