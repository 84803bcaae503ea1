//! Turns a flat item number into byte offsets without dividing.
//!
//! Item numbers are below 2^31, so one multiplication replaces each division. Offsets are always 64 bits
//! wide: that costs one more instruction for each axis, and a small view may reach past 4 GiB.

/// The position of the lowest set bit, which is among the low 32. Rust-CUDA miscompiles a 64-bit count.
#[inline(always)]
pub(crate) const fn log2(bits: usize) -> u32 {
    (bits as u32).trailing_zeros()
}

/// Division by a fixed number, for dividends below 2^31.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Divisor {
    value: u32,
    magic: u32,
    shift: u32,
}

impl Divisor {
    /// Prepares division by `value`, from 1 to 2^31.
    #[inline(always)]
    pub const fn new(value: u32) -> Self {
        let value = if value == 0 { 1 } else { value };
        let shift = 32 - (value - 1).leading_zeros();
        Self { value, magic: (1u64 << (31 + shift)).div_ceil(value as u64) as u32, shift }
    }

    /// The number that this divides by.
    #[inline(always)]
    pub const fn get(self) -> u32 {
        self.value
    }

    /// Quotient and remainder.
    #[inline(always)]
    pub const fn split(self, n: u32) -> (u32, u32) {
        let quotient = (((n << 1) as u64 * self.magic as u64) >> 32) as u32 >> self.shift;
        (quotient, n.wrapping_sub(quotient.wrapping_mul(self.value)))
    }
}

/// An address or offset on each side of a copy.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Pair {
    /// On the source.
    pub src: usize,
    /// On the destination.
    pub dst: usize,
}

/// One axis of a copy.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Dimension {
    /// How many steps it has.
    pub extent: Divisor,
    /// The source's stride in bytes.
    pub src: isize,
    /// The destination's stride in bytes.
    pub dst: isize,
}

impl Dimension {
    /// An axis of one step.
    pub const UNIT: Self = Self::new(1, 0, 0);

    /// An axis of `extent` steps.
    #[inline(always)]
    pub const fn new(extent: u32, src: isize, dst: isize) -> Self {
        Self { extent: Divisor::new(extent), src, dst }
    }

    /// `at`, moved by so many steps on each side.
    #[inline(always)]
    pub fn advance(&self, at: Pair, src_steps: usize, dst_steps: usize) -> Pair {
        Pair {
            src: at.src.wrapping_add(src_steps.wrapping_mul(self.src as usize)),
            dst: at.dst.wrapping_add(dst_steps.wrapping_mul(self.dst as usize)),
        }
    }
}

/// Up to `N` axes, at most 16, the fastest first.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Dimensions<const N: usize> {
    /// How many are in use.
    pub rank: u32,
    /// The axes.
    pub axes: [Dimension; N],
}

impl<const N: usize> Dimensions<N> {
    /// Collects axes, or returns `None` if there are more than `N`.
    pub fn collect(axes: impl IntoIterator<Item = Dimension>) -> Option<Self> {
        let mut all = Self { rank: 0, axes: [Dimension::UNIT; N] };
        for axis in axes {
            *all.axes.get_mut(all.rank as usize)? = axis;
            all.rank += 1;
        }
        Some(all)
    }

    /// Adds each item's offsets along these axes to `at`, and leaves in `items` what they do not consume.
    #[inline(always)]
    pub(crate) fn locate<const K: usize>(&self, items: &mut [u32; K], at: &mut [Pair; K]) {
        unroll!(a < 16, {
            if a >= N || a as u32 >= self.rank {
                return;
            }
            let axis = self.axes[a];
            unroll!(i < 4, {
                if i < K {
                    let (rest, step) = axis.extent.split(items[i]);
                    (items[i], at[i]) = (rest, axis.advance(at[i], step as usize, step as usize));
                }
            });
        });
    }

    /// `base` plus one item's offsets.
    #[inline(always)]
    pub(crate) fn offsets(&self, item: u32, base: Pair) -> Pair {
        let mut at = [base];
        self.locate(&mut [item], &mut at);
        at[0]
    }
}

#[cfg(test)]
mod tests {
    use super::Divisor;

    #[test]
    fn division_is_exact_up_to_the_limit() {
        let top = i32::MAX as u32;
        for d in (1..300).chain([641, 65_535, 65_537, 6_700_417, (1 << 30) + 1, top, top + 1]) {
            let last = top / d * d;
            for n in [0, 1, d - 1, d.min(top), last.saturating_sub(1), last, top] {
                assert_eq!(Divisor::new(d).split(n), (n / d, n % d), "{n} / {d}");
            }
        }
    }
}
