//! Plans many copies together: as one launch, or as the driver's copies.

use super::batch_launch::BatchLaunch;
use super::cost;
use super::dma::DmaShape;
use super::kernel::{self, Access};
use super::leg::Plan;
use super::lessons::{Kind, Means, Slowdowns};
use super::planner::Planner;
use super::profile::Profile;
use super::staged_pieces::StagedPieces;
use crate::base::error::Result;
use crate::base::terms::{Memory, Route};
use crate::layout::chunks::Chunks;
use crate::layout::request::Request;
use crate::layout::side::Side;
use crate::layout::transfer::Transfer;
use cuferry_gpu::kernels::batch::Flat;
use cuferry_gpu::walk::{Lead, MAX_BYTES};
use std::borrow::Cow;

/// A strided piece of up to this many runs joins the others as that many flat pieces, which is less work.
const FEW_RUNS: usize = 8;
/// Unless its runs are shorter than this, and so too short for a task of their own.
const LONG_RUN: usize = 512;

/// The kind of memory at each end of some flat pieces, and what to add to their addresses for the device's.
#[derive(Clone, Copy)]
pub struct Ends {
    pub memory: [Memory; 2],
    pub shift: [usize; 2],
}

/// Contiguous copies that a kernel can reach. They come in tens of thousands, so they are kept as it reads them.
#[derive(Default)]
pub struct Flats<'a> {
    pub list: Cow<'a, [Flat]>,
    /// Their number and their bytes, by their [`Lead`], which tells their direction.
    totals: [(usize, usize); 3],
}

impl Flats<'_> {
    #[inline]
    pub fn push(&mut self, address: [usize; 2], len: u32, Ends { memory, shift }: Ends) {
        let lead = Lead::of(memory[0].is_host(), memory[1].is_host());
        let (count, bytes) = &mut self.totals[lead as usize];
        (*count, *bytes) = (*count + 1, *bytes + len as usize);
        let [src, dst] = [address[0].wrapping_add(shift[0]), address[1].wrapping_add(shift[1])];
        match &mut self.list {
            // `to_mut` is a call, which would show in a large batch's time.
            Cow::Owned(list) => list.push(Flat { src, dst, len, lead }),
            borrowed => borrowed.to_mut().push(Flat { src, dst, len, lead }),
        }
    }
}

/// The copies of a batch.
#[derive(Default)]
pub struct Pieces {
    pub flats: Flats<'static>,
    /// For each flat piece, its place in `ends`.
    pub ends_at: Vec<u32>,
    pub ends: Vec<Ends>,
    pub others: Vec<Request>,
    /// The bytes in all of them.
    pub bytes: usize,
}

impl Pieces {
    fn len(&self) -> usize {
        self.ends_at.len() + self.others.len()
    }

    pub fn kind(&self) -> Kind {
        let memory = self
            .ends
            .first()
            .map(|ends| ends.memory)
            .or(self.others.first().map(|other| other.transfer.memory()));
        Kind::of_batch(memory.unwrap_or([Memory::Device; 2]), self.bytes, self.len())
    }

    /// A flat piece's addresses as its views have them, its length and its ends.
    #[inline]
    pub fn flat(&self, at: usize) -> ([usize; 2], usize, Ends) {
        let (Flat { src, dst, len, .. }, ends) = (self.flats.list[at], self.ends[self.ends_at[at] as usize]);
        ([src.wrapping_sub(ends.shift[0]), dst.wrapping_sub(ends.shift[1])], len as usize, ends)
    }

    fn request(&self, at: usize) -> Request {
        let (address, len, Ends { memory, shift }) = self.flat(at);
        let side = |end: usize| Side::new(memory[end], address[end], shift[end]);
        Request::plain(Transfer::flat([side(0), side(1)], len))
    }
}

/// Whether a copy can share a launch with others.
fn can_join(Request { transfer, overlaps, .. }: &Request) -> bool {
    !overlaps
        && !transfer.has_unchecked_picks()
        && transfer.conversion.is_none()
        && transfer.compressed_end().is_none()
        && transfer.touches(Memory::Device)
        && !transfer.touches(Memory::Pageable)
}

