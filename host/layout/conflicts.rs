//! Finds two among thousands of arrays that share a byte which one of them writes, in near-linear time.
//!
//! Arrays whose address ranges are apart cannot conflict, and a sweep in the order of those ranges finds the
//! pairs that may. But arrays that interleave, such as pages with a part in each of two planes, all reach over
//! each other. Their addresses are then *folded*: taken modulo the stride that they share. Bytes that differ
//! after that differed before, and the folded ranges are short again.

use std::ops::Range;

/// A group is folded if it has more than this many pairs to compare for each of its arrays.
const PAIRS_WORTH_FOLDING: usize = 2;
/// Each fold can double the claims, so there are at most this many.
const MOST_FOLDS: usize = 6;

/// The range that one array reaches, perhaps after some folds.
#[derive(Clone, Copy)]
pub struct Claim {
    start: isize,
    end: isize,
    array: u32,
    writes: bool,
    /// It counts as using every byte of its range, so its axes no longer matter.
    is_solid: bool,
}

impl Claim {
    /// `array` is the caller's number for it.
    pub fn new(reach: Range<usize>, writes: bool, array: u32) -> Self {
        Self { start: reach.start as isize, end: reach.end as isize, array, writes, is_solid: false }
    }
}

/// What the search needs to know of the arrays.
pub trait Arrays {
    /// An array's extents, each above 1, and its strides, none negative. A contiguous one needs none.
    fn axes(&self, array: u32) -> &[(usize, isize)];

    /// Whether two arrays conflict, given that one of them is written.
    fn conflict(&self, a: u32, b: u32) -> bool;
}

/// The span and stride of each of a claim's axes that no fold so far has removed.
fn axes_left<'a>(
    claim: &Claim,
    arrays: &'a impl Arrays,
    folds: &'a [isize],
) -> impl Iterator<Item = (isize, isize)> + 'a {
    let axes = if claim.is_solid { &[] } else { arrays.axes(claim.array) };
    let left = axes.iter().filter(|axis| folds.iter().all(|period| axis.1 % period != 0));
    left.map(|&(extent, stride)| ((extent as isize - 1) * stride, stride))
}

/// The stride that leaves the widest gaps in a typical one of these claims, if any has gaps.
fn common_period(claims: &[Claim], arrays: &impl Arrays, folds: &[isize]) -> Option<isize> {
    let widest = |claim: &Claim| {
        let (span, stride) = axes_left(claim, arrays, folds).max_by_key(|axis| axis.1)?;
        (stride > claim.end - claim.start - span).then_some(stride)
    };
    let mut periods: Vec<_> = claims.iter().filter_map(widest).collect();
    let middle = periods.len() / 2;
    (!periods.is_empty()).then(|| *periods.select_nth_unstable(middle).1)
}

/// The claims modulo `period`, from the first one's start.
fn fold(claims: &[Claim], period: isize, arrays: &impl Arrays, folds: &[isize]) -> Vec<Claim> {
    let mut folded = Vec::with_capacity(claims.len());
    for claim in claims {
        let removed = axes_left(claim, arrays, folds).filter(|axis| axis.1 % period == 0).map(|axis| axis.0);
        let (start, len) =
            ((claim.start - claims[0].start) % period, claim.end - claim.start - removed.sum::<isize>());
        if len > period {
            folded.push(Claim { start: 0, end: period, is_solid: true, ..*claim });
            continue;
        }
        // One that wraps around shows at both ends.
        let starts = [Some(start), (start + len > period).then(|| start - period)];
        folded.extend(starts.into_iter().flatten().map(|start| Claim { start, end: start + len, ..*claim }));
    }
    folded
}

/// Compares each claim with the earlier ones that reach as far. They are sorted by their starts.
fn sweep(claims: &[Claim], arrays: &impl Arrays) -> Option<[u32; 2]> {
    // The earlier readers, and the earlier writers.
    let mut open = [Vec::<&Claim>::new(), Vec::new()];
    for claim in claims {
        for earlier in &mut open[usize::from(!claim.writes)..] {
            earlier.retain(|other| other.end > claim.start);
            if let Some(other) = earlier.iter().find(|other| arrays.conflict(claim.array, other.array)) {
                return Some(if claim.writes {
                    [claim.array, other.array]
                } else {
                    [other.array, claim.array]
                });
            }
        }
        open[usize::from(claim.writes)].push(claim);
    }
    None
}

fn search(claims: &mut [Claim], arrays: &impl Arrays, folds: &[isize]) -> Option<[u32; 2]> {
    claims.sort_unstable_by_key(|claim| claim.start);
    let mut reached = isize::MIN;
    let mut groups = claims.chunk_by(|earlier, next| {
        reached = reached.max(earlier.end);
        next.start < reached
    });
    groups.find_map(|group| {
        if group.len() == 1 || !group.iter().any(|claim| claim.writes) {
            return None;
        }
        let later_ones_in_reach =
            |at: usize| group[at + 1..].partition_point(|later| later.start < group[at].end);
        let is_tangled =
            (0..group.len()).map(later_ones_in_reach).sum::<usize>() > PAIRS_WORTH_FOLDING * group.len();
        match (is_tangled && folds.len() < MOST_FOLDS).then(|| common_period(group, arrays, folds)).flatten()
        {
            Some(period) => {
                search(&mut fold(group, period, arrays, folds), arrays, &[folds, &[period]].concat())
            }
            None => sweep(group, arrays),
        }
    })
}

