//! The library's own kernels.

use crate::backend::device::{Backend, Compile, include_ptx};
use crate::backend::op::{Function, LoadedModule, Op};
use crate::base::error::Result;
use cuferry_gpu::arch::Grid;
use cuferry_gpu::kernels::{
    batch, compressed, elements, few, resident, scatter, short_rows, sort, strided, tiles,
};
use std::marker::PhantomData;
use std::sync::Arc;

/// A loaded kernel that takes one parameter of type `P`.
pub struct EntryPoint<P>(Arc<Function>, PhantomData<fn(P)>);

impl<P: Copy + Send + Sync + 'static> EntryPoint<P> {
    fn find(code: &LoadedModule, name: &str, on_cpu: unsafe fn(P)) -> Result<Self> {
        Function::new(code, name, on_cpu).map(Self::of)
    }

    fn of(mut function: Function) -> Self {
        function.is_copy = true;
        Self(Arc::new(function), PhantomData)
    }

    pub fn launch(&self, grid: Grid, params: P) -> Op {
        self.0.launch(grid, params)
    }
}

/// All are loaded before the first is launched, because loading may wait for running kernels.
pub struct BuiltIn {
    pub plane: EntryPoint<strided::PlaneParams>,
    pub words: EntryPoint<strided::FullParams>,
    pub slots: EntryPoint<strided::FullParams>,
    pub short_rows: EntryPoint<short_rows::Params>,
    pub elements: EntryPoint<elements::Params>,
    pub expand: EntryPoint<compressed::Params>,
    pub compress: EntryPoint<compressed::Params>,
    pub count: EntryPoint<sort::Params>,
    pub place: EntryPoint<sort::Params>,
    pub distinct: EntryPoint<scatter::Params>,
    pub apart: EntryPoint<scatter::Params>,
    pub tiles: EntryPoint<tiles::Params>,
    pub batch: EntryPoint<batch::Params>,
    pub few: EntryPoint<few::Params>,
    pub resident: EntryPoint<resident::Params>,
}

impl BuiltIn {
    /// With `portable`, only the oldest PTX is offered.
    pub fn load(backend: &dyn Backend, portable: bool) -> Result<Self> {
        let ptx = include_ptx!();
        let code = backend.load_newest(if portable { &ptx[..1] } else { &ptx }, Compile::Once)?;
        let mut tiles = Function::new(&code, "cuferry_tiles", tiles::tiles)?;
        tiles.blocks_overlap = true;
        Ok(Self {
            plane: EntryPoint::find(&code, "cuferry_plane", strided::words)?,
            words: EntryPoint::find(&code, "cuferry_words", strided::words)?,
            slots: EntryPoint::find(&code, "cuferry_slots", strided::slots)?,
            short_rows: EntryPoint::find(&code, "cuferry_short_rows", short_rows::short_rows)?,
            elements: EntryPoint::find(&code, "cuferry_elements", elements::elements)?,
            expand: EntryPoint::find(&code, "cuferry_expand", compressed::expand)?,
            compress: EntryPoint::find(&code, "cuferry_compress", compressed::compress)?,
            count: EntryPoint::find(&code, "cuferry_count", sort::count)?,
            place: EntryPoint::find(&code, "cuferry_place", sort::place)?,
            distinct: EntryPoint::find(&code, "cuferry_distinct", scatter::distinct)?,
            apart: EntryPoint::find(&code, "cuferry_apart", scatter::apart)?,
            tiles: EntryPoint::of(tiles),
            batch: EntryPoint::find(&code, "cuferry_batch", batch::batch)?,
            few: EntryPoint::find(&code, "cuferry_few", few::few)?,
            resident: EntryPoint::find(&code, "cuferry_resident", resident::serve)?,
        })
    }
}
