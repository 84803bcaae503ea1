//! Arithmetic that `core` lacks, under every compiler.
//!
//! Square roots, fused multiply-adds and conversions of 16-bit floats are the GPU's own instructions, and the
//! rest is `libm`. On the CPU back end, the standard library's methods of the same names take over, so results
//! that are not correctly rounded may differ in their last bits.
//!
//! ```
//! use cuferry_gpu::prelude::*;
//!
//! fn rms(a: f16, b: f16) -> bf16 {
//!     bf16::narrow(((a.widen().powi(2) + b.widen().powi(2)) / 2.0).sqrt())
//! }
//! assert_eq!(rms(f16::narrow(1.0), f16::narrow(7.0)).widen(), 5.0);
//! ```

use crate::arch;
use crate::convert::{Real, convert};
pub use half::{bf16, f16};
use libm::Libm;

macro_rules! float {
    ($($name:ident($($arg:ident),*) = $libm:ident;)*) => {
        /// The methods of `f32` and `f64` that are otherwise only in the standard library.
        pub trait Float: Copy {
            /// The correctly rounded square root.
            fn sqrt(self) -> Self;
            /// `self * a + b`, rounded once.
            fn mul_add(self, a: Self, b: Self) -> Self;
            /// A whole power, by repeated squaring.
            fn powi(self, exponent: i32) -> Self;
            $(
                #[doc = concat!("As the standard library's `", stringify!($name), "`.")]
                fn $name(self, $($arg: Self),*) -> Self;
            )*
        }

        float!(f32, sqrt_f32, fma_f32: $($name($($arg),*) = $libm;)*);
        float!(f64, sqrt_f64, fma_f64: $($name($($arg),*) = $libm;)*);
    };
    ($ty:ty, $sqrt:ident, $fma:ident: $($name:ident($($arg:ident),*) = $libm:ident;)*) => {
        impl Float for $ty {
            #[inline(always)]
            fn sqrt(self) -> Self {
                arch::$sqrt(self)
            }

            #[inline(always)]
            fn mul_add(self, a: Self, b: Self) -> Self {
                arch::$fma(self, a, b)
            }

            #[inline(always)]
            fn powi(self, exponent: i32) -> Self {
                let (mut power, mut square, mut bits) = (1.0, self, exponent.unsigned_abs());
                while bits != 0 {
                    power *= if bits & 1 == 1 { square } else { 1.0 };
                    (square, bits) = (square * square, bits >> 1);
                }
                if exponent < 0 { 1.0 / power } else { power }
            }

            $(
                #[inline(always)]
                fn $name(self, $($arg: Self),*) -> Self {
                    Libm::<$ty>::$libm(self, $($arg),*)
                }
            )*
        }
    };
}

float! {
    floor() = floor;
    ceil() = ceil;
    round() = round;
    trunc() = trunc;
    cbrt() = cbrt;
    hypot(other) = hypot;
    powf(exponent) = pow;
    exp() = exp;
    exp2() = exp2;
    exp_m1() = expm1;
    ln() = log;
    ln_1p() = log1p;
    log2() = log2;
    log10() = log10;
    sin() = sin;
    cos() = cos;
    tan() = tan;
    asin() = asin;
    acos() = acos;
    atan() = atan;
    atan2(other) = atan2;
    sinh() = sinh;
    cosh() = cosh;
    tanh() = tanh;
}

/// A float of 16 bits, which kernels store as it is and compute with as an `f32`.
pub trait Half: Real {
    /// The nearest value, or the even one of two.
    #[inline(always)]
    fn narrow(value: f32) -> Self {
        convert(value)
    }

    /// The same number.
    #[inline(always)]
    fn widen(self) -> f32 {
        Self::DTYPE.decode(self.bits(), false)
    }
}

impl Half for f16 {}
impl Half for bf16 {}
