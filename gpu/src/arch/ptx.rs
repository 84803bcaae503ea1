//! Inline PTX, the same under both device compilers. `cpu.rs` documents each function's contract.
//!
//! Flags use PTX directly because Rust-CUDA drops the ordering and scope of `core::sync::atomic`. The
//! barrier does because Rust-CUDA may duplicate it into both arms of a branch: `barrier.sync` allows
//! that, and the `bar.sync` behind `cuda_std::thread::sync_threads` does not.
#![allow(missing_docs, clippy::missing_safety_doc)]

use super::types::Word;
use core::arch::{asm, global_asm};
use core::ops::Range;

global_asm!(".extern .shared .align 128 .b8 cuferry_shared[];");

/// Defines a function that is one PTX statement.
macro_rules! instructions {
    ($(
        $vis:vis [$($unsafe:tt)?] fn $name:ident($($arg:ident: $ty:ty = $class:ident),*)
            $(-> $out:ident: $ret:ty = $out_class:ident)?, $text:literal;
    )*) => {$(
        #[inline(always)]
        $vis $($unsafe)? fn $name($($arg: $ty),*) $(-> $ret)? {
            $(let $out: $ret;)?
            // SAFETY: a statement that takes an address is in an unsafe function, whose caller vouches
            // for it; the others touch registers only.
            unsafe { asm!($text, $($out = out($out_class) $out,)? $($arg = in($class) $arg,)* options(nostack)) };
            $($out)?
        }
    )*};
}

instructions! {
    pub [unsafe] fn load_relaxed(at: usize = reg64) -> v: u64 = reg64, "ld.relaxed.sys.u64 {v}, [{at}];";
    pub [unsafe] fn load_acquire(at: usize = reg64) -> v: u64 = reg64, "ld.acquire.sys.u64 {v}, [{at}];";
    pub [unsafe] fn store_relaxed(at: usize = reg64, v: u64 = reg64), "st.relaxed.sys.u64 [{at}], {v};";
    pub [unsafe] fn store_release(at: usize = reg64, v: u64 = reg64), "st.release.sys.u64 [{at}], {v};";
    pub [unsafe] fn load_fresh_byte(at: usize = reg64) -> v: u32 = reg32, "ld.relaxed.sys.u8 {v}, [{at}];";
    pub [unsafe] fn fetch_add(at: usize = reg64, n: u64 = reg64) -> v: u64 = reg64,
        "atom.relaxed.gpu.add.u64 {v}, [{at}], {n};";
    pub [unsafe] fn fetch_max(at: usize = reg64, n: u64 = reg64) -> v: u64 = reg64,
        "atom.relaxed.gpu.max.u64 {v}, [{at}], {n};";
    pub [unsafe] fn keep_highest(at: usize = reg64, rank: u32 = reg32, value: u64 = reg64),
        "{{ .reg .pred p; .reg .b32 seen, low, high; .reg .b64 word; mov.b64 {{low, high}}, {value};
        ld.relaxed.gpu.global.u32 seen, [{at}+4]; setp.lt.u32 p, seen, {rank};
        mov.b64 word, {{low, {rank}}}; @p red.relaxed.gpu.global.max.u64 [{at}], word;
        mov.b64 word, {{high, {rank}}}; @p red.relaxed.gpu.global.max.u64 [{at}+8], word; }}";
    pub [unsafe] fn compare_swap(at: usize = reg64, old: u64 = reg64, new: u64 = reg64) -> v: u64 = reg64,
        "atom.relaxed.gpu.cas.b64 {v}, [{at}], {old}, {new};";
    pub [] fn prefetch(at: usize = reg64), "prefetch.L2 [{at}];";
    pub [] fn fence_system(), "fence.acq_rel.sys;";
    pub [] fn fence_device(), "fence.acq_rel.gpu;";
    pub [] fn now_nanos() -> v: u64 = reg64, "mov.u64 {v}, %globaltimer;";
    pub [] fn opaque(value: u32 = reg32) -> v: u32 = reg32, "mov.u32 {v}, {value};";
    pub [] fn keep_rolled(), ".pragma \"nounroll\";";
    pub [] fn sync_block(), "barrier.sync 0;";
    [] fn shared_address() -> v: usize = reg64, "cvta.shared.u64 {v}, cuferry_shared;";
    pub [] fn sync_warp(), "bar.warp.sync -1;";
    pub [] fn shuffle(value: u32 = reg32, lane: u32 = reg32) -> v: u32 = reg32,
        "shfl.sync.idx.b32 {v}, {value}, {lane}, 31, -1;";
    [] fn vote_all(value: u32 = reg32) -> v: u32 = reg32,
        "{{ .reg .pred p; setp.ne.u32 p, {value}, 0; vote.sync.all.pred p, p, -1; selp.u32 {v}, 1, 0, p; }}";
    [] fn sqrt_32(x: u32 = reg32) -> v: u32 = reg32, "sqrt.rn.f32 {v}, {x};";
    [] fn sqrt_64(x: u64 = reg64) -> v: u64 = reg64, "sqrt.rn.f64 {v}, {x};";
    [] fn fma_32(x: u32 = reg32, y: u32 = reg32, z: u32 = reg32) -> v: u32 = reg32, "fma.rn.f32 {v}, {x}, {y}, {z};";
    [] fn fma_64(x: u64 = reg64, y: u64 = reg64, z: u64 = reg64) -> v: u64 = reg64, "fma.rn.f64 {v}, {x}, {y}, {z};";
    [] fn to_f16(x: u32 = reg32) -> v: u32 = reg32,
        "{{ .reg .b16 h; cvt.rn.f16.f32 h, {x}; cvt.u32.u16 {v}, h; }}";
    [] fn from_f16(x: u32 = reg32) -> v: u32 = reg32,
        "{{ .reg .b16 h; cvt.u16.u32 h, {x}; cvt.f32.f16 {v}, h; }}";
    [] fn to_bf16(x: u32 = reg32) -> v: u32 = reg32,
        "{{ .reg .b16 h; cvt.rn.bf16.f32 h, {x}; cvt.u32.u16 {v}, h; }}";
    [] fn to_shared(at: usize = reg64) -> v: u64 = reg64, "cvta.to.shared.u64 {v}, {at};";
    [unsafe] fn shared_1(at: u32 = reg32) -> v: u32 = reg32, "ld.shared.u8 {v}, [{at}];";
    [unsafe] fn shared_2(at: u32 = reg32) -> v: u32 = reg32, "ld.shared.u16 {v}, [{at}];";
    [unsafe] fn shared_4(at: u32 = reg32) -> v: u32 = reg32, "ld.shared.u32 {v}, [{at}];";
    [unsafe] fn shared_8(at: u32 = reg32) -> v: u64 = reg64, "ld.shared.u64 {v}, [{at}];";
}

