//! Adds a planned batch to a program.

use super::builder::Builder;
use super::dma;
use super::lower::lower;
use crate::backend::op::{Dma, Op};
use crate::base::error::Result;
use crate::base::terms::Memory;
use crate::plan::batch::{BatchLaunch, BatchPlan, Together};
use cuferry_gpu::kernels::batch::{Flat, Params};
use cuferry_gpu::walk::Lead;
use std::sync::Arc;

/// # Safety
/// The pieces' index lists are alive.
pub unsafe fn lower_batch(builder: &mut Builder, BatchPlan { alone, together, .. }: BatchPlan) -> Result<()> {
    let count = alone.len();
    for (number, (request, mut plan)) in alone.into_iter().enumerate() {
        // SAFETY: the caller keeps the lists alive.
        unsafe { lower(builder, &request, &mut plan, together.is_none() && number + 1 == count) }?;
    }
    match together {
        None => {}
        Some((Together::Kernel(launch), micros)) => one_launch(builder, &launch, micros)?,
        Some((Together::Dma { flats, strided }, _)) => {
            for (transfer, shape) in strided {
                // SAFETY: a piece that joins others has no index lists.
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

/// Uploads the kernel's tables, and launches it.
fn one_launch(builder: &mut Builder, launch: &BatchLaunch, micros: f64) -> Result<()> {
    let &BatchLaunch { ref firsts, ref flats, ref walks, tasks, grid } = launch;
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
    builder.next_copy();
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
