//! Things that run at the same time, against the same things in turn.

use super::ends::Ends;
use crate::harness::experiment::{Check, Driver, Experiment, Listed};
use crate::harness::lab::{Lab, Style};
use crate::harness::results::Outcome;
use crate::harness::timing::time;
use crate::{Buffer, Ferry, Grid, IndexList, Memory, Options, Queue, Result, Route, Shared};
use std::time::{Duration, Instant};

/// Queues a memory-bound kernel that fills the device: a copy within it.
fn busy<'a>(lab: &Lab, queue: &Queue<'a>, src: Shared<'a, u8>, dst: Shared<'a, u8>) -> Result<()> {
    let threads = if queue.ferry().info().is_gpu { 256 } else { 32 };
    let grid = Grid::new(src.shape()[0].div_ceil(64 * threads) as u32, threads as u32);
    // SAFETY: callers pass two contiguous, equally long views of different buffers.
    unsafe { lab.copy(queue, grid, Style::Grid, src, dst) }
}

/// Upload, compute and download, pipelined or in turn.
pub struct Pipelined {
    ends: Ends,
    lab: Lab,
    device: [Buffer<u8>; 2],
}

impl Pipelined {
    /// Passes of the kernel, which make computing take about as long as one direction's transfer on a GPU.
    const PASSES: usize = 24;

    pub fn new(ferry: &Ferry, bytes: usize) -> Result<Self> {
        let device = [ferry.device(&[bytes])?, ferry.device(&[bytes])?];
        Ok(Self { ends: Ends::whole(ferry, [Memory::Pinned; 2], bytes)?, lab: Lab::new(ferry)?, device })
    }
}

impl Listed for Pipelined {
    const METHODS: &[&str] = &["dma-serial", "pipeline"];
}

impl Experiment for Pipelined {
    fn bytes(&self) -> usize {
        2 * self.ends.expected.len()
    }

    fn methods(&mut self, _: Options) -> Result<Vec<Outcome>> {
        Self::all_methods()
    }

    fn reset(&mut self) -> Result<()> {
        self.ends.reset()
    }

    fn drive(&mut self, method: &str, _: Options, driver: Driver<'_>) -> Result<()> {
        let Self { ends: Ends { ferry, src, dst, .. }, lab, device: [input, output] } = self;
        let passes = if ferry.info().is_gpu { Self::PASSES } else { 1 };
        driver(&mut || {
            ferry.scope(|queue| {
                let compute = |input, output| (0..passes).try_for_each(|_| busy(lab, queue, input, output));
                if method == "pipeline" {
                    return queue
                        .pipeline(src.view(), dst.view_mut(), 0, |chunk| compute(chunk.input, chunk.output));
                }
                let (input, output) = (queue.lend(input.view_mut()), queue.lend(output.view_mut()));
                queue.copy(src.view(), input)?;
                compute(input, output)?;
                queue.copy(output, dst.view_mut())
            })
        })
    }

    fn check(&mut self, _: &str) -> Result<Check> {
        self.ends.check()
    }
}

/// An upload and a download at once.
pub struct Duplex([Ends; 2]);

impl Duplex {
    pub fn new(ferry: &Ferry, bytes: usize) -> Result<Self> {
        Ok(Self([
            Ends::whole(ferry, [Memory::Pinned, Memory::Device], bytes)?,
            Ends::whole(ferry, [Memory::Device, Memory::Pinned], bytes)?,
        ]))
    }
}

impl Listed for Duplex {
    const METHODS: &[&str] = &["dma", "kernel"];
}

impl Experiment for Duplex {
    fn bytes(&self) -> usize {
        2 * self.0[0].expected.len()
    }

    fn methods(&mut self, _: Options) -> Result<Vec<Outcome>> {
        Self::all_methods()
    }

    fn reset(&mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(Ends::reset)
    }

    fn drive(&mut self, method: &str, options: Options, driver: Driver<'_>) -> Result<()> {
        let ([up, down], options) =
            (&mut self.0, Options { route: method.parse().unwrap_or_default(), ..options });
        driver(&mut || {
            up.ferry.scope(|queue| {
                queue.copy_with(&up.src, &mut up.dst, options)?;
                queue.fork()?.copy_with(&down.src, &mut down.dst, options).map(drop)
            })
        })
    }

    fn check(&mut self, _: &str) -> Result<Check> {
        let (up, down) = (self.0[0].check()?, self.0[1].check()?);
        Ok(Check { crc32: down.crc32, wrong: up.wrong.or(down.wrong) })
    }
}

