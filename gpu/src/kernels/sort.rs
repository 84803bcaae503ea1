//! Puts an index list in nearly rising order, so that a copy visits the host's pages one after another.
//!
//! It is a counting sort on the rows' high bits, in two launches: [`count`] gives each index its rank within its
//! bucket, and [`place`] adds the sizes of the earlier buckets. Rows within a bucket stay in any order.

use crate::arch;
use crate::group::Group;
use crate::picks::Picks;

/// The parameters of [`count`] and [`place`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// The list, into a table of fewer than 2^31 rows.
    pub picks: Picks,
    /// Its length, below 2^31.
    pub len: usize,
    /// A row's bucket is the row without this many low bits.
    pub shift: u32,
    /// How many buckets there are: a power of two, and no fewer than a block has threads.
    pub buckets: u32,
    /// The address of a zeroed `u64` for each bucket.
    pub sizes: usize,
    /// The address of room for a `u64` for each index.
    pub ranked: usize,
    /// Where the rows go, as `i32`s. One that is bad or skipped becomes -1.
    pub rows: usize,
    /// Where each one's position in the list goes, as a `u32`.
    pub positions: usize,
}

impl Params {
    /// The bytes of shared memory that [`place`] needs in a block of so many threads.
    pub fn shared_bytes(&self, threads: u32) -> u32 {
        4 * (self.buckets + threads)
    }

    #[inline(always)]
    fn bucket(&self, row: i32) -> usize {
        (row.max(0) >> self.shift) as usize
    }
}

/// Checks each index, and counts it in its bucket.
#[inline(always)]
pub unsafe fn count(params: Params) {
    for position in Group::grid().share(params.len) {
        let mut live = [true];
        // SAFETY: the launcher provides the list, its report and the room, and every row has a bucket.
        unsafe {
            let [row] = params.picks.rows([position as u32], &mut live);
            let row = if live[0] { row as i32 } else { -1 };
            let rank = arch::fetch_add(params.sizes + 8 * params.bucket(row), 1);
            (params.ranked as *mut u64).add(position).write(rank << 32 | u64::from(row as u32));
        }
    }
}

/// Writes the sorted lists. Blocks have a power of two of threads.
#[inline(always)]
pub unsafe fn place(params: Params) {
    let (thread, threads) = (arch::thread_index() as usize, arch::block_threads() as usize);
    let each = params.buckets as usize / threads;
    // SAFETY: shared memory has a `u32` for each bucket and each thread, and a barrier parts each one's writer
    // from its readers. `count` has given every index a place of its own.
    unsafe {
        // Where each bucket starts among its thread's, and the sum of each thread's and all earlier ones.
        let starts = arch::shared_memory() as *mut u32;
        let sums = starts.add(params.buckets as usize);
        let mut sum = 0;
        for bucket in thread * each..(thread + 1) * each {
            starts.add(bucket).write(sum);
            sum += (params.sizes as *const u64).add(bucket).read() as u32;
        }
        let mut distance = 1;
        loop {
            sums.add(thread).write(sum);
            arch::sync_block();
            if distance == threads {
                break;
            }
            sum += if thread >= distance { sums.add(thread - distance).read() } else { 0 };
            arch::sync_block();
            distance *= 2;
        }
        for position in Group::grid().share(params.len) {
            let ranked = (params.ranked as *const u64).add(position).read();
            let bucket = params.bucket(ranked as i32);
            let owner = bucket >> crate::index::log2(each);
            let earlier = if owner > 0 { sums.add(owner - 1).read() } else { 0 };
            let at = (earlier + starts.add(bucket).read() + (ranked >> 32) as u32) as usize;
            (params.rows as *mut i32).add(at).write(ranked as i32);
            (params.positions as *mut u32).add(at).write(position as u32);
        }
    }
}
