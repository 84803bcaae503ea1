//! One case from a shape and a slice in NumPy's notation.

use super::case::{Case, SideSpec};
use crate::{Dtype, Layout, Memory};

/// A copy between part of an array and a packed array.
#[derive(Clone, Debug)]
pub struct Shape {
    /// The source's memory.
    pub from: Memory,
    /// The destination's memory.
    pub to: Memory,
    /// Bytes in an element.
    pub elem: usize,
    /// The whole array's shape.
    pub shape: Vec<usize>,
    /// The part, as in `:,10:20,::-1` or `...,1`.
    pub slice: Option<String>,
    /// A new order for the part's axes.
    pub permute: Option<Vec<usize>>,
    /// The part is the destination rather than the source.
    pub into_slice: bool,
}

fn number(text: &str) -> Result<Option<i128>, String> {
    let text = text.trim();
    let parse = || {
        text.parse::<i64>().map(i128::from).map_err(|_| format!("`{text}` in the slice is not an integer"))
    };
    (!text.is_empty()).then(parse).transpose()
}

/// Applies one item of a slice to `axis`, and returns whether the axis remains.
fn apply(layout: &mut Layout, axis: usize, item: &str) -> Result<bool, String> {
    let extent = layout.shape()[axis] as i128;
    let from_start = |at: i128| if at < 0 { at + extent } else { at };
    let parts = item.split(':').map(number).collect::<Result<Vec<_>, _>>()?;
    let (start, stop, step) = match parts[..] {
        [Some(at)] if (0..extent).contains(&from_start(at)) => {
            *layout = layout.index(axis, from_start(at) as usize).map_err(|error| error.to_string())?;
            return Ok(false);
        }
        [Some(at)] => return Err(format!("index {at} is outside an axis of {extent}")),
        [start, stop] => (start, stop, 1),
        [start, stop, step] => (start, stop, step.unwrap_or(1)),
        _ => return Err(format!("`{item}` is neither an index nor start:stop:step")),
    };
    // A negative step is a positive one along the flipped axis.
    let position = |at: i128| {
        if step < 0 { extent - 1 - from_start(at) } else { from_start(at) }.clamp(0, extent) as usize
    };
    let (start, stop) = (start.map_or(0, position), stop.map_or(extent as usize, position));
    let oriented = if step < 0 { layout.flip(axis) } else { Ok(*layout) };
    let sliced = oriented.and_then(|layout| {
        layout.slice(axis, start..stop.max(start))?.step(axis, step.unsigned_abs() as usize)
    });
    *layout = sliced.map_err(|error| error.to_string())?;
    Ok(true)
}

fn slice(mut layout: Layout, text: &str) -> Result<Layout, String> {
    let text = text.trim().trim_start_matches('[').trim_end_matches(']').trim_end().trim_end_matches(',');
    let items: Vec<_> = text.split(',').map(str::trim).collect();
    let (rank, named) = (layout.shape().len(), items.iter().filter(|item| **item != "...").count());
    if named > rank || items.len() > named + 1 {
        return Err(format!(
            "the slice `{text}` has {} items for {rank} axes, or more than one `...`",
            items.len()
        ));
    }
    let mut axis = 0;
    for item in items {
        axis += if item == "..." { rank - named } else { apply(&mut layout, axis, item)?.into() };
    }
    Ok(layout)
}

impl Shape {
    /// The case, or what is wrong with the description.
    ///
    /// # Errors
    /// A message that says what is wrong with the shape, slice or order.
    pub fn case(&self) -> Result<Case, String> {
        self.case_of(None)
    }

    /// The case that converts from the first type to the second. Their sizes count, and not `elem`.
    ///
    /// # Errors
    /// As [`case`](Self::case).
    pub fn converting_case(&self, types: [Dtype; 2]) -> Result<Case, String> {
        self.case_of(Some(types))
    }

    fn case_of(&self, types: Option<[Dtype; 2]>) -> Result<Case, String> {
        let sizes = types.map_or([self.elem; 2], |types| types.map(Dtype::size));
        let whole = Layout::dense(&self.shape, sizes[usize::from(self.into_slice)])
            .map_err(|error| error.to_string())?;
        let part = self.slice.as_ref().map_or(Ok(whole), |text| slice(whole, text))?;
        let part = self
            .permute
            .as_ref()
            .map_or(Ok(part), |order| part.permute(order))
            .map_err(|error| error.to_string())?;
        let mut sides = [0, 1]
            .map(|end| SideSpec { dtype: types.map(|types| types[end]), ..[self.from, self.to][end].into() });
        let side = &mut sides[usize::from(self.into_slice)];
        *side = side.clone().strided(part.offset(), part.strides());
        let extents: Vec<_> = self.shape.iter().map(usize::to_string).collect();
        let part_name = self.slice.as_ref().map(|text| format!("[{text}]")).unwrap_or_default();
        let [src, dst] = sides;
        Ok(Case::new(
            format!("{}{part_name} {} to {}", extents.join("x"), self.from, self.to),
            sizes[0],
            part.shape(),
            src,
            dst,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn positions(text: &str) -> Result<Vec<isize>, String> {
        let part = slice(Layout::dense(&[10], 1).unwrap(), text)?;
        Ok((0..part.len() as isize)
            .map(|i| part.offset() as isize + i * part.strides().first().unwrap_or(&0))
            .collect())
    }

    #[test]
    fn slices_mean_what_they_do_in_numpy() {
        for (text, expected) in [
            ("2:5", &[2, 3, 4][..]),
            ("-3:", &[7, 8, 9]),
            ("::-4", &[9, 5, 1]),
            ("7:2:-2", &[7, 5, 3]),
            (" [ 100:-100:-5 ] ", &[9, 4]),
            ("8:100", &[8, 9]),
            ("5:2", &[]),
            ("..., -1", &[9]),
        ] {
            assert_eq!(positions(text).unwrap(), expected, "{text}");
        }
        for text in ["10", "-11", "::0", "1,1", "a:", "1:2:3:4", "", "...,..."] {
            assert!(positions(text).is_err(), "{text}");
        }
    }
}
