//! The time step: the interior while the halos travel, and then the cells that need them.

use crate::field::Field;
use crate::partition::Partition;
use crate::reference::{RATE, initial};
use crate::region::{Region, Side};
use crate::{common, world::World};
use cuferry::{Ferry, Kernel, Queue, Result, Route, Shared, View};
use cuferry_starter::diffuse;

/// One rank's part of the solver.
pub struct Solver {
    ferry: Ferry,
    kernel: Kernel<diffuse::Params>,
    partition: Partition,
    /// Where the owned cells are in a field's array.
    owned: Region,
    /// The present temperatures, and room for the next.
    fields: [Field; 2],
}

/// Queues the update of `dst` from `src`, which is the same box with one more layer of cells.
fn update<'a>(
    queue: &Queue<'a>,
    kernel: &Kernel<diffuse::Params>,
    src: View<'a, f32>,
    dst: Shared<'a, f32>,
) -> Result<()> {
    let params = diffuse::Params { dst: queue.arg_mut(dst)?, src: queue.arg(src)?, rate: RATE };
    // SAFETY: both views are this queue's. Nothing that can be written overlaps a `View`, and `dst` is a
    // box of a row-major array, so its cells are distinct.
    unsafe { queue.launch(kernel, common::grid(queue.ferry(), params.dst.len()), params) }
}

impl Solver {
    /// Loads the kernel, sets the first temperatures and prepares the halo transfers.
    pub fn new(ferry: &Ferry, partition: &Partition) -> Result<Self> {
        let region = partition.region();
        let field = || Field::new(ferry, &region, |point| initial(partition.size, point), Route::Auto);
        Ok(Self {
            ferry: ferry.clone(),
            kernel: common::load(ferry)?.kernel("diffuse", diffuse::diffuse)?,
            partition: *partition,
            owned: Region(region.shape().map(|extent| 1..extent + 1)),
            fields: [field()?, field()?],
        })
    }

    /// Advances by one step. Every rank must call it.
    pub fn step(&mut self, world: &World) -> Result<()> {
        let Self { ferry, kernel, partition, owned, fields: [old, new] } = self;
        let shift = |side: Side, outgoing: &[f32], incoming: &mut [f32]| {
            world.shift(outgoing, partition.neighbour(side), incoming, partition.neighbour(side.opposite()));
        };
        let interior = owned.shrunk().of(new.cells.view_mut())?;
        old.update_ghosts(ferry, shift, interior, |queue, src, dst| {
            update(queue, kernel, src, queue.lend(dst))
        })?;

        // Faces share their edges, which are computed more than once, to the same values.
        ferry.scope(|queue| {
            let dst = queue.lend(new.cells.view_mut());
            Side::all()
                .map(|side| owned.face(side))
                .try_for_each(|face| update(queue, kernel, face.grown().of(old.cells.view())?, face.of(dst)?))
        })?;
        self.fields.swap(0, 1);
        Ok(())
    }

    /// The present temperatures of this rank's cells, in row-major order.
    pub fn cells(&self) -> Result<Vec<f32>> {
        self.ferry.to_vec(self.owned.of(self.fields[0].cells.view())?)
    }
}
