//! Boxes of cells, and their sides. Axes are in the order z, y, x, and x is the fastest.

use cuferry::{Result, Strided};
use std::ops::Range;

/// One of a box's six sides.
#[derive(Clone, Copy)]
pub struct Side {
    /// The axis that it is perpendicular to.
    pub axis: usize,
    /// Whether it is at that axis's high end.
    pub high: bool,
}

impl Side {
    /// All six, in the order of their [`number`](Self::number)s.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..3).flat_map(|axis| [false, true].map(|high| Self { axis, high }))
    }

    /// From 0 to 5.
    pub fn number(self) -> usize {
        2 * self.axis + usize::from(self.high)
    }

    /// The side across the box.
    pub fn opposite(self) -> Self {
        Self { high: !self.high, ..self }
    }
}

/// A box of cells.
#[derive(Clone)]
pub struct Region(pub [Range<usize>; 3]);

impl Region {
    /// All of an array.
    pub fn whole(shape: [usize; 3]) -> Self {
        Self(shape.map(|extent| 0..extent))
    }

    /// The extent of each axis.
    pub fn shape(&self) -> [usize; 3] {
        self.0.each_ref().map(Range::len)
    }

    /// The positions of its cells, in row-major order.
    pub fn points(&self) -> impl Iterator<Item = [usize; 3]> + use<> {
        let [zs, ys, xs] = self.0.clone();
        let rows = zs.flat_map(move |z| ys.clone().map(move |y| (z, y)));
        rows.flat_map(move |(z, y)| xs.clone().map(move |x| [z, y, x]))
    }

    /// The box without its outermost cells.
    pub fn shrunk(&self) -> Self {
        Self(self.0.clone().map(|range| range.start + 1..range.end - 1))
    }

    /// The box with one more layer of cells.
    pub fn grown(&self) -> Self {
        Self(self.0.clone().map(|range| range.start - 1..range.end + 1))
    }

    /// Its outermost cells on one side.
    pub fn face(&self, side: Side) -> Self {
        let (mut face, Range { start, end }) = (self.clone(), self.0[side.axis].clone());
        face.0[side.axis] = if side.high { end - 1..end } else { start..start + 1 };
        face
    }

    /// This part of a view.
    pub fn of<'a, A>(&self, view: Strided<'a, f32, A>) -> Result<Strided<'a, f32, A>> {
        (0..3).try_fold(view, |view, axis| view.slice(axis, self.0[axis].clone()))
    }
}
