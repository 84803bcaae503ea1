//! Conversions between number types, by the rules that every copy follows.
//!
//! - Any [`Number`] converts to any [`Real`], with one rounding: to the nearest value, or the even one of two.
//! - A value that is too large becomes infinity, except in e4m3, which has none and saturates at 448.
//! - Every NaN becomes the one whose bits are all set, but for the sign.
//! - A scale and shift are one fused multiply-add in `f32`, whose result is then converted.
//!
//! The rules have no branches that depend on a value, so the host's compiler turns loops over them into vector
//! instructions. Kernels use the GPU's own instructions where those follow the same rules.
//!
//! ```
//! use cuferry_gpu::convert::{F8E4M3, bf16, convert, convert_scaled, f16};
//!
//! assert_eq!(convert::<F8E4M3, f32>(convert(1000.0f32)), 448.0);
//! assert_eq!(convert::<f64, bf16>(1.0 + 1.0 / 256.0 + 1e-12).to_f32(), 1.0078125);
//! assert_eq!(convert_scaled::<u8, f16>(255, 1.0 / 255.0, -0.5).to_f32(), 0.5);
//! ```

use crate::arch;
pub use float8::{F8E4M3, F8E5M2};
pub use half::{bf16, f16};

/// A type of number that copies can convert.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
#[allow(missing_docs, reason = "each is named after its type")]
pub enum Dtype {
    F64,
    F32,
    F16,
    Bf16,
    E4M3,
    E5M2,
    U8,
    I8,
    U16,
    I16,
}

/// Evaluates an expression with a [`Dtype`] as a constant, so that its loops are compiled for each type.
#[doc(hidden)]
#[macro_export]
macro_rules! with_dtype {
    (any $dtype:expr, $name:ident => $body:expr) => {
        $crate::with_dtype!($dtype, $name => $body; F64 F32 F16 Bf16 E4M3 E5M2 U8 I8 U16; I16)
    };
    (real $dtype:expr, $name:ident => $body:expr) => {
        $crate::with_dtype!($dtype, $name => $body; F64 F32 F16 Bf16 E4M3; E5M2)
    };
    ($dtype:expr, $name:ident => $body:expr; $($each:ident)*; $last:ident) => {
        match $dtype {
            $($crate::convert::Dtype::$each => {
                const $name: $crate::convert::Dtype = $crate::convert::Dtype::$each;
                $body
            })*
            _ => {
                const $name: $crate::convert::Dtype = $crate::convert::Dtype::$last;
                $body
            }
        }
    };
}

/// Evaluates an expression with the unsigned integer type of so many bytes.
#[doc(hidden)]
#[macro_export]
macro_rules! with_bits {
    ($size:expr, $ty:ident => $body:expr) => {
        $crate::with_bits!($size, $ty => $body; 1 u8, 2 u16, 4 u32, _ u64)
    };
    ($size:expr, $ty:ident => $body:expr; $($bytes:tt $each:ty),*) => {
        match $size {
            $($bytes => {
                type $ty = $each;
                $body
            })*
        }
    };
}

/// A float that is narrower than an `f32`.
#[derive(Clone, Copy)]
struct Format {
    exponent_bits: u32,
    fraction_bits: u32,
    /// The bits of infinity, or of the largest number if there is no infinity.
    top: u32,
}

const F16: Format = Format { exponent_bits: 5, fraction_bits: 10, top: 0x7C00 };
const BF16: Format = Format { exponent_bits: 8, fraction_bits: 7, top: 0x7F80 };
const E4M3: Format = Format { exponent_bits: 4, fraction_bits: 3, top: 0x7E };
const E5M2: Format = Format { exponent_bits: 5, fraction_bits: 2, top: 0x7C };
const F32_INFINITY: u32 = 0x7F80_0000;
const F32_NAN: u32 = 0x7FFF_FFFF;

impl Format {
    /// The position of the sign bit, the fraction bits that an `f32` has more, and the same for the exponent's bias.
    #[inline(always)]
    const fn gaps(self) -> (u32, u32, u32) {
        (
            self.exponent_bits + self.fraction_bits,
            23 - self.fraction_bits,
            128 - (1 << (self.exponent_bits - 1)),
        )
    }

    #[inline(always)]
    fn narrow(self, value: f32) -> u32 {
        let ((sign, dropped, bias), bits) = (self.gaps(), value.to_bits());
        let size = bits & F32_NAN;
        let just_under_half = (1 << (dropped - 1)) - 1;
        let normal = (size + just_under_half + (size >> dropped & 1)).wrapping_sub(bias << 23) >> dropped;
        // The last bit of this number is worth the smallest subnormal, so adding it does the rounding.
        let anchor = (bias + dropped + 1) << 23;
        let subnormal = (f32::from_bits(size) + f32::from_bits(anchor)).to_bits().wrapping_sub(anchor);
        let rounded = if bias != 0 && size < (bias + 1) << 23 { subnormal } else { normal };
        if size > F32_INFINITY { (1 << sign) - 1 } else { rounded.min(self.top) | bits >> 31 << sign }
    }

    #[inline(always)]
    fn widen(self, bits: u32) -> f32 {
        let (sign, dropped, bias) = self.gaps();
        let size = bits & ((1 << sign) - 1);
        let smallest = f32::from_bits((bias + 1 - self.fraction_bits) << 23);
        let has_infinity = self.top.trailing_zeros() == self.fraction_bits;
        let wide = if size < 1 << self.fraction_bits {
            (size as i32 as f32 * smallest).to_bits()
        } else if size > self.top || has_infinity && size == self.top {
            size << dropped | F32_INFINITY
        } else {
            (size << dropped) + (bias << 23)
        };
        f32::from_bits(wide | bits >> sign << 31)
    }
}

