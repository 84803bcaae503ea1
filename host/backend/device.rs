//! A device: its memory, its streams and its code.

use super::info::DeviceInfo;
use super::op::{Code, LoadedModule};
use super::signature::Signatures;
use super::status::PTX_TOO_NEW;
use super::stream::{RawStream, Stream};
use crate::base::error::{Error, Result};
use crate::base::terms::Memory;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

/// Equal for back ends that can use each other's memory.
pub type ContextId = NonZeroUsize;

/// An allocation's address on each side; the same twice for device memory.
#[derive(Clone, Copy, Debug)]
pub struct Mapping {
    pub address: usize,
    pub device: usize,
}

/// What the driver knows of an address.
pub enum Pointee {
    /// Nothing, so it is ordinary host memory.
    Unknown,
    Device,
    /// Device memory of another device or context.
    Foreign,
    /// Pinned host memory, whichever of its two addresses was asked about. `allocation` is the extent of
    /// all of it, in the addresses of one of the two sides.
    Pinned {
        mapping: Mapping,
        allocation: Range<usize>,
    },
}

/// Whose kernels get the next free multiprocessor. Blocks that are already running are never stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Priority {
    /// All of the queue's kernels have CUDA's default priority, which is its lowest.
    Low,
    /// cuferry's copy kernels have the highest priority, and your own kernels the default one.
    #[default]
    Normal,
    /// All of the queue's kernels have the highest priority.
    High,
}

/// PTX for cards of compute capability `sm` and later.
#[derive(Clone, Copy, Debug)]
pub struct Ptx<'a> {
    /// As in `sm_70`.
    pub sm: u32,
    /// The PTX.
    pub text: &'a str,
}

/// Whether the process remembers what some PTX compiled to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compile {
    /// For the library's own, which every `Ferry` loads.
    Once,
    EachTime,
}

pub trait Backend: Send + Sync {
    fn info(&self) -> &DeviceInfo;

    fn context(&self) -> ContextId;

    /// Device or pinned memory from the driver, aligned to 256 bytes. It is zeroed unless this is a GPU.
    fn allocate(&self, memory: Memory, bytes: usize) -> Result<Mapping>;

    /// Whether freeing this kind of memory waits for every running kernel. The driver holds up all other
    /// threads' copies and launches meanwhile.
    fn freeing_stalls(&self, memory: Memory) -> bool {
        memory == Memory::Pinned
    }

    /// # Safety
    /// The memory came from `allocate`, and nothing uses it any more.
    unsafe fn free(&self, memory: Memory, address: usize);

    /// Pins host memory in place, and returns its address on the device.
    ///
    /// # Safety
    /// The memory stays mapped until it is unregistered.
    unsafe fn register(&self, address: usize, bytes: usize, read_only: bool) -> Result<usize>;

    /// # Safety
    /// `address` was registered, and nothing on the device uses the memory any more.
    unsafe fn unregister(&self, address: usize);

    fn pointee(&self, address: usize) -> Result<Pointee>;

    /// A stream that never waits for the default stream.
    fn stream(&self, priority: Priority) -> Result<Arc<dyn Stream>>;

    /// Wraps a stream of the caller's, and never destroys it.
    ///
    /// # Safety
    /// The handle is valid whenever the result is used.
    unsafe fn borrow_stream(&self, stream: RawStream) -> Result<Arc<dyn Stream>>;

    /// Runs the caller's driver calls with this context current.
    fn enter(&self, calls: &mut dyn FnMut()) -> Result<()>;

    /// Runs `work`, which makes several driver calls and runs none of the user's code. That spares each call
    /// its own set-up.
    fn stay(&self, work: &mut dyn FnMut()) {
        work();
    }

    /// Compiles and loads PTX. An [`Error::Driver`] has the compiler's log in its message.
    fn load(&self, ptx: &str, compile: Compile) -> Result<Arc<dyn Code>>;

    /// Loads the newest of `versions` that the card can run and the driver can read.
    fn load_newest(&self, versions: &[Ptx<'_>], compile: Compile) -> Result<LoadedModule> {
        let DeviceInfo { is_gpu, sm, .. } = *self.info();
        let mut fitting: Vec<_> = versions.iter().filter(|ptx| !is_gpu || ptx.sm <= sm).collect();
        fitting.sort_by_key(|ptx| ptx.sm);
        let offered: Vec<_> = versions.iter().map(|ptx| ptx.sm).collect();
        let mut cause = format!("the card is sm_{sm}, and the PTX is for {offered:?}");
        for ptx in fitting.into_iter().rev() {
            match self.load(ptx.text, compile) {
                Err(error @ Error::Driver { code, .. }) => {
                    cause = error.to_string();
                    if code != PTX_TOO_NEW {
                        break;
                    }
                }
                loaded => return Ok(LoadedModule { code: loaded?, signatures: Signatures::of(ptx.text) }),
            }
        }
        Err(Error::Load { what: "the PTX".into(), cause })
    }
}

/// The PTX that `cuferry-build` compiled in this package's build script, as
/// [`Ferry::load`](crate::Ferry::load) takes it. Pass the kernels' name if the script gave them one.
#[macro_export]
macro_rules! include_ptx {
    () => {
        $crate::include_ptx!("kernels")
    };
    ($name:literal) => {
        include!(concat!(env!("OUT_DIR"), "/", $name, ".ptx.rs")).map(|(sm, text)| $crate::Ptx { sm, text })
    };
}
pub(crate) use include_ptx;
