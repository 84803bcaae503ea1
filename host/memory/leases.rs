//! Pools of blocks that many requests share, each with a lease on its own.

use super::buffer::Buffer;
use super::given::{Extras, GivenList, Operand, Picked};
use super::members::Members;
use super::operand::{Role, Sealed};
use super::untyped::UntypedView;
use super::view::{Strided, View, ViewMut, access};
use crate::base::error::{Error, Result};
use crate::layout::indices::{Index, bad_index};
use bytemuck::Pod;
use cuferry_gpu::picks::IndexType;
use parking_lot::Mutex;
use std::fmt;
use std::sync::Arc;

struct Pool<T> {
    /// Its arrays, which are reached only through the views below.
    _buffers: Vec<Buffer<T>>,
    arrays: Arc<Members>,
    /// The whole pool, with its blocks along axis 0.
    whole: Operand,
    /// For each block, whether a lease has it.
    leased: Mutex<Vec<bool>>,
}

/// Memory in blocks, of which any number of threads and tasks can [`lease`](Self::lease) their own. Clones share it.
///
/// ```
/// use cuferry::BlockPool;
/// # let ferry = cuferry::Ferry::cpu();
/// let layers = vec![ferry.device::<u16>(&[100, 64])?, ferry.device::<u16>(&[100, 64])?];
/// let (on_device, on_host) = (BlockPool::stacked(layers)?, BlockPool::new(ferry.pinned::<u16>(&[500, 2, 64])?)?);
/// let leases = (on_device.lease(&[7u32, 3])?, on_host.lease(&[400u32, 401])?);
/// assert!(on_device.lease(&[3u32]).is_err());
/// let (_, swapped_out) = ferry.start(leases, |queue, (device, host)| queue.copy(&*device, host)).wait()?;
/// assert_eq!(swapped_out.block(1, 0)?.shape(), [2, 64]);
/// # Ok::<(), cuferry::Error>(())
/// ```
pub struct BlockPool<T>(Arc<Pool<T>>);

impl<T> Clone for BlockPool<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Pod> BlockPool<T> {
    /// A pool whose blocks lie along a buffer's axis 0. A lease has the shape of as many of them as it holds.
    ///
    /// # Errors
    /// If the buffer has no axes, or 2^32 blocks or more.
    pub fn new(buffer: Buffer<T>) -> Result<Self> {
        Self::of(vec![buffer], |arrays| Ok(arrays.get(0).into()))
    }

    /// A pool of which each block has a part in every buffer, such as one for each layer. A lease has the shape
    /// `[blocks, buffers, ..]`.
    ///
    /// # Errors
    /// As [`new`](Self::new) and [`Stack::new`](crate::Stack::new).
    pub fn stacked(buffers: Vec<Buffer<T>>) -> Result<Self> {
        Self::of(buffers, |arrays| {
            let extras = Extras { stack: Some((arrays.clone(), 1)), ..Extras::default() };
            Ok(Operand { view: arrays.repeated(1)?, extras: Some(Box::new(extras)) })
        })
    }

    fn of(mut buffers: Vec<Buffer<T>>, whole: impl FnOnce(&Arc<Members>) -> Result<Operand>) -> Result<Self> {
        let arrays = Arc::new(Members::new(buffers.iter_mut().map(|buffer| buffer.view_mut().raw))?);
        let blocks = arrays.get(0).layout.extent(0)?;
        Error::limit("the number of blocks in a pool", blocks, 0, u32::MAX as usize)?;
        let (whole, leased) = (whole(&arrays)?, Mutex::new(vec![false; blocks]));
        Ok(Self(Arc::new(Pool { _buffers: buffers, arrays, whole, leased })))
    }

    /// The number of blocks.
    pub fn blocks(&self) -> usize {
        self.0.whole.view.layout.shape()[0]
    }

