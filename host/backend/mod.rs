//! What the rest of the library needs from a device, and the two things that provide it.

pub mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
mod simulation;

pub use simulation::{Fault, Simulation};

use crate::{Memory, Result};
use cuferry_gpu::arch::Grid;
use std::any::Any;
use std::sync::Arc;

/// What a device is and can do.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The driver's name for the card, or `CPU back end`.
    pub name: String,
    /// Whether this is a real GPU. If not, no time measured on it says anything about one.
    pub is_gpu: bool,
    /// The compute capability, as in `sm_90`; 0 on the CPU back end.
    pub sm: u32,
    /// Streaming multiprocessors.
    pub multiprocessors: u32,
    /// Bytes of device memory.
    pub memory: usize,
    /// The most shared memory that one block can have, in bytes.
    pub shared_memory: u32,
    /// Copy engines.
    pub copy_engines: u32,
    /// The largest pitch of a 2D or 3D driver copy, in bytes.
    pub max_pitch: usize,
    /// The newest CUDA version that the driver supports, as in 13000; 0 on the CPU back end.
    pub driver: u32,
    /// Whether host memory can be pinned in place.
    pub can_register: bool,
    /// Whether read-only pages can be.
    pub can_register_read_only: bool,
    /// Whether the driver takes many copies in one call.
    pub batch_copies: bool,
    /// The card's PCI address.
    pub pci: Option<String>,
    /// The NUMA node nearest to the card, if the system names one.
    pub numa_node: Option<u32>,
}

/// An allocation's address on each side; the same twice for device memory.
#[derive(Clone, Copy, Debug)]
pub struct Mapping {
    pub address: usize,
    pub device: usize,
}

/// One driver copy: `depth` planes of `height` rows of `width` bytes. Pairs hold the source's value first.
#[derive(Clone, Copy, Debug)]
pub struct Dma {
    pub address: [usize; 2],
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub on_host: [bool; 2],
    pub width: usize,
    pub height: usize,
    pub depth: usize,
    pub pitch: [usize; 2],
    /// Rows from one plane to the next.
    pub plane_rows: [usize; 2],
}

impl Dma {
    pub fn flat(address: [usize; 2], on_host: [bool; 2], width: usize) -> Self {
        Self { address, on_host, width, height: 1, depth: 1, pitch: [width; 2], plane_rows: [1; 2] }
    }
}

/// Independent contiguous copies, none of them pageable, as the driver's batch call takes them.
#[derive(Debug, Default)]
pub struct Pieces {
    pub src: Vec<usize>,
    pub dst: Vec<usize>,
    pub len: Vec<usize>,
}

impl Pieces {
    pub fn push(&mut self, [src, dst]: [usize; 2], len: usize) {
        self.src.push(src);
        self.dst.push(dst);
        self.len.push(len);
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, usize, usize)> + '_ {
        self.src.iter().zip(&self.dst).zip(&self.len).map(|((&src, &dst), &len)| (src, dst, len))
    }
}

/// A kernel, in the form that each back end runs.
pub struct Function {
    /// The driver's handle.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub handle: usize,
    /// Runs one thread on the CPU, given the address of the parameter.
    pub on_cpu: Box<dyn Fn(usize) + Send + Sync>,
    /// Its blocks write equal bytes to the same places, which CPU threads may not do at once.
    pub blocks_overlap: bool,
    /// Keeps the code loaded.
    pub _module: Arc<dyn Module>,
}

impl Function {
    /// The kernel `name` of `module`, which `on_cpu` is the host build of.
    pub fn new<P: Copy + 'static>(
        module: &Arc<dyn Module>,
        name: &str,
        on_cpu: unsafe fn(P),
    ) -> Result<Self> {
        // SAFETY: whoever submits a launch vouches for the kernel and for its parameter's type.
        let on_cpu = Box::new(move |params| unsafe { on_cpu(*(params as *const P)) });
        Ok(Self { handle: module.function(name)?, on_cpu, blocks_overlap: false, _module: module.clone() })
    }
}

/// One step on a stream.
#[derive(Clone)]
pub enum Op {
    Copy(Dma),
    Copies(Arc<Pieces>),
    /// Clears device memory.
    Zero {
        address: usize,
        bytes: usize,
    },
    Launch {
        function: Arc<Function>,
        grid: Grid,
        params: Arc<dyn Send + Sync>,
    },
}

pub trait Backend: Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// Equal for back ends that can use each other's memory.
    fn context(&self) -> usize;

    /// Device or pinned memory from the driver, aligned to 256 bytes. It is zeroed unless this is a GPU.
    fn allocate(&self, memory: Memory, bytes: usize) -> Result<Mapping>;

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

    /// A stream that never waits for the default stream. An urgent one's kernels start first.
    fn stream(&self, urgent: bool) -> Result<Arc<dyn Stream>>;

    fn load(&self, ptx: &str) -> Result<Arc<dyn Module>>;

    /// Lets the CUDA-only calls find their back end.
    #[cfg(feature = "cuda")]
    fn as_cuda(&self) -> Option<&cuda::Cuda> {
        None
    }
}

pub trait Module: Send + Sync {
    /// Loads a kernel fully, so that its first launch cannot wait for a running one.
    fn function(&self, name: &str) -> Result<usize>;
}

pub trait Stream: Send + Sync {
    /// # Safety
    /// Everything that `op` names stays valid, and free of conflicting accesses, until it has run. A
    /// launch's parameter has the kernel's type.
    unsafe fn submit(&self, op: &Op) -> Result<()>;

    /// Waits for everything submitted. Even after an error, none of it touches memory any more.
    fn sync(&self) -> Result<()>;

    fn is_idle(&self) -> bool;

    fn record(&self) -> Result<Arc<dyn Mark>>;

    /// Makes later work wait for `mark`, which may be another back end's.
    fn wait(&self, mark: &Arc<dyn Mark>) -> Result<()>;

    /// The driver's handle, if there is a driver.
    #[cfg(feature = "cuda")]
    fn raw(&self) -> Option<usize> {
        None
    }
}

/// A point in a stream.
pub trait Mark: Any + Send + Sync {
    /// Waits for the work before it, like [`Stream::sync`].
    fn sync(&self) -> Result<()>;

    /// Whether `sync` would return at once.
    fn is_reached(&self) -> bool;
}
