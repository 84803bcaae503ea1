//! Loads and launches the caller's own kernels.

use crate::backend::{self, Function, Op};
use crate::memory::{RawView, Sealed};
use crate::queue::Label;
use crate::route::Program;
use crate::{Error, Ferry, Grid, Memory, Queue, Result, Source, Strided, Target, gpu};
use bytemuck::Pod;
use std::marker::PhantomData;
use std::sync::Arc;

/// PTX for cards of compute capability `sm` and later.
#[derive(Clone, Copy, Debug)]
pub struct Ptx<'a> {
    /// As in `sm_70`.
    pub sm: u32,
    /// The PTX.
    pub text: &'a str,
}

/// Loaded device code. Dropping it, and the last of its kernels, may wait for running kernels.
#[derive(Clone)]
pub struct Module {
    module: Arc<dyn backend::Module>,
    context: usize,
}

impl Module {
    /// The entry point `name`, which takes one parameter of type `P`. The CPU back end runs `on_cpu`
    /// instead: the same function, compiled for the host.
    ///
    /// This finishes loading the kernel, which may wait for running ones, so do it before starting any
    /// that waits for the host.
    pub fn kernel<P: Copy + Send + Sync + 'static>(
        &self,
        name: &str,
        on_cpu: unsafe fn(P),
    ) -> Result<Kernel<P>> {
        Kernel::find(&self.module, self.context, name, on_cpu)
    }
}

/// A kernel that takes one parameter of type `P`.
#[derive(Clone)]
pub struct Kernel<P> {
    function: Arc<Function>,
    context: usize,
    params: PhantomData<fn(P) -> P>,
}

impl<P: Copy + Send + Sync + 'static> Kernel<P> {
    pub(crate) fn new(function: Function, context: usize) -> Self {
        Self { function: Arc::new(function), context, params: PhantomData }
    }

    pub(crate) fn find(
        module: &Arc<dyn backend::Module>,
        context: usize,
        name: &str,
        on_cpu: unsafe fn(P),
    ) -> Result<Self> {
        Function::new(module, name, on_cpu).map(|function| Self::new(function, context))
    }

    pub(crate) fn op(&self, grid: Grid, params: P) -> Op {
        Op::Launch { function: self.function.clone(), grid, params: Arc::new(params) }
    }
}

impl Ferry {
    /// Loads the newest of `versions` that the card can run.
    pub fn load(&self, versions: &[Ptx<'_>]) -> Result<Module> {
        let (backend, info) = (&self.engine().backend, self.info());
        let best = versions.iter().filter(|ptx| !info.is_gpu || ptx.sm <= info.sm).max_by_key(|ptx| ptx.sm);
        let offered = || versions.iter().map(|ptx| ptx.sm).collect::<Vec<_>>();
        let none = || Error::Load {
            what: "the PTX".into(),
            cause: format!("the card is sm_{}, and the PTX is for {:?}", info.sm, offered()),
        };
        Ok(Module { module: backend.load(best.ok_or_else(none)?.text)?, context: backend.context() })
    }
}

impl<'a> Queue<'a> {
    fn kernel_view<T: Pod, const N: usize>(&self, view: &RawView) -> Result<gpu::View<T, N>> {
        self.accept(view.loan, view.address())?;
        let side = view.place.seen_from(self.ferry().engine().backend.context())?.side(view.layout.offset());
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
    pub fn arg<T: Pod, A, const N: usize>(&self, view: Strided<'a, T, A>) -> Result<gpu::View<T, N>>
    where
        Strided<'a, T, A>: Source<'a, T>,
    {
        self.kernel_view(&view.operand().view)
    }

    /// Turns a view of `N` axes into an argument that this queue's kernels can read and write.
    pub fn arg_mut<T: Pod, A, const N: usize>(&self, view: Strided<'a, T, A>) -> Result<gpu::ViewMut<T, N>>
    where
        Strided<'a, T, A>: Target<'a, T>,
    {
        // SAFETY: a target's elements are writable.
        self.kernel_view(&view.operand().view).map(|view| unsafe { gpu::ViewMut::from_view(view) })
    }

    /// Queues a kernel.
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
        if kernel.context != self.ferry().engine().backend.context() {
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
        // SAFETY: exactly the caller's promise.
        unsafe { self.submit(Arc::new(Program::of(kernel.op(grid, params))), Label::LAUNCH) }
    }
}
