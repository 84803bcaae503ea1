//! The route `kernel`: a kernel reads and writes both sides where they lie.

use super::{Builder, Doorbell, Report, Scratch, Step};
use crate::backend::{Backend, Dma, Function, Op};
use crate::engine::Engine;
use crate::layout::{Chunks, End, Transfer};
use crate::plan::kernel as plan;
use crate::{Kernel, Memory, Options, Result};
use cuferry_gpu::kernels::{batch, resident, scatter, strided, tiles};
use cuferry_gpu::walk::MAX_BYTES;

/// Longer index lists, and those of a long copy, are copied to the device first, rather than read over the
/// link by each row.
const MOST_MAPPED_INDICES: usize = 2048;

/// The built-in kernels, all loaded before the first is launched.
pub struct Kernels {
    plane: Kernel<strided::Params<1>>,
    words: Kernel<strided::Params<15>>,
    slots: Kernel<strided::Params<15>>,
    distinct: Kernel<scatter::Params>,
    tiles: Kernel<tiles::Params>,
    pub(super) batch: Kernel<batch::Params>,
    pub(super) resident: Kernel<resident::Params>,
}

impl Kernels {
    pub fn load(backend: &dyn Backend, portable: bool) -> Result<Self> {
        let module = backend.load(match backend.info().sm >= 90 && !portable {
            true => include_str!(concat!(env!("CUFERRY_PTX"), "/sm_90.ptx")),
            false => include_str!(concat!(env!("CUFERRY_PTX"), "/sm_70.ptx")),
        })?;
        let context = backend.context();
        let mut tiles = Function::new(&module, "cuferry_tiles", tiles::tiles)?;
        tiles.blocks_overlap = true;
        Ok(Self {
            plane: Kernel::find(&module, context, "cuferry_plane", strided::words)?,
            words: Kernel::find(&module, context, "cuferry_words", strided::words)?,
            slots: Kernel::find(&module, context, "cuferry_slots", strided::slots)?,
            distinct: Kernel::find(&module, context, "cuferry_distinct", scatter::distinct)?,
            tiles: Kernel::new(tiles, context),
            batch: Kernel::find(&module, context, "cuferry_batch", batch::batch)?,
            resident: Kernel::find(&module, context, "cuferry_resident", resident::serve)?,
        })
    }
}

impl Builder<'_> {
    /// Sees to the index lists. Returns where each side's bad indices are reported, and the copy's veto.
    fn guard_picks(&mut self, transfer: &mut Transfer) -> Result<([usize; 2], usize)> {
        let (mut reports, mut veto, count) = ([0; 2], 0, transfer.axes[0].extent);
        let (written, long) = (transfer.reach(End::Dst), transfer.bytes() >= plan::LONG);
        for end in End::BOTH {
            let Some(pick) = &mut transfer.sides[end].pick else { continue };
            let (on_host, bytes) = (pick.host != 0, count * pick.kind.size());
            let list = if on_host { pick.host } else { pick.device };
            let overwritten = list < written.end && written.start < list + bytes;
            if overwritten || on_host && !pick.stored && (count > MOST_MAPPED_INDICES || long) {
                pick.device = self.temporary(Memory::Device, bytes)?.address();
                self.push(Op::Copy(Dma::flat([list, pick.device], [on_host, false], bytes)));
            }
            if pick.checked {
                continue;
            }
            let block = self.engine.pools.pinned.holding(&[0u64; 2])?;
            reports[end] = block.device();
            self.program.reports.push(Report { block, rows: pick.rows });
            if pick.distinct {
                let entries = (2 * count).next_power_of_two();
                let bytes = 8 + 8 * entries;
                veto = self.temporary(Memory::Device, bytes)?.address();
                self.push(Op::Zero { address: veto, bytes });
                let params = scatter::Params {
                    picks: plan::picks(Some(*pick), reports[end]),
                    count,
                    table: veto,
                    log2_size: entries.ilog2(),
                    distances: 0,
                    distance_count: 0,
                };
                self.push(
                    self.engine
                        .kernels
                        .distinct
                        .op(plan::grid(4 * count, None, &self.engine.profile.machine), params),
                );
            }
        }
        Ok((reports, veto))
    }

    pub(super) fn kernel(&mut self, mut transfer: Transfer, doorbell: Option<&Doorbell>) -> Result<()> {
        transfer.sort_rows();
        let (reports, veto) =
            if transfer.is_picked() { self.guard_picks(&mut transfer)? } else { ([0; 2], 0) };
        self.launch(transfer, reports, veto, doorbell);
        Ok(())
    }

    /// The launches for a transfer whose index lists are checked and mapped, apart from any program.
    pub(super) fn launches(engine: &Engine, options: Options, transfer: Transfer) -> Vec<Op> {
        let mut scratch = Scratch::default();
        let mut builder = Builder::new(engine, options, &mut scratch);
        builder.launch(transfer, [0; 2], 0, None);
        builder.finish().steps.iter().filter_map(Step::op).cloned().collect()
    }

    /// Adds the launches for a transfer whose index lists the device can read.
    fn launch(
        &mut self,
        mut transfer: Transfer,
        reports: [usize; 2],
        veto: usize,
        doorbell: Option<&Doorbell>,
    ) {
        let Engine { kernels, profile, .. } = self.engine;
        if plan::suits_tiles(&transfer) {
            let (params, grid) =
                plan::tiling(&transfer, plan::budget_for(&transfer, 4, &self.options), &profile.machine);
            let bell = self.bell(doorbell, grid);
            return self.push(kernels.tiles.op(grid, tiles::Params { bell, ..params }));
        }
        transfer.simplify(plan::leading_end(&transfer));
        let parts = Chunks::new(&transfer, MAX_BYTES);
        let doorbell = doorbell.filter(|_| parts.len() == 1);
        for part in parts.iter() {
            let columns = plan::columns(&part);
            let width = if columns.width == 0 { 16 } else { columns.width };
            let budget = plan::budget_for(&transfer, width, &self.options);
            let grid = plan::grid(part.runs() * columns.count + 128 / width, budget, &profile.machine);
            let bell = self.bell(doorbell, grid);
            self.push(match (columns.width, part.axes.len()) {
                (0, _) => kernels.slots.op(
                    grid,
                    strided::Params { bell, veto: veto.try_into().ok(), walk: plan::walk(&part, reports) },
                ),
                (_, ..=2) => kernels.plane.op(
                    grid,
                    strided::Params { bell, veto: veto.try_into().ok(), walk: plan::walk(&part, reports) },
                ),
                _ => kernels.words.op(
                    grid,
                    strided::Params { bell, veto: veto.try_into().ok(), walk: plan::walk(&part, reports) },
                ),
            });
        }
    }
}
