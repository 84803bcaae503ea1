//! The host's end of flags, rings and kernel-requested DMA.

use crate::backend::{Dma, Op};
use crate::memory::Block;
use crate::{Error, Ferry, Memory, Queue, Result, gpu};
use gpu::{Deadline, Message};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

const MOST_SLOTS: usize = 1 << 20;
/// Requests that a kernel can post before the first is taken.
const DMA_SLOTS: usize = 256;

fn within<T>(
    timeout: Duration,
    what: &'static str,
    wait: impl FnOnce(Deadline) -> Result<T, gpu::TimedOut>,
) -> Result<T> {
    let deadline = Deadline::after(timeout.as_nanos().try_into().unwrap_or(u64::MAX));
    wait(deadline).map_err(|gpu::TimedOut| Error::TimedOut { what, millis: timeout.as_millis() })
}

/// Keeps a signal's memory for a queue's kernels, and gives its address in them.
fn share(block: &Arc<Block>, queue: &Queue<'_>) -> Result<usize> {
    if block.place().context != queue.ferry().engine().backend.context() {
        return Err(Error::ForeignMemory { address: block.address() });
    }
    queue.keep(block.clone());
    Ok(block.device())
}

/// A counter that starts at 0, which the host raises and a kernel waits on, or the other way round.
/// See [`gpu::Flag`] for its ordering.
#[derive(Clone)]
pub struct Flag(Arc<Block>);

impl Flag {
    fn on_host(&self) -> gpu::Flag {
        // SAFETY: the block is aligned, has no other use, and outlives each call on the result.
        unsafe { gpu::Flag::from_raw(self.0.address()) }
    }

    /// The kernel's end.
    ///
    /// # Safety
    /// Only kernels launched in this queue's scope use the result.
    pub unsafe fn arg(&self, queue: &Queue<'_>) -> Result<gpu::Flag> {
        // SAFETY: the scope keeps the block for its kernels.
        share(&self.0, queue).map(|address| unsafe { gpu::Flag::from_raw(address) })
    }

    /// The current value.
    pub fn get(&self) -> u64 {
        self.on_host().get()
    }

    /// Sets the value, after this thread's earlier writes.
    pub fn raise(&self, value: u64) {
        self.on_host().raise(value);
    }

    /// Spins until the value is at least `value`, and returns it.
    pub fn wait(&self, value: u64, timeout: Duration) -> Result<u64> {
        within(timeout, "the raising of a flag", |deadline| self.on_host().wait(value, deadline))
    }
}

/// A one-way ring of [`Message`]s between the host and a kernel. The host either sends or receives on it.
pub struct Ring {
    block: Arc<Block>,
    slots: usize,
    on_host: gpu::Ring,
    next: u64,
}

impl Ring {
    /// The number of the host's next message, where a further kernel on this ring must start.
    pub fn position(&self) -> u64 {
        self.next
    }

    /// The kernel's end.
    ///
    /// # Safety
    /// Only kernels launched in this queue's scope use the result.
    pub unsafe fn arg(&self, queue: &Queue<'_>) -> Result<gpu::Ring> {
        // SAFETY: the scope keeps the block for its kernels.
        share(&self.block, queue).map(|address| unsafe { gpu::Ring::from_raw(address, self.slots) })
    }

    /// Sends the next message, spinning while the ring is full.
    pub fn send(&mut self, message: Message, timeout: Duration) -> Result<()> {
        within(timeout, "room in a ring", |deadline| self.on_host.send(self.next, message, deadline))
            .inspect(|()| self.next += 1)
    }

    /// Spins until the next message arrives.
    pub fn receive(&mut self, timeout: Duration) -> Result<Message> {
        within(timeout, "the arrival of a message", |deadline| self.on_host.receive(self.next, deadline))
            .inspect(|_| self.next += 1)
    }
}

/// Tells the serving thread to stop, also when the caller's closure panics.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Ferry {
    /// A new flag.
    pub fn flag(&self) -> Result<Flag> {
        Ok(Flag(Arc::new(self.engine().zeroed(Memory::Pinned, 8)?)))
    }

    /// A new ring with room for at least `slots` messages.
    pub fn ring(&self, slots: usize) -> Result<Ring> {
        Error::limit("the number of slots", slots, 1, MOST_SLOTS)?;
        let slots = slots.next_power_of_two();
        let block = Arc::new(self.engine().zeroed(Memory::Pinned, gpu::Ring::bytes(slots))?);
        // SAFETY: the block starts as zeros, has no other use, and lives as long as the host's end.
        Ok(Ring { on_host: unsafe { gpu::Ring::from_raw(block.address(), slots) }, block, slots, next: 0 })
    }

    /// Runs `work` while a spinning thread makes the DMA transfers that kernels request through the port.
    /// The port is valid until `work` returns, so put the scope that launches them inside it.
    pub fn serve_dma<R>(&self, work: impl FnOnce(gpu::DmaPort) -> Result<R>) -> Result<R> {
        let (requests, completed, tickets) =
            (self.ring(DMA_SLOTS)?, self.flag()?, self.engine().zeroed(Memory::Device, 8)?);
        let (stream, stop) = (self.engine().backend.stream(true)?, AtomicBool::new(false));
        // SAFETY: all three started as zeros and outlive `work`.
        let port = unsafe {
            let ring = gpu::Ring::from_raw(requests.block.device(), DMA_SLOTS);
            gpu::DmaPort::from_raw(ring, gpu::Flag::from_raw(completed.0.device()), tickets.device())
        };
        let serve = || {
            let mut ticket = 0;
            while !stop.load(Ordering::Relaxed) {
                let Some([dst, src, len, ..]) = requests.on_host.try_receive(ticket) else {
                    std::thread::yield_now();
                    continue;
                };
                // A flat copy needs no kinds of memory: the driver tells them from the addresses.
                let copy = Op::Copy(Dma::flat([src as usize, dst as usize], [false; 2], len as usize));
                // SAFETY: the requesting kernel vouches for both ranges until its ticket is done.
                let done = if len == 0 { Ok(()) } else { unsafe { stream.submit(&copy) }.and(stream.sync()) };
                if let Err(error) = done {
                    completed.raise(ticket | gpu::DmaPort::FAILED);
                    return Err(error.within(format!("request {ticket} of a kernel, for {len} bytes")));
                }
                ticket += 1;
                completed.raise(ticket);
            }
            Ok(())
        };
        std::thread::scope(|threads| {
            let (server, stopping) = (threads.spawn(serve), Stop(&stop));
            let result = work(port);
            drop(stopping);
            server.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(result)
        })
    }
}
