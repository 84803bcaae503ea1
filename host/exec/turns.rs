//! Makes a stream share the copy engine.
//!
//! The engine stays with one stream for as long as that has copies, so a small copy on another stream would
//! wait behind a gigabyte. Long copies are therefore cut, with a step between the parts that lets others in.

use crate::backend::op::{Dma, Op};
use crate::backend::stream::{Mark, Stream};
use crate::base::error::Result;
use std::collections::VecDeque;
use std::sync::Arc;

/// A stream holds about a thousand steps, and then makes its caller wait. With this many breaks queued, copies
/// are no longer cut.
const MOST_BREAKS: usize = 192;
/// An event after this many breaks shows when they have left the stream.
const BREAKS_FOR_A_MARK: usize = 32;

/// One stream's account.
#[derive(Default)]
pub struct Turns {
    /// The link's work since the last break, in bytes.
    unbroken: usize,
    /// The breaks that may still be queued: some before each mark, and the rest after the last.
    marked: VecDeque<(Arc<dyn Mark>, usize)>,
    unmarked: usize,
}

/// Gives `each` the parts of a copy, in order. None has much more than `most` of the link's bytes.
fn cut(copy: Dma, most: usize, each: &mut impl FnMut(Dma) -> Result<()>) -> Result<()> {
    let parts = copy.link_bytes().div_ceil(most);
    if parts <= 1 {
        return each(copy);
    }
    // The slowest axis is cut. Parts of a flat copy start on pages, so that each is aligned like the first.
    let (axis, strides, unit): (fn(&mut Dma) -> &mut usize, _, _) = match copy {
        Dma { depth: 2.., .. } => {
            (|copy| &mut copy.depth, [0, 1].map(|end| copy.pitch[end] * copy.plane_rows[end]), 1)
        }
        Dma { height: 2.., .. } => (|copy| &mut copy.height, copy.pitch, 1),
        _ => (|copy| &mut copy.width, [1; 2], 4096),
    };
    let extent = *axis(&mut { copy });
    let step = extent.div_ceil(parts).next_multiple_of(unit);
    (0..extent).step_by(step).try_for_each(|start| {
        let mut part = Dma { address: [0, 1].map(|end| copy.address[end] + start * strides[end]), ..copy };
        *axis(&mut part) = step.min(extent - start);
        if step == 1 { cut(part, most, each) } else { each(part) }
    })
}

impl Turns {
    /// Notes that the stream has run dry.
    pub fn reset(&mut self) {
        (self.unbroken, self.unmarked) = (0, 0);
        self.marked.clear();
    }

    /// How many more breaks the stream has room for.
    fn room(&mut self, stream: &dyn Stream) -> Result<usize> {
        if self.unmarked >= BREAKS_FOR_A_MARK {
            self.marked.push_back((stream.record()?, std::mem::take(&mut self.unmarked)));
        }
        while self.marked.pop_front_if(|(mark, _)| mark.has_ended()).is_some() {}
        Ok(MOST_BREAKS
            .saturating_sub(self.unmarked + self.marked.iter().map(|marked| marked.1).sum::<usize>()))
    }

    /// Submits a step, with a break before every `turn` bytes over the link.
    ///
    /// # Safety
    /// As [`Stream::submit`].
    pub unsafe fn submit(&mut self, stream: &dyn Stream, op: &Op, turn: usize) -> Result<()> {
        // SAFETY: each step is a break, or is the caller's or a part of it.
        let submit = |op: &Op| unsafe { stream.submit(op) };
        let bytes = op.link_bytes();
        let room =
            if bytes > 0 && self.unbroken.saturating_add(bytes) > turn { self.room(stream)? } else { 0 };
        if room == 0 {
            self.unbroken = self.unbroken.saturating_add(bytes);
            return submit(op);
        }
        let mut after_a_break = |op: &Op| {
            if std::mem::replace(&mut self.unbroken, op.link_bytes()) > 0 {
                self.unmarked += 1;
                submit(&Op::GiveWay)?;
            }
            submit(op)
        };
        match op {
            Op::Copy(copy) => {
                cut(*copy, turn.max(bytes.div_ceil(room)), &mut |part| after_a_break(&Op::Copy(part)))
            }
            _ => after_a_break(op),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row's addresses and length.
    fn rows(copy: Dma) -> impl Iterator<Item = ([usize; 2], usize)> {
        let row = move |number: usize| {
            let rows = |end: usize| number / copy.height * copy.plane_rows[end] + number % copy.height;
            ([0, 1].map(|end| copy.address[end] + rows(end) * copy.pitch[end]), copy.width)
        };
        (0..copy.height * copy.depth).map(row)
    }

    #[test]
    fn parts_are_short_and_make_up_the_copy() {
        let (mut rng, most) = (fastrand::Rng::with_seed(8), 1 << 20);
        for _ in 0..300 {
            let [width, height, depth] =
                [[rng.usize(1..9 << 20), 3, 2], [rng.usize(1..3000), 900, 5]][rng.usize(..2)];
            let (height, depth) = (rng.usize(1..=height), rng.usize(1..=depth));
            let pitch = [width + 1, width + 7];
            let whole = Dma {
                height,
                depth,
                pitch,
                plane_rows: [height, height + 2],
                ..Dma::flat([5, 1 << 40], [true, false], width)
            };
            let mut joined = Vec::<([usize; 2], usize)>::new();
            let mut add = |part: Dma| {
                assert!(part.link_bytes() <= 2 * most, "{part:?}");
                for (address, len) in rows(part) {
                    match joined.last_mut() {
                        Some((start, so_far)) if start.map(|at| at + *so_far) == address => *so_far += len,
                        _ => joined.push((address, len)),
                    }
                }
                Ok(())
            };
            cut(whole, most, &mut add).unwrap();
            assert!(rows(whole).eq(joined), "{whole:?}");
        }
    }
}
