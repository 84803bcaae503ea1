//! Makes a transfer between host arrays, or from a file, by whichever loops it needs.

use super::{convert, file, processor, runs};
use crate::base::error::Result;
use crate::base::threads::crew::Crew;
use crate::layout::chunks::Chunks;
use crate::layout::side::End;
use crate::layout::transfer::Transfer;
use crate::plan::tuning::Tuning;
use std::borrow::Cow;
use std::sync::OnceLock;

/// Copies on all threads. Only reading a file can fail.
///
/// # Safety
/// Both sides are valid host memory that nobody else uses meanwhile, and the lists are checked and alive.
pub unsafe fn on_all_threads(crew: &Crew, transfer: &Transfer, tuning: &Tuning) -> Result<()> {
    let mut transfer = Cow::Borrowed(transfer);
    if transfer.reads_a_file() {
        // In any other order, each chunk would read much of the file.
        transfer.to_mut().simplify(End::Src);
    }
    let (chunks, mut failure) = (Chunks::new(&transfer, tuning.cpu_chunk_bytes), OnceLock::new());
    let streaming = transfer.bytes_at(End::Dst) >= tuning.streaming_bytes;
    crew.for_each(chunks.len(), |number| {
        // SAFETY: each chunk is part of the caller's transfer, and no two write the same byte.
        if let Err(error) = unsafe { here(&chunks.get(number), streaming, tuning) } {
            failure.get_or_init(|| error);
        }
    });
    failure.take().map_or(Ok(()), Err)
}

/// Copies on this thread. With `streaming`, long runs are written around the cache.
///
/// # Safety
/// As [`on_all_threads`].
pub unsafe fn here(transfer: &Transfer, streaming: bool, tuning: &Tuning) -> Result<()> {
    // SAFETY: the caller vouches for the transfer, and a file's reader for the parts that it has read.
    unsafe {
        let in_memory = |transfer: &Transfer| match &transfer.conversion {
            Some(conversion) => convert::copy(transfer, conversion, streaming, tuning),
            None => runs::copy(transfer, streaming, tuning),
        };
        if transfer.reads_a_file() { file::read(transfer, tuning, &in_memory)? } else { in_memory(transfer) }
    }
    if streaming {
        processor::fence();
    }
    Ok(())
}

/// The most that [`pack`] takes.
pub const BOUNCE_BYTES: usize = 64 << 10;

/// Whether a transfer is short enough for [`pack`], and leaves no position out.
pub fn can_pack(transfer: &Transfer) -> bool {
    transfer.bytes_at(End::Dst) <= BOUNCE_BYTES && transfer.picks.iter().all(|pick| !pick.skips)
}

/// Copies to a contiguous destination, and leaves none of it in the cache.
///
/// # Safety
/// As [`on_all_threads`].
pub unsafe fn pack(mut transfer: Transfer, tuning: &Tuning) -> Result<()> {
    let mut bounce = std::mem::MaybeUninit::<[u128; BOUNCE_BYTES / 16]>::uninit();
    let (dst, bytes) = (transfer.sides[End::Dst].address, transfer.bytes_at(End::Dst));
    assert!(can_pack(&transfer));
    // SAFETY: the caller provides both sides, the bounce buffer holds `bytes`, and the first copy fills all that the second reads.
    unsafe {
        if bytes < 64 {
            return here(&transfer, false, tuning);
        }
        transfer.sides[End::Dst].address = bounce.as_mut_ptr() as usize;
        here(&transfer, false, tuning)?;
        processor::stream(bounce.as_ptr() as usize, dst, bytes);
    }
    processor::fence();
    Ok(())
}

/// Asks the core to pass these lines on to the shared cache.
pub fn demote(addresses: std::ops::Range<usize>) {
    (addresses.start & !63..addresses.end).step_by(64).for_each(processor::demote);
}
