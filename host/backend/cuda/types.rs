//! The driver's handles, constants and structures, as `cuda.h` defines them.
//!
//! Whatever the driver writes is a plain integer, because a newer one may give a value that no enum here has.

macro_rules! handles {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $name(pub usize);
    )*};
}

handles!(ContextHandle, StreamHandle, EventHandle, ModuleHandle, FunctionHandle, LinkHandle, PoolHandle);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct DeviceHandle(pub i32);

pub const SUCCESS: u32 = 0;
pub const STUB_LIBRARY: u32 = 34;
pub const NOT_READY: u32 = 600;
pub const ALREADY_REGISTERED: u32 = 712;
/// Using the default stream would join another stream's capture.
pub const IMPLICIT_CAPTURE: u32 = 906;

/// `PORTABLE | DEVICEMAP`, for allocating and for registering. Never write-combined.
pub const HOST_MAPPED: u32 = 1 | 2;
pub const HOST_READ_ONLY: u32 = 8;
pub const STREAM_NON_BLOCKING: u32 = 1;
pub const EVENT_WITH_TIMING: u32 = 0;
pub const EVENT_WITHOUT_TIMING: u32 = 2;
pub const NOT_CAPTURING: u32 = 0;
/// The capture mode in which a thread's calls neither fail nor spoil other threads' captures.
pub const CAPTURE_RELAXED: u32 = 2;
pub const MEMORY_HOST: u32 = 1;
pub const MEMORY_DEVICE: u32 = 2;
pub const INPUT_PTX: u32 = 1;
pub const READ_IN_STREAM_ORDER: u32 = 1;

#[derive(Clone, Copy)]
#[repr(i32)]
pub enum DeviceAttribute {
    MaxPitch = 11,
    Multiprocessors = 16,
    Integrated = 18,
    CanMapHostMemory = 19,
    PciBus = 33,
    PciDevice = 34,
    MemoryKilohertz = 36,
    MemoryBusBits = 37,
    CopyEngines = 40,
    UnifiedAddressing = 41,
    PciDomain = 50,
    CapabilityMajor = 75,
    CapabilityMinor = 76,
    MostSharedMemory = 97,
    CanRegister = 99,
    UsesHostPageTables = 100,
    CanRegisterReadOnly = 113,
    HasMemoryPools = 115,
}

#[derive(Clone, Copy)]
#[repr(i32)]
pub enum PointerAttribute {
    Context = 1,
    MemoryType = 2,
    DeviceAddress = 3,
    HostAddress = 4,
    DeviceOrdinal = 9,
    AllocationStart = 11,
    AllocationSize = 12,
}

#[derive(Clone, Copy)]
#[repr(i32)]
pub enum FunctionAttribute {
    StaticSharedMemory = 1,
    MostDynamicSharedMemory = 8,
}

#[derive(Clone, Copy)]
#[repr(u32)]
pub enum CompilerOption {
    ErrorLog = 5,
    ErrorLogBytes = 6,
    /// The most threads that compile. Drivers know it from CUDA 13.0 on.
    Threads = 34,
}

/// One side of `CUDA_MEMCPY3D`.
#[derive(Default)]
#[repr(C)]
pub struct Side3d {
    pub origin_and_level: [usize; 4],
    pub memory_type: u32,
    pub host: usize,
    pub device: usize,
    pub array_and_reserved: [usize; 2],
    pub pitch: usize,
    pub height: usize,
}

/// `CUDA_MEMCPY3D`.
#[repr(C)]
pub struct Copy3d {
    pub sides: [Side3d; 2],
    pub width: usize,
    pub height: usize,
    pub depth: usize,
}

/// `CUmemcpyAttributes`.
#[repr(C)]
pub struct BatchAttributes {
    pub source_order: u32,
    pub hints_and_flags: [u32; 5],
}

/// `CUlaunchConfig`.
#[repr(C)]
pub struct LaunchConfig<'a> {
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
    pub shared: u32,
    pub stream: StreamHandle,
    pub attributes: &'a LaunchAttribute,
    pub attribute_count: u32,
}

/// `CUlaunchAttribute`: a name, padding, and a union of 64 bytes.
#[repr(C, align(8))]
pub struct LaunchAttribute([i32; 2], [i32; 16]);

impl LaunchAttribute {
    pub fn priority(priority: i32) -> Self {
        Self([8, 0], std::array::from_fn(|word| if word == 0 { priority } else { 0 }))
    }
}

/// `CUstreamBatchMemOpParams`, a union of 48 bytes.
#[repr(C, align(8))]
pub struct MemoryOperation([u32; 12]);

impl MemoryOperation {
    /// A memory barrier (6) within the GPU (1).
    pub const BARRIER: Self = Self([6, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
}

/// The attributes of a pool that are 64-bit counts of bytes.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum PoolAttribute {
    /// A wait for a stream gives back what the pool holds beyond this.
    ReleaseThreshold = 4,
    /// What the pool holds, in use or not.
    Reserved = 5,
}

/// `CUmemPoolProps`: the kinds of allocation, handle and location, the location's number, and the rest.
#[repr(C)]
pub struct PoolProperties([i32; 4], [usize; 9]);

impl PoolProperties {
    pub fn on(device: DeviceHandle) -> Self {
        Self([1, 0, 1, device.0], [0; 9])
    }
}
