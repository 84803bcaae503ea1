//! Many allocations as one array.

use super::given::{Extras, Operand};
use super::members::Members;
use super::operand::{Role, Sealed};
use super::untyped::UntypedView;
use super::view::{Strided, access};
use crate::base::error::Result;
use bytemuck::Pod;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

/// Views of one shape, as one array whose axis 0 runs through them. It is a source, or a destination if they are.
///
/// Nothing moves when it is made, and a copy takes one launch however many arrays there are. To use a part of
/// each, stack the parts. A stack of [`View`](crate::View)s or [`Shared`](crate::Shared) views is cheap to clone.
///
/// ```
/// use cuferry::Stack;
/// # let ferry = cuferry::Ferry::cpu();
/// let layers = [ferry.device_from(&[1u8, 2, 3])?, ferry.device_from(&[4u8, 5, 6])?];
/// let stack = Stack::new(layers.iter().map(|layer| layer.view()))?;
/// assert_eq!(ferry.to_vec(stack.pick(1, &[2u32, 0]))?, [3, 1, 6, 4]);
/// # Ok::<(), cuferry::Error>(())
/// ```
#[derive(Clone)]
pub struct Stack<'a, T, A> {
    view: UntypedView,
    members: Arc<Members>,
    borrow: PhantomData<Strided<'a, T, A>>,
}

impl<'a, T: Pod, A> Stack<'a, T, A> {
    /// Stacks up to 2^24 views. If they are in several kinds of host memory, all count as pageable.
    ///
    /// # Errors
    /// [`StackShape`](crate::Error::StackShape), [`StackStrides`](crate::Error::StackStrides) or
    /// [`StackMemory`](crate::Error::StackMemory) for one that differs from the first; or if there are none, or
    /// they have 16 axes already.
    pub fn new(views: impl IntoIterator<Item = Strided<'a, T, A>>) -> Result<Self> {
        let members = Arc::new(Members::new(views.into_iter().map(|view| view.raw))?);
        Ok(Self { view: members.repeated(0)?, members, borrow: PhantomData })
    }

    /// The number of arrays, and then their shape.
    pub fn shape(&self) -> &[usize] {
        self.view.layout.shape()
    }

    fn reborrow<B>(&self) -> Stack<'_, T, B> {
        Stack { view: self.view, members: self.members.clone(), borrow: PhantomData }
    }
}

impl<T: Pod> Stack<'_, T, access::Write> {
    /// Borrows the stack for reading.
    pub fn view(&self) -> Stack<'_, T, access::Read> {
        self.reborrow()
    }

    /// Borrows the stack for a shorter time, so that it can be used again afterwards.
    pub fn view_mut(&mut self) -> Stack<'_, T, access::Write> {
        self.reborrow()
    }
}

impl<T, A> Sealed for Stack<'_, T, A> {
    fn operand(self) -> Operand {
        let extras = Extras { stack: Some((self.members, 0)), ..Extras::default() };
        Operand { view: self.view, extras: Some(Box::new(extras)) }
    }
}

impl<'a, 'b: 'a, T, A, R> Role<'a, T, R> for Stack<'b, T, A> where Strided<'b, T, A>: Role<'a, T, R> {}

impl<T, A> fmt::Debug for Stack<'_, T, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} stack {:?}", self.view.place.memory, self.view.layout.shape())
    }
}