    /// Takes some blocks, in this order, until the lease is dropped. They hold what they held last.
    ///
    /// # Errors
    /// [`Error::Leased`] for a block that another lease has, or that is named twice; or [`Error::IndexRange`].
    /// No block is then taken.
    pub fn lease<I: Index>(&self, blocks: &[I]) -> Result<Lease<T>> {
        let (mut leased, mut taken) = (self.0.leased.lock(), Vec::with_capacity(blocks.len()));
        let result = blocks.iter().enumerate().try_for_each(|(position, &block)| {
            let (block, rows) = (block.into(), leased.len());
            let is_leased =
                leased.get_mut(block as usize).ok_or_else(|| bad_index(position, block, rows, false))?;
            if std::mem::replace(is_leased, true) {
                return Err(Error::Leased { position, block: block as usize });
            }
            taken.push(block as u32);
            Ok(())
        });
        if result.is_err() {
            taken.iter().for_each(|&block| leased[block as usize] = false);
        }
        result.map(|()| Lease { pool: self.0.clone(), blocks: taken })
    }
}

/// The only access to some blocks of a [`BlockPool`]. It owns them, so it can move to another thread or into a
/// [`Pending`](crate::Pending). `&lease` is a source, and `&mut lease` a destination.
pub struct Lease<T> {
    pool: Arc<Pool<T>>,
    blocks: Vec<u32>,
}

impl<T: Pod> Lease<T> {
    /// The numbers of its blocks in the pool.
    pub fn blocks(&self) -> &[u32] {
        &self.blocks
    }

    /// The pool's whole buffers, of which the holder may use only the leased blocks.
    pub(crate) fn arrays(&self) -> impl Iterator<Item = UntypedView> {
        self.pool.arrays.views()
    }

    /// # Safety
    /// The lease is borrowed for `'a` as `A` says.
    unsafe fn part<'a, A>(&self, position: usize, buffer: usize) -> Result<Strided<'a, T, A>> {
        let within = |axis, at: usize, extent| match at < extent {
            true => Ok(at),
            false => Err(Error::Range { axis, start: at, end: at.saturating_add(1), extent }),
        };
        let block = self.blocks[within(0, position, self.blocks.len())?] as usize;
        let array = self.pool.arrays.get(within(1, buffer, self.pool.arrays.len())?);
        // SAFETY: the block is this lease's alone, the lease keeps the pool alive, and the caller borrows it.
        Ok(unsafe { Strided::from_parts(array.place, array.layout.index(0, block)?) })
    }

    /// The part of its block at `position` that lies in one of the pool's buffers, which is 0 unless it is stacked.
    ///
    /// # Errors
    /// [`Error::Range`] if there is no such position or buffer.
    pub fn block(&self, position: usize, buffer: usize) -> Result<View<'_, T>> {
        // SAFETY: the view takes over this borrow.
        unsafe { self.part(position, buffer) }
    }

    /// The same part, for writing.
    ///
    /// # Errors
    /// As [`block`](Self::block).
    pub fn block_mut(&mut self, position: usize, buffer: usize) -> Result<ViewMut<'_, T>> {
        // SAFETY: the view takes over this exclusive borrow.
        unsafe { self.part(position, buffer) }
    }
}

impl<T> Drop for Lease<T> {
    fn drop(&mut self) {
        let mut leased = self.pool.leased.lock();
        self.blocks.iter().for_each(|&block| leased[block as usize] = false);
    }
}

impl<T> Sealed for &Lease<T> {
    fn operand(self) -> Operand {
        let list = GivenList { view: (&self.blocks).operand().view, kind: IndexType::U32, owner: None };
        let mut operand = self.pool.whole.clone();
        operand.extras_mut().picked = Some(Picked { shares_table: true, ..Picked::new(0, list) });
        operand
    }
}

impl<T> Sealed for &mut Lease<T> {
    fn operand(self) -> Operand {
        (&*self).operand()
    }
}

impl<'a, 'b: 'a, T> Role<'a, T, access::Read> for &'b Lease<T> {}
impl<'a, 'b: 'a, T> Role<'a, T, access::Write> for &'b mut Lease<T> {}

impl<T> fmt::Debug for BlockPool<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let UntypedView { place, layout, .. } = &self.0.whole.view;
        write!(f, "{} pool {:?}", place.memory, layout.shape())
    }
}

impl<T> fmt::Debug for Lease<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lease on {} blocks {:?}", self.pool.whole.view.place.memory, self.blocks)
    }
}