/// Whether no two ranges meet, as is usual, or `false` if they are too long or too far apart to tell this way.
/// Each is sorted as one word, with its length in the low bits, for a third of the time and memory.
fn are_apart(claims: impl Iterator<Item = Claim> + Clone) -> bool {
    let (mut count, mut lowest, mut highest, mut longest) = (0, isize::MAX, 0, 1);
    claims.clone().for_each(|Claim { start, end, .. }| {
        (count, lowest, highest, longest) =
            (count + 1, lowest.min(start), highest.max(start), longest.max(end - start));
    });
    let bits = longest.ilog2() + 1;
    if count < 2 || (highest - lowest).leading_zeros() < bits {
        return count < 2;
    }
    let mut words = Vec::with_capacity(count);
    claims.for_each(|Claim { start, end, .. }| {
        words.push(((start - lowest) as usize) << bits | (end - start) as usize)
    });
    words.sort_unstable();
    words.windows(2).all(|pair| (pair[0] >> bits) + pair[0] % (1 << bits) <= pair[1] >> bits)
}

/// An array that is written, and another with which it conflicts, if there are such.
pub fn find_conflict(claims: impl Iterator<Item = Claim> + Clone, arrays: &impl Arrays) -> Option<[u32; 2]> {
    if are_apart(claims.clone()) { None } else { search(&mut Vec::from_iter(claims), arrays, &[]) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::overlap::{Runs, between, reach};
    use std::cell::Cell;

    /// A start, a run, axes, and whether it is written.
    type Array = (usize, usize, Vec<(usize, isize)>, bool);

    #[derive(Debug, Default)]
    struct Listed {
        arrays: Vec<Array>,
        comparisons: Cell<usize>,
    }

    impl Arrays for Listed {
        fn axes(&self, array: u32) -> &[(usize, isize)] {
            &self.arrays[array as usize].2
        }

        fn conflict(&self, a: u32, b: u32) -> bool {
            self.comparisons.update(|count| count + 1);
            let runs = |array: u32| {
                let (base, run, axes, _) = &self.arrays[array as usize];
                Runs { base: *base, run: *run, axes: axes.iter().copied() }
            };
            a != b && between(runs(a), runs(b))
        }
    }

    impl Listed {
        fn find(&self) -> Option<[u32; 2]> {
            let claim = |((base, run, axes, writes), array): (&Array, _)| {
                Claim::new(reach(*base, *run, axes.iter().copied()), *writes, array)
            };
            find_conflict(self.arrays.iter().zip(0..).map(claim), self)
        }
    }

    #[test]
    fn it_finds_a_conflict_whenever_some_pair_has_one() {
        let (mut rng, mut found) = (fastrand::Rng::with_seed(6), 0);
        for _ in 0..3000 {
            let (mut listed, strides) =
                (Listed::default(), [rng.isize(20..90), rng.isize(400..900), 1800, 7]);
            // Arrays that conflict are left out, but for the last, so that there is at most one culprit.
            for last in (0..40).map(|number| number == 39) {
                let axes = strides.map(|stride| (rng.usize(1..4), stride));
                let axes = axes.into_iter().filter(|axis| axis.0 > 1).collect();
                listed.arrays.push((rng.usize(..3000), rng.usize(1..3), axes, rng.u8(..4) > 0));
                let (new, writes) =
                    (listed.arrays.len() as u32 - 1, |array: u32| listed.arrays[array as usize].3);
                let clashes = (0..new).any(|old| (writes(old) || writes(new)) && listed.conflict(old, new));
                if last {
                    let pair = listed.find();
                    assert_eq!(pair.is_some(), clashes, "{listed:?}");
                    assert!(pair.is_none_or(|[a, b]| writes(a) && listed.conflict(a, b)));
                    found += usize::from(clashes);
                } else if clashes {
                    listed.arrays.pop();
                }
            }
        }
        assert!((300..2700).contains(&found), "{found}");
    }

    #[test]
    fn ranges_are_apart_only_if_none_meet() {
        let apart = |ranges: &[Range<usize>]| {
            are_apart(ranges.iter().map(|range| Claim::new(range.clone(), true, 0)))
        };
        assert!(apart(&[]) && apart(&[24..32, 8..16, 16..24]) && apart(&[1 << 59..(1 << 59) + 8, 0..8]));
        assert!(!apart(&[24..32, 8..17, 16..24]) && !apart(&[8..9, 8..9]) && !apart(&[40..41, 0..64]));
        assert!(!apart(&[0..1 << 40, 1 << 30..1 << 41, 1 << 60..1 << 61]));
    }

    #[test]
    fn interleaved_arrays_take_few_comparisons() {
        // Pages in two planes, the same in 32 layers, columns, and tiles.
        let families: [fn(usize) -> Array; 4] = [
            |page| (page * 64, 64, vec![(2, 1 << 20)], true),
            |page| (page * 64, 64, vec![(2, 1 << 20), (32, 3 << 20)], true),
            |column| (column * 4, 4, vec![(4096, 16_000)], true),
            |tile| (tile / 1000 * 512_000 + tile % 1000 * 64, 64, vec![(8, 64_000)], true),
        ];
        for array in families {
            let mut listed = Listed { arrays: (0..4000).map(array).collect(), ..Listed::default() };
            assert_eq!(listed.find(), None);
            listed.arrays.push(array(77));
            assert!(matches!(listed.find(), Some([77, 4000] | [4000, 77])));
            assert!(listed.comparisons.get() < 4000);
        }
    }
}
