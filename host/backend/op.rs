//! The steps that a stream runs.

use super::signature::Signatures;
use crate::base::error::Result;
use cuferry_gpu::arch::Grid3;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

/// One driver copy: `depth` planes of `height` rows of `width` bytes. Pairs hold the source's value first.
#[derive(Clone, Copy, Debug)]
pub struct Dma {
    pub address: [usize; 2],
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

    /// The bytes of a flat copy that keeps the link's copy engine busy for as long. A short row takes as long
    /// as a cache line.
    pub fn link_bytes(&self) -> usize {
        if self.on_host.contains(&true) {
            self.width.max(64).saturating_mul(self.height * self.depth)
        } else {
            0
        }
    }
}

/// Independent contiguous copies, as the driver's batch call takes them.
///
/// The addresses are the device's. Where registered memory has another address on the host, that one would
/// lose the context.
#[derive(Debug, Default)]
pub struct DmaBatch {
    pub src: Vec<usize>,
    pub dst: Vec<usize>,
    pub len: Vec<usize>,
    /// The bytes of those that cross the link.
    pub link_bytes: usize,
}

impl DmaBatch {
    /// The most copies in one call. Drivers have been seen to crash on 50,000.
    pub const MOST: usize = 4096;

    /// Adds a flat copy.
    pub fn push(&mut self, copy: &Dma) {
        self.src.push(copy.address[0]);
        self.dst.push(copy.address[1]);
        self.len.push(copy.width);
        self.link_bytes += copy.link_bytes();
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, usize, usize)> + '_ {
        self.src.iter().zip(&self.dst).zip(&self.len).map(|((&src, &dst), &len)| (src, dst, len))
    }
}

/// A module of device code that the back end has loaded.
pub trait Code: Send + Sync {
    /// Loads a kernel fully, so that its first launch cannot wait for a running one. Returns the driver's
    /// handle, if there is a driver.
    fn function(&self, name: &str) -> Result<Option<NonZeroUsize>>;
}

/// Loaded code, and what its PTX says.
pub struct LoadedModule {
    pub code: Arc<dyn Code>,
    pub signatures: Option<Signatures>,
}

/// A kernel, in the form that each back end runs.
pub struct Function {
    /// The driver's handle.
    pub handle: Option<NonZeroUsize>,
    /// Where each of the kernel's parameters starts in a launch's value.
    pub starts: Vec<usize>,
    /// Runs one thread on the CPU, given the address of that value.
    pub on_cpu: Box<dyn Fn(usize) + Send + Sync>,
    /// Its blocks write equal bytes to the same places, which CPU threads may not do at once.
    pub blocks_overlap: bool,
    /// It is one of the library's own, which go first at [`Priority::Normal`](super::device::Priority::Normal).
    pub is_copy: bool,
    _keeps_loaded: Arc<dyn Code>,
}

impl Function {
    /// The kernel `name`, which takes one `P`, and which `on_cpu` is the host build of.
    pub fn new<P: Copy + 'static>(module: &LoadedModule, name: &str, on_cpu: unsafe fn(P)) -> Result<Self> {
        Self::with_arguments(module, name, std::slice::from_ref(&(0..size_of::<P>())), on_cpu)
    }

    /// The same for a kernel whose `arguments` lie at these bytes of a `P`.
    pub fn with_arguments<P: Copy + 'static>(
        LoadedModule { code, signatures }: &LoadedModule,
        name: &str,
        arguments: &[Range<usize>],
        on_cpu: unsafe fn(P),
    ) -> Result<Self> {
        let starts = signatures.as_ref().map_or(Ok(Vec::new()), |ptx| ptx.starts(name, arguments))?;
        // SAFETY: whoever submits a launch vouches for the kernel, and gives it a `P`.
        let on_cpu = Box::new(move |params| unsafe { on_cpu(*(params as *const P)) });
        Ok(Self {
            handle: code.function(name)?,
            starts,
            on_cpu,
            blocks_overlap: false,
            is_copy: false,
            _keeps_loaded: code.clone(),
        })
    }

    pub fn launch(self: &Arc<Self>, grid: impl Into<Grid3>, params: impl Send + Sync + 'static) -> Op {
        Op::Launch { function: self.clone(), grid: grid.into(), params: Arc::new(params) }
    }
}

/// One step on a stream.
#[derive(Clone)]
pub enum Op {
    Copy(Dma),
    Copies(Arc<DmaBatch>),
    /// Lets other streams' copies have the copy engine. It stays with one stream for as long as that has
    /// copies and events queued, whatever the others' priority.
    GiveWay,
    /// Clears device memory.
    Zero {
        address: usize,
        bytes: usize,
    },
    Launch {
        function: Arc<Function>,
        grid: Grid3,
        params: Arc<dyn Send + Sync>,
    },
    /// Runs on a CPU thread when its turn comes. Neither it nor its destructor may call the driver.
    Call(Arc<dyn Fn() + Send + Sync>),
}

impl Op {
    /// As [`Dma::link_bytes`].
    pub fn link_bytes(&self) -> usize {
        match self {
            Self::Copy(copy) => copy.link_bytes(),
            Self::Copies(batch) => batch.link_bytes,
            _ => 0,
        }
    }
}
