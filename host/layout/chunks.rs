//! Cuts a transfer into parts of bounded size, which any thread can look up by number.

use super::side::Element;
use super::transfer::{Axis, Transfer};

/// Parts end between elements of up to this many bytes, which is any number. Larger ones count as bytes.
const LARGEST_WHOLE_ELEMENT: usize = 16;

/// A transfer's parts, in the order of its axes.
pub struct Chunks<'a> {
    whole: &'a Transfer,
    /// The axis that is cut; one past the last means the run. Outer axes go one step at a time.
    level: usize,
    /// Steps of that axis in a part.
    step: usize,
    /// Parts along that axis.
    cuts: usize,
    count: usize,
}

impl<'a> Chunks<'a> {
    /// Parts of at most `most` bytes, which is at least 128. What fits stays whole.
    pub fn new(whole: &'a Transfer, most: usize) -> Self {
        // `inner` is the bytes in one step at `level`, and `extent` the steps there.
        let (mut level, mut inner) = (whole.axes.len(), grain(whole).bytes);
        let mut extent = whole.run_bytes() / inner;
        while level > 0 && inner * extent <= most {
            (level, inner) = (level - 1, inner * extent);
            extent = whole.axes[level].extent;
        }
        // Whole lines where the part is long enough, so that every part is aligned like the first.
        let unit = if most / inner >= 128 { 128 >> inner.trailing_zeros().min(7) } else { 1 };
        let longest = if inner * extent <= most { extent } else { most / inner / unit * unit };
        let step = extent.div_ceil(extent.div_ceil(longest)).next_multiple_of(unit);
        let cuts = extent.div_ceil(step);
        let outer: usize = whole.axes[..level].iter().map(|axis| axis.extent).product();
        Self { whole, level, step, cuts, count: outer * cuts }
    }

    pub fn len(&self) -> usize {
        self.count
    }

    /// Part `number`. Its axes keep their order, and some may have one step.
    pub fn get(&self, number: usize) -> Transfer {
        let mut part = self.whole.clone();
        if self.count == 1 {
            return part;
        }
        if grain(&part) != part.element() {
            part.run = part.run_bytes();
            part.sides.iter_mut().for_each(|side| side.element = Element::BYTE);
        }
        narrow(&mut part, self.level, number % self.cuts * self.step, self.step);
        (0..self.level).rev().fold(number / self.cuts, |rest, axis| {
            let extent = part.axes[axis].extent;
            narrow(&mut part, axis, rest % extent, 1);
            rest / extent
        });
        part
    }

    pub fn iter(&self) -> impl Iterator<Item = Transfer> + '_ {
        (0..self.count).map(|number| self.get(number))
    }
}

/// The smallest piece of a run that a part holds.
fn grain(transfer: &Transfer) -> Element {
    Some(transfer.element()).filter(|element| element.bytes <= LARGEST_WHOLE_ELEMENT).unwrap_or(Element::BYTE)
}

/// Keeps up to `len` steps of an axis, from `start`. One past the last axis means the run.
pub fn narrow(part: &mut Transfer, level: usize, start: usize, len: usize) {
    let run =
        Axis::new(part.run, [part.sides[0].element.bytes as isize, part.sides[1].element.bytes as isize]);
    let axis = part.axes.get(level).copied().unwrap_or(run);
    *part.axes.get_mut(level).map_or(&mut part.run, |axis| &mut axis.extent) = len.min(axis.extent - start);
    part.advance(start, axis);
    for pick in part.picks.iter_mut().filter(|pick| pick.label == axis.label) {
        (pick.first, pick.sorted) = (pick.first + start, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::terms::Memory;
    use crate::layout::picks::{List, Pick};
    use crate::layout::side::{End, Side};

    /// The source and destination of every byte, in order.
    fn bytes(transfer: &Transfer) -> Vec<[usize; 2]> {
        // SAFETY: each test's list is in range, and outlives its transfer.
        let runs = (0..transfer.runs()).filter_map(|run| unsafe { transfer.addresses(run, |_| true) });
        runs.flat_map(|[src, dst]| (0..transfer.run_bytes()).map(move |at| [src + at, dst + at])).collect()
    }

    fn transfer(element: usize, run: usize, axes: &[Axis]) -> Transfer {
        let side =
            |address| Side { element: Element { bytes: element }, ..Side::new(Memory::Device, address, 0) };
        Transfer { axes: axes.into(), ..Transfer::flat([side(1 << 30), side(1 << 31)], run) }
    }

    #[test]
    fn parts_are_small_enough_and_hold_every_byte_once_in_order() {
        let (mut rng, list) = (fastrand::Rng::with_seed(4), [5i64, 0, -1, 9, 1, 7]);
        for _ in 0..2000 {
            let axis =
                |label| Axis { label, ..Axis::new(rng.usize(1..=list.len()), [rng.isize(-999..999), 5000]) };
            let axes: Vec<_> = (0..3).map(axis).collect();
            let element = [1, 3, 8, 16, 300][rng.usize(..5)];
            let mut whole = transfer(element, rng.usize(1..=900 / element), &axes[rng.usize(..=3)..]);
            if !whole.axes.is_empty() && rng.bool() {
                let label = whole.axes[rng.usize(..whole.axes.len())].label.into();
                whole.picks.push(Pick::new(List::of_table(&list), End::Src, label, (10, 7000)));
            }
            let most = rng.usize(128..4000);
            let parts: Vec<_> = Chunks::new(&whole, most).iter().collect();
            assert!(parts.iter().all(|part| (1..=most).contains(&part.bytes())), "{whole:?} in {most}");
            assert!(element > 16 || parts.iter().all(|part| part.sides[0].element.bytes == element));
            assert!(parts.iter().flat_map(bytes).eq(bytes(&whole)), "{whole:?} in {most}");
        }
    }

    #[test]
    fn long_parts_are_even_and_start_on_lines() {
        let whole = transfer(12, 100_001, &[]);
        let parts: Vec<_> = Chunks::new(&whole, 500_000).iter().collect();
        assert_eq!(parts.iter().map(|part| part.run).collect::<Vec<_>>(), [33_344, 33_344, 33_313]);
        assert!(parts.iter().all(|part| part.sides[0].address % 128 == 0));
    }
}
