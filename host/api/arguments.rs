//! Turns views and values into a kernel's arguments.

use super::queue::Queue;
use crate::base::error::{Error, Result};
use crate::memory::buffer::Buffer;
use crate::memory::compressed::Compressed;
use crate::memory::leases::Lease;
use crate::memory::operand::{Sealed, Source, Target};
use crate::memory::untyped::UntypedView;
use crate::memory::view::{Shared, Strided, View, ViewMut};
use bytemuck::Pod;
use cuferry_gpu as gpu;
use cuferry_gpu::convert::bf16;
use std::mem::offset_of;
use std::ops::Range;

impl<'a> Queue<'a> {
    /// The view, if this queue may use it.
    fn usable(&self, operand: impl Sealed) -> Result<UntypedView> {
        let view = operand.operand().view;
        self.accept(view.loan, view.address())?;
        Ok(UntypedView { place: view.place.seen_from(self.ferry().context())?, ..view })
    }

    /// Turns a view of `N` axes into an argument that this queue's kernels can read. Pageable memory is
    /// refused.
    ///
    /// # Errors
    /// If the view is pageable, misaligned, of another rank, or a loan that this queue does not hold.
    pub fn arg<T: Pod, A, const N: usize>(&self, view: Strided<'a, T, A>) -> Result<gpu::View<T, N>>
    where
        Strided<'a, T, A>: Source<'a, T>,
    {
        self.usable(view)?.kernel_view()
    }

    /// The whole buffers of a lease's pool, as arguments of `N` axes for this queue's kernels. Whoever launches
    /// those promises that they touch only the lease's [`blocks`](Lease::blocks).
    ///
    /// # Errors
    /// As [`arg`](Self::arg).
    pub fn pool_args<T: Pod, const N: usize>(
        &self,
        lease: &'a mut Lease<T>,
    ) -> Result<Vec<gpu::ViewMut<T, N>>> {
        let context = self.ferry().context();
        let views = lease
            .arrays()
            .map(|view| UntypedView { place: view.place.seen_from(context)?, ..view }.kernel_view());
        // SAFETY: a pool's elements are writable.
        views.map(|view| view.map(|view| unsafe { gpu::ViewMut::from_view(view) })).collect()
    }

    /// Turns a view of `N` axes into an argument that this queue's kernels can read and write.
    ///
    /// # Errors
    /// As [`arg`](Self::arg).
    pub fn arg_mut<T: Pod, A, const N: usize>(&self, view: Strided<'a, T, A>) -> Result<gpu::ViewMut<T, N>>
    where
        Strided<'a, T, A>: Target<'a, T>,
    {
        // SAFETY: a target's elements are writable.
        self.usable(view)?.kernel_view().map(|view| unsafe { gpu::ViewMut::from_view(view) })
    }
}

/// Makes a `P`. No other crate can name this, so none of the user's code runs between a check and the launch.
pub trait Pass<'a, P> {
    /// # Safety
    /// `place` is valid for writing a `P`. What is written may be valid only on the device.
    unsafe fn write(self, queue: &Queue<'a>, place: *mut P) -> Result<()>;
}

impl<'a, P: Copy> Pass<'a, P> for P {
    unsafe fn write(self, _: &Queue<'a>, place: *mut P) -> Result<()> {
        // SAFETY: the caller's place takes a `P`.
        unsafe { place.write(self) };
        Ok(())
    }
}

macro_rules! views {
    ($(for $parameter:ty $(, const $rank:ident)?: |$view:ident| $value:expr; $sources:tt)*) => {
        $(views!(@each [$parameter $(, const $rank)?] |$view| $value; $sources);)*
    };
    (@each $parameter:tt |$view:ident| $value:expr; [$($source:ty),*]) => {
        $(views!(@one $parameter |$view| $value; $source);)*
    };
    (@one [$parameter:ty $(, const $rank:ident)?] |$view:ident| $value:expr; $source:ty) => {
        impl<'a, 'b: 'a, T: Pod $(, const $rank: usize)?> Pass<'a, $parameter> for $source {
            unsafe fn write(self, queue: &Queue<'a>, place: *mut $parameter) -> Result<()> {
                let $view = queue.usable(self)?;
                let value = $value;
                // SAFETY: the caller's place takes the parameter, and each value below has that one's layout.
                unsafe { std::ptr::write(place.cast(), value) };
                Ok(())
            }
        }
    };
}

views! {
    // A reference to device memory may not exist on the host, so a raw slice stands in for it.
    for &'static [T]: |view| {
        view.layout.contiguous()?;
        std::ptr::slice_from_raw_parts(view.kernel_pointer::<T>()?, view.layout.len())
    };
    [View<'b, T>, ViewMut<'b, T>, Shared<'b, T>, &'b Buffer<T>]

    for *const T: |view| view.kernel_pointer::<T>()?;
    [View<'b, T>, ViewMut<'b, T>, Shared<'b, T>, &'b Buffer<T>]

    for *mut T: |view| view.kernel_pointer::<T>()?;
    [ViewMut<'b, T>, Shared<'b, T>, &'b mut Buffer<T>]

    for gpu::View<T, N>, const N: |view| view.kernel_view::<T, N>()?;
    [View<'b, T>, ViewMut<'b, T>, Shared<'b, T>, &'b Buffer<T>]

    // A `ViewMut` is transparent over a `View`.
    for gpu::ViewMut<T, N>, const N: |view| view.kernel_view::<T, N>()?;
    [ViewMut<'b, T>, Shared<'b, T>, &'b mut Buffer<T>]
}

macro_rules! compressed_rows {
    ($($source:ty),*) => {$(
        impl<'a, 'b: 'a> Pass<'a, gpu::CompressedRows> for $source {
            unsafe fn write(self, queue: &Queue<'a>, place: *mut gpu::CompressedRows) -> Result<()> {
                // SAFETY: the caller's place takes the parameter.
                queue.usable(self)?.kernel_rows().map(|rows| unsafe { place.write(rows) })
            }
        }
    )*};
}

compressed_rows!(View<'b, bf16>, ViewMut<'b, bf16>, Shared<'b, bf16>, &'b Compressed);

pub trait Tuple {
    /// The bytes of each of its fields.
    fn fields() -> Vec<Range<usize>>;
}

pub trait PassAll<'a, P> {
    /// # Safety
    /// As [`Pass::write`].
    unsafe fn write_all(self, queue: &Queue<'a>, place: *mut P) -> Result<()>;
}

/// The types of a kernel's parameters: a tuple of up to sixteen.
pub trait Parameters: Tuple + Copy + 'static {}

impl<P: Tuple + Copy + 'static> Parameters for P {}

/// A tuple with an argument for each of the parameters `P`, borrowed for `'a`.
///
/// | Parameter | Argument |
/// |---|---|
/// | [`gpu::View`] | Any view with as many axes, or a `&Buffer` |
/// | `&[T]` | The same, if it is contiguous |
/// | `*const T` | The same, if it is row-major. There may be gaps between its rows. |
/// | [`gpu::ViewMut`], `*mut T` | Likewise a [`ViewMut`], a [`Shared`] or a `&mut Buffer` |
/// | [`gpu::CompressedRows`] | A `&`[`Compressed`] of two axes, or a view of some of its rows |
/// | Any other type | A value of that type |
///
/// The memory is device, pinned or registered memory.
pub trait Arguments<'a, P>: PassAll<'a, P> {}

impl<'a, P, A: PassAll<'a, P>> Arguments<'a, P> for A {}

/// Implements the traits for the tuple of the fields in brackets, and for each longer one.
macro_rules! tuples {
    ([$(($at:tt $parameter:ident $argument:ident))*] $($next:tt $($later:tt)*)?) => {
        impl<$($parameter),*> Tuple for ($($parameter,)*) {
            fn fields() -> Vec<Range<usize>> {
                vec![$(offset_of!(Self, $at)..offset_of!(Self, $at) + size_of::<$parameter>()),*]
            }
        }

        #[allow(unused_variables, reason = "the empty tuple uses neither")]
        impl<'a, $($parameter, $argument: Pass<'a, $parameter>),*> PassAll<'a, ($($parameter,)*)> for ($($argument,)*) {
            unsafe fn write_all(self, queue: &Queue<'a>, place: *mut ($($parameter,)*)) -> Result<()> {
                $(
                    // SAFETY: the field is part of the caller's place.
                    unsafe { self.$at.write(queue, &raw mut (*place).$at) }
                        .map_err(|error: Error| error.within(format_args!("argument {}", $at + 1)))?;
                )*
                Ok(())
            }
        }

        tuples!(@longer [$(($at $parameter $argument))*] $($next $($later)*)?);
    };
    (@longer $all:tt) => {};
    (@longer [$($so_far:tt)*] $next:tt $($later:tt)*) => { tuples!([$($so_far)* $next] $($later)*); };
}

tuples!([] (0 P0 A0) (1 P1 A1) (2 P2 A2) (3 P3 A3) (4 P4 A4) (5 P5 A5) (6 P6 A6) (7 P7 A7) (8 P8 A8) (9 P9 A9)
    (10 P10 A10) (11 P11 A11) (12 P12 A12) (13 P13 A13) (14 P14 A14) (15 P15 A15));
