//! What the cost model knows about a machine.

use super::tuning::Tuning;
use crate::backend::info::DeviceInfo;
use crate::base::terms::Memory;
use serde::{Deserialize, Serialize};

/// The peak rates of the link and the device memory on which the built-in timings were measured.
const MEASURED_LINK_GB_PER_S: f64 = 63.0;
const MEASURED_MEMORY_GB_PER_S: f64 = 3352.0;

/// A value for each direction.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ways<T> {
    /// From host to device.
    pub up: T,
    /// From device to host.
    pub down: T,
    /// Within the device.
    pub within: T,
}

impl<T: Copy> Ways<T> {
    pub(super) fn of(&self, memory: [Memory; 2]) -> T {
        match memory.map(Memory::is_host) {
            [false, false] => self.within,
            [true, false] => self.up,
            [_, true] => self.down,
        }
    }
}

/// What the driver's copies cost in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DmaCosts {
    /// A small copy and its wait, in microseconds.
    pub latency_us: f64,
    /// A large contiguous copy's rate.
    pub gb_per_s: f64,
    /// Each short row of a 2D or 3D copy, in nanoseconds.
    pub row_ns: f64,
    /// Each small piece of a batch, in microseconds.
    pub piece_us: f64,
    /// The rate with pageable memory on the host side.
    pub pageable_gb_per_s: f64,
}

/// What a copy kernel costs in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelCosts {
    /// A small copy and its wait, in microseconds.
    pub latency_us: f64,
    /// A large contiguous copy's rate.
    pub gb_per_s: f64,
    /// Each separate short access, in nanoseconds: to the host, or for `within` to device memory.
    pub access_ns: f64,
}

/// What CPU threads cost.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CpuCosts {
    /// One thread's rate on a large contiguous copy.
    pub thread_gb_per_s: f64,
    /// The rate of all threads together.
    pub total_gb_per_s: f64,
    /// One thread's time for each short run, in nanoseconds.
    pub run_ns: f64,
    /// The time until the threads are at work, in microseconds.
    pub wake_us: f64,
}

/// The facts that come from the machine rather than from timing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    /// The device's name.
    pub device: String,
    /// Whether it is a real GPU.
    pub is_gpu: bool,
    /// Its streaming multiprocessors.
    pub multiprocessors: u32,
    /// The largest pitch of a driver copy.
    pub max_pitch: usize,
    /// Whether the driver takes many copies in one call.
    pub batch_copies: bool,
    /// CPU threads for one copy.
    pub threads: usize,
}

impl Machine {
    pub(crate) fn new(info: &DeviceInfo, threads: usize) -> Self {
        let &DeviceInfo { is_gpu, multiprocessors, max_pitch, batch_copies, .. } = info;
        Self { device: info.name.clone(), is_gpu, multiprocessors, max_pitch, batch_copies, threads }
    }
}

/// The numbers from which [`Route::Auto`](crate::Route::Auto) predicts each route's time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    /// Where the timings come from.
    pub origin: String,
    /// The machine.
    pub machine: Machine,
    /// The driver's copies.
    pub dma: Ways<DmaCosts>,
    /// Copy kernels.
    pub kernel: Ways<KernelCosts>,
    /// CPU threads.
    pub cpu: CpuCosts,
    /// The finer thresholds and proportions.
    #[serde(default)]
    pub tuning: Tuning,
}

impl Default for Profile {
    /// The built-in profile, measured on an H100 with PCIe 5 and 16 cores.
    fn default() -> Self {
        let dma = |latency_us, gb_per_s, row_ns, piece_us, pageable_gb_per_s| DmaCosts {
            latency_us,
            gb_per_s,
            row_ns,
            piece_us,
            pageable_gb_per_s,
        };
        let kernel = |latency_us, gb_per_s, access_ns| KernelCosts { latency_us, gb_per_s, access_ns };
        Self {
            origin: "built in, measured on an H100".into(),
            machine: Machine {
                device: "NVIDIA H100 80GB HBM3".into(),
                is_gpu: true,
                multiprocessors: 132,
                max_pitch: i32::MAX as usize,
                batch_copies: true,
                threads: 16,
            },
            dma: Ways {
                up: dma(6.9, 54.0, 1.5, 1.1, 11.0),
                down: dma(7.0, 54.0, 1.3, 0.45, 12.0),
                within: dma(9.5, 1440.0, 0.2, 1.0, 1440.0),
            },
            kernel: Ways {
                up: kernel(10.1, 51.0, 1.5),
                down: kernel(9.3, 52.0, 1.25),
                within: kernel(9.5, 1400.0, 0.012),
            },
            cpu: CpuCosts { thread_gb_per_s: 11.0, total_gb_per_s: 110.0, run_ns: 0.8, wake_us: 15.0 },
            tuning: Tuning::default(),
        }
    }
}

impl Profile {
    /// The built-in profile, scaled to the link and the memory that a device says it has. Where it does not
    /// say, they count as an H100's.
    pub fn built_in(info: &DeviceInfo, threads: usize) -> Self {
        let mut profile = Self { machine: Machine::new(info, threads), ..Self::default() };
        let device = info.memory_gb_per_s.map_or(1.0, |rate| rate / MEASURED_MEMORY_GB_PER_S);
        let link = match info.integrated {
            // Crossing to the host is then one more copy within the same memory.
            true => device * profile.dma.within.gb_per_s / profile.dma.up.gb_per_s,
            false => info.link_gb_per_s.map_or(1.0, |rate| rate / MEASURED_LINK_GB_PER_S),
        };
        if [link, device].iter().all(|scale| (scale - 1.0).abs() < 0.01) {
            return profile;
        }
        let Self { dma, kernel, .. } = &mut profile;
        for (dma, kernel, scale) in [
            (&mut dma.up, &mut kernel.up, link),
            (&mut dma.down, &mut kernel.down, link),
            (&mut dma.within, &mut kernel.within, device),
        ] {
            dma.gb_per_s *= scale;
            kernel.gb_per_s *= scale;
            kernel.access_ns /= scale;
        }
        profile.origin = "built in, scaled from an H100".into();
        profile
    }

    /// Whether every timing is a positive number of a plausible size.
    pub fn is_sane(&self) -> bool {
        let Self { dma, kernel, cpu, .. } = self;
        let dma = [dma.up, dma.down, dma.within]
            .map(|c| [c.latency_us, c.gb_per_s, c.row_ns, c.piece_us, c.pageable_gb_per_s]);
        let kernel = [kernel.up, kernel.down, kernel.within].map(|c| [c.latency_us, c.gb_per_s, c.access_ns]);
        let cpu = [cpu.thread_gb_per_s, cpu.total_gb_per_s, cpu.run_ns, cpu.wake_us];
        [dma.as_flattened(), kernel.as_flattened(), &cpu]
            .concat()
            .iter()
            .all(|value| (1e-4..1e6).contains(value))
    }
}
