//! Holds layouts, the layouts derived from them and the planner's verdict against lists of positions.

#![no_main]

use arbitrary::Arbitrary;
use cuferry::{Error, Layout, MAX_RANK, Outline, Profile, Refusal, Route};
use cuferry_fuzz::{Number, check_explanation, memory, sizes};
use libfuzzer_sys::fuzz_target;

/// The most elements to list.
const MOST_LISTED: usize = 1 << 10;

#[derive(Arbitrary, Debug)]
enum Change {
    Slice { axis: Number, start: Number, end: Number },
    Step { axis: Number, step: Number },
    Index { axis: Number, at: Number },
    Flip { axis: Number },
    Permute(Vec<Number>),
    Broadcast(Vec<Number>),
}

#[derive(Arbitrary, Debug)]
struct Input {
    offset: Number,
    elem: Number,
    bytes: Number,
    memory: [u8; 2],
    /// Each axis's extent and stride.
    axes: Vec<(Number, Number)>,
    changes: Vec<Change>,
    /// The strides of the other end of a copy.
    other: [Number; 4],
    picked: Option<Number>,
}

/// The bytes in an array, if they would fit in an `isize` even with no empty axis.
fn volume(shape: &[usize], elem: usize) -> Option<usize> {
    let full = shape.iter().try_fold(elem, |bytes, &extent| bytes.checked_mul(extent.max(1)))?;
    (shape.len() <= MAX_RANK && (1..=isize::MAX as usize).contains(&full)).then_some(if shape.contains(&0) {
        0
    } else {
        full
    })
}

/// Every index of a shape in row-major order, if there are few.
fn indices(shape: &[usize]) -> Option<Vec<Vec<usize>>> {
    let count = volume(shape, 1).filter(|&count| count <= MOST_LISTED)?;
    let digit = |flat: usize, axis: usize| flat / shape[axis + 1..].iter().product::<usize>() % shape[axis];
    Some((0..count).map(|flat| (0..shape.len()).map(|axis| digit(flat, axis)).collect()).collect())
}

fn position(offset: usize, strides: &[isize], index: &[usize]) -> i128 {
    offset as i128 + index.iter().zip(strides).map(|(&i, &stride)| i as i128 * stride as i128).sum::<i128>()
}

/// Makes a layout, which must be accepted exactly if each element is within the allocation.
fn strided(offset: usize, shape: &[usize], strides: &[isize], elem: usize, bytes: usize) -> Option<Layout> {
    let made = Layout::strided(offset, shape, strides, elem, bytes);
    let end = bytes.min(isize::MAX as usize) as i128;
    if volume(shape, elem).is_none() {
        assert!(made.is_err(), "{made:?}");
    } else if let Some(all) = indices(shape) {
        let inside = |index: &Vec<_>| (0..=end - elem as i128).contains(&position(offset, strides, index));
        assert_eq!(made.is_ok(), offset as i128 <= end && all.iter().all(inside), "{made:?}");
    }
    made.ok()
}

/// Maps an index of a derived layout to the index of the same element before.
type Origin = Box<dyn Fn(&mut Vec<usize>)>;

impl Change {
    /// What the library makes of the change, and the shape and elements that it should give, if any.
    fn apply(&self, layout: Layout) -> (cuferry::Result<Layout>, Option<(Vec<usize>, Origin)>) {
        let old = layout.shape().to_vec();
        // `extent` maps the axis's extent to its new one, or to none if the axis goes; or refuses.
        let along = |axis: usize, extent: &dyn Fn(usize) -> Option<Option<usize>>, origin: Origin| {
            let (mut shape, extent) = (old.clone(), extent(*old.get(axis)?)?);
            shape.splice(axis..=axis, extent);
            Some((shape, origin))
        };
        match *self {
            Self::Slice { axis, start, end } => {
                let [axis, start, end] = [axis, start, end].map(Number::size);
                let extent = |n| (start <= end && end <= n).then(|| Some(end - start));
                (layout.slice(axis, start..end), along(axis, &extent, Box::new(move |i| i[axis] += start)))
            }
            Self::Step { axis, step } => {
                let [axis, step] = [axis, step].map(Number::size);
                let extent = |n: usize| (step > 0).then(|| Some(n.div_ceil(step)));
                (layout.step(axis, step), along(axis, &extent, Box::new(move |i| i[axis] *= step)))
            }
            Self::Index { axis, at } => {
                let [axis, at] = [axis, at].map(Number::size);
                let extent = |n| (at < n).then_some(None);
                (layout.index(axis, at), along(axis, &extent, Box::new(move |i| i.insert(axis, at))))
            }
            Self::Flip { axis } => {
                let (axis, shape) = (axis.size(), old.clone());
                let origin: Origin = Box::new(move |i| i[axis] = shape[axis] - 1 - i[axis]);
                (layout.flip(axis), along(axis, &|n| Some(Some(n)), origin))
            }
            Self::Permute(ref order) => {
                let order = sizes(order);
                let mut places = Vec::from_iter(0..order.len());
                places.sort_by_key(|&place| order[place]);
                let valid = places.iter().map(|&place| order[place]).eq(0..old.len());
                let origin: Origin = Box::new(move |i| *i = places.iter().map(|&place| i[place]).collect());
                (
                    layout.permute(&order),
                    valid.then(|| (order.iter().map(|&axis| old[axis]).collect(), origin)),
                )
            }
            Self::Broadcast(ref shape) => {
                let shape = sizes(shape);
                let valid = volume(&shape, layout.elem()).is_some()
                    && shape.len() >= old.len()
                    && old.iter().rev().zip(shape.iter().rev()).all(|(&from, &to)| from == to || from == 1);
                let origin: Origin = Box::new(move |i| {
                    *i = i[i.len() - old.len()..].iter().zip(&old).map(|(i, extent)| i % extent).collect()
                });
                (layout.broadcast(&shape), valid.then_some((shape, origin)))
            }
        }
    }
}

