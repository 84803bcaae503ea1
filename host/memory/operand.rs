//! What a copy accepts as its source and destination.

use super::buffer::Buffer;
use super::given::Operand;
use super::untyped::UntypedView;
use super::view::{Shared, Strided, View, ViewMut, access};
use bytemuck::Pod;

pub trait Sealed {
    fn operand(self) -> Operand;

    /// The view, if this is one. A batch looks at tens of thousands, and copying them would be most of its time.
    fn as_view(&self) -> Option<&UntypedView> {
        None
    }
}

/// Holds `T`s that may be used as `A` says for `'a`. No other crate can name this, and so none can claim it.
pub trait Role<'a, T, A>: Sealed {}

/// Something to copy from, borrowed for `'a`: any view, a `&Buffer`, a slice, array or `&Vec`, a
/// [`Stack`](crate::Stack), picked [`Rows`](crate::Rows), a [`&Lease`](crate::Lease), or any of them
/// [`Converted`](crate::Converted).
pub trait Source<'a, T>: Role<'a, T, access::Read> {}

/// Something to copy to, borrowed for `'a`: a [`ViewMut`] or [`Shared`] view, a `&mut Buffer`, a mutable
/// slice, array or `&mut Vec`, a [`Stack`](crate::Stack) or picked [`Rows`](crate::Rows) of such views, or a
/// [`&mut Lease`](crate::Lease).
pub trait Target<'a, T>: Role<'a, T, access::Write> {}

impl<'a, T, S: Role<'a, T, access::Read>> Source<'a, T> for S {}
impl<'a, T, S: Role<'a, T, access::Write>> Target<'a, T> for S {}

impl<T: Pod, A> Sealed for Strided<'_, T, A> {
    fn operand(self) -> Operand {
        self.raw.into()
    }

    fn as_view(&self) -> Option<&UntypedView> {
        Some(&self.raw)
    }
}

impl<'a, 'b: 'a, T: Pod, A> Role<'a, T, access::Read> for Strided<'b, T, A> {}
impl<'a, 'b: 'a, T: Pod> Role<'a, T, access::Write> for ViewMut<'b, T> {}
impl<'a, 'b: 'a, T: Pod> Role<'a, T, access::Write> for Shared<'b, T> {}

macro_rules! operands {
    ($($ty:ty: $role:ident = |$this:ident| $view:expr;)*) => {$(
        impl<'b, T: Pod> Sealed for $ty {
            fn operand(self) -> Operand {
                let $this = self;
                $view.raw.into()
            }
        }
        impl<'a, 'b: 'a, T: Pod> Role<'a, T, access::$role> for $ty {}
    )*};
}

operands! {
    &'b Buffer<T>: Read = |buffer| buffer.view();
    &'b mut Buffer<T>: Write = |buffer| buffer.view_mut();
    &'b [T]: Read = |slice| View::from(slice);
    &'b mut [T]: Write = |slice| ViewMut::from(slice);
    &'b Vec<T>: Read = |vec| View::from(&vec[..]);
    &'b mut Vec<T>: Write = |vec| ViewMut::from(&mut vec[..]);
}

impl<T: Pod, const N: usize> Sealed for &[T; N] {
    fn operand(self) -> Operand {
        self[..].operand()
    }
}

impl<T: Pod, const N: usize> Sealed for &mut [T; N] {
    fn operand(self) -> Operand {
        (&mut self[..]).operand()
    }
}

impl<'a, 'b: 'a, T: Pod, const N: usize> Role<'a, T, access::Read> for &'b [T; N] {}
impl<'a, 'b: 'a, T: Pod, const N: usize> Role<'a, T, access::Write> for &'b mut [T; N] {}
