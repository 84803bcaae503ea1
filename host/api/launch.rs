//! Loads and launches the caller's own kernels.

use super::arguments::{Arguments, Parameters};
use super::ferry::Ferry;
use super::queue::Queue;
use crate::backend::device::{Compile, ContextId, Ptx};
use crate::backend::op::{Function, LoadedModule};
use crate::base::error::{Error, Result};
use crate::exec::label::Label;
use crate::route::program::Program;
use cuferry_gpu::arch::Grid3;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::sync::Arc;

/// Loaded device code. Dropping it, and the last of its kernels, may wait for running kernels.
///
/// Finding a kernel in it finishes loading that kernel, which may wait for running ones too. So do that before
/// starting any that waits for the host.
#[derive(Clone)]
pub struct Module {
    loaded: Arc<LoadedModule>,
    context: ContextId,
    is_on_gpu: bool,
}

/// Finds a kernel in a [`Module`] by its function, for [`Queue::launch_with`]. Write a name for each parameter.
///
/// ```
/// use cuferry::gpu::prelude::*;
///
/// kernel! {
///     pub unsafe fn scale(values: &[f32], factor: f32, scaled: *mut f32) {
///         for i in Group::grid().share(values.len()) {
///             // SAFETY: `scaled` is as long as `values`, and each index has one thread.
///             unsafe { scaled.add(i).write(factor * values[i]) };
///         }
///     }
/// }
///
/// # let ferry = cuferry::Ferry::cpu();
/// # let module = ferry.load(&[cuferry::Ptx { sm: 70, text: "" }])?;
/// let kernel = cuferry::entry!(module, scale(values, factor, scaled))?;
/// let (input, mut output) = (ferry.pinned_from(&[1.0, 2.0])?, ferry.device(&[2])?);
/// // SAFETY: the output is as long as the input.
/// ferry.scope(|queue| unsafe { queue.launch_with(&kernel, cuferry::Grid::new(1, 32), (&input, 3.0, &mut output)) })?;
/// assert_eq!(ferry.to_vec(&output)?, [3.0, 6.0]);
/// # Ok::<(), cuferry::Error>(())
/// ```
///
/// It takes the functions of `kernel!` and of Rust-CUDA's `#[kernel]`, and fails as [`Module::entry`] does.
#[macro_export]
macro_rules! entry {
    ($module:expr, $($path:ident)::+($($parameter:ident),* $(,)?)) => {
        // SAFETY: only a launch calls this, and whoever launches a kernel meets its needs.
        $crate::Module::entry(&$module, [$(stringify!($path)),+].last().unwrap_or(&""), |($($parameter,)*)| unsafe { $($path)::+($($parameter),*) })
    };
}

impl Module {
    fn typed<P>(&self, function: Function) -> Kernel<P> {
        Kernel { function: Arc::new(function), context: self.context, params: PhantomData }
    }

    /// The kernel `name`, which takes one parameter of type `P`. The CPU back end runs `on_cpu` instead: the
    /// same function, compiled for the host.
    ///
    /// # Errors
    /// [`Error::Load`] if the PTX has no such kernel, or one whose parameter has another size. The CPU back end
    /// checks that too, unless the PTX's text is empty.
    pub fn kernel<P: Copy + Send + Sync + 'static>(
        &self,
        name: &str,
        on_cpu: unsafe fn(P),
    ) -> Result<Kernel<P>> {
        Function::new(&self.loaded, name, on_cpu).map(|function| self.typed(function))
    }

    /// Like [`kernel`](Self::kernel), for any number of parameters, whose types are the tuple `P`.
    /// [`entry!`](crate::entry) writes this call for you.
    ///
    /// # Errors
    /// As [`kernel`](Self::kernel). The CPU back end also refuses kernels that use `cuda_std`, or that
    /// Rust-CUDA compiled without cuferry-build.
    pub fn entry<P: Parameters>(&self, name: &str, on_cpu: unsafe fn(P)) -> Result<Kernel<P>> {
        if self.loaded.signatures.as_ref().is_some_and(|ptx| ptx.only_for_gpus) {
            self.need_gpu(name, "`cuda_std` does not work on the host")?;
        }
        Function::with_arguments(&self.loaded, name, &P::fields(), on_cpu)
            .map(|function| self.typed(function))
    }

    /// Like [`entry`](Self::entry), for a kernel that has no function on the host, such as one from `nvcc`.
    ///
    /// # Errors
    /// As [`kernel`](Self::kernel); and always on the CPU back end.
    pub fn gpu_entry<P: Parameters>(&self, name: &str) -> Result<Kernel<P>> {
        self.need_gpu(name, "it has no function on the host")?;
        self.entry(name, |_| unreachable!("a GPU runs the PTX"))
    }

    fn need_gpu(&self, name: &str, reason: &str) -> Result<()> {
        let cause = format!("the CPU back end cannot run it, since {reason}");
        self.is_on_gpu.then_some(()).ok_or(Error::Load { what: format!("the kernel `{name}`"), cause })
    }
}

