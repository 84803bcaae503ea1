//! A device's description.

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
    /// The peak rate of the PCIe link in one direction, if the card uses one and the system describes it.
    pub link_gb_per_s: Option<f64>,
    /// The peak rate of device memory, reads and writes together, if the driver gives it.
    pub memory_gb_per_s: Option<f64>,
    /// Whether the GPU and the CPU have the same memory.
    #[serde(default)]
    pub integrated: bool,
    /// Whether the GPU reaches host memory through the host's own page tables, as over NVLink.
    #[serde(default)]
    pub coherent: bool,
}