/// How the pieces that go together are made.
pub enum Together<'a> {
    Dma { flats: Cow<'a, [Flat]>, strided: Vec<(&'a Transfer, DmaShape)> },
    Kernel(BatchLaunch<'a>),
}

pub struct BatchPlan<'a> {
    /// The pieces that are better off with a plan of their own.
    pub alone: Vec<(Cow<'a, Request>, Plan)>,
    /// The pageable pieces that are staged together, for each direction that has such.
    pub staged: Vec<StagedPieces>,
    /// The rest, if there are any, and their predicted time.
    pub together: Option<(Together<'a>, f64)>,
    /// Their route, or failing that the last piece's.
    pub route: Route,
}

/// The pieces that go together, and what they cost by each of the two routes.
struct Joined<'a> {
    flats: Flats<'a>,
    /// With their shapes, if DMA can make them.
    strided: Vec<(&'a Transfer, Option<DmaShape>)>,
    dma_us: f64,
    kernel_us: f64,
}

impl<'a> Joined<'a> {
    /// Adds a piece as its runs, if those are few and long.
    fn add_runs(&mut self, transfer: &Transfer) -> bool {
        let fits = !transfer.is_picked()
            && transfer.runs() <= FEW_RUNS
            && (LONG_RUN..=MAX_BYTES).contains(&transfer.run_bytes());
        let ends =
            Ends { memory: transfer.memory(), shift: transfer.sides.each_ref().map(|side| side.shift) };
        // SAFETY: the piece has no lists.
        let runs = (0..transfer.runs())
            .take_while(|_| fits)
            .filter_map(|run| unsafe { transfer.addresses(run, |_| true) });
        runs.for_each(|address| self.flats.push(address, transfer.run_bytes() as u32, ends));
        fits
    }

    fn price_flats(&mut self, profile: &Profile) {
        let Profile { dma, kernel, machine, tuning, .. } = profile;
        let ways = [(dma.within, kernel.within), (dma.up, kernel.up), (dma.down, kernel.down)];
        for ((dma, kernel), (count, bytes)) in ways.into_iter().zip(self.flats.totals) {
            let each = if machine.batch_copies { dma.piece_us } else { tuning.call_us };
            self.dma_us += count as f64 * each + cost::at_rate(bytes as f64, dma.gb_per_s);
            self.kernel_us +=
                count as f64 * kernel.access_ns / 1e3 + cost::at_rate(bytes as f64, kernel.gb_per_s);
        }
    }

    /// Adds a strided piece, unless its own plan, which takes `alone_us`, or a kernel of its own is better.
    fn add_strided(
        &mut self,
        transfer: &'a Transfer,
        alone_us: impl FnOnce() -> Result<f64>,
        Planner { profile, options, frugal, .. }: &Planner,
    ) -> Result<bool> {
        let (memory, call_us) = (transfer.memory(), profile.tuning.call_us);
        let (shape, access) = (DmaShape::fit(transfer, profile).ok(), Access::of(transfer, &profile.tuning));
        let dma_us = shape.map_or(f64::INFINITY, |shape| cost::by_dma(transfer, &shape, profile))
            - profile.dma.of(memory).latency_us;
        let kernel_us = cost::by_kernel(transfer, access, profile) - profile.kernel.of(memory).latency_us;
        let is_special = matches!(access, Access::Tiles | Access::Quads { .. });
        let needs_its_own = options.route != Route::Dma && is_special && kernel_us > call_us;
        let best_us = if *frugal { dma_us } else { dma_us.min(kernel_us) };
        // No plan of its own can be quicker than this, and making one takes microseconds.
        let floor_us = cost::flat_dma(memory, transfer.bytes(), profile);
        let joins =
            !needs_its_own && (options.route != Route::Auto || best_us <= floor_us || best_us <= alone_us()?);
        if joins {
            self.dma_us += dma_us + call_us;
            self.kernel_us += kernel_us;
            self.strided.push((transfer, shape));
        }
        Ok(joins)
    }

    fn decide(mut self, planner: &Planner) -> (Together<'a>, f64) {
        self.price_flats(planner.profile);
        let by_kernel = match planner.options.route {
            // The kernel needs memory for its tables.
            Route::Auto if planner.frugal => false,
            Route::Auto => {
                planner.score(Means::Kernel, self.kernel_us) < planner.score(Means::Dma, self.dma_us)
            }
            route => route == Route::Kernel,
        };
        let kernel_us = self.kernel_us;
        match self.strided.iter().map(|&(transfer, shape)| Some((transfer, shape?))).collect() {
            Some(strided) if !by_kernel => (Together::Dma { flats: self.flats.list, strided }, self.dma_us),
            _ => (Together::Kernel(self.launch(planner)), kernel_us),
        }
    }

    fn launch(self, Planner { options, .. }: &Planner) -> BatchLaunch<'a> {
        let mut strided = Vec::new();
        for &(transfer, _) in &self.strided {
            let mut transfer = transfer.clone();
            transfer.simplify(kernel::leading_end(&transfer));
            strided.extend(Chunks::new(&transfer, MAX_BYTES).iter());
        }
        let [mut device_bytes, up, down] = self.flats.totals.map(|total| total.1);
        let mut link_bytes = up + down;
        for (transfer, _) in &self.strided {
            *(if transfer.host_end().is_none() { &mut device_bytes } else { &mut link_bytes }) +=
                transfer.bytes();
        }
        // A few blocks keep up with device pieces that are no larger than what crosses the link.
        let link_bytes = if link_bytes >= device_bytes { link_bytes } else { 0 };
        BatchLaunch { flats: self.flats.list, strided, link_bytes, options: *options }
    }
}