/// A kernel whose parameter, or tuple of parameters, is a `P`.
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
        let loaded = self.resources().backend.load_newest(versions, Compile::EachTime)?;
        Ok(Module { loaded: Arc::new(loaded), context: self.context(), is_on_gpu: self.info().is_gpu })
    }
}

/// A launch's parameters, whose addresses may be valid only on the device.
#[repr(transparent)]
struct ForDevice<P>(MaybeUninit<P>);

// SAFETY: only the kernel uses the value, and whoever launches it makes that sound on all its threads.
unsafe impl<P> Send for ForDevice<P> {}
// SAFETY: as for `Send`.
unsafe impl<P> Sync for ForDevice<P> {}

/// Refuses a grid that a card cannot run, or whose blocks cannot be numbered.
fn check_grid(Grid3 { blocks, threads, shared }: Grid3, most_shared: u32) -> Result<()> {
    let all =
        |shape: [u32; 3]| shape.into_iter().fold(1, |all: usize, along| all.saturating_mul(along as usize));
    Error::limit("the number of blocks", all(blocks), 1, i32::MAX as usize)?;
    Error::limit("the number of blocks along y or z", blocks[1].max(blocks[2]) as usize, 1, 65_535)?;
    Error::limit("the number of threads in a block", all(threads), 1, 1024)?;
    Error::limit("the number of threads along z", threads[2] as usize, 1, 64)?;
    Error::limit("a block's shared memory", shared as usize, 0, most_shared as usize)
}

impl<'a> Queue<'a> {
    /// Queues a kernel with one parameter, on a [`Grid`](crate::Grid) or a [`Grid3`].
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
        grid: impl Into<Grid3>,
        params: P,
    ) -> Result<()> {
        // SAFETY: the value is whole, and the caller vouches for the kernel and for what the value names.
        unsafe { self.submit_launch(kernel, grid.into(), MaybeUninit::new(params)) }
    }

    /// Queues a kernel with a tuple of [`Arguments`]. Views and buffers among them become what the kernel takes,
    /// and stay borrowed until the scope ends. See [`entry!`](crate::entry) for an example.
    ///
    /// # Errors
    /// As [`launch`](Self::launch); and as [`arg`](Self::arg), or if a view's layout does not suit its
    /// parameter.
    ///
    /// # Safety
    /// The kernel takes the parameters `P`, is sound for this grid and these arguments, and touches only what
    /// they give it. Any address that is passed as a plain value is valid as [`launch`](Self::launch) says.
    pub unsafe fn launch_with<P: Parameters>(
        &self,
        kernel: &Kernel<P>,
        grid: impl Into<Grid3>,
        arguments: impl Arguments<'a, P>,
    ) -> Result<()> {
        // The conversion is the caller's code, and could move a loan, so it comes before the checks.
        let (grid, mut params) = (grid.into(), MaybeUninit::uninit());
        // SAFETY: `params` has room for a `P`, and is whole if that succeeds. The caller vouches for the kernel.
        unsafe {
            arguments.write_all(self, params.as_mut_ptr())?;
            self.submit_launch(kernel, grid, params)
        }
    }

    /// # Safety
    /// As [`launch`](Self::launch), and `params` is valid on the device.
    unsafe fn submit_launch<P: 'static>(
        &self,
        kernel: &Kernel<P>,
        grid: Grid3,
        params: MaybeUninit<P>,
    ) -> Result<()> {
        if kernel.context != self.ferry().context() {
            return Err(Error::Load {
                what: "the kernel".into(),
                cause: "it was loaded for another device".into(),
            });
        }
        check_grid(grid, self.ferry().info().shared_memory)?;
        self.keep(kernel.function.clone());
        let program = Program::of(kernel.function.launch(grid, ForDevice(params)));
        // SAFETY: the caller's kernel touches only views that this queue borrows, and the scope keeps its code.
        unsafe { self.submit(Arc::new(program), Label::LAUNCH) }
    }
}