#[inline(always)]
pub fn sqrt_f32(x: f32) -> f32 {
    f32::from_bits(sqrt_32(x.to_bits()))
}

#[inline(always)]
pub fn sqrt_f64(x: f64) -> f64 {
    f64::from_bits(sqrt_64(x.to_bits()))
}

#[inline(always)]
pub fn fma_f32(x: f32, y: f32, z: f32) -> f32 {
    f32::from_bits(fma_32(x.to_bits(), y.to_bits(), z.to_bits()))
}

#[inline(always)]
pub fn fma_f64(x: f64, y: f64, z: f64) -> f64 {
    f64::from_bits(fma_64(x.to_bits(), y.to_bits(), z.to_bits()))
}

#[inline(always)]
pub(crate) fn narrow_f16(x: f32) -> Option<u32> {
    Some(to_f16(x.to_bits()))
}

/// The oldest cards have no instruction for this.
#[inline(always)]
pub(crate) fn narrow_bf16(x: f32) -> Option<u32> {
    if cfg!(feature = "sm90") { Some(to_bf16(x.to_bits())) } else { None }
}

#[inline(always)]
pub(crate) fn widen_f16(x: u32) -> Option<f32> {
    Some(f32::from_bits(from_f16(x)))
}

#[inline(always)]
pub fn warp_all(value: bool) -> bool {
    vote_all(value as u32) != 0
}

#[inline(always)]
pub fn shared_memory() -> *mut u8 {
    shared_address() as *mut u8
}

#[inline(always)]
pub fn pause() {}

#[inline(always)]
pub unsafe fn load_word(at: usize, _needed: Range<u32>) -> Word {
    let (lo, hi);
    // SAFETY: the caller vouches for the aligned word at `at`.
    unsafe {
        asm!("ld.v2.u64 {{{}, {}}}, [{}];", out(reg64) lo, out(reg64) hi, in(reg64) at, options(nostack))
    };
    Word { lo, hi }
}

