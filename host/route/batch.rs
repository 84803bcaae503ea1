//! Many copies as one step: one launch, or one call to the driver's batch copy.

use super::{Builder, Doorbell};
use crate::backend::{Dma, Op, Pieces};
use crate::layout::{Chunks, Side, Transfer};
use crate::plan::{self, Problem};
use crate::{Memory, Result, Route};
use cuferry_gpu::kernels::batch::{self, Flat, TASK};
use cuferry_gpu::kernels::strided::FullWalk;
use cuferry_gpu::walk::{Lead, MAX_BYTES};
use std::sync::Arc;

/// One copy of a batch. Contiguous ones come in thousands, so they are kept small.
pub enum Piece {
    Flat { memory: [Memory; 2], address: [usize; 2], shift: [usize; 2], len: usize },
    Other(Box<Problem>),
}

impl Piece {
    pub fn new(problem: Problem) -> Self {
        let Transfer { sides, run: len, ref axes } = problem.transfer;
        match axes.is_empty() && len <= MAX_BYTES && joins(&problem) {
            true => Self::Flat {
                memory: sides.map(|side| side.memory),
                address: sides.map(|side| side.address),
                shift: sides.map(|side| side.shift),
                len,
            },
            false => Self::Other(Box::new(problem)),
        }
    }

    fn problem(&self) -> Problem {
        match *self {
            Self::Flat { memory, address, shift, len } => Problem::new(
                Transfer::flat([0, 1].map(|end| Side::new(memory[end], address[end], shift[end])), len),
                false,
            ),
            Self::Other(ref problem) => (**problem).clone(),
        }
    }
}

/// Whether a copy can share a launch with others.
fn joins(Problem { transfer, overlaps, .. }: &Problem) -> bool {
    !overlaps
        && !transfer.is_picked()
        && transfer.touches(Memory::Device)
        && !transfer.touches(Memory::Pageable)
}

impl Builder<'_> {
    /// Adds independent copies, and returns the route of those that went together.
    ///
    /// # Safety
    /// Their index lists are alive.
    pub unsafe fn add_batch(&mut self, pieces: &[Piece]) -> Result<Route> {
        let (mut route, mut together) = (self.options.route, Vec::with_capacity(pieces.len()));
        let joinable = pieces.len() > 1 && matches!(route, Route::Auto | Route::Dma | Route::Kernel);
        let mut choice = plan::BatchCosts::new(&self.engine.profile, self.options);
        for piece in pieces {
            let joined = joinable
                && match piece {
                    &Piece::Flat { memory, len, .. } => choice.add_flat(memory, len),
                    Piece::Other(problem) => joins(problem) && choice.add(problem)?,
                };
            match joined {
                true => together.push(piece),
                // SAFETY: exactly the caller's promise.
                false => route = unsafe { self.add(&piece.problem(), pieces.len() == 1) }?,
            }
        }
        if together.is_empty() {
            return Ok(route);
        }
        self.taken = 0;
        let (route, micros) = choice.choose();
        if route == Route::Kernel {
            return self
                .batch_kernel(&together, self.doorbell.filter(|_| micros < Doorbell::WORTH_MICROS))
                .map(|()| route);
        }
        let mut flats = Pieces::default();
        for piece in together {
            match piece {
                &Piece::Flat { address, len, .. } => flats.push(address, len),
                // SAFETY: a piece that joins has no index lists.
                Piece::Other(problem) => unsafe { self.dma(&problem.transfer) },
            }
        }
        if !flats.len.is_empty() {
            self.push(Op::Copies(Arc::new(flats)));
        }
        Ok(route)
    }

    fn batch_kernel(&mut self, pieces: &[&Piece], doorbell: Option<&Doorbell>) -> Result<()> {
        let (mut flats, mut walks) = (Vec::<Flat>::with_capacity(pieces.len()), Vec::<FullWalk>::new());
        let (mut link_bytes, mut device_bytes, mut width) = (0, 0, 16);
        for piece in pieces {
            let (memory, bytes) = match **piece {
                Piece::Flat { memory, address, shift, len } => {
                    let [src, dst] = [0, 1].map(|end| address[end].wrapping_add(shift[end]));
                    flats.push(Flat {
                        src,
                        dst,
                        len: len as u32,
                        lead: Lead::of(memory[0].is_host(), memory[1].is_host()),
                    });
                    (memory, len)
                }
                Piece::Other(ref problem) => {
                    let mut transfer = problem.transfer.clone();
                    transfer.simplify(plan::kernel::leading_end(&transfer));
                    walks.extend(
                        Chunks::new(&transfer, MAX_BYTES)
                            .iter()
                            .map(|part| plan::kernel::walk(&part, [0; 2])),
                    );
                    (transfer.memory(), transfer.bytes())
                }
            };
            *(if memory == [Memory::Device; 2] { &mut device_bytes } else { &mut link_bytes }) += bytes;
        }
        walks.iter().filter(|walk| walk.width() != 0).for_each(|walk| width = width.min(walk.width()));
        let mut tasks = 0;
        let items = flats.iter().map(Flat::items).chain(walks.iter().map(FullWalk::items));
        let mut firsts = Vec::<usize>::with_capacity(flats.len() + walks.len());
        for items in items {
            firsts.push(tasks);
            tasks += items.div_ceil(TASK) as usize;
        }

        let (at_flats, at_walks) =
            (size_of_val(&firsts[..]), size_of_val(&firsts[..]) + size_of_val(&flats[..]));
        let bytes = at_walks + size_of_val(&walks[..]);
        let table = self.engine.pools.pinned.take(bytes)?;
        // SAFETY: the block is ours and holds the three lists end to end; each is aligned to 8.
        unsafe {
            (table.address() as *mut usize).copy_from_nonoverlapping(firsts.as_ptr(), firsts.len());
            ((table.address() + at_flats) as *mut Flat).copy_from_nonoverlapping(flats.as_ptr(), flats.len());
            ((table.address() + at_walks) as *mut FullWalk)
                .copy_from_nonoverlapping(walks.as_ptr(), walks.len());
        }
        let on_device = self.temporary(Memory::Device, bytes)?.address();
        self.push(Op::Copy(Dma::flat([table.address(), on_device], [true, false], bytes)));
        self.hold(Arc::new(table));

        // A few blocks keep up with device pieces that are no larger than what crosses the link.
        let budget = plan::kernel::budget(
            if link_bytes >= device_bytes { link_bytes } else { 0 },
            width.min(8),
            &self.options,
        );
        let grid = plan::kernel::grid(tasks * 32 * 4, budget, &self.engine.profile.machine);
        let (flat_count, count) = (flats.len() as u32, firsts.len() as u32);
        let (flats, walks) = (on_device + at_flats, on_device + at_walks);
        let params = batch::Params {
            bell: self.bell(doorbell, grid),
            firsts: on_device,
            flats,
            walks,
            tasks,
            flat_count,
            count,
        };
        self.push(self.engine.kernels.batch.op(grid, params));
        Ok(())
    }
}
