//! The processor's instructions for prefetching and for writing around the cache, where it has them.

pub use instructions::*;

#[cfg(target_arch = "x86_64")]
mod instructions {
    use std::arch::x86_64::{__m128i, _MM_HINT_T1, _mm_prefetch, _mm_sfence, _mm_stream_si128};

    #[inline(always)]
    pub fn prefetch(address: usize) {
        // SAFETY: a prefetch cannot fault.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address as *const i8) }
    }

    #[inline(always)]
    pub fn demote(address: usize) {
        // SAFETY: this is a hint that cannot fault, encoded as a no-op for processors that lack it.
        unsafe {
            std::arch::asm!("cldemote [{}]", in(reg) address, options(nostack, preserves_flags, readonly))
        }
    }

    /// Copies at least 64 bytes without reading the destination into the cache. [`fence`] must follow.
    ///
    /// # Safety
    /// As `copy_nonoverlapping`.
    pub unsafe fn stream(src: usize, dst: usize, len: usize) {
        let head = dst.next_multiple_of(64) - dst;
        let tail = head + (len - head) / 64 * 64;
        // SAFETY: the three parts make up the caller's range, and the middle one is aligned.
        unsafe {
            (dst as *mut u8).copy_from_nonoverlapping(src as *const u8, head);
            for at in (head..tail).step_by(64) {
                let line = ((src + at) as *const [__m128i; 4]).read_unaligned();
                (0..4).for_each(|i| _mm_stream_si128(((dst + at) as *mut __m128i).add(i), line[i]));
            }
            ((dst + tail) as *mut u8).copy_from_nonoverlapping((src + tail) as *const u8, len - tail);
        }
    }

    pub fn fence() {
        // SAFETY: every x86-64 processor has this instruction.
        unsafe { _mm_sfence() }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod instructions {
    pub fn prefetch(_: usize) {}

    pub fn demote(_: usize) {}

    /// # Safety
    /// As `copy_nonoverlapping`.
    pub unsafe fn stream(src: usize, dst: usize, len: usize) {
        // SAFETY: the caller's two ranges are valid and apart.
        unsafe { (dst as *mut u8).copy_from_nonoverlapping(src as *const u8, len) }
    }

    pub fn fence() {}
}
