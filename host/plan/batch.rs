//! Plans many copies together: as one launch, or as the driver's copies.

use super::cost;
use super::dma::DmaShape;
use super::kernel::{self, Access};
use super::leg::Plan;
use super::planner::Planner;
use crate::base::error::Result;
use crate::base::terms::{Memory, Route};
use crate::layout::chunks::Chunks;
use crate::layout::request::Request;
use crate::layout::side::Side;
use crate::layout::transfer::Transfer;
use cuferry_gpu::arch::{Grid, WARP};
use cuferry_gpu::kernels::batch::{Flat, TASK};
use cuferry_gpu::kernels::strided::FullWalk;
use cuferry_gpu::walk::{ITEMS_PER_THREAD, Lead, MAX_BYTES};
use std::borrow::Cow;

/// A contiguous copy that a kernel can reach. Such pieces come in thousands, so they are kept small.
pub struct FlatPiece {
    memory: [Memory; 2],
    address: [usize; 2],
    shift: [usize; 2],
    pub len: usize,
}

impl FlatPiece {
    pub fn device_addresses(&self) -> [usize; 2] {
        [0, 1].map(|end| self.address[end].wrapping_add(self.shift[end]))
    }

    fn request(&self) -> Request {
        let side = |end: usize| Side::new(self.memory[end], self.address[end], self.shift[end]);
        Request::plain(Transfer::flat([side(0), side(1)], self.len))
    }
}

/// One copy of a batch.
pub enum Piece {
    Flat(FlatPiece),
    Other(Box<Request>),
}

impl Piece {
    pub fn new(request: Request) -> Self {
        let (Transfer { sides, axes, .. }, len) = (&request.transfer, request.transfer.run_bytes());
        if !(axes.is_empty() && len <= MAX_BYTES && can_join(&request)) {
            return Self::Other(Box::new(request));
        }
        let (address, shift) =
            (sides.each_ref().map(|side| side.address), sides.each_ref().map(|side| side.shift));
        Self::Flat(FlatPiece { memory: request.transfer.memory(), address, shift, len })
    }
}

/// Whether a copy can share a launch with others.
fn can_join(Request { transfer, overlaps, .. }: &Request) -> bool {
    !overlaps
        && !transfer.is_picked()
        && transfer.touches(Memory::Device)
        && !transfer.touches(Memory::Pageable)
}

/// One launch of the batch kernel, with its three tables.
pub struct BatchLaunch {
    /// Each piece's first task: the flat pieces', then the walks'.
    pub firsts: Vec<usize>,
    pub flats: Vec<Flat>,
    pub walks: Vec<FullWalk>,
    pub tasks: usize,
    pub grid: Grid,
}

/// How the pieces that go together are made.
pub enum Together<'a> {
    Dma { flats: Vec<&'a FlatPiece>, strided: Vec<(&'a Transfer, DmaShape)> },
    Kernel(BatchLaunch),
}

