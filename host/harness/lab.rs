//! The host's side of the kernels that benchmarks and tests launch.

use crate::gpu::kernels::lab::{self, HoldParams, LoopParams, SUM_SHARED, SumParams};
use crate::gpu::{DmaPort, Reader};
use crate::{Ferry, Flag, Grid, Kernel, Ptx, Queue, Result, Shared};
use cuferry_starter::copy_bytes::{self, Scope};
use cuferry_starter::{request_dma, thread_memcpy};
use std::time::Duration;

/// No kernel waits longer for the host.
const PATIENCE: Duration = Duration::from_secs(5);

/// A way to write a copy inside a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// One `memcpy` of 1 KiB for each thread.
    Memcpy,
    /// `dst[i] = src[i]` on bytes, over the grid.
    Loop,
    /// The library's copy at warp scope.
    Warp,
    /// At block scope.
    Block,
    /// At grid scope.
    Grid,
}

/// Typed launches of the benchmark kernels. Their byte views must be contiguous and have one axis.
pub struct Lab {
    together: Kernel<copy_bytes::Params>,
    memcpy: Kernel<thread_memcpy::Params>,
    request: Kernel<request_dma::Params>,
    plain_loop: Kernel<LoopParams>,
    sum: Kernel<SumParams>,
    stream: Kernel<SumParams>,
    hold: Kernel<HoldParams>,
}

impl Lab {
    /// Loads the kernels: the harness's own, and the starter crate's copies.
    ///
    /// # Errors
    /// [`Error::Load`](crate::Error::Load) if the driver refuses them.
    pub fn new(ferry: &Ferry) -> Result<Self> {
        let (own, starter) = (
            ferry.load(&crate::include_ptx!("lab"))?,
            ferry.load(&cuferry_starter::PTX.map(|(sm, text)| Ptx { sm, text }))?,
        );
        Ok(Self {
            together: starter.kernel("copy_bytes", copy_bytes::copy_bytes)?,
            memcpy: starter.kernel("thread_memcpy", thread_memcpy::thread_memcpy)?,
            request: starter.kernel("request_dma", request_dma::request_dma)?,
            plain_loop: own.kernel("cuferry_lab_loop", lab::plain_loop)?,
            sum: own.kernel("cuferry_lab_sum", lab::sum)?,
            stream: own.kernel("cuferry_lab_stream", lab::stream)?,
            hold: own.kernel("cuferry_lab_hold", lab::hold)?,
        })
    }

    /// Queues a kernel that copies in the given style.
    ///
    /// # Errors
    /// As [`Queue::arg`] and [`Queue::launch`].
    ///
    /// # Safety
    /// The views are contiguous, equally long and apart, and blocks are whole warps.
    pub unsafe fn copy<'a>(
        &self,
        queue: &Queue<'a>,
        grid: Grid,
        style: Style,
        src: Shared<'a, u8>,
        dst: Shared<'a, u8>,
    ) -> Result<()> {
        let (src, dst) = (queue.arg(src)?, queue.arg_mut(dst)?);
        // SAFETY: each of these kernels needs this queue's views, contiguous and apart, as the caller's are.
        unsafe {
            let scope = match style {
                Style::Memcpy => return queue.launch(&self.memcpy, grid, thread_memcpy::Params { dst, src }),
                Style::Loop => return queue.launch(&self.plain_loop, grid, LoopParams { dst, src }),
                Style::Warp => Scope::Warp,
                Style::Block => Scope::Block,
                Style::Grid => Scope::Grid,
            };
            queue.launch(&self.together, grid, copy_bytes::Params { dst, src, scope })
        }
    }

    /// Queues a kernel that asks the host for a copy, and sets `done` to 1 once the bytes have arrived.
    ///
    /// # Errors
    /// As [`Queue::arg`] and [`Queue::launch`].
    ///
    /// # Safety
    /// The views are contiguous and apart, and the port is served until the scope ends.
    pub unsafe fn request<'a>(
        &self,
        queue: &Queue<'a>,
        port: DmaPort,
        src: Shared<'a, u8>,
        dst: Shared<'a, u8>,
        done: Shared<'a, u32>,
    ) -> Result<()> {
        let (src, dst, done) = (queue.arg(src)?, queue.arg_mut(dst)?, queue.arg_mut(done)?);
        let params = request_dma::Params { dst, src, done, port, patience: PATIENCE.as_nanos() as u64 };
        // SAFETY: the views are this queue's, and the caller keeps them apart and the port served.
        unsafe { queue.launch(&self.request, Grid::new(1, 1), params) }
    }

    /// Queues a kernel with a block for each of `sums`, which add up to the wrapping sum of the `u32`s in
    /// `src`. With `chunk`, the blocks read through a [`Reader`] in chunks of that many bytes.
    ///
    /// # Errors
    /// As [`Queue::arg`] and [`Queue::launch`].
    ///
    /// # Safety
    /// `src` is contiguous and apart from `sums`, and blocks are whole warps. `chunk` is a multiple of 16
    /// and not 0; without it, `src` is aligned whole 16-byte words, under 32 GiB.
    pub unsafe fn sum<'a>(
        &self,
        queue: &Queue<'a>,
        threads: u32,
        chunk: Option<usize>,
        src: Shared<'a, u8>,
        sums: Shared<'a, u32>,
    ) -> Result<()> {
        let params =
            SumParams { src: queue.arg(src)?, sums: queue.arg_mut(sums)?, chunk: chunk.unwrap_or(0) };
        let grid = Grid {
            blocks: params.sums.len() as u32,
            threads,
            shared: (SUM_SHARED + chunk.map_or(0, Reader::shared_bytes)) as u32,
        };
        // SAFETY: the caller's source and chunk suit the kernel, and the grid has its blocks and shared memory.
        unsafe { queue.launch(if chunk.is_some() { &self.stream } else { &self.sum }, grid, params) }
    }

    /// Queues a kernel that waits until `release` is raised, or for `longest`.
    ///
    /// # Errors
    /// As [`Queue::arg`] and [`Queue::launch`].
    pub fn hold(&self, queue: &Queue<'_>, release: &Flag, longest: Duration) -> Result<()> {
        self.hold_on(queue, Grid::new(1, 1), release, longest)
    }

    /// Queues a kernel that fills every multiprocessor, so that no other can start, until `release` is raised
    /// or for `longest`. It does that in `waves` of blocks, between which another kernel can get in. Blocks
    /// that last under about 20 ms do not notice `release`.
    ///
    /// # Errors
    /// As [`hold`](Self::hold).
    pub fn occupy(&self, queue: &Queue<'_>, release: &Flag, longest: Duration, waves: u32) -> Result<()> {
        let info = queue.ferry().info();
        // A multiprocessor holds 1,024, 1,536 or 2,048 threads.
        let resident = match info.sm {
            75 => 2,
            86..90 | 110.. => 3,
            _ => 4,
        };
        let grid = if info.is_gpu {
            Grid::new(waves * resident * info.multiprocessors, 512)
        } else {
            Grid::new(1, 1)
        };
        self.hold_on(queue, grid, release, longest / waves.max(1))
    }

    fn hold_on(&self, queue: &Queue<'_>, grid: Grid, release: &Flag, longest: Duration) -> Result<()> {
        let nanos = longest.as_nanos() as u64;
        // SAFETY: the kernel only reads the flag.
        unsafe { queue.launch(&self.hold, grid, HoldParams { release: release.arg(queue)?, nanos }) }
    }
}
