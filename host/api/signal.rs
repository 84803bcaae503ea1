//! The host's end of flags, rings and kernel-requested DMA.

use super::ferry::Ferry;
use super::queue::Queue;
use super::scope::ScopeState;
use crate::backend::device::Priority;
use crate::backend::op::{Dma, Op};
use crate::base::error::{Error, Result};
use crate::base::terms::Memory;
use crate::exec::spin::spin;
use crate::memory::pool::Block;
use crate::plan::tuning::Tuning;
use cuferry_gpu::{self as gpu, Message};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

const MOST_SLOTS: usize = 1 << 20;
/// Requests that a kernel can post before the first is taken.
const DMA_SLOTS: usize = 256;

/// The pinned memory of a flag or ring, and the scopes whose kernels are at its other end.
struct Mailbox {
    block: Block,
    tuning: Tuning,
    scopes: Mutex<Vec<Weak<ScopeState>>>,
    last_check: Mutex<Instant>,
}

impl Mailbox {
    fn new(ferry: &Ferry, bytes: usize) -> Result<Arc<Self>> {
        let (block, tuning) =
            (ferry.resources().zeroed(Memory::Pinned, bytes)?, ferry.profile().tuning.clone());
        Ok(Arc::new(Self { block, tuning, scopes: Mutex::default(), last_check: Mutex::new(Instant::now()) }))
    }

    /// A child may share the memory with its parent, whose kernels must not see what it writes.
    fn check_process(&self) -> Result<()> {
        self.block.place().check_process()
    }

    /// Keeps the memory for a queue's kernels, and gives its address in them.
    fn share(self: &Arc<Self>, queue: &Queue<'_>) -> Result<usize> {
        self.check_process()?;
        if self.block.place().context != Some(queue.ferry().context()) {
            return Err(Error::ForeignMemory { address: self.block.address() });
        }
        queue.keep(self.clone());
        let (mut scopes, scope) = (self.scopes.lock(), Arc::downgrade(&queue.scope));
        scopes.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&scope));
        scopes.push(scope);
        Ok(self.block.device())
    }

    /// Asks the driver about the kernels, and gives the failure of their queues.
    fn check_kernels(&self) -> Result<()> {
        let scopes: Vec<_> = self.scopes.lock().iter().filter_map(Weak::upgrade).collect();
        scopes.iter().try_for_each(|scope| scope.check())
    }

    /// Asks about the kernels as often as a wait would, for a caller who spins by itself.
    fn keep_kernels_going(&self) {
        let period = Duration::from_micros(self.tuning.query_us);
        if let Some(mut last) = self.last_check.try_lock().filter(|last| last.elapsed() >= period) {
            *last = Instant::now();
            // The queue's own wait reports a failure.
            let _ = self.check_kernels();
        }
    }

    fn wait<T>(&self, what: &'static str, timeout: Duration, poll: impl FnMut() -> Option<T>) -> Result<T> {
        self.check_process()?;
        let found = spin(&self.tuning, timeout, || self.check_kernels(), poll)?;
        found.ok_or(Error::TimedOut { what, millis: timeout.as_millis() })
    }
}

/// A counter that starts at 0, which the host raises and a kernel waits on, or the other way round.
/// See [`gpu::Flag`] for its ordering.
#[derive(Clone)]
pub struct Flag(Arc<Mailbox>);

impl Flag {
    fn on_host(&self) -> gpu::Flag {
        // SAFETY: the block is aligned, has no other use, and outlives each call on the result.
        unsafe { gpu::Flag::from_raw(self.0.block.address()) }
    }

    /// The kernel's end.
    ///
    /// # Errors
    /// [`Error::ForeignMemory`] if the queue is another device's.
    ///
    /// # Safety
    /// Only kernels launched in this queue's scope use the result.
    pub unsafe fn arg(&self, queue: &Queue<'_>) -> Result<gpu::Flag> {
        // SAFETY: the scope keeps the block for its kernels.
        self.0.share(queue).map(|address| unsafe { gpu::Flag::from_raw(address) })
    }

