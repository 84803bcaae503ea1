//! A few copies in one launch. They come in its parameters, so no table has to cross the link first.

use super::strided::Bell;
use crate::arch;
use crate::group::Group;
use crate::walk::Walk;

/// The most pieces.
pub const MOST_PIECES: usize = 8;

/// A copy of up to two axes, with no lists.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Piece {
    /// The copy.
    pub walk: Walk<1, 0>,
    /// The thread that takes its first item: a multiple of 32, within the grid. Small pieces then run side by side.
    pub first_thread: usize,
}

/// The parameters of [`few`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// Rung at the end.
    pub bell: Bell,
    /// How many pieces are in use.
    pub count: u32,
    /// The pieces.
    pub pieces: [Piece; MOST_PIECES],
}

/// Copies every piece.
#[inline(always)]
pub unsafe fn few(params: Params) {
    let mut number = 0;
    // SAFETY: the launcher vouches for the pieces.
    unsafe {
        while number < params.count {
            arch::keep_rolled();
            let mut piece = params.pieces[0];
            unroll!(i < 8, {
                if i > 0 && arch::opaque(number) == i as u32 {
                    piece = params.pieces[i];
                }
            });
            piece.walk.copy(Group::grid().starting_at(piece.first_thread));
            number += 1;
        }
        params.bell.ring();
    }
}
