//! The rows that one side of a case picks.

use super::case::Picked;
use crate::{Buffer, Ferry, Index, Indices, Memory, Result};

/// Timing rotates among sets of random rows that add up to more than any cache holds.
const ROTATED_BYTES: usize = 512 << 20;
/// But there are at least two sets, and no more than this many sets or indices.
const MOST_SETS: usize = 128;
const MOST_INDICES: usize = 1 << 23;

/// A random order of a table's rows, of which any position can be worked out without storing the others.
#[derive(Clone, Copy)]
pub struct Shuffle {
    rows: u64,
    keys: [u64; 4],
}

impl Shuffle {
    fn new(rows: usize, rng: &mut fastrand::Rng) -> Self {
        Self { rows: rows as u64, keys: std::array::from_fn(|_| rng.u64(..)) }
    }

    /// The row at a position below `rows`.
    fn row(&self, position: usize) -> i64 {
        // Each step, a round of a Feistel network, permutes the numbers of twice `half` bits. Repeating them
        // until the result is a row again permutes the rows.
        let half = self.rows.next_power_of_two().ilog2().div_ceil(2);
        let step = |number: u64, key: u64| {
            let (high, low) = (number >> half, number & ((1 << half) - 1));
            low << half | (high ^ fastrand::Rng::with_seed(low ^ key).u64(..)) & ((1 << half) - 1)
        };
        let mut number = position as u64;
        loop {
            number = self.keys.into_iter().fold(number, step);
            if number < self.rows {
                return number as i64;
            }
        }
    }

    /// Its first `count` rows in this kind of memory.
    fn list<I: Index>(
        &self,
        ferry: &Ferry,
        memory: Memory,
        count: usize,
        narrow: fn(i64) -> I,
    ) -> Result<Buffer<I>> {
        let mut list = ferry.buffer(Memory::Pageable, &[count])?;
        list.as_mut_slice()?
            .iter_mut()
            .enumerate()
            .for_each(|(position, row)| *row = narrow(self.row(position)));
        if memory == Memory::Pageable { Ok(list) } else { ferry.buffer_from(memory, &list) }
    }
}

/// One side's index lists. The first is the one whose result is checked.
pub enum RowSets {
    Listed(Vec<i64>),
    /// Random rows are neither sorted nor checked beforehand, so a copy's time includes all work on them.
    Narrow(Shuffle, Vec<Buffer<u32>>),
    /// The same, of a table with too many rows for a `u32`.
    Wide(Shuffle, Vec<Buffer<i64>>),
}

/// A table, and how much of it a copy takes.
pub struct Table {
    pub memory: Memory,
    pub rows: usize,
    pub picked_rows: usize,
    pub picked_bytes: usize,
}

impl RowSets {
    pub fn new(ferry: &Ferry, picked: &Picked, table: Table, seed: u64) -> Result<Self> {
        if let Picked::Listed(list) = picked {
            return Ok(Self::Listed(list.clone()));
        }
        let (count, mut rng) = (table.picked_rows, fastrand::Rng::with_seed(seed));
        let wanted = |sets: usize| sets.min(MOST_SETS).min(MOST_INDICES / count.max(1)).max(2);
        let sets = ROTATED_BYTES.checked_div(table.picked_bytes).map_or(1, wanted);
        let shuffles: Vec<_> = (0..sets).map(|_| Shuffle::new(table.rows, &mut rng)).collect();
        // Where a program would have them.
        let memory = if table.memory == Memory::Pageable { Memory::Pageable } else { Memory::Device };
        let (first, shuffles) = (shuffles[0], shuffles.iter());
        Ok(match u32::try_from(table.rows) {
            Ok(_) => Self::Narrow(
                first,
                shuffles
                    .map(|set| set.list(ferry, memory, count, |row| row as u32))
                    .collect::<Result<_>>()?,
            ),
            Err(_) => Self::Wide(
                first,
                shuffles.map(|set| set.list(ferry, memory, count, |row| row)).collect::<Result<_>>()?,
            ),
        })
    }

    /// The row at a position of the first list.
    pub fn first(&self, position: usize) -> i64 {
        match self {
            Self::Listed(list) => list[position],
            Self::Narrow(shuffle, _) | Self::Wide(shuffle, _) => shuffle.row(position),
        }
    }

    pub fn indices(&self, turn: usize) -> Indices<'_> {
        match self {
            Self::Listed(list) => list.into(),
            Self::Narrow(_, lists) => (&lists[turn % lists.len()]).into(),
            Self::Wide(_, lists) => (&lists[turn % lists.len()]).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shuffle_has_every_row_once_and_keeps_few_neighbours() {
        for rows in [1, 2, 3, 64, 1000, 4097] {
            let shuffle = Shuffle::new(rows, &mut fastrand::Rng::with_seed(rows as u64));
            let mut order: Vec<_> = (0..rows).map(|position| shuffle.row(position)).collect();
            let close = order.windows(2).filter(|pair| pair[0].abs_diff(pair[1]) <= 2).count();
            order.sort_unstable();
            assert!(order.into_iter().eq(0..rows as i64) && close < 16, "{rows} rows, {close} close");
        }
    }
}
