//! Work done from inside a kernel, against host-issued DMA.

use super::ends::{Ends, check_sum, sum_words};
use crate::harness::experiment::{Check, Driver, Experiment, Listed};
use crate::harness::lab::{Lab, Style};
use crate::harness::pattern::{Contents, MARGIN, fill_pattern};
use crate::harness::results::Outcome;
use crate::{Buffer, Ferry, Grid, Memory, Options, Result, Route};

const STYLES: [(&str, Style); 5] = [
    ("memcpy", Style::Memcpy),
    ("loop", Style::Loop),
    ("warp", Style::Warp),
    ("block", Style::Block),
    ("grid", Style::Grid),
];
/// The reader's chunks, if the card's shared memory holds them.
const READER_CHUNK: usize = 48 << 10;

/// A user's kernel of few blocks. On the CPU back end, many small ones keep each within the cache.
fn grid(ferry: &Ferry, bytes: usize) -> Grid {
    if ferry.info().is_gpu { Grid::new(8, 512) } else { Grid::new(bytes.div_ceil(16 << 10) as u32, 32) }
}

/// One contiguous copy, written in each style.
pub struct Copies {
    ends: Ends,
    lab: Lab,
    offsets: [usize; 2],
    bytes: usize,
}

impl Copies {
    pub fn new(ferry: &Ferry, memory: [Memory; 2], offsets: [usize; 2], bytes: usize) -> Result<Self> {
        let mut ends = Ends::new(ferry, memory, offsets.map(|offset| offset + bytes + MARGIN))?;
        fill_pattern(&mut ends.expected[offsets[1]..][..bytes], offsets[0]);
        Ok(Self { ends, lab: Lab::new(ferry)?, offsets, bytes })
    }
}

impl Listed for Copies {
    const METHODS: &[&str] = &["dma", "requested", "memcpy", "loop", "warp", "block", "grid"];
}

impl Experiment for Copies {
    fn bytes(&self) -> usize {
        self.bytes
    }

    fn methods(&mut self, _: Options) -> Result<Vec<Outcome>> {
        Self::all_methods()
    }

    fn reset(&mut self) -> Result<()> {
        self.ends.reset()
    }

    fn drive(&mut self, method: &str, _: Options, driver: Driver<'_>) -> Result<()> {
        let Self { ends: Ends { ferry, src, dst, .. }, lab, offsets: [from, to], bytes } = self;
        let (style, grid) = (STYLES.iter().find(|style| style.0 == method), grid(ferry, *bytes));
        let mut done = ferry.pinned(&[1])?;
        let mut run = |port| {
            driver(&mut || {
                ferry.scope(|queue| {
                    let src = queue.lend(src.view_mut().slice(0, *from..*from + *bytes)?);
                    let dst = queue.lend(dst.view_mut().slice(0, *to..*to + *bytes)?);
                    // SAFETY: the views are contiguous, equally long and apart, and the port is being served.
                    unsafe {
                        match (style, port) {
                            (Some(&(_, style)), _) => lab.copy(queue, grid, style, src, dst),
                            (None, Some(port)) => {
                                lab.request(queue, port, src, dst, queue.lend(done.view_mut()))
                            }
                            (None, None) => queue.copy_with(src, dst, Route::Dma).map(drop),
                        }
                    }
                })
            })
        };
        if method == "requested" { ferry.serve_dma(|port| run(Some(port))) } else { run(None) }
    }

    fn check(&mut self, _: &str) -> Result<Check> {
        self.ends.check()
    }
}

/// The sum of a pinned array: where it lies, through the streaming reader, or after a copy.
pub struct Sum {
    ferry: Ferry,
    lab: Lab,
    host: Buffer<u8>,
    device: Buffer<u8>,
    sums: Buffer<u32>,
}

impl Sum {
    /// `bytes` is a multiple of 16.
    pub fn new(ferry: &Ferry, bytes: usize) -> Result<Self> {
        // Enough blocks to read device memory at full speed, and one round for each on the CPU back end.
        let most = if ferry.info().is_gpu { 4 * ferry.info().multiprocessors as usize } else { 1 << 12 };
        let (host, sums) = (
            Contents::Pattern.buffer(ferry, Memory::Pinned, bytes)?,
            ferry.pinned(&[bytes.div_ceil(8 << 10).min(most)])?,
        );
        Ok(Self { ferry: ferry.clone(), lab: Lab::new(ferry)?, host, device: ferry.device(&[bytes])?, sums })
    }
}

impl Listed for Sum {
    const METHODS: &[&str] = &["dma+sum", "zero-copy", "reader"];
}

impl Experiment for Sum {
    fn bytes(&self) -> usize {
        self.host.shape()[0]
    }

    fn methods(&mut self, _: Options) -> Result<Vec<Outcome>> {
        Self::all_methods()
    }

    fn reset(&mut self) -> Result<()> {
        self.sums.as_mut_slice()?.fill(0);
        Contents::Untouched.fill(&self.ferry, &mut self.device)
    }

    fn drive(&mut self, method: &str, _: Options, driver: Driver<'_>) -> Result<()> {
        let Self { ferry, lab, host, device, sums } = self;
        let threads = match (ferry.info().is_gpu, method == "reader" || host.shape()[0] > 4 << 20) {
            (false, _) => 32,
            (true, true) => 512,
            (true, false) => 128,
        };
        driver(&mut || {
            ferry.scope(|queue| {
                let (mut src, mut sums, mut chunk) =
                    (queue.lend(host.view_mut()), queue.lend(sums.view_mut()), None);
                if method == "dma+sum" {
                    let copy = queue.lend(device.view_mut());
                    queue.copy_with(std::mem::replace(&mut src, copy), copy, Route::Dma)?;
                } else if method == "reader" {
                    (sums, chunk) = (
                        sums.slice(0, ..1)?,
                        Some(READER_CHUNK.min((ferry.info().shared_memory as usize - 1024) / 4 / 128 * 128)),
                    );
                }
                // SAFETY: the source is a whole buffer of 16-byte words, and blocks are whole warps.
                unsafe { lab.sum(queue, threads, chunk, src, sums) }
            })
        })
    }

    fn check(&mut self, _: &str) -> Result<Check> {
        Ok(check_sum(
            sum_words(bytemuck::cast_slice(self.sums.as_slice()?)),
            sum_words(self.host.as_slice()?),
        ))
    }
}
