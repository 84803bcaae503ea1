//! DMA on a kernel's request. A kernel cannot drive a copy engine, so a host thread does it.

use crate::arch;
use crate::flag::{Deadline, Flag, TimedOut};
use crate::ring::Ring;

/// Why a requested transfer did not complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DmaError {
    /// The deadline passed. The transfer may still happen, and later requests may be stuck behind it.
    TimedOut,
    /// The host could not make this transfer or an earlier one; `Ferry::serve_dma` returns the cause.
    Failed,
}

impl From<TimedOut> for DmaError {
    #[inline(always)]
    fn from(_: TimedOut) -> Self {
        Self::TimedOut
    }
}

/// A kernel's end of `Ferry::serve_dma`. Any thread may make requests; the host serves them in order.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct DmaPort {
    requests: Ring,
    completed: Flag,
    tickets: usize,
}

impl DmaPort {
    /// The bit that the host adds to its count of completed requests once one has failed.
    #[doc(hidden)]
    pub const FAILED: u64 = 1 << 63;

    /// Assembles a port.
    ///
    /// # Safety
    /// `tickets` is a `u64` in device memory that starts as 0 and lives as long as the other two.
    #[doc(hidden)]
    pub unsafe fn from_raw(requests: Ring, completed: Flag, tickets: usize) -> Self {
        Self { requests, completed, tickets }
    }

    /// Asks for a copy of `len` bytes between device and mapped host memory, and returns its ticket.
    ///
    /// # Errors
    /// If the request ring is still full at the deadline.
    ///
    /// # Safety
    /// This runs in a kernel, while the host serves the port. Both ranges are valid,
    /// do not overlap, and are left alone until the ticket is done. Other threads'
    /// writes to `src` are ordered before this call by a barrier.
    #[inline(always)]
    pub unsafe fn request(
        mut self,
        dst: *mut u8,
        src: *const u8,
        len: usize,
        by: Deadline,
    ) -> Result<u64, DmaError> {
        // SAFETY: the promise made to `from_raw`.
        let ticket = unsafe { arch::fetch_add(self.tickets, 1) };
        self.requests.send(ticket, [dst as u64, src as u64, len as u64, 0, 0, 0, 0], by)?;
        Ok(ticket)
    }

    /// Waits for a request. Afterwards this thread sees the bytes, and others do after a barrier.
    ///
    /// # Errors
    /// See [`DmaError`].
    ///
    /// # Safety
    /// This runs in a kernel, while the host serves the port.
    #[inline(always)]
    pub unsafe fn wait(self, ticket: u64, by: Deadline) -> Result<(), DmaError> {
        let completed = self.completed.wait(ticket + 1, by)?;
        if completed & !Self::FAILED > ticket { Ok(()) } else { Err(DmaError::Failed) }
    }
}
