//! Deals the cube out among a 3D grid of ranks.

use crate::region::{Region, Side};
use std::array::from_fn;

/// One rank's place in the grid.
#[derive(Clone, Copy)]
pub struct Partition {
    /// Cells along each edge of the whole cube.
    pub size: usize,
    /// Ranks along each axis.
    pub ranks: [usize; 3],
    place: [usize; 3],
}

/// Gives each prime factor, the largest first, to the axis with the fewest ranks. The fastest axis wins
/// ties, so its faces, which are the hardest to copy, are the first to cross between ranks.
fn grid(mut count: usize) -> [usize; 3] {
    let mut factors = Vec::new();
    while let Some(factor) = (2..=count).find(|&factor| count.is_multiple_of(factor)) {
        factors.push(factor);
        count /= factor;
    }
    let mut ranks = [1; 3];
    for factor in factors.into_iter().rev() {
        *ranks.iter_mut().rev().min_by_key(|count| **count).expect("there are three axes") *= factor;
    }
    ranks
}

impl Partition {
    /// The place of `rank` among `count` ranks. Each needs two cells along every axis.
    pub fn new(size: usize, count: usize, rank: usize) -> Result<Self, String> {
        let ranks = grid(count);
        let least = 2 * ranks.into_iter().fold(1, usize::max);
        if size < least {
            return Err(format!("a grid of {ranks:?} ranks needs a --size of at least {least}, not {size}"));
        }
        let place = [rank / ranks[2] / ranks[1], rank / ranks[2] % ranks[1], rank % ranks[2]];
        Ok(Self { size, ranks, place })
    }

    /// This rank's part of the cube.
    pub fn region(&self) -> Region {
        let cut = |axis: usize, place: usize| self.size * place / self.ranks[axis];
        Region(from_fn(|axis| cut(axis, self.place[axis])..cut(axis, self.place[axis] + 1)))
    }

    /// The rank beyond one side. The grid wraps around.
    pub fn neighbour(&self, Side { axis, high }: Side) -> usize {
        let (mut place, count) = (self.place, self.ranks[axis]);
        place[axis] = (place[axis] + if high { 1 } else { count - 1 }) % count;
        (place[0] * self.ranks[1] + place[1]) * self.ranks[2] + place[2]
    }
}