pub struct BatchPlan<'a> {
    /// The pieces that are better off with a plan of their own.
    pub alone: Vec<(Cow<'a, Request>, Plan)>,
    /// The rest, if there are any, and their predicted time.
    pub together: Option<(Together<'a>, f64)>,
    /// Their route, or failing that the last piece's.
    pub route: Route,
}

/// The pieces that go together, and what they cost by each of the two routes.
struct Joined<'a> {
    flats: Vec<&'a FlatPiece>,
    /// With their shapes, if DMA can make them.
    strided: Vec<(&'a Transfer, Option<DmaShape>)>,
    dma_us: f64,
    kernel_us: f64,
}

impl<'a> Joined<'a> {
    fn add_flat(&mut self, piece: &'a FlatPiece, Planner { profile, .. }: &Planner) {
        let (dma, kernel) = (profile.dma.of(piece.memory), profile.kernel.of(piece.memory));
        let each = if profile.machine.batch_copies { dma.piece_us } else { profile.tuning.call_us };
        self.dma_us += each + cost::at_rate(piece.len as f64, dma.gb_per_s);
        self.kernel_us += kernel.access_ns / 1e3 + cost::at_rate(piece.len as f64, kernel.gb_per_s);
        self.flats.push(piece);
    }

    /// Adds a strided piece, unless its own plan, which takes `alone_us`, or the tile kernel is better.
    fn add_strided(
        &mut self,
        transfer: &'a Transfer,
        alone_us: f64,
        Planner { profile, options, .. }: &Planner,
    ) -> bool {
        let (memory, call_us) = (transfer.memory(), profile.tuning.call_us);
        let (shape, access) = (DmaShape::fit(transfer, profile).ok(), Access::of(transfer, &profile.tuning));
        let dma_us = shape.map_or(f64::INFINITY, |shape| cost::by_dma(transfer, &shape, profile))
            - profile.dma.of(memory).latency_us;
        let kernel_us = cost::by_kernel(transfer, access, profile) - profile.kernel.of(memory).latency_us;
        let needs_tiles = options.route != Route::Dma && access == Access::Tiles && kernel_us > call_us;
        let joins = !needs_tiles && (options.route != Route::Auto || dma_us.min(kernel_us) <= alone_us);
        if joins {
            self.dma_us += dma_us + call_us;
            self.kernel_us += kernel_us;
            self.strided.push((transfer, shape));
        }
        joins
    }

    fn decide(self, planner: &Planner) -> (Together<'a>, f64) {
        let handicap = planner.options.goal.handicap(Route::Kernel, &planner.profile.tuning);
        let by_kernel = match planner.options.route {
            Route::Auto => self.kernel_us * handicap < self.dma_us,
            route => route == Route::Kernel,
        };
        match self.strided.iter().map(|&(transfer, shape)| Some((transfer, shape?))).collect() {
            Some(strided) if !by_kernel => (Together::Dma { flats: self.flats, strided }, self.dma_us),
            _ => (Together::Kernel(self.launch(planner)), self.kernel_us),
        }
    }

    fn launch(&self, Planner { profile, options, .. }: &Planner) -> BatchLaunch {
        let flat = |piece: &&FlatPiece| {
            let ([src, dst], [from, to]) = (piece.device_addresses(), piece.memory);
            Flat { src, dst, len: piece.len as u32, lead: Lead::of(from.is_host(), to.is_host()) }
        };
        let (flats, mut walks): (Vec<_>, Vec<FullWalk>) = (self.flats.iter().map(flat).collect(), Vec::new());
        for &(transfer, _) in &self.strided {
            let mut transfer = transfer.clone();
            transfer.simplify(kernel::leading_end(&transfer));
            walks.extend(Chunks::new(&transfer, MAX_BYTES).iter().map(|part| kernel::walk(&part, [None; 2])));
        }
        let mut tasks = 0;
        let first_task = |items: u32| {
            let first = tasks;
            tasks += items.div_ceil(TASK) as usize;
            first
        };
        let firsts =
            flats.iter().map(Flat::items).chain(walks.iter().map(FullWalk::items)).map(first_task).collect();

        let flat_sizes = self.flats.iter().map(|piece| (piece.memory, piece.len));
        let sizes =
            flat_sizes.chain(self.strided.iter().map(|(transfer, _)| (transfer.memory(), transfer.bytes())));
        let (mut link_bytes, mut device_bytes) = (0, 0);
        for (memory, bytes) in sizes {
            *(if memory == [Memory::Device; 2] { &mut device_bytes } else { &mut link_bytes }) += bytes;
        }
        // A few blocks keep up with device pieces that are no larger than what crosses the link.
        let confining_bytes = if link_bytes >= device_bytes { link_bytes } else { 0 };
        let width = walks.iter().map(FullWalk::width).filter(|&width| width != 0).fold(8, usize::min);
        let limit = kernel::block_limit(confining_bytes, width, options, &profile.tuning);
        // A warp for each task.
        let grid = kernel::grid(tasks * WARP as usize * ITEMS_PER_THREAD, limit, profile);
        BatchLaunch { firsts, flats, walks, tasks, grid }
    }
}

impl<'a> BatchPlan<'a> {
    pub fn new(pieces: &'a [Piece], planner: &Planner) -> Result<Self> {
        let (profile, mut route, mut alone) = (planner.profile, planner.options.route, Vec::new());
        let joinable = pieces.len() > 1 && matches!(route, Route::Auto | Route::Dma | Route::Kernel);
        let mut joined = Joined {
            flats: Vec::with_capacity(pieces.len()),
            strided: Vec::new(),
            dma_us: profile.dma.up.latency_us,
            // The kernel's tables cross the link first.
            kernel_us: profile.kernel.up.latency_us + profile.tuning.call_us,
        };
        for piece in pieces {
            let request = match piece {
                Piece::Flat(flat) if joinable => {
                    joined.add_flat(flat, planner);
                    continue;
                }
                Piece::Flat(flat) => Cow::Owned(flat.request()),
                Piece::Other(request) => Cow::Borrowed(&**request),
            };
            let plan = planner.choose(&request)?;
            match request {
                Cow::Borrowed(request)
                    if joinable
                        && can_join(request)
                        && joined.add_strided(&request.transfer, plan.micros, planner) => {}
                _ => {
                    route = plan.route;
                    alone.push((request, plan));
                }
            }
        }
        let together = (alone.len() < pieces.len()).then(|| joined.decide(planner));
        let route = match together {
            Some((Together::Dma { .. }, _)) => Route::Dma,
            Some((Together::Kernel(_), _)) => Route::Kernel,
            None => route,
        };
        Ok(Self { alone, together, route })
    }
}
