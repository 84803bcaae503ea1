//! Collects a program's steps, and the memory that they use.

use super::built_in::BuiltIn;
use super::dma;
use super::program::{Instruction, Program};
use crate::backend::op::Op;
use crate::base::error::Result;
use crate::base::terms::Memory;
use crate::base::terms::Resource;
use crate::layout::transfer::Transfer;
use crate::memory::pool::{Block, Pools};
use crate::plan::dma::DmaShape;
use crate::plan::profile::Profile;
use cuferry_gpu::arch::Grid;
use cuferry_gpu::kernels::strided::Bell;
use std::sync::Arc;

/// Temporaries that the programs of one queue share, since they run one after another.
#[derive(Default)]
pub struct Scratch(Vec<Arc<Block>>);

/// Builds one [`Program`].
pub struct Builder<'a> {
    pub pools: &'a Pools,
    pub kernels: &'a BuiltIn,
    pub profile: &'a Profile,
    pub program: Program,
    /// Gives the doorbell that the last kernel may ring, if the program's caller will listen for one.
    pub doorbell: Option<&'a dyn Fn() -> Option<Bell>>,
    /// The program outlives the caller's borrows, and runs many times.
    pub lasting: bool,
    scratch: &'a mut Scratch,
    /// How many of the scratch blocks, from the first, the current copy has taken.
    taken: usize,
}

impl<'a> Builder<'a> {
    pub fn new(
        pools: &'a Pools,
        kernels: &'a BuiltIn,
        profile: &'a Profile,
        scratch: &'a mut Scratch,
    ) -> Self {
        Self {
            pools,
            kernels,
            profile,
            program: Program::default(),
            doorbell: None,
            lasting: false,
            scratch,
            taken: 0,
        }
    }

    pub fn hold(&mut self, resource: Resource) {
        self.program.holds.push(resource);
    }

    pub fn push(&mut self, op: Op) {
        self.program.steps.push(Instruction::Device(op));
    }

    /// Adds the driver's calls that make a transfer in this shape.
    ///
    /// # Safety
    /// The transfer's index lists are checked and alive.
    pub unsafe fn push_calls(&mut self, transfer: &Transfer, shape: &DmaShape) {
        // SAFETY: the caller's lists are checked and alive.
        unsafe { dma::calls(transfer, shape, &self.profile.tuning, |op| self.push(op)) }
    }

    /// Starts another copy, which may reuse the temporaries of the last.
    pub fn next_copy(&mut self) {
        self.taken = 0;
    }

    /// A temporary that lasts until the current copy ends.
    pub fn temporary(&mut self, memory: Memory, bytes: usize) -> Result<Arc<Block>> {
        let blocks = &mut self.scratch.0;
        let fits = |block: &Arc<Block>| block.place().memory == memory && block.bytes >= bytes;
        let at = match blocks[self.taken..].iter().position(fits) {
            Some(found) => self.taken + found,
            None => {
                blocks.truncate(self.taken);
                blocks.push(Arc::new(self.pools.take(memory, bytes)?));
                self.taken
            }
        };
        blocks.swap(self.taken, at);
        let block = blocks[self.taken].clone();
        self.taken += 1;
        self.hold(block.clone());
        Ok(block)
    }

    /// The bell for the program's last kernel, which ends a copy that is predicted to take `micros`.
    pub fn last_bell(&mut self, grid: Grid, micros: f64) -> Bell {
        let tuning = &self.profile.tuning;
        let pays = micros < tuning.doorbell_us && grid.blocks <= tuning.doorbell_blocks;
        let bell = self.doorbell.filter(|_| pays).and_then(|doorbell| doorbell());
        self.program.rings = bell.is_some();
        bell.unwrap_or_default()
    }
}
