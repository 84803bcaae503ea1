//! What a copy accepts as its source and destination.

use super::indices::List;
use super::{Buffer, RawView, Shared, View, ViewMut, access};
use bytemuck::Pod;

/// One end of a copy as the caller gave it.
pub struct Operand {
    pub(crate) view: RawView,
    pub(crate) list: Option<Box<List>>,
}

pub trait Sealed {
    fn operand(self) -> Operand;
}

/// Holds `T`s that may be used as `A` says for `'a`. No other crate can name this, and so none can claim it.
pub trait Role<'a, T, A>: Sealed {}

/// Something to copy from, borrowed for `'a`: any view, a `&Buffer`, a slice or `&Vec`, or picked
/// [`Rows`](crate::Rows).
pub trait Source<'a, T>: Role<'a, T, access::Read> {}

/// Something to copy to, borrowed for `'a`: a [`ViewMut`] or [`Shared`] view, a `&mut Buffer`, a mutable
/// slice or `&mut Vec`, or picked [`Rows`](crate::Rows).
pub trait Target<'a, T>: Role<'a, T, access::Write> {}

impl<'a, T, S: Role<'a, T, access::Read>> Source<'a, T> for S {}
impl<'a, T, S: Role<'a, T, access::Write>> Target<'a, T> for S {}

macro_rules! operands {
    ($($ty:ty: $($role:ident)+ = |$this:ident| $view:expr;)*) => {$(
        impl<'b, T: Pod> Sealed for $ty {
            fn operand(self) -> Operand {
                let $this = self;
                Operand { view: $view.raw, list: None }
            }
        }
        $(impl<'a, 'b: 'a, T: Pod> Role<'a, T, access::$role> for $ty {})+
    )*};
}

operands! {
    View<'b, T>: Read = |view| view;
    ViewMut<'b, T>: Read Write = |view| view;
    Shared<'b, T>: Read Write = |view| view;
    &'b Buffer<T>: Read = |buffer| buffer.view();
    &'b mut Buffer<T>: Write = |buffer| buffer.view_mut();
    &'b [T]: Read = |slice| View::from(slice);
    &'b mut [T]: Write = |slice| ViewMut::from(slice);
    &'b Vec<T>: Read = |vec| View::from(&vec[..]);
    &'b mut Vec<T>: Write = |vec| ViewMut::from(&mut vec[..]);
}

impl Operand {
    /// The view, and that of its index list.
    pub(crate) fn views(&self) -> impl Iterator<Item = &RawView> {
        [&self.view].into_iter().chain(self.list.iter().map(|list| &list.view))
    }

    /// The shape of what is copied.
    pub(crate) fn shape(&self) -> crate::Result<Vec<usize>> {
        let mut shape = self.view.layout.shape().to_vec();
        if let Some(list) = &self.list {
            self.view.layout.extent(0)?;
            shape[0] = list.view.layout.len();
        }
        Ok(shape)
    }

    /// What must outlive a copy that uses this operand's [`IndexList`](crate::IndexList).
    pub(crate) fn owner(&self) -> Option<std::sync::Arc<dyn std::any::Any + Send + Sync>> {
        self.list.as_ref()?.stored.clone().map(|stored| stored as _)
    }
}
