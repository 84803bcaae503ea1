//! A ring of messages in mapped host memory, from the host to a kernel or the other way.
//!
//! Each 8-byte word of a slot carries 7 bytes of message and the number of the lap. A receiver that finds
//! the right lap in every word has the whole message, so one trip over the bus brings both the news and
//! the contents.

use crate::arch;
use crate::flag::{Deadline, Flag, TimedOut};
use crate::group::Group;
use crate::index::log2;

/// What a [`Ring`] carries.
pub type Message = [u64; 7];

/// The message bits of a word.
const PAYLOAD: u64 = (1 << 56) - 1;

/// A one-way ring. Messages are numbered from 0; each number is sent once and received once.
///
/// Several threads may send, each its own numbers. One thread or warp receives, in order. A receiver sees
/// what the sending thread wrote before the message.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Ring {
    address: usize,
    log2_slots: u64,
    /// The messages below this number are known to have room, which saves asking over the bus.
    room: u64,
    /// 1 if messages order other memory accesses, and otherwise 0.
    ordered: u64,
}

impl Ring {
    /// Words in a slot.
    #[doc(hidden)]
    pub const WORDS: usize = 16;
    const SLOT: usize = Self::WORDS * 8;

    /// The memory that a ring of `slots` slots needs.
    pub const fn bytes(slots: usize) -> usize {
        (slots + 1) * Self::SLOT
    }

    /// The ring at `address`. `slots` is a power of two, up to 2^31.
    ///
    /// # Safety
    /// [`bytes`](Self::bytes) bytes there start as zeros and are aligned to 8. Whenever the ring is used
    /// they are valid where it is used, and have no other use.
    #[inline(always)]
    pub unsafe fn from_raw(address: usize, slots: usize) -> Self {
        Self { address, log2_slots: log2(slots).into(), room: slots as u64, ordered: 1 }
    }

    /// The same ring without its fences, for messages that say all there is to say. They still arrive whole
    /// and in order, sooner, but a receiver need not see the sender's other writes.
    #[inline(always)]
    pub fn unordered(self) -> Self {
        Self { ordered: 0, ..self }
    }

    #[inline(always)]
    fn fence(self) {
        if self.ordered != 0 {
            arch::fence_system();
        }
    }

    /// How many messages have been received.
    #[inline(always)]
    fn received(self) -> Flag {
        // SAFETY: the ring's first word, as promised to `from_raw`.
        unsafe { Flag::from_raw(self.address) }
    }

    /// The address of a word of message `number`, and the lap that marks it as present.
    #[inline(always)]
    fn word(self, number: u64, word: usize) -> (usize, u64) {
        let slot = (number & ((1 << self.log2_slots) - 1)) as usize;
        (
            self.address + (slot + 1) * Self::SLOT + word % Self::WORDS * 8,
            ((number >> self.log2_slots) + 1) << 56,
        )
    }

    /// Writes 56 bits of a message, with no ordering and no wait for room.
    #[doc(hidden)]
    #[inline(always)]
    pub fn post(self, number: u64, word: usize, bits: u64) {
        let (address, lap) = self.word(number, word);
        // SAFETY: `word` keeps the address inside the ring.
        unsafe { arch::store_relaxed(address, lap | bits & PAYLOAD) }
    }

    /// Reads 56 bits of a message if they have arrived, with no ordering.
    #[doc(hidden)]
    #[inline(always)]
    pub fn peek(self, number: u64, word: usize) -> Option<u64> {
        let (address, lap) = self.word(number, word);
        // SAFETY: `word` keeps the address inside the ring.
        let bits = unsafe { arch::load_relaxed(address) } ^ lap;
        (bits <= PAYLOAD).then_some(bits)
    }

    #[inline(always)]
    fn post_whole(self, number: u64, message: Message) {
        let words = encode(message);
        unroll!(i < 8, { self.post(number, i, words[i]) });
    }

    #[inline(always)]
    fn has_room(&mut self, number: u64) -> bool {
        if number >= self.room {
            self.room = self.received().get() + (1 << self.log2_slots);
        }
        number < self.room
    }

