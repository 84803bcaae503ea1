//! Payloads of any size between the host and a running kernel: write the payload, then raise a flag.
//!
//! Rounds count from 1. In each, the host fills `inbox` with the round's number and raises `ping` to it.
//! The kernel then fills `outbox` with that number and raises `pong` to it.

use cuferry_gpu::{Deadline, Flag, Group, View, ViewMut, arch, kernel};

/// The parameters of [`ping_pong`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// The host's payload, in host memory.
    pub inbox: View<u64, 1>,
    /// The kernel's payload, in host memory.
    pub outbox: ViewMut<u64, 1>,
    /// For each thread, the number of words of `inbox` that it found not to hold their round's number.
    pub stale: ViewMut<u64, 1>,
    /// Raised by the host.
    pub ping: Flag,
    /// Raised by the kernel.
    pub pong: Flag,
    /// Rounds to play.
    pub rounds: u64,
    /// The longest wait for one round, in nanoseconds.
    pub patience: u64,
}

kernel! {
    /// Plays the kernel's side. It leaves after the last round, or when a wait times out.
    ///
    /// # Safety
    /// The grid is one block, and the views are apart. From raising `ping` until it has seen `pong` raised
    /// as far, the host neither writes `inbox` nor touches `outbox`.
    pub unsafe fn ping_pong(params: Params) {
        let (Params { inbox, outbox, stale, ping, pong, rounds, patience }, block) = (params, Group::block());
        let mut count = 0;
        for round in (0..rounds).map(|played| played + 1) {
            if ping.wait(round, Deadline::after(patience)).is_err() {
                break;
            }
            for i in block.share(inbox.len()) {
                // SAFETY: the host wrote this before it raised `ping`, and now waits for `pong`.
                count += u64::from(unsafe { inbox.get([i]) } != Some(round));
            }
            for i in block.share(outbox.len()) {
                // SAFETY: the host is done with the last round's payload, and each word has one thread.
                unsafe { outbox.set([i], round) };
            }
            // The barrier makes one thread's flag publish the whole block's writes.
            arch::sync_block();
            if block.rank() == 0 {
                pong.raise(round);
            }
        }
        // SAFETY: each thread has its own element.
        unsafe { stale.set([block.rank()], count) };
    }
}
