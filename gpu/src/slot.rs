//! Moves a run of bytes as aligned 16-byte words, whatever the alignment of its two ends.
//!
//! A run is cut into slots along the destination's word boundaries. A slot reads the one or two
//! aligned source words that hold its bytes, shifts them into place, and writes one word; only the
//! first and last slot of a run write less.

use crate::arch::{self, Word};
use crate::group::DEPTH;

/// The bus moves whole lines of this many bytes most cheaply.
pub(crate) const LINE: usize = 128;

/// The side whose 128-byte lines should not be split between two requests: the one in host memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Lead {
    /// Neither; no thread idles at the start of a run.
    Neither,
    /// The source.
    Source,
    /// The destination.
    Destination,
}

impl Lead {
    /// The lead for a copy with these sides in host memory.
    #[inline(always)]
    pub fn of(source_on_host: bool, destination_on_host: bool) -> Self {
        match (source_on_host, destination_on_host) {
            (_, true) => Self::Destination,
            (true, false) => Self::Source,
            (false, false) => Self::Neither,
        }
    }
}

/// The two aligned words that straddle the ends of a source, which a wide load must not touch.
///
/// Only the low 32 bits of each address are kept: a false match merely takes the narrow path.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct EdgeWords(u32, u32);

impl EdgeWords {
    /// Matches no aligned word.
    const NEVER: u32 = 1;

    /// The ends of the source that reaches from `start` up to `end`.
    #[inline(always)]
    pub fn new(start: usize, end: usize) -> Self {
        let word = |at: usize| if at.is_multiple_of(16) { Self::NEVER } else { at as u32 & !15 };
        Self(word(start), word(end))
    }

    /// Whether reading 16 bytes at `src` in aligned words could touch either.
    #[inline(always)]
    fn near(self, src: u32) -> bool {
        let (word, mask) = (src & !15, if src.is_multiple_of(16) { !0 } else { !16 });
        (self.0.wrapping_sub(word) & mask == 0) | (self.1.wrapping_sub(word) & mask == 0)
    }
}

/// Contiguous bytes to copy, at most 2^30.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub src: usize,
    pub dst: usize,
    pub len: u32,
}

impl Run {
    /// How far slot 0 starts before the run.
    #[inline(always)]
    fn skew(self, lead: Lead) -> u32 {
        let within = self.dst as u32 % 16;
        let address = if lead == Lead::Source { self.src } else { self.dst } as u32;
        let mask = if lead == Lead::Neither { 0 } else { LINE as u32 - 16 };
        within + (address.wrapping_sub(within) & mask)
    }

    /// Slots from the start of slot 0 to the end of the run.
    #[inline(always)]
    pub fn columns(self, lead: Lead) -> u32 {
        (self.skew(lead) + self.len + 15) >> 4
    }

    /// How far into the run slot number `column` starts.
    #[inline(always)]
    pub fn start(self, column: u32, lead: Lead) -> i32 {
        column.wrapping_mul(16).wrapping_sub(self.skew(lead)) as i32
    }

    /// Slot number `column`, which is empty if it lies outside the run.
    #[inline(always)]
    pub fn slot(self, column: u32, lead: Lead) -> Slot {
        let at = self.start(column, lead);
        Slot {
            src: self.src.wrapping_add_signed(at as isize),
            dst: self.dst.wrapping_add_signed(at as isize),
            from: at.wrapping_neg().clamp(0, 16) as u32,
            to: (self.len as i32).wrapping_sub(at).clamp(0, 16) as u32,
        }
    }
}

/// Bytes `from..to` of the aligned word at `dst`, which come from the same bytes at `src`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Slot {
    pub src: usize,
    pub dst: usize,
    pub from: u32,
    pub to: u32,
}

/// A slot whose loads are in flight.
#[derive(Clone, Copy, Default)]
struct Loading {
    words: [Word; 2],
    src: usize,
    dst: usize,
    /// `from` and `to`, a byte each, to spare registers.
    bounds: u32,
}

