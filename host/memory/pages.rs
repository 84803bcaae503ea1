//! Host pages for large buffers: huge, on the GPU's NUMA node, and first touched by many threads.
//!
//! Pinning such pages takes a fraction of the time that the driver's allocator needs for small ones.

use super::available::require;
use crate::base::error::{Error, Result};
use crate::base::terms::Memory;
use crate::base::threads::crew::Crew;
use bytemuck::Pod;
use memmap2::MmapMut;
use std::io;

/// A huge page.
pub const HUGE: usize = 2 << 20;
const PAGE: usize = 4 << 10;

/// `len` zeros, whose size fits in an `isize`. An error says that they were for `memory`.
pub fn zeroed_vec<T: Pod>(memory: Memory, len: usize) -> Result<Vec<T>> {
    let bytes = len * size_of::<T>();
    let refuse = |cause: String| Error::OutOfMemory { memory, bytes, cause };
    require(bytes).map_err(|error| refuse(error.to_string()))?;
    bytemuck::try_zeroed_vec(len).map_err(|()| refuse("the allocator refused".into()))
}

/// Zeroed host memory, of which a child gets new zeros rather than the contents.
///
/// `fork` would otherwise copy every pinned page at once. Leaving the pages out of the child altogether
/// would be as quick, but a slice that it inherits would then point at nothing.
pub struct Pages {
    pub address: usize,
    _mapping: MmapMut,
}

impl Pages {
    pub fn new(bytes: usize, node: Option<u32>, crew: &Crew) -> io::Result<Self> {
        // The slack that aligns the start is never touched, so it costs addresses only.
        let mut mapping = MmapMut::map_anon(bytes + HUGE)?;
        let address = (mapping.as_mut_ptr() as usize).next_multiple_of(HUGE);
        advise(address, bytes, node);
        wipe_on_fork(address, bytes);
        crew.for_each(bytes.div_ceil(HUGE), |number| {
            for offset in (number * HUGE..bytes.min((number + 1) * HUGE)).step_by(PAGE) {
                // SAFETY: the byte is inside the new mapping, and in this thread's part of it.
                unsafe { ((address + offset) as *mut u8).write_volatile(0) };
            }
        });
        Ok(Self { address, _mapping: mapping })
    }
}

/// Asks for huge pages for the whole ones within a range of ours that has not been touched yet.
pub fn prefer_huge_pages(address: usize, bytes: usize) {
    let (start, end) = (address.next_multiple_of(HUGE), (address + bytes) / HUGE * HUGE);
    if start < end {
        advise(start, end - start, None);
    }
}

/// States preferences; the memory works the same where the system declines them.
#[cfg(target_os = "linux")]
fn advise(address: usize, bytes: usize, node: Option<u32>) {
    // SAFETY: neither call changes the contents of the range, which is ours; the mask has the stated bits.
    unsafe {
        libc::madvise(address as *mut libc::c_void, bytes, libc::MADV_HUGEPAGE);
        let mut mask = [0u64; 16];
        if let Some(node) = node.filter(|&node| node < 1023) {
            mask[node as usize / 64] = 1 << (node % 64);
            libc::syscall(
                libc::SYS_mbind,
                address,
                bytes,
                libc::MPOL_PREFERRED,
                mask.as_ptr(),
                1024usize,
                0usize,
            );
        }
    }
}

#[cfg(target_os = "linux")]
fn wipe_on_fork(address: usize, bytes: usize) {
    // SAFETY: the range is a new mapping of ours, and the call changes nothing in this process.
    unsafe { libc::madvise(address as *mut libc::c_void, bytes, libc::MADV_WIPEONFORK) };
}

#[cfg(not(target_os = "linux"))]
fn wipe_on_fork(_: usize, _: usize) {}

#[cfg(not(target_os = "linux"))]
fn advise(_: usize, _: usize, _: Option<u32>) {}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    fn policy(pages: &Pages) -> Option<String> {
        let maps = std::fs::read_to_string("/proc/self/numa_maps").ok()?;
        let start = |line: &&str| usize::from_str_radix(line.split(' ').next().unwrap(), 16).unwrap();
        Some(maps.lines().rfind(|line| start(line) <= pages.address)?.split(' ').nth(1)?.to_owned())
    }

    #[test]
    fn pages_prefer_the_gpus_node_and_need_none() {
        for (node, expected) in [(Some(0), "prefer:0"), (None, "default"), (Some(999), "default")] {
            let pages = Pages::new(2 * HUGE, node, &Crew::new(2, Default::default())).unwrap();
            assert_eq!(pages.address % HUGE, 0);
            // A kernel without NUMA has no policies to show.
            assert!(policy(&pages).is_none_or(|policy| policy == expected), "{node:?}: {:?}", policy(&pages));
        }
    }
}
