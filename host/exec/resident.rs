//! The route `resident`: requests to a kernel that is already running.
//!
//! The driver's frees, module loads and context waits all wait for running kernels. This one leaves by
//! itself so soon that none of them needs to know about it, and the next request starts it again.

use super::resources::Resources;
use super::spin::spin;
use crate::backend::device::Priority;
use crate::backend::stream::Stream;
use crate::base::error::{Error, Result};
use crate::base::terms::Memory;
use crate::layout::transfer::Transfer;
use crate::memory::pool::Block;
use crate::plan::tuning::Tuning;
use cuferry_gpu::arch::{self, Grid, WARP};
use cuferry_gpu::kernels::resident::{HEADER, INLINE, Params, SHARED_BYTES, WORD_BYTES};
use cuferry_gpu::{Flag, Ring};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;

/// Warps that poll, a power of two. More see a request sooner, but the host writes it once for each.
const WARPS: u32 = 8;

/// Where the two rings and the flag lie in the mailbox.
const REPLIES: usize = Ring::bytes(WARPS as usize);
const CLOSED: usize = REPLIES + Ring::bytes(1);

/// The kernel's stream and mailbox.
struct Connection {
    stream: Arc<dyn Stream>,
    mailbox: Block,
    next: u64,
    launched: bool,
}

impl Connection {
    fn new(resources: &Resources) -> Result<Self> {
        Ok(Self {
            stream: resources.backend.stream(Priority::High)?,
            mailbox: resources.zeroed(Memory::Pinned, CLOSED + 8)?,
            next: 0,
            launched: false,
        })
    }

    /// The kernel's parameters, or with the host's address the host's end of the same things.
    fn ends(&self, mailbox: usize, tuning: &Tuning) -> Params {
        // SAFETY: the three parts of the mailbox started as zeros, and it outlives the kernel.
        let (requests, replies, closed) = unsafe {
            (
                Ring::from_raw(mailbox, WARPS as usize),
                Ring::from_raw(mailbox + REPLIES, 1),
                Flag::from_raw(mailbox + CLOSED),
            )
        };
        Params {
            requests,
            replies,
            closed,
            first: self.next,
            idle: 1000 * tuning.resident_idle_us,
            life: 1000 * tuning.resident_life_us,
        }
    }

    /// Sends a request and returns the reply.
    ///
    /// # Safety
    /// The addresses in the request are valid until this returns.
    unsafe fn exchange(
        &mut self,
        resources: &Resources,
        request: [u64; Ring::WORDS],
    ) -> Result<[u64; Ring::WORDS]> {
        let tuning = &resources.profile.tuning;
        let Params { requests, replies, closed, first: number, .. } =
            self.ends(self.mailbox.address(), tuning);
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
                    self.stream.submit(
                        &resources.kernels.resident.launch(grid, self.ends(self.mailbox.device(), tuning)),
                    )
                }?;
                self.launched = true;
            }
            let outcome = || answer().map(Some).or_else(|| (closed.get() != 0).then_some(None));
            let patience = Duration::from_micros(tuning.resident_patience_us);
            // After a fault, as after a timeout, the wait below tells what happened.
            let mut reply = spin(tuning, patience, || self.stream.fault(), outcome).ok().flatten().flatten();
            if reply.is_none() {
                self.launched = false;
                self.stream.wait()?;
                reply = answer();
            }
            if let Some(reply) = reply {
                arch::fence_system();
                self.next += 1;
                return Ok(reply);
            }
        }
        Err(Error::TimedOut {
            what: "the resident kernel's reply",
            millis: (tuning.resident_life_us / 1000).into(),
        })
    }
}

/// A device's resident kernel, whose mailbox is made for the first request.
#[derive(Default)]
pub struct Resident(Mutex<Option<Connection>>);

impl Resident {
    /// Waits for the kernel to leave, and frees its mailbox.
    pub fn trim(&self) {
        self.0.lock().take();
    }

    /// Makes a copy that the plan accepted, starting the kernel if need be.
    ///
    /// # Safety
    /// Both sides are valid, and nobody else uses them until this returns.
    pub unsafe fn copy(&self, resources: &Resources, transfer: &Transfer) -> Result<()> {
        let ([src, dst], len) = (&transfer.sides, transfer.run_bytes());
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
        let mut slot = self.0.lock();
        let connection = match &mut *slot {
            Some(connection) => connection,
            empty => empty.insert(Connection::new(resources)?),
        };
        // After a failure the mailbox's state is unknown, so the next request gets a new one.
        // SAFETY: the request names the transfer's two sides, which the caller keeps until this returns.
        let reply = unsafe { connection.exchange(resources, request) }.inspect_err(|_| *slot = None)?;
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

impl Drop for Connection {
    fn drop(&mut self) {
        // A failed stream has no kernel left to use the mailbox.
        let _ = self.stream.wait();
    }
}
