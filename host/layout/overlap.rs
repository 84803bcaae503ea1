//! Whether strided arrays share bytes, with each other or with themselves.
//!
//! Both questions ask whether a sum of bounded multiples of the strides can land in a short interval.
//! That is hard in general, so the search has a budget; views made by slicing need a few steps.

use crate::base::terms::MAX_RANK;
use arrayvec::ArrayVec;
use std::ops::Range;

/// The search's budget for one array against itself.
pub const SELF_STEPS: usize = 1 << 24;
/// Its budget for two arrays, where giving up only costs a temporary.
const PAIR_STEPS: usize = 1 << 16;

/// The addresses that runs of `run` bytes along non-empty `axes` reach from `base`.
pub fn reach(base: usize, run: usize, axes: impl Iterator<Item = (usize, isize)>) -> Range<usize> {
    axes.fold(base..base + run, |reach, (extent, stride)| {
        let span = (extent as isize - 1) * stride;
        reach.start.wrapping_add_signed(span.min(0))..reach.end.wrapping_add_signed(span.max(0))
    })
}

/// Up to `most` multiples of `stride`, with what this term and all smaller ones can do.
struct Term {
    stride: i128,
    most: i128,
    reach: i128,
    divisor: i128,
}

fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Whether `sum(stride * x)` can be within `low..=high`, with each `x` from 0 to its `most`.
fn solvable(
    terms: impl Iterator<Item = (i128, i128)>,
    low: i128,
    high: i128,
    steps: &mut usize,
) -> Option<bool> {
    let mut given: ArrayVec<_, { 2 * MAX_RANK }> =
        terms.filter(|&(stride, most)| stride != 0 && most != 0).collect();
    given.sort_unstable();
    let mut terms = ArrayVec::<Term, { 2 * MAX_RANK }>::new();
    for (stride, most) in given {
        match terms.last_mut() {
            Some(last) if last.stride == stride => {
                (last.most, last.reach) = (last.most + most, last.reach + stride * most)
            }
            last => {
                let (reach, divisor) = last.map_or((0, 0), |last| (last.reach, last.divisor));
                terms.push(Term {
                    stride,
                    most,
                    reach: reach + stride * most,
                    divisor: gcd(stride, divisor),
                });
            }
        }
    }
    search(&terms, low, high, steps)
}

fn search(terms: &[Term], low: i128, high: i128, steps: &mut usize) -> Option<bool> {
    let Some((term, smaller)) = terms.split_last() else { return Some(low <= 0 && 0 <= high) };
    *steps = steps.checked_sub(1)?;
    if high < 0 || high - high % term.divisor < low {
        return Some(false);
    }
    let needed = (low - smaller.last().map_or(0, |next| next.reach)).max(0);
    for x in (needed + term.stride - 1) / term.stride..=term.most.min(high / term.stride) {
        if search(smaller, low - x * term.stride, high - x * term.stride, steps)? {
            return Some(true);
        }
    }
    Some(false)
}

/// Whether two of the runs along `axes` share a byte, or `None` if the search gave up.
pub fn with_itself(run: usize, given: impl Iterator<Item = (usize, isize)>) -> Option<bool> {
    let mut axes = ArrayVec::<_, MAX_RANK>::new();
    for (extent, stride) in given.filter(|axis| axis.0 > 1) {
        axes.push((stride.unsigned_abs() as i128, extent as i128 - 1));
    }
    axes.sort_unstable();
    let (run, mut inner, mut steps) = (run as i128, 0, SELF_STEPS);
    for (axis, &(stride, last)) in axes.iter().enumerate() {
        // Suppose that this is the outermost axis on which the two runs differ, by 1 to `last`. They
        // differ by `-last..=last` on each inner one.
        if stride < inner + run {
            let terms =
                axes[..axis].iter().map(|&(stride, last)| (stride, 2 * last)).chain([(stride, last - 1)]);
            if solvable(terms, inner - stride - (run - 1), inner - stride + (run - 1), &mut steps)? {
                return Some(true);
            }
        }
        inner += stride * last;
    }
    Some(false)
}

