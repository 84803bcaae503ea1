//! Loads and launches the caller's own kernels.

use super::ferry::Ferry;
use super::queue::Queue;
use crate::backend::device::{Compile, ContextId, Ptx};
use crate::backend::op::{Code, Function};
use crate::base::error::{Error, Result};
use crate::base::terms::Memory;
use crate::exec::label::Label;
use crate::memory::operand::{Sealed, Source, Target};
use crate::memory::untyped::UntypedView;
use crate::memory::view::Strided;
use crate::route::program::Program;
use bytemuck::Pod;
use cuferry_gpu::{self as gpu, arch::Grid};
use std::marker::PhantomData;
use std::sync::Arc;

/// Loaded device code. Dropping it, and the last of its kernels, may wait for running kernels.
#[derive(Clone)]
pub struct Module {
    code: Arc<dyn Code>,
    context: ContextId,
}

impl Module {
    /// The entry point `name`, which takes one parameter of type `P`. The CPU back end runs `on_cpu`
    /// instead: the same function, compiled for the host.
    ///
    /// This finishes loading the kernel, which may wait for running ones, so do it before starting any
    /// that waits for the host.
    ///
    /// # Errors
    /// [`Error::Load`] if the module has no such entry point.
    pub fn kernel<P: Copy + Send + Sync + 'static>(
        &self,
        name: &str,
        on_cpu: unsafe fn(P),
    ) -> Result<Kernel<P>> {
        Ok(Kernel {
            function: Arc::new(Function::new(&self.code, name, on_cpu)?),
            context: self.context,
            params: PhantomData,
        })
    }
}

/// A kernel that takes one parameter of type `P`.
#[derive(Clone)]
pub struct Kernel<P> {
    function: Arc<Function>,
    context: ContextId,
    params: PhantomData<fn(P) -> P>,
}

impl Ferry {
    /// Loads the newest of `versions` that the card can run and the driver can read.
    ///
    /// # Errors
    /// [`Error::Load`] if none fits, or with the compiler's log if the PTX has a fault.
    pub fn load(&self, versions: &[Ptx<'_>]) -> Result<Module> {
        self.resources().process.check()?;
        Ok(Module {
            code: self.resources().backend.load_newest(versions, Compile::EachTime)?,
            context: self.context(),
        })
    }
}

impl<'a> Queue<'a> {
    fn kernel_view<T: Pod, const N: usize>(&self, view: &UntypedView) -> Result<gpu::View<T, N>> {
        self.accept(view.loan, view.address())?;
        let side = view.place.seen_from(self.ferry().context())?.side(view.layout.offset());
        if side.memory == Memory::Pageable {
            return Err(Error::WrongMemory {
                what: "a kernel",
                needed: "device, pinned or registered",
                found: side.memory,
            });
        }
        let (Ok(shape), Ok(strides)) = (view.layout.shape().try_into(), view.layout.strides().try_into())
        else {
            return Err(Error::Rank { what: "the view", expected: N, found: view.layout.shape().len() });
        };
        view.aligned(align_of::<T>())?;
        // SAFETY: the elements are aligned and mapped, and stay borrowed until the scope has ended.
        Ok(unsafe { gpu::View::from_raw(side.for_kernel(), shape, strides, side.memory.is_host()) })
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
        self.kernel_view(&view.operand().view)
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
        self.kernel_view(&view.operand().view).map(|view| unsafe { gpu::ViewMut::from_view(view) })
    }

    /// Queues a kernel.
    ///
    /// # Errors
    /// [`Error::Limit`] for a grid that the card cannot run; if the kernel is another device's; or the
    /// queue's failure.
    ///
    /// # Safety
    /// The kernel takes a `P`, is sound for this grid and these parameters, and touches only what they
    /// give it. Its views come from this queue's [`arg`](Self::arg) and [`arg_mut`](Self::arg_mut), and
    /// the queue still holds their loans.
    pub unsafe fn launch<P: Copy + Send + Sync + 'static>(
        &self,
        kernel: &Kernel<P>,
        grid: Grid,
        params: P,
    ) -> Result<()> {
        if kernel.context != self.ferry().context() {
            return Err(Error::Load {
                what: "the kernel".into(),
                cause: "it was loaded for another device".into(),
            });
        }
        Error::limit("the number of blocks", grid.blocks as usize, 1, i32::MAX as usize)?;
        Error::limit("the number of threads in a block", grid.threads as usize, 1, 1024)?;
        Error::limit(
            "a block's shared memory",
            grid.shared as usize,
            0,
            self.ferry().info().shared_memory as usize,
        )?;
        self.keep(kernel.function.clone());
        // SAFETY: the caller's kernel touches only views that this queue borrows, and the scope keeps its code.
        unsafe { self.submit(Arc::new(Program::of(kernel.function.launch(grid, params))), Label::LAUNCH) }
    }
}
