//! One case: a copy to check or time, as a case file describes it.

use super::dtypes::dtype_named;
use super::pattern::MARGIN;
use crate::{Dtype, Error, Explanation, Layout, MAX_RANK, Memory, Options, Outline, Profile, Result};
use serde::Deserialize;
use serde::de::{self, Deserializer};

/// Two sets of this many rows take half a GiB.
const MOST_RANDOM_ROWS: usize = 1 << 26;
/// No machine has more memory.
const LARGEST_ALLOCATION: usize = 1 << 48;

/// Where one side of a case lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Location {
    /// In an allocation of its own.
    Own(Memory),
    /// In the source's allocation.
    Source,
}

impl std::str::FromStr for Location {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let all = Memory::ALL
            .map(|memory| (memory.name(), Self::Own(memory)))
            .into_iter()
            .chain([("source", Self::Source)]);
        let found = all.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
        found
            .map(|found| found.1)
            .ok_or_else(|| format!("`{name}` is not device, pinned, registered, pageable or source"))
    }
}

impl TryFrom<String> for Location {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

/// The rows that one side of a case picks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Picked {
    /// These.
    Listed(Vec<i64>),
    /// Distinct ones from a fixed seed.
    Random,
}

impl<'de> Deserialize<'de> for Picked {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "`index` must be a list of integers or \"random\"")]
        enum Written {
            List(Vec<i64>),
            Word(String),
        }
        match Written::deserialize(deserializer)? {
            Written::List(list) => Ok(Self::Listed(list)),
            Written::Word(word) if word.trim().eq_ignore_ascii_case("random") => Ok(Self::Random),
            Written::Word(word) => Err(de::Error::custom(format!(
                "`index` must be a list of integers or \"random\", not `{word}`"
            ))),
        }
    }
}

/// One side of a case.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SideSpec {
    /// Its memory.
    pub memory: Location,
    /// The byte position of element `[0, 0, ..]`.
    #[serde(default)]
    pub offset: i64,
    /// In bytes; row-major by default.
    pub strides: Option<Vec<isize>>,
    /// The allocation's size; by default 64 more than the views on it reach.
    pub bytes: Option<usize>,
    /// The extent of axis 0 on this side, from which `index` picks.
    pub rows: Option<usize>,
    /// The picked rows.
    pub index: Option<Picked>,
    /// The elements' type. If the two sides name different ones, the copy converts.
    #[serde(default, deserialize_with = "read_dtype")]
    pub dtype: Option<Dtype>,
}

fn read_dtype<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Dtype>, D::Error> {
    dtype_named(&String::deserialize(deserializer)?).map(Some).map_err(de::Error::custom)
}

impl From<Location> for SideSpec {
    /// A row-major array.
    fn from(memory: Location) -> Self {
        Self { memory, offset: 0, strides: None, bytes: None, rows: None, index: None, dtype: None }
    }
}

impl From<Memory> for SideSpec {
    /// A row-major array in an allocation of its own.
    fn from(memory: Memory) -> Self {
        Location::Own(memory).into()
    }
}

impl SideSpec {
    /// The same side with this offset and these strides.
    pub fn strided(self, offset: usize, strides: &[isize]) -> Self {
        Self { offset: offset as i64, strides: Some(strides.to_vec()), ..self }
    }

    /// The same side as a table of `rows` rows, picked at random.
    pub fn random_rows(self, rows: usize) -> Self {
        Self { rows: Some(rows), index: Some(Picked::Random), ..self }
    }
}

/// A copy to check or time.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Written")]
pub struct Case {
    /// Its name in reports.
    pub name: String,
    /// Bytes in an element of the source.
    pub elem: usize,
    /// The shape of what is copied.
    pub shape: Vec<usize>,
    /// The source.
    pub src: SideSpec,
    /// The destination.
    pub dst: SideSpec,
}

/// A case as its file has it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    name: String,
    elem: Option<usize>,
    shape: Vec<usize>,
    src: SideSpec,
    dst: SideSpec,
}

impl TryFrom<Written> for Case {
    type Error = &'static str;

    fn try_from(Written { name, elem, shape, src, dst }: Written) -> Result<Self, Self::Error> {
        let elem =
            elem.or(src.dtype.map(Dtype::size)).ok_or("missing field `elem`, or a `dtype` for `src`")?;
        Ok(Self { name, elem, shape, src, dst })
    }
}

/// A case's checked layouts, source first. Unless it converts, each has a last axis for the bytes of an element.
pub(super) struct Geometry {
    pub memory: [Memory; 2],
    pub layouts: [Layout; 2],
    pub bytes: [usize; 2],
    pub in_place: bool,
    /// The two types, if it converts.
    pub types: Option<[Dtype; 2]>,
}

