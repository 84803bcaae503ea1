//! One rank's cells on the device, and the two prepared batches that move its six faces.
//!
//! The array has a layer of ghost cells around those that the rank owns. A download packs the outermost
//! owned cells into pinned memory, and an upload unpacks the neighbours' into the ghosts.

use crate::region::{Region, Side};
use cuferry::{Buffer, Ferry, Grant, Prepared, Queue, Result, Route, View, ViewMut};
use std::ops::Range;

/// Where each face lies in a pinned buffer that holds all six.
#[derive(Clone, Copy)]
struct Packing([usize; 3]);

impl Packing {
    fn len(self, side: Side) -> usize {
        self.0.iter().product::<usize>() / self.0[side.axis]
    }

    fn range(self, side: Side) -> Range<usize> {
        let start = Side::all().take(side.number()).map(|earlier| self.len(earlier)).sum();
        start..start + self.len(side)
    }
}

/// A field's array, in parts that different queues can use at once.
struct Parts<'a> {
    owned: ViewMut<'a, f32>,
    /// The ghosts beyond each side, without the edges and corners, which the stencil never reads.
    ghosts: Vec<ViewMut<'a, f32>>,
}

impl<'a> Parts<'a> {
    fn new(cells: &'a mut Buffer<f32>) -> Result<Self> {
        let (mut rest, mut ghosts) = (cells.view_mut(), Vec::new());
        for axis in 0..3 {
            let owned = rest.shape()[axis] - 2;
            let (low, above) = rest.split_at(axis, 1)?;
            let (middle, high) = above.split_at(axis, owned)?;
            for slab in [low, high] {
                ghosts.push((axis + 1..3).try_fold(slab, |slab, later| {
                    let end = slab.shape()[later] - 1;
                    slab.slice(later, 1..end)
                })?);
            }
            rest = middle;
        }
        Ok(Self { owned: rest, ghosts })
    }
}

/// The outermost cells on each side of the owned ones.
fn faces(owned: View<'_, f32>) -> Result<Vec<View<'_, f32>>> {
    let whole = Region::whole(std::array::from_fn(|axis| owned.shape()[axis]));
    Side::all().map(|side| whole.face(side).of(owned)).collect()
}

/// What lets a prepared batch use six views and a pinned buffer.
fn grants<'a>(views: Vec<impl Into<Grant<'a>>>, packed: impl Into<Grant<'a>>) -> Vec<Grant<'a>> {
    views.into_iter().map(Into::into).chain([packed.into()]).collect()
}

/// Fills each side of `incoming` from the opposite side of `outgoing`, by way of `shift`.
fn exchange(packing: Packing, outgoing: &[f32], incoming: &mut [f32], mut shift: impl Shift) {
    for side in Side::all() {
        shift(side, &outgoing[packing.range(side)], &mut incoming[packing.range(side.opposite())]);
    }
}

/// Sends a face to the neighbour beyond a side, and receives that same face of the opposite neighbour.
pub trait Shift: FnMut(Side, &[f32], &mut [f32]) {}

impl<F: FnMut(Side, &[f32], &mut [f32])> Shift for F {}

/// One rank's temperatures at one time.
pub struct Field {
    /// The owned cells, and the ghosts around them.
    pub cells: Buffer<f32>,
    packing: Packing,
    outgoing: Buffer<f32>,
    incoming: Buffer<f32>,
    download: Prepared,
    upload: Prepared,
}

impl Field {
    /// A field that owns the cells of `region`, with temperatures from `value` and ghosts of 0.
    pub fn new(
        ferry: &Ferry,
        region: &Region,
        value: impl Fn([usize; 3]) -> f32,
        route: Route,
    ) -> Result<Self> {
        let (shape, packing) = (region.shape(), Packing(region.shape()));
        let mut cells = ferry.device(&shape.map(|extent| extent + 2))?;
        let packed = [Side::all().map(|side| packing.len(side)).sum()];
        let (mut outgoing, incoming) = (ferry.pinned(&packed)?, ferry.pinned(&packed)?);

        let Parts { mut owned, ghosts } = Parts::new(&mut cells)?;
        let values: Vec<f32> = region.points().map(value).collect();
        ferry.copy(View::from(&values[..]).reshape(&shape)?, owned.view_mut())?;

        let (mut down, mut up, shared) = (ferry.batch(), ferry.batch(), outgoing.view_mut().shared());
        for ((side, face), ghost) in Side::all().zip(faces(owned.view())?).zip(ghosts) {
            down.push(face, shared.slice(0, packing.range(side))?.reshape(face.shape())?)?;
            up.push(incoming.view().slice(0, packing.range(side))?.reshape(face.shape())?, ghost)?;
        }
        let (download, upload) = (ferry.prepare(&down, route)?, ferry.prepare(&up, route)?);
        Ok(Self { cells, packing, outgoing, incoming, download, upload })
    }

    /// The routes of the download and of the upload.
    pub fn routes(&self) -> [Route; 2] {
        [self.download.route(), self.upload.route()]
    }

    /// Downloads the faces and uploads the ghosts, with no exchange between the two.
    pub fn round_trip(&mut self) -> Result<()> {
        let Parts { owned, ghosts } = Parts::new(&mut self.cells)?;
        self.download.run(grants(faces(owned.view())?, &mut self.outgoing))?;
        self.upload.run(grants(ghosts, &self.incoming))
    }

    /// Makes the faces last downloaded the next to be uploaded, as if the field were its own neighbour.
    pub fn wrap(&mut self) -> Result<()> {
        let copy = |_: Side, outgoing: &[f32], incoming: &mut [f32]| incoming.copy_from_slice(outgoing);
        exchange(self.packing, self.outgoing.as_slice()?, self.incoming.as_mut_slice()?, copy);
        Ok(())
    }

    /// Brings the ghosts up to date, and waits. The work that `meanwhile` queues runs beside the exchange
    /// and the upload. It may read the owned cells, and write `other`.
    pub fn update_ghosts(
        &mut self,
        ferry: &Ferry,
        shift: impl Shift,
        other: ViewMut<'_, f32>,
        meanwhile: impl for<'a> FnOnce(&Queue<'a>, View<'a, f32>, ViewMut<'a, f32>) -> Result<()>,
    ) -> Result<()> {
        let Parts { owned, ghosts } = Parts::new(&mut self.cells)?;
        ferry.scope(|halo| {
            let (outgoing, incoming) =
                (halo.lend(self.outgoing.view_mut()), halo.lend(self.incoming.view_mut()));
            halo.run(&self.download, grants(faces(owned.view())?, outgoing))?;

            // A copy kernel cannot start while another kernel fills the GPU, so the download goes first.
            let compute = halo.fork()?;
            compute.wait_for(&halo.record()?)?;
            meanwhile(compute, owned.view(), other)?;

            halo.with_host(outgoing, |outgoing| {
                halo.with_host(incoming, |incoming| exchange(self.packing, outgoing, incoming, shift))
            })??;
            halo.run(&self.upload, grants(ghosts, incoming))
        })
    }
}
