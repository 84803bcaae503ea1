//! The host's side of the kernels that benchmarks and tests launch.

use crate::gpu::kernels::lab::{self, CopyParams, HoldParams, RequestParams, SUM_SHARED, Style, SumParams};
use crate::gpu::{DmaPort, Reader};
use crate::{Ferry, Flag, Grid, Kernel, Queue, Result, Shared};
use std::time::Duration;

/// Typed launches of the benchmark kernels. Their byte views must be contiguous and have one axis.
pub struct Lab {
    copy: Kernel<CopyParams>,
    request: Kernel<RequestParams>,
    sum: Kernel<SumParams>,
    stream: Kernel<SumParams>,
    hold: Kernel<HoldParams>,
}

impl Lab {
    /// Loads the kernels.
    pub fn new(ferry: &Ferry) -> Result<Self> {
        let module = ferry.built_in_module();
        Ok(Self {
            copy: module.kernel("cuferry_lab_copy", lab::copy)?,
            request: module.kernel("cuferry_lab_request", lab::request)?,
            sum: module.kernel("cuferry_lab_sum", lab::sum)?,
            stream: module.kernel("cuferry_lab_stream", lab::stream)?,
            hold: module.kernel("cuferry_lab_hold", lab::hold)?,
        })
    }

    /// Queues a kernel that copies in the given style.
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
        // SAFETY: exactly the caller's promise.
        unsafe {
            queue.launch(
                &self.copy,
                grid,
                CopyParams { dst: queue.arg_mut(dst)?, src: queue.arg(src)?, style },
            )
        }
    }

    /// Queues a kernel whose blocks each ask the host for their share of a copy.
    ///
    /// # Safety
    /// The views are contiguous, equally long and apart, and the port is served until the scope ends.
    pub unsafe fn request<'a>(
        &self,
        queue: &Queue<'a>,
        blocks: u32,
        port: DmaPort,
        src: Shared<'a, u8>,
        dst: Shared<'a, u8>,
    ) -> Result<()> {
        // SAFETY: exactly the caller's promise.
        unsafe {
            queue.launch(
                &self.request,
                Grid::new(blocks, 1),
                RequestParams { dst: queue.arg_mut(dst)?, src: queue.arg(src)?, port },
            )
        }
    }

    /// Queues a kernel with a block for each of `sums`, which add up to the wrapping sum of the `u32`s in
    /// `src`. With `chunk`, the blocks read through a [`Reader`] in chunks of that many bytes.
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
        // SAFETY: exactly the caller's promise.
        unsafe { queue.launch(if chunk.is_some() { &self.stream } else { &self.sum }, grid, params) }
    }

    /// Queues a kernel that waits until `release` is raised, or for `longest`.
    pub fn hold(&self, queue: &Queue<'_>, release: &Flag, longest: Duration) -> Result<()> {
        // SAFETY: the kernel only reads the flag.
        unsafe {
            queue.launch(
                &self.hold,
                Grid::new(1, 1),
                HoldParams { release: release.arg(queue)?, nanos: longest.as_nanos() as u64 },
            )
        }
    }
}
