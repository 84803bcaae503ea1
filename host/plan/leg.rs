//! A plan: the legs that make a copy, one after another.

use super::cost;
use super::dma::DmaShape;
use super::kernel::Access;
use super::launch::Launch;
use super::lessons::Means;
use super::profile::Profile;
use super::sorting::Sort;
use super::staging::Staging;
use crate::base::terms::{Memory, Route};
use crate::layout::side::Side;
use crate::layout::transfer::Transfer;
use smallvec::SmallVec;
use std::fmt;

/// Who moves a leg's bytes, and how.
#[derive(Clone, Debug)]
pub enum Method {
    Dma(DmaShape),
    Kernel(Launch),
    Staged(Staging),
    Resident,
    Cpu,
}

#[derive(Clone, Debug)]
pub struct Leg {
    pub transfer: Transfer,
    pub method: Method,
}

impl Leg {
    /// The predicted time in microseconds.
    pub fn price(&self, profile: &Profile) -> f64 {
        match &self.method {
            Method::Dma(shape) => cost::by_dma(&self.transfer, shape, profile),
            Method::Kernel(launch) => cost::by_kernel(&self.transfer, launch.access, profile),
            Method::Staged(staging) => staging.price(profile),
            Method::Resident => cost::by_resident(&self.transfer, profile),
            Method::Cpu => cost::by_cpu(&self.transfer, profile),
        }
    }

    /// Whether the device can run it with no help from a CPU thread.
    pub fn is_for_the_device(&self) -> bool {
        match self.method {
            Method::Dma(shape) => !shape.needs_a_thread(&self.transfer),
            Method::Kernel(_) => true,
            _ => false,
        }
    }

    fn launches(&self) -> bool {
        matches!(self.method, Method::Kernel(_) | Method::Staged(Staging { by_kernel: true, .. }))
    }

    /// Whether it can wait its turn in a stream. Otherwise a thread must wait for the stream, and then run it.
    pub fn fits_in_a_stream(&self) -> bool {
        self.is_for_the_device() || matches!(self.method, Method::Cpu) && !self.transfer.can_fail()
    }
}

impl fmt::Display for Leg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [from, to] = self.transfer.sides.each_ref().map(Side::name);
        write!(f, "{} bytes from {from} to {to} memory by ", self.transfer.bytes())?;
        match &self.method {
            Method::Dma(DmaShape { rows, planes, calls, batched }) => {
                let rank = 1 + rows.iter().chain(planes).count();
                let noun = if *calls == 1 { "copy" } else { "copies" };
                write!(f, "{calls} {rank}D driver {noun}{}", if *batched { " in a batch" } else { "" })
            }
            Method::Kernel(Launch { access, grid, .. }) => {
                write!(f, "a kernel of {} x {} threads, in ", grid.blocks, grid.threads)?;
                match access {
                    Access::Words { width, .. } => write!(f, "{width}-byte words"),
                    Access::Slots { .. } => write!(f, "realigned 16-byte words"),
                    Access::ShortRows => write!(f, "4-byte words, row by row"),
                    Access::Quads { .. } => write!(f, "quads of elements"),
                    Access::Compressed(_) => write!(f, "compressed blocks"),
                    Access::Tiles => write!(f, "tiles that take {} bytes of shared memory", grid.shared),
                }
            }
            Method::Staged(Staging { segment_bytes, by_kernel, .. }) => {
                let crossing = if *by_kernel { "a kernel" } else { "DMA" };
                write!(f, "CPU threads and {crossing}, in segments of up to {segment_bytes} bytes")
            }
            Method::Resident => write!(f, "the resident kernel"),
            Method::Cpu => write!(f, "CPU threads"),
        }?;
        match (&self.transfer.conversion, &self.method) {
            (Some(conversion), Method::Staged(_)) => write!(f, ", {conversion} by the threads"),
            (conversion, _) => conversion.iter().try_for_each(|conversion| write!(f, ", {conversion}")),
        }
    }
}

/// Everything that is decided about a copy. It is priced, explained and lowered as it stands.
#[derive(Clone, Debug)]
pub struct Plan {
    pub route: Route,
    /// What goes before the legs, if they visit their rows in another order.
    pub sort: Option<Box<Sort>>,
    pub legs: SmallVec<[Leg; 1]>,
    /// The kind and size of the memory that the legs' temporary sides lie in.
    pub temporary: Option<(Memory, usize)>,
    /// The predicted time in microseconds.
    pub micros: f64,
}

impl Plan {
    /// Room for a plan, which the planner fills.
    pub const EMPTY: Self =
        Self { route: Route::Auto, sort: None, legs: SmallVec::new_const(), temporary: None, micros: 0.0 };

    pub fn means(&self) -> Means {
        Means::of(self.route, self.route == Route::Staged && self.legs.iter().any(Leg::launches))
    }

    /// Its share of the time of a queue of such copies, where the driver prepares one while the last moves.
    pub fn micros_in_a_row(&self, profile: &Profile) -> f64 {
        let [Leg { transfer, method: Method::Dma(shape) }] = &self.legs[..] else { return self.micros };
        // The caller's work and the engine's overlap, which at best halves their sum.
        (self.micros - cost::preparing(transfer, shape, profile).unwrap_or(0.0)).max(self.micros / 2.0)
    }

    /// How it shares its work among CPU threads, if it is one staged leg.
    pub fn staging(&self) -> Option<&Staging> {
        if let [Leg { method: Method::Staged(staging), .. }] = &self.legs[..] { Some(staging) } else { None }
    }
}