impl Slot {
    /// Starts the slot's loads. At an end of the source it copies the bytes singly instead.
    #[inline(always)]
    unsafe fn start(self, ends: EdgeWords) -> Loading {
        let Self { src, dst, mut from, to } = self;
        if ends.near(src as u32) {
            while from < to {
                arch::keep_rolled();
                let at = from as usize;
                // SAFETY: bytes `from..to` are the slot's own, which the caller vouches for.
                unsafe { ((dst + at) as *mut u8).write((src.wrapping_add(at) as *const u8).read()) };
                from = arch::opaque(from + 1);
            }
        }
        let mut loading = Loading { words: [Word::default(); 2], src, dst, bounds: from | to << 8 };
        // SAFETY: the caller vouches for the slot, which is now empty or away from the source's ends.
        unsafe { loading.load::<0>() };
        loading.bounds = arch::opaque(loading.bounds);
        loading
    }
}

impl Loading {
    /// Starts the load of the first or second source word, if it holds some of the slot's bytes.
    #[inline(always)]
    unsafe fn load<const SECOND: usize>(&mut self) {
        let (shift, start) = (self.src as u32 % 16, 16 * SECOND as u32);
        let (first, last) =
            (((self.bounds & 0xFF) + shift).max(start), ((self.bounds >> 8) + shift).min(start + 16));
        if first < last {
            // SAFETY: the word is aligned, and lies inside the source's reach because it is not one of its
            // ends.
            self.words[SECOND] = unsafe {
                arch::load_word((self.src & !15).wrapping_add(start as usize), first - start..last - start)
            };
        }
    }

    /// Writes the slot's bytes, or the whole word if `PADDED`.
    #[inline(always)]
    unsafe fn finish<const PADDED: bool>(self) {
        let (at, to, shift) = (self.bounds & 0xFF, self.bounds >> 8, self.src as u32 % 16);
        if at >= to {
            return;
        }
        let word = if shift == 0 { self.words[0] } else { join(self.words, shift) };
        if PADDED || to - at == 16 {
            // SAFETY: `dst` is aligned and the whole word is the slot's, which the caller vouches for.
            return unsafe { arch::store_word(self.dst, word) };
        }
        // SAFETY: the caller vouches for the slot's bytes.
        unsafe { store_part(self.dst, at, to, word) }
    }
}

/// Writes bytes `from..to` of the aligned word at `dst`, in the fewest aligned stores. They are not all 16.
#[inline(always)]
pub(crate) unsafe fn store_part(dst: usize, from: u32, to: u32, Word { lo, hi }: Word) {
    let mut at = from;
    macro_rules! part {
        ($bytes:literal, $wanted:expr) => {
            let wanted = $wanted & (to - at >= $bytes);
            let bits = if at < 8 { lo } else { hi } >> (at % 8 * 8);
            // SAFETY: the bytes lie in `from..to`. The rising stores have aligned `at`, or were
            // skipped because too few bytes are left for this one.
            unsafe { arch::store_if::<$bytes>(wanted, dst | at as usize, bits) };
            at += if wanted { $bytes } else { 0 };
        };
    }
    part!(1, at & 1 != 0);
    part!(2, at & 2 != 0);
    part!(4, at & 4 != 0);
    part!(8, true);
    part!(4, true);
    part!(2, true);
    part!(1, true);
    debug_assert_eq!(at, to);
}

/// Sixteen bytes from byte `shift` on of two adjacent words.
#[inline(always)]
fn join([first, second]: [Word; 2], shift: u32) -> Word {
    let (a, b, c) =
        if shift < 8 { (first.lo, first.hi, second.lo) } else { (first.hi, second.lo, second.hi) };
    let bits = shift % 8 * 8;
    Word { lo: a >> bits | b << 1 << (63 - bits), hi: b >> bits | c << 1 << (63 - bits) }
}

/// Copies the slots, with all their loads in flight together.
///
/// # Safety
/// The slots' source bytes are readable, in the one allocation whose reach `ends` describes, or in a
/// stack's arrays, where a word that holds a readable byte lies in that byte's page. No other
/// thread accesses their destination bytes, or with `PADDED` their whole destination words.
#[inline(always)]
pub(crate) unsafe fn transfer<const PADDED: bool>(ends: EdgeWords, slots: [Slot; DEPTH]) {
    let mut loading = [Loading::default(); DEPTH];
    // SAFETY: the caller makes each slot's source readable and its destination this thread's, and each
    // slot is loaded before it is finished.
    unsafe {
        unroll!(i < 4, { loading[i] = slots[i].start(ends) });
        // Neighbouring threads have just asked for these words, in whole lines, so they come from the cache.
        unroll!(i < 4, { loading[i].load::<1>() });
        unroll!(i < 4, { loading[i].finish::<PADDED>() });
    }
}
