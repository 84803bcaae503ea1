//! Memory instructions on the CPU. The host's end of a flag or ring uses these too.

use super::types::Word;
use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering, fence};
use std::{sync::LazyLock, time::Instant};

/// Declares a kernel. Its parameters are views, slices, pointers, numbers or `#[repr(C)]` types.
///
/// On the device this is an entry point under the function's name. On the host it is a plain function,
/// which the CPU back end calls once for each thread.
///
/// ```
/// use cuferry_gpu::{Group, ViewMut, kernel};
///
/// kernel! {
///     /// Numbers the elements.
///     pub unsafe fn iota(out: ViewMut<u32, 1>) {
///         for i in Group::grid().share(out.len()) {
///             // SAFETY: each thread has its own indices.
///             unsafe { out.set([i], i as u32) };
///         }
///     }
/// }
/// ```
#[macro_export]
macro_rules! kernel {
    ($(#[$meta:meta])* $vis:vis unsafe fn $name:ident($($arg:ident: $ty:ty),* $(,)?) $body:block) => {
        $(#[$meta])*
        $vis unsafe fn $name($($arg: $ty),*) $body
    };
}

/// The correctly rounded square root.
pub fn sqrt_f32(x: f32) -> f32 {
    x.sqrt()
}

/// The correctly rounded square root.
pub fn sqrt_f64(x: f64) -> f64 {
    x.sqrt()
}

/// `x * y + z`, rounded once.
pub fn fma_f32(x: f32, y: f32, z: f32) -> f32 {
    x.mul_add(y, z)
}

/// `x * y + z`, rounded once.
pub fn fma_f64(x: f64, y: f64, z: f64) -> f64 {
    x.mul_add(y, z)
}

/// The bits of the nearest `f16`, if the machine has an instruction for that. The CPU's loops need none.
#[inline(always)]
pub(crate) fn narrow_f16(_: f32) -> Option<u32> {
    None
}

/// The same for a `bf16`.
#[inline(always)]
pub(crate) fn narrow_bf16(_: f32) -> Option<u32> {
    None
}

/// The `f16` with these bits, if the machine has an instruction for that.
#[inline(always)]
pub(crate) fn widen_f16(_: u32) -> Option<f32> {
    None
}

macro_rules! atomics {
    ($($(#[$meta:meta])* fn $name:ident($($arg:ident),*) $(-> $ret:ty)? = |$word:ident| $body:expr;)*) => {$(
        $(#[$meta])*
        ///
        /// # Safety
        /// `at` is the address of a live, aligned `u64` that others access only atomically meanwhile.
        #[inline]
        pub unsafe fn $name(at: usize, $($arg: u64),*) $(-> $ret)? {
            // SAFETY: the caller keeps the `u64` alive and aligned, and every access to it is atomic.
            let $word = unsafe { AtomicU64::from_ptr(at as *mut u64) };
            $body
        }
    )*};
}

atomics! {
    /// Reads the current value at system scope, ordering nothing else.
    fn load_relaxed() -> u64 = |word| word.load(Ordering::Relaxed);
    /// Reads at system scope; later accesses see what the writer did before its release.
    fn load_acquire() -> u64 = |word| word.load(Ordering::Acquire);
    /// Writes at system scope, ordering nothing else.
    fn store_relaxed(value) = |word| word.store(value, Ordering::Relaxed);
    /// Writes at system scope, after this thread's earlier accesses.
    fn store_release(value) = |word| word.store(value, Ordering::Release);
    /// Adds and returns the old value. Atomic within the GPU only, so not for host memory.
    fn fetch_add(value) -> u64 = |word| word.fetch_add(value, Ordering::Relaxed);
    /// Keeps the larger of the two values, and returns the old one. Atomic within the GPU only.
    fn fetch_max(value) -> u64 = |word| word.fetch_max(value, Ordering::Relaxed);
    /// Writes `new` if the value is `old`, and returns what it was. Atomic within the GPU only.
    fn compare_swap(old, new) -> u64 = |word| {
        word.compare_exchange(old, new, Ordering::Relaxed, Ordering::Relaxed).unwrap_or_else(|seen| seen)
    };
}

/// Keeps the `value` of the highest `rank` in two `u64`s, each with the rank above one half of the value.
///
/// An atomic takes a microsecond over the bus, so the GPU looks at the rank before it makes any.
///
/// # Safety
/// Both are live and aligned, outside shared memory, and only this GPU's atomics access them meanwhile.
#[inline]
pub unsafe fn keep_highest(at: usize, rank: u32, value: u64) {
    for (address, half) in [(at, value as u32), (at + 8, (value >> 32) as u32)] {
        // SAFETY: the caller keeps both words alive, and every access to them is atomic.
        unsafe { fetch_max(address, u64::from(rank) << 32 | u64::from(half)) };
    }
}

/// Reads a byte from memory rather than from the multiprocessor's cache.
///
/// # Safety
/// The byte is readable.
#[inline]
pub unsafe fn load_fresh_byte(at: usize) -> u32 {
    // SAFETY: the caller says that the byte is readable, and a byte needs no alignment.
    unsafe { (at as *const u8).read().into() }
}

/// Asks the GPU to bring an address into its second cache. Nothing is accessed, so any address will do.
#[inline(always)]
pub fn prefetch(_at: usize) {}

/// An acquire and release fence that the host takes part in.
#[inline]
pub fn fence_system() {
    fence(Ordering::AcqRel);
}

/// An acquire and release fence among this GPU's threads.
#[inline]
pub fn fence_device() {
    fence(Ordering::AcqRel);
}

/// Returns `value`. On the GPU it hides it from the optimiser, which would otherwise spend registers on
/// every quantity that it can derive from a loop counter.
#[inline(always)]
pub fn opaque(value: u32) -> u32 {
    value
}

/// At the top of a loop, asks the GPU's assembler not to unroll it.
#[inline(always)]
pub fn keep_rolled() {}

/// A clock in nanoseconds. The host's and the device's have different origins.
pub fn now_nanos() -> u64 {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    ORIGIN.elapsed().as_nanos() as u64
}

/// Reads an aligned word, of which only the bytes `needed` have a defined value.
///
/// The GPU reads all sixteen. The CPU reads only those, because another thread may own the rest.
///
/// # Safety
/// `at` is a multiple of 16, the word lies in one allocation, and nobody writes the needed bytes.
#[inline(always)]
pub unsafe fn load_word(at: usize, needed: Range<u32>) -> Word {
    debug_assert!(at.is_multiple_of(16) && needed.end <= 16);
    let mut bytes = [0xEE_u8; 16];
    let start = needed.start as usize;
    // SAFETY: the needed bytes are readable, and lie within both the word and `bytes`.
    unsafe {
        match needed.len() {
            16 => bytes = (at as *const [u8; 16]).read(),
            len => bytes.as_mut_ptr().add(start).copy_from_nonoverlapping((at + start) as *const u8, len),
        }
    }
    let word = u128::from_le_bytes(bytes);
    Word { lo: word as u64, hi: (word >> 64) as u64 }
}

/// Writes an aligned word.
///
/// # Safety
/// `at` is a multiple of 16, and this thread may write the word.
#[inline(always)]
pub unsafe fn store_word(at: usize, word: Word) {
    debug_assert!(at.is_multiple_of(16));
    // SAFETY: the caller may write these 16 bytes, whose alignment is more than a `u64` needs.
    unsafe { (at as *mut [u64; 2]).write([word.lo, word.hi]) }
}

/// Writes the low 1, 2, 4 or 8 bytes of `bits` if `wanted`. On the GPU this takes no branch.
///
/// # Safety
/// If they are wanted, this thread may write the bytes, and they are aligned to their size.
#[inline(always)]
pub unsafe fn store_if<const BYTES: usize>(wanted: bool, at: usize, bits: u64) {
    if wanted {
        debug_assert!(at.is_multiple_of(BYTES));
        // SAFETY: the bytes are wanted, so the caller may write them; `bits` has eight to read.
        unsafe { (at as *mut u8).copy_from_nonoverlapping(bits.to_le_bytes().as_ptr(), BYTES) }
    }
}

/// An address known to be in shared memory, which the GPU reads with cheaper instructions.
#[derive(Clone, Copy, Debug)]
pub struct SharedBase(usize);

impl SharedBase {
    /// Wraps an address inside [`shared_memory`](super::shared_memory).
    #[inline(always)]
    pub fn new(at: usize) -> Self {
        Self(at)
    }

    /// Reads 1, 2, 4 or 8 bytes.
    ///
    /// # Safety
    /// The bytes at `offset` are aligned to their size and inside the block's shared memory.
    #[inline(always)]
    pub unsafe fn load<const BYTES: usize>(self, offset: u32) -> u64 {
        let at = self.0 + offset as usize;
        debug_assert!(at.is_multiple_of(BYTES));
        let mut bytes = [0; 8];
        // SAFETY: the caller keeps the bytes inside the block's shared memory, which outlives its threads.
        bytes[..BYTES].copy_from_slice(unsafe { &*(at as *const [u8; BYTES]) });
        u64::from_le_bytes(bytes)
    }
}

/// Whether the `bulk_` functions exist: on sm_90 and later, and on the CPU.
pub const HAS_BULK: bool = true;

/// Prepares a barrier that tells when bulk loads have landed.
///
/// # Safety
/// `barrier` is eight aligned bytes of shared memory with no other use until [`bulk_close`].
pub unsafe fn bulk_open(barrier: usize) {
    // SAFETY: the barrier is an aligned `u64` of shared memory that only these functions use.
    unsafe { store_relaxed(barrier, 0) }
}

/// Gives a barrier's bytes back.
///
/// # Safety
/// The barrier is open and its loads have landed.
pub unsafe fn bulk_close(_barrier: usize) {}

/// Starts a copy from device or host memory into shared memory.
///
/// # Safety
/// The barrier is open and its last load has landed. Both ranges are valid until this one does, and
/// their addresses and length are multiples of 16.
pub unsafe fn bulk_load(barrier: usize, dst: usize, src: usize, bytes: u32) {
    debug_assert!((dst | src | bytes as usize).is_multiple_of(16));
    // SAFETY: the caller keeps both ranges valid, and shared memory is apart from the source. The barrier
    // is open, so it is a live `u64`.
    unsafe {
        (dst as *mut u8).copy_from_nonoverlapping(src as *const u8, bytes as usize);
        fetch_add(barrier, 1);
    }
}

/// Whether load number `turn` on this barrier, counted from 0, has landed.
///
/// # Safety
/// The barrier is open, and no later load has started on it.
pub unsafe fn bulk_landed(barrier: usize, turn: u32) -> bool {
    // SAFETY: the barrier is open, so it is a live, aligned `u64`.
    unsafe { load_relaxed(barrier) as u32 != turn }
}
