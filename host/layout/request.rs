//! A copy that has been checked, with the facts about its memory that decide how it can be made.

use super::array::Layout;
use super::overlap;
use super::picks::{Pick, Role};
use super::side::End;
use super::transfer::Transfer;
use crate::base::error::{Error, Result};
use crate::base::terms::Resource;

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
    /// The owners of the lists and tables that it does not borrow.
    pub holds: Vec<Resource>,
}

impl Request {
    /// A copy whose sides are known to be apart, and whose destination has no repeats.
    pub fn plain(transfer: Transfer) -> Self {
        Self { transfer, overlaps: false, partly_registered: false, clashes: Vec::new(), holds: Vec::new() }
    }

    /// Simplifies a copy, and refuses it if it writes a byte twice whichever rows it picks. `dst` is for the
    /// message. The arrays of a stack are known to be apart.
    #[inline(always)]
    pub fn new(mut transfer: Transfer, dst: &Layout, may_overlap: bool) -> Result<Self> {
        transfer.simplify(End::Dst);
        let (shape, strides) = (|| dst.shape().to_vec(), || dst.strides().to_vec());
        let tangled = || Error::Tangled { shape: shape(), strides: strides(), steps: overlap::SELF_STEPS };
        let repeats = || Error::SelfOverlap { shape: shape(), strides: strides(), elem: dst.elem() };
        let (run, row) = (transfer.run_bytes_at(End::Dst), || transfer.strided_axes(End::Dst));
        let indices = transfer.picks_of(End::Dst).filter(|pick| !pick.is_of_stack());
        let is_pair = transfer.picks_of(End::Dst).any(|pick| pick.role == Role::Second);
        let self_overlap = overlap::with_itself(run, row().chain(indices.clone().map(Pick::table)));
        let clashes = match (self_overlap, indices.last().filter(|_| !is_pair)) {
            (Some(false), _) => Vec::new(),
            (Some(true), None) => return Err(repeats()),
            (None, None) => return Err(tangled()),
            (_, Some(pick)) => {
                let (count, stride) = (pick.list.len, pick.stride.unsigned_abs());
                if overlap::with_itself(run, row()).ok_or_else(tangled)? || count > 1 && stride == 0 {
                    return Err(repeats());
                }
                match count {
                    1 => Vec::new(),
                    _ => overlap::row_distances(pick.rows, stride, run, row()).ok_or_else(tangled)?,
                }
            }
        };
        Ok(Self { overlaps: may_overlap && transfer.overlaps(), clashes, ..Self::plain(transfer) })
    }
}
