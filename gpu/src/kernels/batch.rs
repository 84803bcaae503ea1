//! Many copies in one launch.
//!
//! The host cuts every piece into tasks of about one size and numbers them. Each warp takes tasks in turn
//! and finds their piece by bisection, so large and small pieces share the grid evenly.

use super::strided::{Bell, FullWalk};
use crate::arch::WARP;
use crate::copy;
use crate::group::Group;
use crate::slot::Run;
use crate::walk::Lead;

/// Columns in a task.
pub const TASK: u32 = 256;

/// A contiguous piece.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Flat {
    /// The source's address.
    pub src: usize,
    /// The destination's address.
    pub dst: usize,
    /// Bytes, at most 2^30.
    pub len: u32,
    /// The side in host memory.
    pub lead: Lead,
}

impl Flat {
    #[inline(always)]
    fn run(&self) -> Run {
        Run { src: self.src, dst: self.dst, len: self.len }
    }

    /// Columns in the piece.
    #[inline(always)]
    pub fn items(&self) -> u32 {
        self.run().columns(self.lead)
    }
}

/// The parameters of [`batch`]. Flat pieces are numbered first, then walks.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// Rung at the end.
    pub bell: Bell,
    /// The address of a `usize` for each piece: the number of its first task.
    pub firsts: usize,
    /// The address of the [`Flat`] pieces.
    pub flats: usize,
    /// The address of the [`FullWalk`] pieces.
    pub walks: usize,
    /// Tasks in all.
    pub tasks: usize,
    /// How many pieces are flat.
    pub flat_count: u32,
    /// Pieces in all.
    pub count: u32,
}

/// Copies every piece. Blocks are whole warps.
#[inline(always)]
pub unsafe fn batch(params: Params) {
    let (grid, warp) = (Group::grid(), Group::warp());
    let mut task = grid.rank() / WARP as usize;
    // SAFETY: the launcher vouches for the tables and their pieces. Bisection stays below `count`, and
    // each task has one warp.
    unsafe {
        let first = |piece: u32| (params.firsts as *const usize).add(piece as usize).read();
        while task < params.tasks {
            let (mut piece, mut end) = (0, params.count);
            while end - piece > 1 {
                let middle = piece + (end - piece) / 2;
                (piece, end) = if first(middle) <= task { (middle, end) } else { (piece, middle) };
            }
            let start = (task - first(piece)) as u32 * TASK;
            if piece < params.flat_count {
                let flat = (params.flats as *const Flat).add(piece as usize).read();
                copy::slots(warp, flat.run(), flat.lead, start, TASK.min(flat.items() - start));
            } else {
                let walk = &*(params.walks as *const FullWalk).add((piece - params.flat_count) as usize);
                for [a, b, c, d] in warp.rounds(TASK.min(walk.items() - start)) {
                    walk.either::<true>([start + a, start + b, start + c, start + d]);
                }
            }
            task += grid.size() / WARP as usize;
        }
        params.bell.ring();
    }
}