    /// The current value. In a child after `fork` that is 0.
    pub fn get(&self) -> u64 {
        if self.0.check_process().is_err() {
            return 0;
        }
        self.0.keep_kernels_going();
        self.on_host().get()
    }

    /// Sets the value, after this thread's earlier writes. In a child after `fork` it does nothing.
    pub fn raise(&self, value: u64) {
        if self.0.check_process().is_ok() {
            self.on_host().raise(value);
        }
    }

    /// Spins until the value is at least `value`, and returns it.
    ///
    /// # Errors
    /// The failure of a queue in a scope that was given the flag, such as its kernel's fault; or
    /// [`Error::TimedOut`].
    pub fn wait(&self, value: u64, timeout: Duration) -> Result<u64> {
        self.0.wait("the raising of a flag", timeout, || {
            Some(self.on_host().get()).filter(|&seen| seen >= value)
        })
    }
}

/// A one-way ring of [`Message`]s between the host and a kernel. The host either sends or receives on it.
pub struct Ring {
    mailbox: Arc<Mailbox>,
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
    /// # Errors
    /// [`Error::ForeignMemory`] if the queue is another device's.
    ///
    /// # Safety
    /// Only kernels launched in this queue's scope use the result.
    pub unsafe fn arg(&self, queue: &Queue<'_>) -> Result<gpu::Ring> {
        // SAFETY: the scope keeps the block for its kernels.
        self.mailbox.share(queue).map(|address| unsafe { gpu::Ring::from_raw(address, self.slots) })
    }

    /// Sends the next message, spinning while the ring is full.
    ///
    /// # Errors
    /// As [`Flag::wait`].
    pub fn send(&mut self, message: Message, timeout: Duration) -> Result<()> {
        self.mailbox
            .wait("room in a ring", timeout, || self.on_host.try_send(self.next, message).then_some(()))
            .inspect(|()| self.next += 1)
    }

    /// Spins until the next message arrives.
    ///
    /// # Errors
    /// As [`Flag::wait`].
    pub fn receive(&mut self, timeout: Duration) -> Result<Message> {
        self.mailbox
            .wait("the arrival of a message", timeout, || self.on_host.try_receive(self.next))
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
    ///
    /// # Errors
    /// [`Error::OutOfMemory`].
    pub fn flag(&self) -> Result<Flag> {
        Mailbox::new(self, size_of::<u64>()).map(Flag)
    }

    /// A new ring with room for at least `slots` messages.
    ///
    /// # Errors
    /// [`Error::Limit`] unless there are 1 to 2^20 slots; or [`Error::OutOfMemory`].
    pub fn ring(&self, slots: usize) -> Result<Ring> {
        Error::limit("the number of slots", slots, 1, MOST_SLOTS)?;
        let slots = slots.next_power_of_two();
        let mailbox = Mailbox::new(self, gpu::Ring::bytes(slots))?;
        // SAFETY: the block starts as zeros, has no other use, and lives as long as the host's end.
        let on_host = unsafe { gpu::Ring::from_raw(mailbox.block.address(), slots) };
        Ok(Ring { mailbox, slots, on_host, next: 0 })
    }

    /// Runs `work` while a spinning thread makes the DMA transfers that kernels request through the port.
    /// The port is valid until `work` returns, so put the scope that launches them inside it.
    ///
    /// # Errors
    /// The failure of a requested transfer, or else that of `work`.
    pub fn serve_dma<R>(&self, work: impl FnOnce(gpu::DmaPort) -> Result<R>) -> Result<R> {
        let (requests, completed, tickets) =
            (self.ring(DMA_SLOTS)?, self.flag()?, self.resources().zeroed(Memory::Device, 8)?);
        let (stream, stop) = (self.resources().backend.stream(Priority::High)?, AtomicBool::new(false));
        // SAFETY: all three started as zeros and outlive `work`.
        let port = unsafe {
            let ring = gpu::Ring::from_raw(requests.mailbox.block.device(), DMA_SLOTS);
            gpu::DmaPort::from_raw(ring, gpu::Flag::from_raw(completed.0.block.device()), tickets.device())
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
                let done = if len == 0 { Ok(()) } else { unsafe { stream.run(&[copy]) } };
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
