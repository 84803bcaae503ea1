//! Streams a range of host or device memory through a ring of shared memory.
//!
//! On sm_90 and later one thread keeps the bulk copy engine several chunks ahead, so the link stays busy
//! while the block computes. On earlier cards, and for a source that is not aligned to 16 bytes, the
//! block fills each chunk with plain loads.

use crate::flag::{Deadline, TimedOut};
use crate::group::Group;
use crate::{arch, copy};

/// Chunks in the ring.
const STAGES: usize = 4;
/// Shared memory before the chunks, for their barriers.
const HEADER: usize = 128;

/// A block's sequential reader. Every thread of the block makes the same calls on its own copy.
///
/// One block with chunks of 48 KiB comes close to the link's speed.
#[derive(Debug)]
pub struct Reader {
    src: usize,
    len: usize,
    shared: usize,
    chunk: usize,
    /// The number of the chunk that `next` returns.
    next: usize,
    /// The bytes that the bulk engine loads, from the start.
    bulk: usize,
}

impl Reader {
    /// The shared memory that gives chunks of `chunk` bytes, a multiple of 16.
    pub const fn shared_bytes(chunk: usize) -> usize {
        HEADER + STAGES * chunk
    }

    /// Starts reading `len` bytes at `src`, in chunks of `chunk` bytes.
    ///
    /// # Safety
    /// Until [`finish`](Self::finish), `src` is valid device or mapped host memory that nobody writes,
    /// and [`shared_bytes`](Self::shared_bytes) bytes of shared memory at `shared` have no other use.
    /// `shared` and `chunk` are multiples of 16, and `chunk` is not 0.
    #[inline(always)]
    pub unsafe fn new(src: *const u8, len: usize, shared: *mut u8, chunk: usize) -> Self {
        let bulk = if arch::HAS_BULK && src as usize & 15 == 0 { len & !15 } else { 0 };
        let reader = Self { src: src as usize, len, shared: shared as usize, chunk, next: 0, bulk };
        if bulk != 0 && arch::thread_index() == 0 {
            for stage in 0..STAGES {
                // SAFETY: the barrier is in the header, and the stage is not yet in use.
                unsafe {
                    arch::bulk_open(reader.barrier(stage));
                    reader.prefetch(stage);
                }
            }
        }
        reader
    }

    #[inline(always)]
    fn barrier(&self, number: usize) -> usize {
        self.shared + number % STAGES * 8
    }

    #[inline(always)]
    fn stage(&self, number: usize) -> usize {
        self.shared + HEADER + number % STAGES * self.chunk
    }

    #[inline(always)]
    fn bulk_part(&self, number: usize) -> usize {
        self.bulk.saturating_sub(number * self.chunk).min(self.chunk)
    }

    /// Starts loading a chunk into its stage, which nobody may be using.
    #[inline(always)]
    unsafe fn prefetch(&self, number: usize) {
        let (bytes, src) = (self.bulk_part(number), self.src + number * self.chunk);
        if bytes != 0 {
            // SAFETY: the bytes are inside the source and the stage, and all is aligned to 16.
            unsafe { arch::bulk_load(self.barrier(number), self.stage(number), src, bytes as u32) };
        }
    }

    #[inline(always)]
    fn await_chunk(&self, number: usize, deadline: Deadline) -> Result<(), TimedOut> {
        if self.bulk_part(number) == 0 {
            return Ok(());
        }
        deadline.wait(|| {
            // SAFETY: `new` opened the barrier, and its next load starts only after this chunk is used.
            unsafe { arch::bulk_landed(self.barrier(number), (number / STAGES) as u32) }.then_some(())
        })
    }

    /// The next chunk, in shared memory and aligned to 16 bytes, or `None` at the end.
    ///
    /// # Errors
    /// If the chunk has not landed by the deadline. The kernel should then return.
    #[inline(always)]
    pub fn next_chunk(&mut self, deadline: Deadline) -> Result<Option<&[u8]>, TimedOut> {
        let (number, start) = (self.next, self.next * self.chunk);
        if start >= self.len {
            return Ok(None);
        }
        // One thread does the waiting, because a whole block's polling slows the loads themselves.
        if arch::thread_index() == 0 {
            let _ = self.await_chunk(number, deadline);
        }
        arch::sync_block();
        if number != 0 && arch::thread_index() == 0 {
            // SAFETY: after the barrier, every thread is done with the previous chunk's stage.
            unsafe { self.prefetch(number - 1 + STAGES) };
        }
        let (stage, len, bulk) =
            (self.stage(number), self.chunk.min(self.len - start), self.bulk_part(number));
        if bulk < len {
            let (dst, src) = ((stage + bulk) as *mut u8, (self.src + start + bulk) as *const u8);
            // SAFETY: the rest of the chunk is inside the source and the stage, and no bulk load's.
            unsafe { copy::fetch(Group::block(), dst, src, len - bulk) };
            arch::sync_block();
        }
        self.await_chunk(number, deadline)?;
        self.next += 1;
        // SAFETY: the chunk has landed, and stays until the next call, which ends this borrow.
        Ok(Some(unsafe { core::slice::from_raw_parts(stage as *const u8, len) }))
    }

    /// Waits for loads still in flight and frees the shared memory. Call it before the kernel returns.
    ///
    /// # Errors
    /// If they have not landed by the deadline.
    #[inline(always)]
    pub fn finish(self, deadline: Deadline) -> Result<(), TimedOut> {
        arch::sync_block();
        let mut result = Ok(());
        if self.bulk != 0 && arch::thread_index() == 0 {
            for number in self.next..self.next.max(1) - 1 + STAGES {
                result = result.and(self.await_chunk(number, deadline));
            }
            for stage in 0..if result.is_ok() { STAGES } else { 0 } {
                // SAFETY: `new` opened the barrier, and its loads have landed.
                unsafe { arch::bulk_close(self.barrier(stage)) };
            }
        }
        arch::sync_block();
        result
    }
}