impl<'a> BatchPlan<'a> {
    pub fn new(pieces: &'a Pieces, planner: &Planner) -> Result<Self> {
        let (profile, mut route, mut alone) = (planner.profile, planner.options.route, Vec::new());
        let joinable = pieces.len() > 1 && matches!(route, Route::Auto | Route::Dma | Route::Kernel);
        let mut joined = Joined {
            flats: Flats { list: Cow::Borrowed(&pieces.flats.list), ..pieces.flats },
            strided: Vec::new(),
            dma_us: profile.dma.up.latency_us,
            // The kernel's tables cross the link first.
            kernel_us: profile.kernel.up.latency_us + profile.tuning.call_us,
        };
        // What has been learnt is about the pieces that go together.
        let choose = |request: &Request| Planner { slowdowns: Slowdowns::NONE, ..*planner }.choose(request);
        for at in (0..pieces.ends_at.len()).take_while(|_| !joinable) {
            let request = pieces.request(at);
            let plan = choose(&request)?;
            route = plan.route;
            alone.push((Cow::Owned(request), plan));
        }
        let (staged, others) = StagedPieces::split(&pieces.others, planner);
        let joining = pieces.len() - (pieces.others.len() - others.len());
        for request in others {
            let may_join = joinable && can_join(request);
            if may_join && joined.add_runs(&request.transfer) {
                continue;
            }
            let mut own = None;
            let alone_us = || Ok(own.insert(choose(request)?).micros);
            if !(may_join && joined.add_strided(&request.transfer, alone_us, planner)?) {
                let plan = own.map_or_else(|| choose(request), Ok)?;
                route = plan.route;
                alone.push((Cow::Borrowed(request), plan));
            }
        }
        let together = (alone.len() < joining).then(|| joined.decide(planner));
        let route = match together {
            Some((Together::Dma { .. }, _)) => Route::Dma,
            Some((Together::Kernel(_), _)) => Route::Kernel,
            None if !staged.is_empty() => Route::Staged,
            None => route,
        };
        Ok(Self { alone, staged, together, route })
    }
}
