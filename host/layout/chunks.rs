//! Cuts a transfer into parts of bounded size, which any thread can look up by number.

use super::{End, Transfer};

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
    /// Parts of at most `most` bytes, which is at least 128.
    pub fn new(whole: &'a Transfer, most: usize) -> Self {
        let (mut level, mut extent, mut inner) = (whole.axes.len(), whole.run, 1);
        while level > 0 && inner * extent <= most {
            (level, inner) = (level - 1, inner * extent);
            extent = whole.axes[level].extent;
        }
        // Whole lines where the part is long enough, so that every part is aligned like the first.
        let unit = if most / inner >= 128 { 128 >> inner.trailing_zeros().min(7) } else { 1 };
        let longest = most / inner / unit * unit;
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

/// Keeps up to `len` steps of an axis, from `start`.
fn narrow(part: &mut Transfer, level: usize, start: usize, len: usize) {
    let (extent, stride) = match part.axes.get_mut(level) {
        Some(axis) => (&mut axis.extent, axis.stride),
        None => (&mut part.run, [1; 2]),
    };
    *extent = len.min(*extent - start);
    for end in End::BOTH {
        match &mut part.sides[end].pick {
            Some(pick) if level == 0 => {
                (pick.first, pick.sorted) = (pick.first + start, None);
                for address in [&mut pick.host, &mut pick.device].into_iter().filter(|address| **address != 0)
                {
                    *address += start * pick.kind.size();
                }
            }
            _ => part.sides[end].advance(start, stride[end]),
        }
    }
}