fn derive(layout: Layout, change: &Change) -> Layout {
    let (made, expected) = change.apply(layout);
    assert_eq!(made.as_ref().ok().map(Layout::shape), expected.as_ref().map(|expected| &expected.0[..]));
    let (Ok(made), Some((shape, origin))) = (made, expected) else { return layout };
    assert!(layout.reach().start <= made.reach().start && made.reach().end <= layout.reach().end);
    for mut index in indices(&shape).unwrap_or_default() {
        let found = position(made.offset(), made.strides(), &index);
        origin(&mut index);
        assert_eq!(found, position(layout.offset(), layout.strides(), &index));
    }
    made
}

/// Whether two elements share a byte, if there are few.
fn overlaps_itself(layout: &Layout) -> Option<bool> {
    let mut starts: Vec<_> =
        indices(layout.shape())?.iter().map(|i| position(0, layout.strides(), i)).collect();
    starts.sort_unstable();
    Some(starts.windows(2).any(|pair| pair[1] - pair[0] < layout.elem() as i128))
}

/// Explains a copy, which must be refused exactly if the destination overlaps itself. A table that a list
/// picks from may do so, since the list can avoid the rows that clash.
fn explain(src: Outline, dst: Outline) {
    let mut shape = dst.layout.shape().to_vec();
    shape.iter_mut().zip(dst.picked).for_each(|(rows, picked)| *rows = picked);
    let bytes = volume(&shape, dst.layout.elem());
    let overlaps = if shape.contains(&0) { Some(false) } else { overlaps_itself(&dst.layout) };
    let in_place = src.memory == dst.memory;
    match Profile::default().explain(src, dst, in_place, Route::Auto) {
        Ok(explanation) => {
            assert!(overlaps != Some(true) || dst.picked.is_some());
            check_explanation(&explanation, if shape.contains(&0) { 0 } else { bytes.unwrap() });
        }
        Err(Error::SelfOverlap { .. }) => assert_ne!(overlaps, Some(false)),
        Err(Error::Tangled { .. }) => assert!(overlaps.is_none() || dst.picked.is_some()),
        Err(Error::Route { reason: Refusal::TooManyCalls { .. }, .. }) => assert!(bytes > Some(1 << 44)),
        Err(Error::Overflow { .. }) => assert_eq!(bytes, None),
        Err(error) => panic!("{error}"),
    }
}

fuzz_target!(|input: Input| {
    let (shape, strides): (Vec<_>, Vec<_>) = input.axes.iter().map(|axis| (axis.0.size(), axis.1.0)).unzip();
    let elem = input.elem.size();
    let Some(layout) = strided(input.offset.size(), &shape, &strides, elem, input.bytes.size()) else {
        return;
    };
    let layout = input.changes.iter().take(8).fold(layout, derive);

    let shape = layout.shape();
    let strides: Vec<_> = input.other.iter().cycle().take(shape.len()).map(|stride| stride.0).collect();
    let other =
        strided(1 << 12, shape, &strides, elem, usize::MAX).unwrap_or(Layout::dense(shape, elem).unwrap());
    // Checked indices into a destination are distinct, so there are no more of them than rows.
    let picked = input.picked.zip(shape.first()).map(|(count, &rows)| count.size().min(rows));
    let [a, b] = [(layout, input.memory[0]), (other, input.memory[1])].map(|(layout, kind)| Outline {
        memory: memory(kind),
        layout,
        picked,
        sorted: shape.len() % 2 == 0,
        unchecked: shape.len() % 3 == 0,
        dtype: None,
    });
    explain(a, b);
    explain(b, a);
});
