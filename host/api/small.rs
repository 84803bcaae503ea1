//! The smallest copies. Describing and planning one would add a tenth to its time, and can only end in one way.

use super::ferry::Ferry;
use crate::backend::op::{Dma, Op};
use crate::base::terms::{Memory, Route};
use crate::exec::label::{Label, Work};
use crate::layout::array::Layout;
use crate::memory::describe::is_flat;
use crate::memory::place::Place;
use crate::plan::options::Options;
use crate::plan::planner::NEVER_DELAYED;
use crate::route::program::Program;

impl Ferry {
    /// The driver's one call for a small flat copy between plain views, if the planner would choose that. `place`
    /// gives the memory of an end, and is asked only if the layouts fit.
    #[inline(always)]
    pub(super) fn small_copy(
        &self,
        layouts @ [src, dst]: [&Layout; 2],
        place: impl Fn(usize) -> Option<Place>,
        options: &Options,
    ) -> Option<(Program, Label)> {
        let bytes = src.bytes();
        if bytes > NEVER_DELAYED || !matches!(options.route, Route::Auto | Route::Dma) || !is_flat(src, dst) {
            return None;
        }
        let (places, context) = ([place(0)?, place(1)?], self.context());
        let (address, memory) =
            ([0, 1].map(|end| places[end].address + layouts[end].offset()), places.map(|place| place.memory));
        let fits = places.iter().all(|place| place.is_mapped_in(context) && place.compressed.is_none())
            && memory.contains(&Memory::Device)
            && address[0].abs_diff(address[1]) >= bytes;
        fits.then(|| {
            let copy = Op::Copy(Dma::flat(address, memory.map(Memory::is_host), bytes));
            (Program::of(copy), Label { work: Work::Copy { bytes, memory }, route: Route::Dma, number: 0 })
        })
    }
}
