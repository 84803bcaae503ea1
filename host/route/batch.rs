//! Adds a planned batch to a program.

use super::builder::Builder;
use super::dma;
use super::lists::{Lists, Reader};
use super::lower::lower;
use super::program::{HostStep, HostWay, Instruction};
use crate::backend::op::{Dma, Op};
use crate::base::error::Result;
use crate::base::terms::Memory;
use crate::layout::transfer::Transfer;
use crate::plan::batch::{BatchPlan, Together};
use crate::plan::batch_launch::{BatchLaunch, BatchTables};
use crate::plan::staged_pieces::StagedPieces;
use cuferry_gpu::kernels::batch::{Flat, Params};
use cuferry_gpu::kernels::few;
use cuferry_gpu::walk::Lead;
use std::sync::Arc;

/// # Safety
/// The pieces' index lists are alive.
pub unsafe fn lower_batch(
    builder: &mut Builder,
    BatchPlan { alone, staged, together, .. }: BatchPlan,
) -> Result<()> {
    let last = alone.len().checked_sub(1).filter(|_| together.is_none() && staged.is_empty());
    for (number, (request, mut plan)) in alone.into_iter().enumerate() {
        // SAFETY: the caller keeps the lists alive.
        unsafe { lower(builder, &request, &mut plan, Some(number) == last) }?;
    }
    for StagedPieces { mut transfers, staging } in staged {
        // SAFETY: the caller keeps the lists alive.
        unsafe { place_lists(builder, &mut transfers, Reader::Host) }?;
        let (clashes, rooms) = Default::default();
        let step = HostStep { way: HostWay::Staged(staging), transfers: transfers.into(), clashes, rooms };
        builder.program.steps.push(Instruction::Host(Box::new(step)));
    }
    match together {
        None => {}
        Some((Together::Kernel(mut launch), micros)) => {
            // SAFETY: the caller keeps the lists alive.
            unsafe { place_lists(builder, &mut launch.strided, Reader::Kernel) }?;
            one_launch(builder, &launch, micros)?;
        }
        Some((Together::Dma { flats, strided }, _)) => {
            for (transfer, shape) in strided {
                // SAFETY: the caller keeps the lists alive, and those of a piece that joins others are checked.
                unsafe { builder.push_calls(transfer, &shape) };
            }
            let copy = |&Flat { src, dst, len, lead }: &Flat| {
                Dma::flat([src, dst], [lead == Lead::Source, lead == Lead::Destination], len as usize)
            };
            dma::batches(flats.iter().map(copy), &builder.profile.tuning, |op| builder.push(op));
        }
    }
    Ok(())
}

/// Starts another copy, of pieces whose lists are all checked, and so cannot be among what is written.
///
/// # Safety
/// The lists are alive.
unsafe fn place_lists(builder: &mut Builder, pieces: &mut [Transfer], reader: Reader) -> Result<()> {
    builder.next_copy();
    let mut lists = Lists::default();
    pieces.iter().for_each(|piece| lists.add_all(piece, reader));
    // SAFETY: the caller keeps the lists alive.
    unsafe { lists.place(builder, pieces.iter().map(Transfer::bytes).fold(0, usize::saturating_add), 0..0) }?;
    pieces.iter_mut().for_each(|piece| lists.redirect(piece));
    Ok(())
}

/// Uploads any tables that the kernel needs, and launches it.
fn one_launch(builder: &mut Builder, launch: &BatchLaunch, micros: f64) -> Result<()> {
    if let Some((params, grid)) = launch.as_few(builder.profile) {
        let bell = builder.last_bell(grid, micros);
        builder.push(builder.kernels.few.launch(grid, few::Params { bell, ..params }));
        return Ok(());
    }
    let (flats, BatchTables { firsts, walks, tasks, grid }) = (&launch.flats, launch.tables(builder.profile));
    let at_flats = size_of_val(&firsts[..]);
    let at_walks = at_flats + size_of_val(&flats[..]);
    let bytes = at_walks + size_of_val(&walks[..]);
    let table = builder.pools.pinned.take(bytes)?;
    // SAFETY: the block is ours and holds the three lists end to end; each is aligned to 8.
    unsafe {
        (table.address() as *mut usize).copy_from_nonoverlapping(firsts.as_ptr(), firsts.len());
        flats.as_ptr().copy_to_nonoverlapping((table.address() + at_flats) as _, flats.len());
        walks.as_ptr().copy_to_nonoverlapping((table.address() + at_walks) as _, walks.len());
    }
    let on_device = builder.temporary(Memory::Device, bytes)?.address();
    builder.push(Op::Copy(Dma::flat([table.address(), on_device], [true, false], bytes)));
    builder.hold(Arc::new(table));
    let params = Params {
        bell: builder.last_bell(grid, micros),
        firsts: on_device,
        flats: on_device + at_flats,
        walks: on_device + at_walks,
        tasks,
        flat_count: flats.len() as u32,
        count: firsts.len() as u32,
    };
    builder.push(builder.kernels.batch.launch(grid, params));
    Ok(())
}
