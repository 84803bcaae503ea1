//! Tables of `bf16` that lie compressed in pinned memory.

use super::given::Operand;
use super::operand::{Role, Sealed};
use super::place::Place;
use super::pool::Block;
use super::view::{View, ViewMut, access};
use crate::base::error::{Error, Result};
use crate::layout::array::Layout;
use cuferry_gpu::compressed::{self, BLOCK, row_pitch};
use cuferry_gpu::convert::bf16;
use std::fmt;
use std::num::NonZeroU32;

/// The most numbers in a row, which one launch must hold.
const WIDEST: usize = 1 << 28;

/// An array of `bf16` in pinned memory, which kernels compress as they write it and expand as they read it.
/// [`Ferry::compressed`](crate::Ferry::compressed) makes one.
///
/// Every bit comes back. Weights, keys and values cross the link in about 0.72 of their bytes, and so faster than
/// DMA can move them. It saves no memory: each row keeps room for the worst case.
///
/// Its views are sliced, picked, stacked and converted like any others, but a copy takes whole *rows*, which lie
/// along the last axis. They have no slice.
///
/// ```
/// use cuferry::bf16;
/// # let ferry = cuferry::Ferry::cpu();
/// let numbers = Vec::from_iter((0..2048).map(|i| bf16::from_f32(1.0 + i as f32 / 100.0)));
/// let pages = ferry.device_from(&numbers)?.reshape(&[2, 1024])?;
/// let mut pool = ferry.compressed(&[100, 1024])?;
/// ferry.copy(&pages, pool.view_mut().rows(&[70, 3]))?;
/// assert_eq!(ferry.to_vec(pool.view().rows(&[3]))?, numbers[1024..]);
/// assert!(pool.link_bytes()? < 100 * 1500);
/// # Ok::<(), cuferry::Error>(())
/// ```
pub struct Compressed {
    place: Place,
    /// Where the numbers would be if each row lay plain at the start of its slots. Rows never touch.
    layout: Layout,
    block: Block,
}

impl Compressed {
    /// `zeroed` gives that many bytes of pinned memory.
    pub(crate) fn new(shape: &[usize], zeroed: impl FnOnce(usize) -> Result<Block>) -> Result<Self> {
        Layout::dense(shape, size_of::<bf16>())?;
        let Some((&width, rows)) = shape.split_last() else {
            return Err(Error::Rank { what: "a compressed table", expected: 1, found: 0 });
        };
        Error::limit("the number of elements in a compressed row", width, 1, WIDEST)?;
        let slots = Layout::dense(rows, row_pitch(width))?;
        let strides = [slots.strides(), &[size_of::<bf16>() as isize]].concat();
        let (layout, block) =
            (Layout::strided(0, shape, &strides, size_of::<bf16>(), slots.bytes())?, zeroed(slots.bytes())?);
        Ok(Self { place: block.place().compressed_in(NonZeroU32::new(width as u32)), layout, block })
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// Borrows the whole table for reading.
    pub fn view(&self) -> View<'_, bf16> {
        // SAFETY: the view borrows the table, and only kernels that expand its rows use such a place.
        unsafe { View::from_parts(self.place, self.layout) }
    }

    /// Borrows the whole table for writing.
    pub fn view_mut(&mut self) -> ViewMut<'_, bf16> {
        // SAFETY: the view borrows the table exclusively, and only kernels that code its rows use such a place.
        unsafe { ViewMut::from_parts(self.place, self.layout) }
    }

    /// The bytes that reading all of it would now take over the link.
    ///
    /// # Errors
    /// [`Error::Forked`] in a child process.
    pub fn link_bytes(&self) -> Result<usize> {
        self.place.check_process()?;
        let width = self.shape()[self.shape().len() - 1];
        let slots = (0..self.layout.len() / width).map(|row| self.block.address() + row * row_pitch(width));
        let blocks = slots.flat_map(|slots| {
            (0..width.div_ceil(BLOCK) as u32)
                .map(move |number| compressed::Block::of_row(slots, width as u32, number))
        });
        // SAFETY: each block is the table's, which is borrowed for reading.
        Ok(blocks.map(|block| unsafe { block.used_bytes() }).sum())
    }
}

impl Sealed for &Compressed {
    fn operand(self) -> Operand {
        self.view().operand()
    }
}

impl Sealed for &mut Compressed {
    fn operand(self) -> Operand {
        self.view_mut().operand()
    }
}

impl<'a, 'b: 'a> Role<'a, bf16, access::Read> for &'b Compressed {}
impl<'a, 'b: 'a> Role<'a, bf16, access::Write> for &'b mut Compressed {}

impl fmt::Debug for Compressed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "compressed table {:?}", self.shape())
    }
}