    /// Waits for room for message `number`, and orders this thread's earlier writes before it.
    #[inline(always)]
    fn make_room(&mut self, number: u64, deadline: Deadline) -> Result<(), TimedOut> {
        deadline.wait(|| self.has_room(number).then_some(()))?;
        self.fence();
        Ok(())
    }

    /// Ends the receipt of message `number`, and lets the sender reuse its slot.
    #[inline(always)]
    fn acknowledge(self, number: u64) {
        self.fence();
        // SAFETY: the ring's first word, as promised to `from_raw`.
        unsafe { arch::store_relaxed(self.address, number + 1) };
    }

    /// Sends message `number`, once there is room for it.
    ///
    /// # Errors
    /// If the ring is still full at the deadline.
    #[inline(always)]
    pub fn send(&mut self, number: u64, message: Message, deadline: Deadline) -> Result<(), TimedOut> {
        self.make_room(number, deadline)?;
        self.post_whole(number, message);
        Ok(())
    }

    /// Sends message `number` if there is room for it now, and says whether there was.
    #[inline(always)]
    pub fn try_send(&mut self, number: u64, message: Message) -> bool {
        let has_room = self.has_room(number);
        if has_room {
            self.fence();
            self.post_whole(number, message);
        }
        has_room
    }

    /// Receives message `number` if it has arrived. On the GPU that takes a trip over the bus for each word.
    #[inline(always)]
    pub fn try_receive(self, number: u64) -> Option<Message> {
        let mut words = [0; 8];
        unroll!(i < 8, { words[7 - i] = self.peek(number, 7 - i)? });
        self.acknowledge(number);
        Some(decode(words))
    }

    /// Waits for message `number`.
    ///
    /// # Errors
    /// If the deadline passes first.
    #[inline(always)]
    pub fn receive(self, number: u64, deadline: Deadline) -> Result<Message, TimedOut> {
        deadline.wait(|| self.try_receive(number))
    }

    /// Like [`send`](Self::send), in one bus write. All 32 threads of a warp make the same call.
    ///
    /// # Errors
    /// If the ring is still full at any thread's deadline.
    #[inline(always)]
    pub fn send_as_warp(
        &mut self,
        number: u64,
        message: Message,
        deadline: Deadline,
    ) -> Result<(), TimedOut> {
        arch::sync_warp();
        if !arch::warp_all(self.make_room(number, deadline).is_ok()) {
            return Err(TimedOut);
        }
        let (words, lane, mut mine) = (encode(message), Group::warp().rank(), 0);
        unroll!(i < 8, { mine = if lane == i { words[i] } else { mine } });
        if lane < 8 {
            self.post(number, lane, mine);
        }
        Ok(())
    }

    /// Like [`receive`](Self::receive), in one trip over the bus. All 32 threads of a warp make the same
    /// call, and each gets the message.
    ///
    /// # Errors
    /// If any thread's deadline passes first.
    #[inline(always)]
    pub fn receive_as_warp(self, number: u64, deadline: Deadline) -> Result<Message, TimedOut> {
        let lane = Group::warp().rank();
        loop {
            let (bits, late) = (self.peek(number, lane % 8), deadline.passed());
            if arch::warp_all(bits.is_some()) {
                let mut words = [0; 8];
                unroll!(i < 8, { words[i] = arch::shuffle_wide(bits.unwrap_or(0), i as u32) });
                self.acknowledge(number);
                return Ok(decode(words));
            }
            if !arch::warp_all(!late) {
                return Err(TimedOut);
            }
            arch::pause();
        }
    }
}

/// Moves each word's top byte, where the lap goes, into an eighth word.
#[inline(always)]
fn encode(message: Message) -> [u64; 8] {
    let mut words = [0; 8];
    unroll!(i in [0 1 2 3 4 5 6], {
        words[i] = message[i];
        words[7] |= message[i] >> 56 << (8 * i);
    });
    words
}

#[inline(always)]
fn decode(words: [u64; 8]) -> Message {
    let mut message = [0; 7];
    unroll!(i in [0 1 2 3 4 5 6], { message[i] = words[i] | words[7] >> (8 * i) << 56 });
    message
}
