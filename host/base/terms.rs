//! The words that every layer and every error message share: kinds of memory, routes, and limits.

use std::any::Any;
use std::sync::Arc;
use std::{fmt, str::FromStr};

/// Anything that must stay alive while work is in flight.
pub type Resource = Arc<dyn Any + Send + Sync>;

/// The most driver calls for one copy. Past this many the driver takes seconds where a kernel takes
/// microseconds.
pub const MOST_CALLS: usize = 1 << 16;
/// The most axes that a view can have.
pub const MAX_RANK: usize = 16;

/// Where memory lives, which decides the routes that can reach it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Memory {
    /// The GPU's own memory.
    Device,
    /// Host memory that cuferry allocated, locked and mapped for the GPU.
    Pinned,
    /// The caller's host memory, locked and mapped in place.
    Registered,
    /// Ordinary host memory, which the GPU cannot reach.
    Pageable,
}

impl Memory {
    /// Every kind.
    pub const ALL: [Self; 4] = [Self::Device, Self::Pinned, Self::Registered, Self::Pageable];

    /// Whether the CPU can reach it.
    pub fn is_host(self) -> bool {
        self != Self::Device
    }

    /// The name that case files and the command use.
    pub fn name(self) -> &'static str {
        ["device", "pinned", "registered", "pageable"][self as usize]
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A way to move bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Route {
    /// Whichever of the others the cost model chooses, but never `Resident`.
    #[default]
    Auto,
    /// The best that the driver's 1D, 3D and batch copies can do.
    Dma,
    /// A kernel that reads and writes both sides directly.
    Kernel,
    /// A kernel packs or unpacks on the device, and DMA crosses the link.
    Pack,
    /// CPU threads pack or unpack through a pinned ring while the link is busy.
    Staged,
    /// A kernel that is already running, for the smallest copies.
    Resident,
    /// CPU threads, from host memory to host memory.
    Cpu,
}

impl Route {
    /// Every route.
    pub const ALL: [Self; 7] =
        [Self::Auto, Self::Dma, Self::Kernel, Self::Pack, Self::Staged, Self::Resident, Self::Cpu];

    /// Their names, in the same order.
    pub const NAMES: [&'static str; 7] = ["auto", "dma", "kernel", "pack", "staged", "resident", "cpu"];

    /// The name that the command uses.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Route {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let unknown = || format!("`{name}` is not one of {}", Self::NAMES.join(", "));
        Self::ALL.into_iter().find(|route| route.name().eq_ignore_ascii_case(name)).ok_or_else(unknown)
    }
}

/// Why a route cannot make a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains it")]
pub enum Refusal {
    #[error("a kernel cannot reach pageable memory")]
    Pageable,
    #[error("neither side is on the device")]
    NoDevice,
    #[error("one side is on the device")]
    OnDevice,
    #[error("it needs one side on the host and one on the device")]
    NoLink,
    #[error("the device side is already in the host side's order")]
    NothingToPack,
    #[error("it would take {calls} driver calls, and the limit is {MOST_CALLS}")]
    TooManyCalls { calls: usize },
    #[error("the host cannot read the indices before the copy's turn comes")]
    DeviceIndices,
    #[error("the driver refuses pageable memory of which a part is registered")]
    PartlyRegistered,
    #[error("it takes up to {most} contiguous bytes, not {runs} runs of {run}")]
    NotSmall { most: usize, runs: usize, run: usize },
    #[error("it needs CPU threads, which a graph cannot capture")]
    NotCapturable,
    #[error("it needs device or pinned memory, and there is none to spare")]
    NeedsMemory,
    #[error("it moves bytes as they are, and cannot convert them")]
    Converts,
    #[error("only CPU threads can read a file")]
    File,
    #[error("only `kernel` can expand and compress a table's rows")]
    Compressed,
    #[error(
        "a list or a stack runs along a compressed row, which is coded whole; copy through a plain array"
    )]
    SplitsRows,
}
