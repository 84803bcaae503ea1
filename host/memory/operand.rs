//! What a copy accepts as its source and destination.

use super::indices::List;
use super::{Buffer, RawView, Shared, View, ViewMut};
use bytemuck::Pod;

/// One end of a copy as the caller gave it.
pub struct Operand {
    pub(crate) view: RawView,
    pub(crate) list: Option<Box<List>>,
}

pub trait Sealed {
    fn operand(self) -> Operand;
}

/// Something to copy from, borrowed for `'a`: any view, a `&Buffer`, a slice or `&Vec`, or picked
/// [`Rows`](crate::Rows).
pub trait Source<'a, T>: Sealed {}

/// Something to copy to, borrowed for `'a`: a [`ViewMut`] or [`Shared`] view, a `&mut Buffer`, a mutable
/// slice or `&mut Vec`, or picked [`Rows`](crate::Rows).
pub trait Target<'a, T>: Sealed {}

macro_rules! operands {
    ($($ty:ty: $($role:ident)+ = |$this:ident| $view:expr;)*) => {$(
        impl<'b, T: Pod> Sealed for $ty {
            fn operand(self) -> Operand {
                let $this = self;
                Operand { view: $view.raw, list: None }
            }
        }
        $(impl<'a, 'b: 'a, T: Pod> $role<'a, T> for $ty {})+
    )*};
}

operands! {
    View<'b, T>: Source = |view| view;
    ViewMut<'b, T>: Source Target = |view| view;
    Shared<'b, T>: Source Target = |view| view;
    &'b Buffer<T>: Source = |buffer| buffer.view();
    &'b mut Buffer<T>: Target = |buffer| buffer.view_mut();
    &'b [T]: Source = |slice| View::from(slice);
    &'b mut [T]: Target = |slice| ViewMut::from(slice);
    &'b Vec<T>: Source = |vec| View::from(&vec[..]);
    &'b mut Vec<T>: Target = |vec| ViewMut::from(&mut vec[..]);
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
