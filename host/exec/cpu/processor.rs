//! The processor's instructions for prefetching and for writing around the cache, where it has them.

pub use instructions::*;

#[cfg(target_arch = "x86_64")]
mod instructions {
    use std::arch::x86_64::*;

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
            let lines = if is_x86_feature_detected!("avx512f") { stream_wide_lines } else { stream_lines };
            lines(src + head, dst + head, tail - head);
            ((dst + tail) as *mut u8).copy_from_nonoverlapping((src + tail) as *const u8, len - tail);
        }
    }

    /// # Safety
    /// As [`stream`], for whole lines of the destination.
    unsafe fn stream_lines(src: usize, dst: usize, len: usize) {
        for at in (0..len).step_by(16) {
            // SAFETY: both words are in the caller's ranges, and the destination's is aligned.
            unsafe { _mm_stream_si128((dst + at) as _, _mm_loadu_si128((src + at) as _)) };
        }
    }

    /// # Safety
    /// As [`stream_lines`], on a processor with AVX-512.
    #[target_feature(enable = "avx512f")]
    unsafe fn stream_wide_lines(src: usize, dst: usize, len: usize) {
        for at in (0..len).step_by(64) {
            // SAFETY: both lines are in the caller's ranges, and the destination's is aligned.
            unsafe { _mm512_stream_si512((dst + at) as _, _mm512_loadu_si512((src + at) as _)) };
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
