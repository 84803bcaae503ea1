//! The description of an array, and those that can be derived from it.

use super::types::{self, are_same, data_type_name};
use crate::base::error::{Error, Result};
use crate::base::terms::MAX_RANK;
use crate::layout::array::Layout;
use crate::memory::compressed::Compressed;
use crate::memory::file::SourceFile;
use crate::memory::members::{Members, check_layouts_alike};
use crate::memory::place::Place;
use arrayvec::ArrayVec;
use dlpark::ffi::{DLDataType, DLDeviceType, DLTensor};
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::sync::Arc;

/// Where an array's library says that it is.
#[derive(Clone)]
pub(super) enum Home {
    Host,
    Device(u32),
    File(SourceFile),
    /// The place of a compressed table, at address 0, and the GPU that it is for, if any.
    Compressed(Place, Option<u32>),
}

#[derive(Clone)]
pub(super) struct Picking {
    pub axis: usize,
    /// One list, or a pair.
    pub lists: Vec<Tensor>,
}

/// A device stack's arrays as its last copy found them, with the first one's place and layout.
pub(super) type KnownMembers = Option<(Place, Layout, Arc<Members>)>;

/// An array, a stack of arrays, or some positions of either. It only describes them, and keeps nothing alive.
#[derive(Clone)]
pub struct Tensor {
    /// The address from which the layout counts, for each array.
    pub(super) starts: SmallVec<[usize; 1]>,
    /// Its stride is 0 along the stack's axis.
    pub(super) layout: Layout,
    pub(super) stack_axis: Option<usize>,
    /// Shared by the stacks that have these `starts`.
    pub(super) known_members: Option<Arc<Mutex<KnownMembers>>>,
    pub(super) picking: Option<Arc<Picking>>,
    pub(super) home: Home,
    pub(super) dtype: DLDataType,
}

/// Some evenly spaced positions along an axis.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// The first.
    pub start: usize,
    /// How many there are.
    pub len: usize,
    /// From one to the next. It is not 0.
    pub step: isize,
}

impl Span {
    fn apply(self, layout: Layout, axis: usize) -> Result<Layout> {
        let Self { start, len, step } = self;
        let reach =
            len.checked_sub(1).map_or(0, |steps| steps.saturating_mul(step.unsigned_abs()).saturating_add(1));
        let extent = layout.extent(axis)?;
        let (layout, start) = match step < 0 && len > 0 {
            true => (layout.flip(axis)?, extent.wrapping_sub(1).wrapping_sub(start)),
            false => (layout, if len == 0 { 0 } else { start }),
        };
        layout.slice(axis, start..start.saturating_add(reach))?.step(axis, step.unsigned_abs())
    }
}

fn refuse<T>(cause: impl Into<String>) -> Result<T> {
    Err(Error::Tensor { cause: cause.into() })
}

/// CuPy divides a negative stride in bytes as if it had no sign, so a product that fits without one is read so too.
fn in_bytes(stride: i64, elem: usize) -> Option<isize> {
    let stride = isize::try_from(stride).ok()?;
    stride
        .checked_mul(elem as isize)
        .or_else(|| usize::try_from(stride).ok()?.checked_mul(elem).map(|bytes| bytes as isize))
}

impl Tensor {
    pub(super) fn at(start: usize, layout: Layout, home: Home, dtype: DLDataType) -> Self {
        Self {
            starts: [start].into(),
            layout,
            stack_axis: None,
            known_members: None,
            picking: None,
            home,
            dtype,
        }
    }

    /// Describes an array in host or CUDA device memory. A copy asks the driver which kind of memory it is.
    ///
    /// # Errors
    /// [`Error::Tensor`] or [`Error::DataType`] if it is elsewhere or malformed; or as [`Layout::dense`].
    ///
    /// # Safety
    /// `shape`, and `strides` unless that is null, point to `ndim` numbers.
    pub unsafe fn new(
        &DLTensor { data, device, ndim, dtype, shape, strides, byte_offset }: &DLTensor,
    ) -> Result<Self> {
        let home = match (device.device_type, u32::try_from(device.device_id)) {
            (DLDeviceType::CPU | DLDeviceType::CUDAHOST, _) => Home::Host,
            (DLDeviceType::CUDA, Ok(ordinal)) => Home::Device(ordinal),
            (other, _) => {
                return refuse(format!(
                    "it is on device {} of type {}, not in host or CUDA device memory",
                    device.device_id, other.0
                ));
            }
        };
        let (rank, elem) = match usize::try_from(ndim) {
            Ok(rank) if rank > MAX_RANK => return Err(Error::TooManyAxes { rank }),
            Ok(rank) if rank == 0 || !shape.is_null() => (rank, types::size(dtype)?),
            _ => return refuse(format!("it has {ndim} axes, and its shape is at {shape:?}")),
        };
        let (mut extents, mut steps) = (ArrayVec::<_, MAX_RANK>::new(), ArrayVec::<_, MAX_RANK>::new());
        let mut below = 0i128;
        for axis in 0..rank {
            // SAFETY: the caller's lists have this entry.
            let (extent, stride) =
                unsafe { (*shape.add(axis), (!strides.is_null()).then(|| *strides.add(axis))) };
            // The stride of an axis with one position means nothing, and may be any number.
            let step = in_bytes(stride.filter(|_| extent > 1).unwrap_or(0), elem);
            let (Ok(len), Some(step)) = (usize::try_from(extent), step) else {
                return refuse(format!(
                    "axis {axis} has the extent {extent} and the stride {}",
                    stride.unwrap_or(0)
                ));
            };
            below = below.saturating_sub((len as i128 - 1) * step.min(0) as i128);
            extents.push(len);
            steps.push(step);
        }
        let (first, below) =
            ((data as usize).wrapping_add(byte_offset as usize), below.min(isize::MAX as i128) as usize);
        let layout = match strides.is_null() || extents.contains(&0) {
            true => Layout::dense(&extents, elem)?,
            false => Layout::strided(below, &extents, &steps, elem, usize::MAX)?,
        };
        match first
            .checked_sub(layout.offset())
            .filter(|start| start.checked_add(layout.reach().end).is_some())
        {
            Some(start) if !data.is_null() || layout.is_empty() => Ok(Self::at(start, layout, home, dtype)),
            _ => refuse(format!("its {} elements cannot lie at {data:?} plus {byte_offset}", layout.len())),
        }
    }

