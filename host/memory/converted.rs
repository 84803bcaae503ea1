//! Sources that change their type on the way.

use super::buffer::Buffer;
use super::given::Operand;
use super::operand::{Role, Sealed, Source};
use super::scales::{Converting, Values};
use super::view::{Shared, View, access};
use crate::base::error::{Error, Result};
use bytemuck::Pod;
use cuferry_gpu::convert::{Dtype, Number};
use std::marker::PhantomData;

/// A source whose elements arrive as `U`s. [`convert`] makes one.
pub struct Converted<'a, U>(Operand, PhantomData<Shared<'a, U>>);

/// Has a copy convert the elements of `src` to the destination's type, by
/// [these rules](cuferry_gpu::convert). The plan decides on which side of the link.
///
/// ```
/// use cuferry::{View, convert, f16};
/// # let ferry = cuferry::Ferry::cpu();
/// let pixels = View::from(&[0u8, 100, 255, 255, 100, 0][..]).reshape(&[2, 3])?;
/// let mut normalised = ferry.device::<f16>(&[2, 3])?;
/// ferry.copy(convert(pixels).scale(&[0.5, 0.25, 1.0]).shift(-1.0), &mut normalised)?;
/// assert_eq!(ferry.to_vec::<f32>(convert(&normalised))?, [-1.0, 24.0, 254.0, 126.5, 24.0, -1.0]);
/// # Ok::<(), cuferry::Error>(())
/// ```
///
/// The copy gives [`Error::NoConversion`] if the destination's type is another integer, and
/// [`Error::Misaligned`] for numbers that are not aligned, unless they are in pageable memory or a file.
pub fn convert<'a, T: Number, U: Number>(src: impl Source<'a, T>) -> Converted<'a, U> {
    Converted::between(src, T::DTYPE, U::DTYPE)
}

impl<'a, U: Pod> Converted<'a, U> {
    /// [`convert`] for types that are known only at run time. `T` and `U` stand in for them, and need only have
    /// their sizes; otherwise the copy gives [`Error::Limit`].
    pub fn between<T: Pod>(src: impl Source<'a, T>, from: Dtype, to: Dtype) -> Self {
        let mut operand = src.operand();
        let has_size = |what, found, dtype: Dtype| Error::limit(what, found, dtype.size(), dtype.size());
        let types =
            Error::limit("the number of conversions in a copy", 1 + operand.converting().iter().len(), 1, 1)
                .and(has_size("the size of the source's elements", size_of::<T>(), from))
                .and(has_size("the size of the destination's elements", size_of::<U>(), to));
        operand.extras_mut().converting =
            Some(Converting { types: types.map(|()| [from, to]), factors: [None, None] });
        Self(operand, PhantomData)
    }

    fn with(mut self, which: usize, Factors(values): Factors) -> Self {
        let converting = self.0.extras_mut().converting.as_mut().expect("`between` has set it");
        converting.factors[which] = Some(values);
        self
    }

    /// Multiplies each element on the way. The copy gives [`Error::Broadcast`] unless `scale` broadcasts to the
    /// shape of what is copied, by NumPy's rules.
    pub fn scale(self, scale: impl Into<Factors>) -> Self {
        self.with(0, scale.into())
    }

    /// Adds to each element after any [`scale`](Self::scale), in the same fused operation.
    pub fn shift(self, shift: impl Into<Factors>) -> Self {
        self.with(1, shift.into())
    }
}

impl<U> Sealed for Converted<'_, U> {
    fn operand(self) -> Operand {
        self.0
    }
}

impl<'a, 'b: 'a, U> Role<'a, U, access::Read> for Converted<'b, U> {}

/// Scales or shifts: an `f32`, or a slice, buffer or view of them in host memory. They are read at once.
#[derive(Clone)]
pub struct Factors(Result<Values>);

impl From<f32> for Factors {
    fn from(value: f32) -> Self {
        Self(Ok(Values::one(value)))
    }
}

macro_rules! factor_arrays {
    ($($ty:ty $(where const $len:ident)?),*) => {$(
        impl$(<const $len: usize>)? From<$ty> for Factors {
            fn from(values: $ty) -> Self {
                // SAFETY: they are `f32`s, and borrowed for reading.
                Self(unsafe { Values::read(&values.operand().view) })
            }
        }
    )*};
}

factor_arrays!(View<'_, f32>, &Buffer<f32>, &[f32], &Vec<f32>, &[f32; N] where const N);