/// Rounds towards zero, and sets the last bit if that lost anything. Rounding the result again, to a narrower
/// type, then gives what one rounding of `value` would.
#[inline(always)]
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    let (exact, kept) = (value.to_bits() << 1, f64::from(nearest).to_bits() << 1);
    let odd = (nearest.to_bits() - u32::from(kept > exact)) | u32::from(kept != exact);
    if value.is_nan() { nearest } else { f32::from_bits(odd) }
}

impl Dtype {
    /// Every type.
    pub const ALL: [Self; 10] = {
        use Dtype::*;
        [F64, F32, F16, Bf16, E4M3, E5M2, U8, I8, U16, I16]
    };

    /// The name that case files and the command use.
    pub const fn name(self) -> &'static str {
        ["f64", "f32", "f16", "bf16", "e4m3", "e5m2", "u8", "i8", "u16", "i16"][self as usize]
    }

    /// Bytes in a number.
    #[inline(always)]
    pub const fn size(self) -> usize {
        match self {
            Self::F64 => 8,
            Self::F32 => 4,
            Self::F16 | Self::Bf16 | Self::U16 | Self::I16 => 2,
            Self::E4M3 | Self::E5M2 | Self::U8 | Self::I8 => 1,
        }
    }

    /// Whether numbers can be converted to it.
    #[inline(always)]
    pub const fn is_real(self) -> bool {
        self as u32 <= Self::E5M2 as u32
    }

    /// The number with these bits. Only an `f64` is rounded: so that a second rounding does no harm if it
    /// `will_narrow`, and otherwise to the nearest value.
    #[doc(hidden)]
    #[inline(always)]
    pub fn decode(self, bits: u64, will_narrow: bool) -> f32 {
        match self {
            Self::F64 if will_narrow => round_to_odd(f64::from_bits(bits)),
            Self::F64 => f64::from_bits(bits) as f32,
            Self::F32 => f32::from_bits(bits as u32),
            Self::F16 => arch::widen_f16(bits as u32).unwrap_or(F16.widen(bits as u32)),
            Self::Bf16 => f32::from_bits((bits as u32) << 16),
            Self::E4M3 => E4M3.widen(bits as u32),
            Self::E5M2 => E5M2.widen(bits as u32),
            Self::U8 => (bits as u8).into(),
            Self::I8 => (bits as i8).into(),
            Self::U16 => (bits as u16).into(),
            Self::I16 => (bits as i16).into(),
        }
    }

    /// The bits of the nearest number of this type, which [is real](Self::is_real).
    #[doc(hidden)]
    #[inline(always)]
    pub fn encode(self, value: f32) -> u64 {
        let bits = match self {
            Self::F64 => return if value.is_nan() { u64::MAX >> 1 } else { f64::from(value).to_bits() },
            Self::F32 if value.is_nan() => F32_NAN,
            Self::F32 => value.to_bits(),
            Self::F16 => arch::narrow_f16(value).unwrap_or(F16.narrow(value)),
            Self::Bf16 => arch::narrow_bf16(value).unwrap_or(BF16.narrow(value)),
            Self::E4M3 => E4M3.narrow(value),
            _ => E5M2.narrow(value),
        };
        bits.into()
    }

    /// Converts a number that is given by its bits, with a scale and shift if there are `factors`. Without
    /// them, a number that keeps its type keeps its bits. `to` [is real](Self::is_real), or is this type.
    #[inline(always)]
    pub fn convert_bits(self, bits: u64, to: Self, factors: Option<[f32; 2]>) -> u64 {
        match factors {
            Some([scale, shift]) => to.encode(arch::fma_f32(self.decode(bits, false), scale, shift)),
            None if self == to => bits,
            None => to.encode(self.decode(bits, to != Self::F32)),
        }
    }
}

impl core::fmt::Display for Dtype {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.pad(self.name())
    }
}

/// A float of 8 to 64 bits, or an integer of 8 or 16.
pub trait Number: bytemuck::Pod {
    /// Which of them it is.
    const DTYPE: Dtype;
    #[doc(hidden)]
    fn bits(self) -> u64;
    #[doc(hidden)]
    fn with_bits(bits: u64) -> Self;
}

/// A float of 8 to 64 bits.
pub trait Real: Number {}

macro_rules! numbers {
    ($($ty:ty = $dtype:ident as $bits:ty $(: $real:ident)?),*) => {$(
        impl Number for $ty {
            const DTYPE: Dtype = Dtype::$dtype;

            #[inline(always)]
            fn bits(self) -> u64 {
                bytemuck::cast::<_, $bits>(self).into()
            }

            #[inline(always)]
            fn with_bits(bits: u64) -> Self {
                bytemuck::cast(bits as $bits)
            }
        }
        $(impl $real for $ty {})?
    )*};
}

numbers! {
    f64 = F64 as u64: Real, f32 = F32 as u32: Real, f16 = F16 as u16: Real, bf16 = Bf16 as u16: Real,
    F8E4M3 = E4M3 as u8: Real, F8E5M2 = E5M2 as u8: Real, u8 = U8 as u8, i8 = I8 as u8, u16 = U16 as u16, i16 = I16 as u16
}

/// The nearest `D`.
#[inline(always)]
pub fn convert<S: Number, D: Real>(value: S) -> D {
    D::with_bits(S::DTYPE.convert_bits(value.bits(), D::DTYPE, None))
}

/// The `D` that is nearest to `value * scale + shift`, which is worked out in `f32`.
#[inline(always)]
pub fn convert_scaled<S: Number, D: Real>(value: S, scale: f32, shift: f32) -> D {
    D::with_bits(S::DTYPE.convert_bits(value.bits(), D::DTYPE, Some([scale, shift])))
}