/// The distances, in rising order, at which two of a table's `rows` rows share a byte; or `None` if there
/// are too many to list. Rows are `stride` bytes apart, which is not 0, and each is runs along `axes`.
///
/// Two runs of one row lie one of a few gaps apart. Two rows clash if their distance in bytes comes within a
/// run's length of such a gap.
pub fn row_distances(
    rows: usize,
    stride: usize,
    run: usize,
    axes: impl Iterator<Item = (usize, isize)>,
) -> Option<Vec<usize>> {
    let mut steps = SELF_STEPS;
    let mut gaps = vec![0isize];
    for (extent, stride) in axes {
        steps = steps.checked_sub(gaps.len().checked_mul(2 * extent - 1)?)?;
        let last = extent as isize - 1;
        gaps = gaps.iter().flat_map(|&gap| (-last..=last).map(move |step| gap + step * stride)).collect();
        gaps.sort_unstable();
        gaps.dedup();
    }
    let mut distances = Vec::new();
    for gap in gaps.into_iter().filter_map(|gap| usize::try_from(gap).ok()) {
        let unlisted = distances.last().map_or(1, |&last: &usize| last + 1);
        let near = (gap + 1).saturating_sub(run).div_ceil(stride).max(unlisted)
            ..(gap + run).div_ceil(stride).min(rows);
        steps = steps.checked_sub(near.len())?;
        distances.extend(near);
    }
    Some(distances)
}

/// Runs of `run` bytes along non-empty `axes`, the first at `base`.
pub struct Runs<A> {
    pub base: usize,
    pub run: usize,
    pub axes: A,
}

/// Whether two arrays may share a byte. `false` is certain.
pub fn between<A, B>(a: Runs<A>, b: Runs<B>) -> bool
where
    A: Iterator<Item = (usize, isize)> + Clone,
    B: Iterator<Item = (usize, isize)> + Clone,
{
    let (first, second) = (reach(a.base, a.run, a.axes.clone()), reach(b.base, b.run, b.axes.clone()));
    if first.end <= second.start || second.end <= first.start {
        return false;
    }
    // Count up from the lowest byte of one and down from the highest of the other, until they meet.
    let gap = (second.end - 1 - first.start) as i128;
    let terms =
        a.axes.chain(b.axes).map(|(extent, stride)| (stride.unsigned_abs() as i128, extent as i128 - 1));
    solvable(terms, gap - (a.run + b.run - 2) as i128, gap, &mut { PAIR_STEPS }).unwrap_or(true)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    fn random(rng: &mut fastrand::Rng) -> (usize, usize, Vec<(usize, isize)>) {
        let axes = (0..rng.usize(0..4)).map(|_| (rng.usize(1..5), rng.isize(-40..41))).collect();
        (rng.usize(1000..1100), rng.usize(1..6), axes)
    }

    fn bytes((base, run, axes): &(usize, usize, Vec<(usize, isize)>)) -> Vec<isize> {
        axes.iter().fold((*base as isize..(base + run) as isize).collect(), |inner, &(extent, stride)| {
            (0..extent as isize).flat_map(|i| inner.iter().map(move |at| at + i * stride)).collect()
        })
    }

    #[test]
    fn row_distances_match_enumeration() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..5000 {
            let (row, rows, stride) = (random(&mut rng), rng.usize(1..40), rng.usize(1..12));
            let first: HashSet<_> = bytes(&row).into_iter().collect();
            let clashes = |distance: &usize| {
                first.iter().any(|at| first.contains(&(at + (distance * stride) as isize)))
            };
            let expected = (1..rows).filter(clashes).collect();
            assert_eq!(
                row_distances(rows, stride, row.1, row.2.iter().copied()),
                Some(expected),
                "{row:?} {stride}"
            );
        }
    }

    #[test]
    fn both_answers_match_enumeration() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let (a, b) = (random(&mut rng), random(&mut rng));
            let set: HashSet<_> = bytes(&a).into_iter().collect();
            assert_eq!(with_itself(a.1, a.2.iter().copied()), Some(set.len() < bytes(&a).len()), "{a:?}");
            let runs = |(base, run, axes): &(_, _, Vec<_>)| Runs {
                base: *base,
                run: *run,
                axes: axes.clone().into_iter(),
            };
            assert_eq!(
                between(runs(&a), runs(&b)),
                bytes(&b).iter().any(|at| set.contains(at)),
                "{a:?} {b:?}"
            );
        }
    }
}