    /// The row-major array that starts `offset` bytes into a file, which it keeps open.
    ///
    /// # Errors
    /// As [`SourceFile::view`].
    pub fn in_file(file: &SourceFile, offset: usize, shape: &[usize], dtype: DLDataType) -> Result<Self> {
        let dense = Layout::dense(shape, types::size(dtype)?)?;
        Layout::strided(offset, shape, dense.strides(), dense.elem(), file.bytes().shape()[0])?;
        Ok(Self::at(offset, dense, Home::File(file.clone()), dtype))
    }

    /// A compressed table of the `Ferry` for GPU number `gpu`, or with `None` of the one for copies between host arrays.
    pub fn compressed(table: &Compressed, gpu: Option<u32>) -> Self {
        let (view, dtype) =
            (table.view().raw, types::data_type_named("bfloat16").expect("it is a known type"));
        Self::at(view.place.address, view.layout, Home::Compressed(view.place.at(0), gpu), dtype)
    }

    fn compressed_place(&self) -> Option<Place> {
        if let Home::Compressed(place, _) = self.home { Some(place) } else { None }
    }

    /// The stack of some plain arrays in memory, with a new axis 0.
    ///
    /// # Errors
    /// As [`Stack::new`](crate::Stack::new); and [`Error::DataType`] if their types differ.
    pub fn stack<'a>(arrays: impl IntoIterator<Item = &'a Self>) -> Result<Self> {
        let (mut arrays, mut starts) = (arrays.into_iter().peekable(), SmallVec::new());
        let Some(&first) = arrays.peek() else { return refuse("a stack needs at least one array") };
        for (array, tensor) in arrays.enumerate() {
            if !are_same(first.dtype, tensor.dtype) {
                let [expected, found] = [first, tensor].map(|tensor| data_type_name(tensor.dtype));
                return Err(Error::DataType {
                    cause: format!("array {array} of the stack is {found}, and array 0 is {expected}"),
                });
            }
            if tensor.stack_axis.is_some() || tensor.picking.is_some() || matches!(tensor.home, Home::File(_))
            {
                return refuse(format!(
                    "array {array} of the stack is itself a stack, is indexed by a list, or is in a file"
                ));
            }
            if tensor.device() != first.device() {
                let [expected, found] = [first, tensor]
                    .map(|tensor| tensor.device().map_or("the host".into(), |gpu| format!("GPU {gpu}")));
                return refuse(format!(
                    "array {array} of the stack is on {found}, and array 0 is on {expected}"
                ));
            }
            check_layouts_alike([&first.layout, &tensor.layout], array)?;
            if tensor.compressed_place() != first.compressed_place() {
                return refuse(format!(
                    "of arrays 0 and {array} of the stack, only one is compressed, or their widths or GPUs differ"
                ));
            }
            starts.push(tensor.starts[0] + tensor.layout.reach().start);
        }
        let layout = first.layout.rebased().replace_axes(0, 0, starts.len())?;
        Ok(Self { starts, layout, stack_axis: Some(0), known_members: Some(Arc::default()), ..first.clone() })
    }

    /// The stack of arrays that differ from this plain one only in the address of their element `[0, 0, ..]`.
    ///
    /// # Errors
    /// As [`stack`](Self::stack).
    pub fn stack_at(&self, addresses: &[usize]) -> Result<Self> {
        let (one, below) =
            (Self::stack([self].into_iter().take(addresses.len()))?, self.layout.rebased().offset());
        let starts = addresses.iter().map(|address| address.wrapping_sub(below)).collect();
        Ok(Self { starts, layout: one.layout.replace_axes(0, 1, addresses.len())?, ..one })
    }

    /// The number of the GPU that it is on, unless it is on the host or in a file.
    pub fn device(&self) -> Option<u32> {
        if let Home::Device(ordinal) = self.home { Some(ordinal) } else { None }
    }

    /// Those of it and its index lists, for each that is on a GPU or is compressed for one.
    pub fn devices(&self) -> impl Iterator<Item = u32> {
        let lists = self.picking.iter().flat_map(|picking| &picking.lists);
        let own = if let Home::Compressed(_, gpu) = self.home { gpu } else { self.device() };
        own.into_iter().chain(lists.filter_map(Self::device))
    }

    /// Whether it has one axis, and a type of which [`pick`](Self::pick) takes lists.
    pub fn is_index_list(&self) -> bool {
        self.layout.shape().len() == 1 && types::index_type(self.dtype).is_ok()
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DLDataType {
        self.dtype
    }

    /// The same array with another type of the same size.
    ///
    /// # Errors
    /// [`Error::Limit`] if the sizes differ.
    pub fn viewed_as(self, dtype: DLDataType) -> Result<Self> {
        let elem = self.layout.elem();
        Error::limit("the size of the other type", types::size(dtype)?, elem, elem)
            .map(|()| Self { dtype, ..self })
    }

    /// The shape of what a copy would move.
    pub fn shape(&self) -> Vec<usize> {
        let mut shape = self.layout.shape().to_vec();
        if let Some(Picking { axis, lists, .. }) = self.picking.as_deref() {
            shape.splice(*axis..axis + lists.len(), [lists[0].layout.len()]);
        }
        shape
    }

    fn check_unpicked(&self) -> Result<()> {
        self.picking
            .as_ref()
            .map_or(Ok(()), |_| refuse("it is indexed by a list already; give all the indices at once"))
    }

    /// Keeps a span of each axis, and then arranges the axes: new axis `i` is old axis `order[i]`, or for `None` a
    /// new one of extent 1. An old axis that is not named has one position left, and goes.
    ///
    /// # Errors
    /// [`Error::Range`], [`Error::Permutation`] and the like if those do not fit; or if it is picked already.
    pub fn select(&self, spans: &[Span], order: &[Option<usize>]) -> Result<Self> {
        self.check_unpicked()?;
        let cut = spans
            .iter()
            .enumerate()
            .try_fold(self.layout, |layout, (axis, span)| span.apply(layout, axis))?;
        let (rank, named) = (cut.shape().len(), Vec::from_iter(order.iter().flatten().copied()));
        let uses = |axis: usize| named.iter().filter(|&&old| old == axis).count();
        if named.iter().any(|&old| old >= rank)
            || (0..rank).any(|axis| uses(axis) > 1 || uses(axis) == 0 && cut.shape()[axis] != 1)
        {
            return Err(Error::Permutation { order: named, rank });
        }
        let axes = order.iter().map(|old| old.map_or((1, 0), |old| (cut.shape()[old], cut.strides()[old])));
        let (shape, strides): (Vec<_>, Vec<_>) = axes.unzip();
        let layout = Layout::strided(cut.offset(), &shape, &strides, cut.elem(), usize::MAX)?;
        let mut selected = Self { layout, stack_axis: None, ..self.clone() };
        if let Some(axis) = self.stack_axis.filter(|_| !layout.is_empty()) {
            if let Some(&Span { start, len, step }) =
                spans.get(axis).filter(|span| (span.len, span.step) != (self.starts.len(), 1))
            {
                selected.known_members = None;
                selected.starts =
                    (0..len).map(|at| self.starts[start.wrapping_add_signed(at as isize * step)]).collect();
            }
            selected.stack_axis = order.iter().position(|&old| old == Some(axis));
        }
        Ok(selected)
    }

    /// Picks along `axis` by one list, or along that and the next by a pair, as [`Strided::pick`](crate::Strided::pick)
    /// does.
    ///
    /// # Errors
    /// If the axes do not exist, the lists are not plain arrays of one axis of indices, or it is picked already.
    pub fn pick(&self, axis: usize, lists: &[&Self]) -> Result<Self> {
        self.check_unpicked()?;
        Error::limit("the number of index lists", lists.len(), 1, 2)?;
        self.layout.extent(axis.saturating_add(lists.len() - 1))?;
        for list in lists {
            types::index_type(list.dtype).and(list.check_unpicked())?;
            match *list.layout.shape() {
                _ if list.stack_axis.is_some() => return refuse("an index list cannot be a stack"),
                [second] if second != lists[0].layout.len() => {
                    return Err(Error::ListLengths { first: lists[0].layout.len(), second });
                }
                [_] => {}
                ref shape => {
                    return Err(Error::Rank { what: "the index list", expected: 1, found: shape.len() });
                }
            }
        }
        let picking = Picking { axis, lists: lists.iter().copied().cloned().collect() };
        Ok(Self { picking: Some(Arc::new(picking)), ..self.clone() })
    }
}