/// An upload, and as much work for the calling thread as the upload takes.
pub struct CpuBeside {
    ends: Ends,
    work: Duration,
}

impl CpuBeside {
    pub fn new(ferry: &Ferry, memory: Memory, bytes: usize) -> Result<Self> {
        let mut ends = Ends::whole(ferry, [memory, Memory::Device], bytes)?;
        let alone = time(Duration::ZERO, || ferry.copy(&ends.src, &mut ends.dst))?;
        Ok(Self { ends, work: Duration::from_secs_f64(alone.median_us / 1e6) })
    }
}

impl Listed for CpuBeside {
    const METHODS: &[&str] = &["serial", "overlapped"];
}

impl Experiment for CpuBeside {
    fn bytes(&self) -> usize {
        self.ends.expected.len()
    }

    fn methods(&mut self, _: Options) -> Result<Vec<Outcome>> {
        Self::all_methods()
    }

    fn reset(&mut self) -> Result<()> {
        self.ends.reset()
    }

    fn drive(&mut self, method: &str, options: Options, driver: Driver<'_>) -> Result<()> {
        let Ends { ferry, src, dst, .. } = &mut self.ends;
        driver(&mut || {
            ferry.scope(|queue| {
                queue.copy_with(&*src, &mut *dst, options)?;
                if method == "serial" {
                    queue.wait()?;
                }
                let start = Instant::now();
                while start.elapsed() < self.work {
                    std::hint::spin_loop();
                }
                Ok(())
            })
        })
    }

    fn check(&mut self, _: &str) -> Result<Check> {
        self.ends.check()
    }
}

/// Memory-bound kernels that last about four times as long as an upload beside them, until both are done.
/// The method `alone` leaves the upload out.
pub struct Disturbance {
    upload: Ends,
    load: Ends,
    lab: Lab,
    /// For an upload of shuffled rows: their length, and their order.
    gather: Option<(usize, IndexList)>,
}

impl Disturbance {
    const KERNELS: usize = 112;

    pub fn new(ferry: &Ferry, bytes: usize, row: Option<usize>) -> Result<Self> {
        let (mut upload, mut gather) = (Ends::whole(ferry, [Memory::Pinned, Memory::Device], bytes)?, None);
        if let Some(row) = row {
            let mut order = Vec::from_iter(0..(bytes / row) as u32);
            fastrand::Rng::with_seed(4).shuffle(&mut order);
            upload
                .expected
                .chunks_mut(row)
                .zip(&order)
                .for_each(|(bytes, &from)| crate::harness::fill_pattern(bytes, from as usize * row));
            gather = Some((row, ferry.index_list(&order)?));
        }
        Ok(Self {
            upload,
            load: Ends::whole(ferry, [Memory::Device; 2], bytes)?,
            lab: Lab::new(ferry)?,
            gather,
        })
    }
}

impl Listed for Disturbance {
    const METHODS: &[&str] = &["alone", "auto", "dma", "kernel", "staged"];
}

impl Experiment for Disturbance {
    fn bytes(&self) -> usize {
        self.upload.expected.len()
    }

    fn methods(&mut self, _: Options) -> Result<Vec<Outcome>> {
        Self::all_methods()
    }

    fn reset(&mut self) -> Result<()> {
        self.upload.reset().and(self.load.reset())
    }

    fn drive(&mut self, method: &str, options: Options, driver: Driver<'_>) -> Result<()> {
        let Self { upload: Ends { ferry, src, dst, .. }, load, lab, gather } = self;
        let kernels = if ferry.info().is_gpu { Self::KERNELS } else { 1 };
        driver(&mut || {
            ferry.scope(|queue| {
                let (from, to) = (queue.lend(load.src.view_mut()), queue.lend(load.dst.view_mut()));
                (0..kernels).try_for_each(|_| busy(lab, queue, from, to))?;
                let Ok(route) = method.parse::<Route>() else { return Ok(()) };
                let (beside, options) = (queue.fork()?, Options { route, ..options });
                let Some((row, order)) = &*gather else {
                    return beside.copy_with(&*src, &mut *dst, options).map(drop);
                };
                let shape = [src.shape()[0] / row, *row];
                beside
                    .copy_with(
                        src.view().reshape(&shape)?.rows(order),
                        dst.view_mut().reshape(&shape)?,
                        options,
                    )
                    .map(drop)
            })
        })
    }

    fn check(&mut self, method: &str) -> Result<Check> {
        let load = self.load.check()?;
        if method == "alone" || load.wrong.is_some() { Ok(load) } else { self.upload.check() }
    }
}
