//! The route `resident`: requests to a kernel that is already running.
//!
//! The driver's frees, module loads and context waits all wait for running kernels. This one leaves by
//! itself so soon that none of them needs to know about it, and the next request starts it again.

use crate::backend::Stream;
use crate::engine::Engine;
use crate::layout::Transfer;
use crate::memory::Block;
use crate::{Error, Memory, Result};
use cuferry_gpu::arch::{self, Grid, WARP};
use cuferry_gpu::kernels::resident::{HEADER, INLINE, Params, SHARED_BYTES, WORD_BYTES};
use cuferry_gpu::{Deadline, Flag, Ring};
use std::sync::Arc;

/// The kernel leaves after this long without a request.
const IDLE_NANOS: u64 = 1_000_000;
/// And after this long in any case.
const LIFE_NANOS: u64 = 10_000_000;
/// How long the host spins before it waits through the driver, which also notices failures.
const PATIENCE_NANOS: u64 = 500_000;
/// Warps that poll, a power of two. More see a request sooner, but the host writes it once for each.
const WARPS: u32 = 8;

/// Where the two rings and the flag lie in the mailbox.
const REPLIES: usize = Ring::bytes(WARPS as usize);
const CLOSED: usize = REPLIES + Ring::bytes(1);

pub struct Resident {
    stream: Arc<dyn Stream>,
    mailbox: Block,
    next: u64,
    launched: bool,
}

impl Resident {
    fn new(engine: &Engine) -> Result<Self> {
        Ok(Self {
            stream: engine.backend.stream(true)?,
            mailbox: engine.zeroed(Memory::Pinned, CLOSED + 8)?,
            next: 0,
            launched: false,
        })
    }

    /// The kernel's parameters, or with the host's address the host's end of the same things.
    fn ends(&self, mailbox: usize) -> Params {
        // SAFETY: the three parts of the mailbox started as zeros, and it outlives the kernel.
        let (requests, replies, closed) = unsafe {
            (
                Ring::from_raw(mailbox, WARPS as usize),
                Ring::from_raw(mailbox + REPLIES, 1),
                Flag::from_raw(mailbox + CLOSED),
            )
        };
        Params { requests, replies, closed, first: self.next, idle: IDLE_NANOS, life: LIFE_NANOS }
    }

    /// Sends a request and returns the reply.
    ///
    /// # Safety
    /// The addresses in the request are valid until this returns.
    unsafe fn exchange(
        &mut self,
        engine: &Engine,
        request: [u64; Ring::WORDS],
    ) -> Result<[u64; Ring::WORDS]> {
        let Params { requests, replies, closed, first: number, .. } = self.ends(self.mailbox.address());
        arch::fence_system();
        let warps = u64::from(WARPS);
        for copy in number * warps..(number + 1) * warps {
            request.into_iter().enumerate().for_each(|(word, bits)| requests.post(copy, word, bits));
        }
        let answer = || {
            let mut reply = [0; Ring::WORDS];
            (0..Ring::WORDS)
                .try_for_each(|word| replies.peek(number, word).map(|bits| reply[word] = bits))?;
            Some(reply)
        };
        // A running kernel may leave before it sees the request, but a new one serves it first.
        for _ in 0..2 {
            if !self.launched {
                closed.raise(0);
                let grid = Grid { blocks: 1, threads: WARPS * WARP, shared: SHARED_BYTES };
                // SAFETY: the mailbox outlives the kernel, and the caller vouches for each request.
                unsafe {
                    self.stream.submit(&engine.kernels.resident.op(grid, self.ends(self.mailbox.device())))
                }?;
                self.launched = true;
            }
            let outcome = || answer().map(Some).or_else(|| (closed.get() != 0).then_some(None));
            let mut reply = Deadline::after(PATIENCE_NANOS).wait(outcome).ok().flatten();
            if reply.is_none() {
                self.launched = false;
                self.stream.sync()?;
                reply = answer();
            }
            if let Some(reply) = reply {
                arch::fence_system();
                self.next += 1;
                return Ok(reply);
            }
        }
        Err(Error::TimedOut { what: "the resident kernel's reply", millis: (LIFE_NANOS / 1_000_000).into() })
    }

    /// Makes a copy that the plan accepted, starting the kernel if need be.
    ///
    /// # Safety
    /// Both sides are valid, and nobody else uses them until this returns.
    pub unsafe fn copy(engine: &Engine, transfer: &Transfer) -> Result<()> {
        let ([src, dst], len) = (transfer.sides, transfer.run);
        let inline = transfer.memory().map(|memory| memory.is_host() && len <= INLINE);
        let mut data = [0u8; INLINE + 1];
        if inline[0] {
            // SAFETY: the source is `len` bytes of host memory.
            data[..len].copy_from_slice(unsafe { std::slice::from_raw_parts(src.address as *const u8, len) });
        }
        let header =
            [if inline[1] { 0 } else { dst.for_kernel() }, if inline[0] { 0 } else { src.for_kernel() }, len];
        let request = std::array::from_fn(|word| match word.checked_sub(HEADER) {
            Some(part) => bytemuck::pod_read_unaligned::<u64>(&data[part * WORD_BYTES..][..8]),
            None => header[word] as u64,
        });
        let mut slot = engine.resident.lock();
        let resident = match &mut *slot {
            Some(resident) => resident,
            empty => empty.insert(Self::new(engine)?),
        };
        // After a failure the mailbox's state is unknown, so the next request gets a new one.
        // SAFETY: exactly the caller's promise.
        let reply = unsafe { resident.exchange(engine, request) }.inspect_err(|_| *slot = None)?;
        if inline[1] {
            for (part, bits) in reply[HEADER..].iter().enumerate() {
                data[part * WORD_BYTES..][..8].copy_from_slice(&bits.to_le_bytes());
            }
            // SAFETY: the destination is `len` bytes of host memory.
            unsafe { (dst.address as *mut u8).copy_from_nonoverlapping(data.as_ptr(), len) };
        }
        Ok(())
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        // A failed stream has no kernel left to use the mailbox.
        let _ = self.stream.sync();
    }
}
