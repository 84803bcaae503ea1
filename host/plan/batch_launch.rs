//! The one launch that makes the pieces of a batch which go together.

use super::kernel;
use super::lookups::Reports;
use super::options::Options;
use super::profile::Profile;
use crate::layout::transfer::Transfer;
use arrayvec::ArrayVec;
use cuferry_gpu::arch::{Grid, WARP};
use cuferry_gpu::index::{Dimension, Dimensions};
use cuferry_gpu::kernels::batch::{Flat, TASK};
use cuferry_gpu::kernels::few;
use cuferry_gpu::kernels::strided::{Bell, FullWalk};
use cuferry_gpu::picks::Lookups;
use cuferry_gpu::walk::{ITEMS_PER_THREAD, Walk};
use std::borrow::Cow;

/// One launch of the batch kernel.
pub struct BatchLaunch<'a> {
    pub flats: Cow<'a, [Flat]>,
    /// The pieces that become walks, once the device can read their lists.
    pub strided: Vec<Transfer>,
    /// The bytes by which the grid is confined.
    pub link_bytes: usize,
    pub options: Options,
}

/// The batch kernel's tables beside the flat pieces, and its grid.
pub struct BatchTables {
    /// Each piece's first task: the flat pieces', then the walks'.
    pub firsts: Vec<usize>,
    pub walks: Vec<FullWalk>,
    pub tasks: usize,
    pub grid: Grid,
}

impl BatchLaunch<'_> {
    /// A grid for so many items, of which the narrowest walks have these widths.
    fn grid(&self, items: usize, widths: impl Iterator<Item = usize>, profile: &Profile) -> Grid {
        let width = widths.filter(|&width| width != 0).fold(8, usize::min);
        kernel::grid(
            items,
            kernel::block_limit(self.link_bytes, width, &self.options, &profile.tuning),
            profile,
        )
    }

    /// The parameters, but for the bell, and the grid of the kernel that needs no tables, if the pieces suit it.
    pub fn as_few(&self, profile: &Profile) -> Option<(few::Params, Grid)> {
        let count = self.flats.len() + self.strided.len();
        if count > few::MOST_PIECES
            || self.strided.iter().any(|piece| piece.axes.len() > 2 || piece.is_picked())
        {
            return None;
        }
        let no_axes = Dimensions { rank: 0, axes: [Dimension::UNIT] };
        let flat = |flat: &Flat| {
            Walk::new(
                flat.src,
                flat.dst,
                flat.len as usize,
                no_axes,
                Dimension::UNIT,
                Lookups::NONE,
                flat.lead,
            )
        };
        let strided = self.strided.iter().map(|piece| kernel::walk(piece, &Reports::default()));
        let walks =
            ArrayVec::<_, { few::MOST_PIECES }>::from_iter(self.flats.iter().map(flat).chain(strided));
        let threads = |walk: &Walk<1, 0>| {
            (walk.items() as usize).div_ceil(ITEMS_PER_THREAD).next_multiple_of(WARP as usize)
        };
        let grid = self.grid(
            walks.iter().map(threads).sum::<usize>() * ITEMS_PER_THREAD,
            walks.iter().map(Walk::width),
            profile,
        );
        let (mut pieces, mut earlier) = ([few::Piece { walk: *walks.first()?, first_thread: 0 }; _], 0);
        for (piece, &walk) in pieces.iter_mut().zip(&walks) {
            *piece =
                few::Piece { walk, first_thread: earlier % (grid.blocks as usize * grid.threads as usize) };
            earlier += threads(&walk);
        }
        Some((few::Params { bell: Bell::default(), count: count as u32, pieces }, grid))
    }

    pub fn tables(&self, profile: &Profile) -> BatchTables {
        let walks = Vec::from_iter(self.strided.iter().map(|piece| kernel::walk(piece, &Reports::default())));
        let mut tasks = 0;
        let first_task = |items: u32| {
            let first = tasks;
            tasks += items.div_ceil(TASK) as usize;
            first
        };
        let firsts = self
            .flats
            .iter()
            .map(Flat::items)
            .chain(walks.iter().map(FullWalk::items))
            .map(first_task)
            .collect();
        // A warp for each task.
        BatchTables {
            grid: self.grid(
                tasks * WARP as usize * ITEMS_PER_THREAD,
                walks.iter().map(FullWalk::width),
                profile,
            ),
            firsts,
            walks,
            tasks,
        }
    }
}
