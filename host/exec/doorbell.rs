//! Lets a blocking call return as soon as its last kernel has done its work.

use super::resources::Resources;
use super::spin::spin;
use crate::backend::stream::Stream;
use crate::base::terms::Memory;
use crate::memory::pool::Block;
use crate::plan::tuning::Tuning;
use cuferry_gpu::Flag;
use cuferry_gpu::kernels::strided::Bell;
use std::sync::OnceLock;
use std::time::Duration;

/// A flag that a short kernel raises as it ends, a little before the driver would report it.
///
/// Its memory, the flag's and that of the count of finished blocks, is taken when a kernel first needs it.
#[derive(Default)]
pub struct Doorbell(OnceLock<Option<(Block, Block)>>);

impl Doorbell {
    /// The kernel's end, unless there is no memory for one. The copy then does without.
    pub fn bell(&self, resources: &Resources) -> Option<Bell> {
        let word = |memory| resources.zeroed(memory, 8).ok();
        let blocks = self.0.get_or_init(|| Some((word(Memory::Pinned)?, word(Memory::Device)?)));
        blocks.as_ref().map(|(flag, count)| Bell { flag: flag.addresses()[1], count: count.device() })
    }

    fn flag(&self) -> Flag {
        let (flag, _) =
            self.0.get().and_then(Option::as_ref).expect("a program that rings has asked for the bell");
        // SAFETY: the block is aligned host memory that lives as long as `self` and has no other use.
        unsafe { Flag::from_raw(flag.address()) }
    }

    pub fn reset(&self) {
        self.flag().raise(0);
    }

    /// Whether it rang in time. If not, waiting for the stream tells why.
    pub fn listen(&self, stream: &dyn Stream, tuning: &Tuning) -> bool {
        let (flag, patience) = (self.flag(), Duration::from_micros(tuning.doorbell_patience_us));
        // The CPU back end forgets a fault only in a wait, and the driver never does.
        spin(tuning, patience, || stream.fault(), || (flag.get() != 0).then_some(())) == Ok(Some(()))
    }
}