impl Case {
    /// A copy of `shape` elements of `elem` bytes.
    pub fn new(
        name: impl Into<String>,
        elem: usize,
        shape: &[usize],
        src: impl Into<SideSpec>,
        dst: impl Into<SideSpec>,
    ) -> Self {
        Self { name: name.into(), elem, shape: shape.to_vec(), src: src.into(), dst: dst.into() }
    }

    /// The two types, if they differ.
    fn types(&self) -> Result<Option<[Dtype; 2]>> {
        match (self.src.dtype, self.dst.dtype) {
            (Some(from), _) if from.size() != self.elem => {
                Err(Error::Case { cause: "`elem` is not the size of the source's `dtype`" })
            }
            (None, Some(_)) => {
                Err(Error::Case { cause: "the destination's `dtype` needs one for the source" })
            }
            (from, to) => Ok(from.zip(to).filter(|(from, to)| from != to).map(Into::into)),
        }
    }

    fn layout(&self, side: &SideSpec, bytes: usize) -> Result<Layout> {
        let (mut shape, elem) = (self.shape.clone(), side.dtype.map_or(self.elem, Dtype::size));
        match (side.rows, &side.index, shape.first_mut()) {
            (None, None, _) => {}
            (Some(rows), Some(picked), Some(count)) => {
                match picked {
                    Picked::Listed(list) => {
                        Error::limit("the length of `index`", list.len(), *count, *count)?
                    }
                    Picked::Random => Error::limit(
                        "the number of distinct random rows",
                        *count,
                        0,
                        rows.min(MOST_RANDOM_ROWS),
                    )?,
                }
                *count = rows;
            }
            (Some(_), Some(_), None) => return Err(Error::NoSuchAxis { axis: 0, rank: 0 }),
            _ => return Err(Error::Case { cause: "`rows` and `index` need each other" }),
        }
        Error::limit("the number of axes", shape.len(), 0, MAX_RANK - 1)?;
        let mut strides = side.strides.clone().unwrap_or(Layout::dense(&shape, elem)?.strides().to_vec());
        let before = |_| Error::OutOfBounds { start: side.offset.into(), end: side.offset.into(), bytes };
        let offset = side.offset.try_into().map_err(before)?;
        let of_elements = Layout::strided(offset, &shape, &strides, elem, bytes)?;
        if self.types()?.is_some() {
            return Ok(of_elements);
        }
        shape.push(elem);
        strides.push(1);
        Layout::strided(offset, &shape, &strides, 1, bytes)
    }

    pub(super) fn geometry(&self) -> Result<Geometry> {
        let Location::Own(source) = self.src.memory else {
            return Err(Error::Case { cause: "only the destination's memory can be `source`" });
        };
        let (target, sized_by) = match self.dst.memory {
            Location::Own(memory) => (memory, &self.dst),
            Location::Source => (source, &self.src),
        };
        let in_place = self.dst.memory == Location::Source;
        let layout = |side, given: Option<usize>| self.layout(side, given.unwrap_or(LARGEST_ALLOCATION));
        let layouts = [layout(&self.src, self.src.bytes)?, layout(&self.dst, sized_by.bytes)?];
        let mut ends = layouts.map(|layout| layout.reach().end);
        if in_place {
            ends = [ends[0].max(ends[1]); 2];
        }
        let bytes = [self.src.bytes.unwrap_or(ends[0] + MARGIN), sized_by.bytes.unwrap_or(ends[1] + MARGIN)];
        Error::limit("an allocation's size", bytes[0].max(bytes[1]), 0, LARGEST_ALLOCATION)?;
        Ok(Geometry { memory: [source, target], layouts, bytes, in_place, types: self.types()? })
    }

    /// Predicts the copy from a profile, with no device and no memory.
    ///
    /// # Errors
    /// If the case is not a valid copy, or the options' route cannot make it.
    pub fn explain(&self, profile: &Profile, options: Options) -> Result<Explanation> {
        let Geometry { memory, layouts, in_place, types, .. } = self.geometry()?;
        let [src, dst] = [(0, &self.src), (1, &self.dst)].map(|(end, side)| Outline {
            memory: memory[end],
            layout: layouts[end],
            picked: side.rows.map(|_| self.shape[0]),
            sorted: false,
            dtype: types.map(|types| types[end]),
            unchecked: side.index == Some(Picked::Random) && memory[end] != Memory::Pageable,
        });
        profile.explain(src, dst, in_place, options)
    }
}
