//! Sums of picked rows of a host table, at the speed of the library's own gather.

use cuferry_gpu::{Group, View, ViewMut, arch, copy, kernel};

/// The shared memory that [`embedding_bag`] needs for bags of `size` rows of `width` elements.
pub const fn shared_bytes(size: usize, width: usize) -> usize {
    size * width * size_of::<f32>()
}

kernel! {
    /// Sets row `b` of `sums` to the sum of the table's rows whose numbers are in row `b` of `bags`. Numbers
    /// that the table does not have are left out.
    ///
    /// # Safety
    /// The launch has [`shared_bytes`] of shared memory. The elements of `sums` overlap neither each other nor
    /// the other views.
    pub unsafe fn embedding_bag(sums: ViewMut<f32, 2>, table: View<f32, 2>, bags: View<u32, 2>) {
        let (block, [_, size], [rows, width]) = (Group::block(), bags.shape(), table.shape());
        // SAFETY: the launch has that much shared memory.
        let fetched = unsafe { ViewMut::<f32, 2>::in_shared_memory([size, width]) };
        let mut bag = block.index();
        while let Some(numbers) = bags.row(bag) {
            // A thread that read a row and added it would wait for the link once for each. This asks for all
            // the bag's rows at once, in wide words.
            // SAFETY: the whole block makes the same call, and the barriers keep its readers away meanwhile.
            unsafe { copy::rows(block, fetched, table, numbers) }.expect("the shapes agree");
            arch::sync_block();
            for column in block.share(width) {
                // SAFETY: nobody writes the numbers or the fetched rows now, and each sum has one thread.
                unsafe {
                    let known = |&at: &usize| numbers.get([at]).is_some_and(|row| (row as usize) < rows);
                    let values = (0..size).filter(known).filter_map(|at| fetched.get([at, column]));
                    sums.set([bag, column], values.sum());
                }
            }
            arch::sync_block();
            bag += block.count();
        }
    }
}