#[inline(always)]
pub unsafe fn store_word(at: usize, word: Word) {
    // SAFETY: the caller vouches for the aligned word at `at`.
    unsafe {
        asm!("st.v2.u64 [{}], {{{}, {}}};", in(reg64) at, in(reg64) word.lo, in(reg64) word.hi, options(nostack))
    };
}

#[inline(always)]
pub unsafe fn store_if<const BYTES: usize>(wanted: bool, at: usize, bits: u64) {
    macro_rules! store {
        ($kind:literal) => {
            asm!(
                concat!("{{ .reg .pred p; setp.ne.u32 p, {}, 0; @p st.", $kind, " [{}], {}; }}"),
                in(reg32) wanted as u32, in(reg64) at, in(reg64) bits, options(nostack),
            )
        };
    }
    // SAFETY: the caller vouches for `BYTES` aligned bytes at `at` if they are wanted.
    unsafe {
        match BYTES {
            1 => store!("u8"),
            2 => store!("u16"),
            4 => store!("u32"),
            _ => store!("u64"),
        }
    }
}

#[derive(Clone, Copy)]
pub struct SharedBase(u32);

impl SharedBase {
    #[inline(always)]
    pub fn new(at: usize) -> Self {
        Self(to_shared(at) as u32)
    }

    #[inline(always)]
    pub unsafe fn load<const BYTES: usize>(self, offset: u32) -> u64 {
        let at = self.0 + offset;
        // SAFETY: the caller vouches for `BYTES` aligned bytes at `offset`.
        unsafe {
            match BYTES {
                1 => shared_1(at) as u64,
                2 => shared_2(at) as u64,
                4 => shared_4(at) as u64,
                _ => shared_8(at),
            }
        }
    }
}

pub const HAS_BULK: bool = cfg!(feature = "sm90");

/// The destination is `shared::cta`, which needs PTX 8.6. The older `shared::cluster` form becomes a call
/// into the driver on sm_120, for which the driver reserves gigabytes.
#[cfg(feature = "sm90")]
mod bulk {
    use super::{asm, to_shared};

    instructions! {
        [unsafe] fn init(at: u64 = reg64), "mbarrier.init.shared.b64 [{at}], 1; fence.proxy.async;";
        [unsafe] fn inval(at: u64 = reg64), "mbarrier.inval.shared.b64 [{at}];";
        [unsafe] fn expect(at: u64 = reg64, n: u32 = reg32),
            "mbarrier.arrive.expect_tx.shared.b64 _, [{at}], {n};";
        [unsafe] fn start(dst: u64 = reg64, src: usize = reg64, n: u32 = reg32, at: u64 = reg64),
            "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [{dst}], [{src}], {n}, [{at}];";
        [unsafe] fn test(at: u64 = reg64, phase: u32 = reg32) -> v: u32 = reg32,
            "{{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [{at}], {phase}; selp.u32 {v}, 1, 0, p; }}";
    }

    #[inline(always)]
    pub unsafe fn bulk_open(barrier: usize) {
        // SAFETY: the caller vouches for the barrier's eight bytes.
        unsafe { init(to_shared(barrier)) }
    }

    #[inline(always)]
    pub unsafe fn bulk_close(barrier: usize) {
        // SAFETY: the caller opened this barrier, and no load is pending on it.
        unsafe { inval(to_shared(barrier)) }
    }

    #[inline(always)]
    pub unsafe fn bulk_load(barrier: usize, dst: usize, src: usize, bytes: u32) {
        // SAFETY: the caller vouches for the barrier and both aligned ranges.
        unsafe {
            expect(to_shared(barrier), bytes);
            start(to_shared(dst), src, bytes, to_shared(barrier));
        }
    }

    #[inline(always)]
    pub unsafe fn bulk_landed(barrier: usize, turn: u32) -> bool {
        // SAFETY: the caller opened this barrier.
        unsafe { test(to_shared(barrier), turn & 1) != 0 }
    }
}

/// Before sm_90 `HAS_BULK` is false and nothing calls these.
#[cfg(not(feature = "sm90"))]
mod bulk {
    pub unsafe fn bulk_open(_: usize) {
        unreachable!()
    }
    pub unsafe fn bulk_close(_: usize) {
        unreachable!()
    }
    pub unsafe fn bulk_load(_: usize, _: usize, _: usize, _: u32) {
        unreachable!()
    }
    pub unsafe fn bulk_landed(_: usize, _: u32) -> bool {
        unreachable!()
    }
}

pub use bulk::*;
