//! What the examples share: opening the device, the starter kernels, timing and checking.
#![allow(dead_code, reason = "no example uses all of it")]

use cuferry::{Buffer, Ferry, Grid, Kernel, Module, Ptx, Queue, Result, Shared, View, harness};
use cuferry_starter::scramble::{self, scrambled};
use std::hint::black_box;
use std::time::Duration;

/// How long each method is timed.
pub const BUDGET: Duration = Duration::from_millis(30);
/// The longest that the host waits for a running kernel, or a kernel for the host.
pub const PATIENCE: Duration = Duration::from_secs(5);

/// Names the device, and says so if its times are not a GPU's.
pub fn introduce(ferry: &Ferry) {
    println!("Device: {}", ferry.info().name);
    if !ferry.info().is_gpu {
        println!("No GPU was found. These times are the CPU's, and say nothing about one.");
    }
}

/// Prints a lesson's question, and opens the GPU, or the CPU back end on a machine with no driver.
pub fn open(question: &str) -> Result<Ferry> {
    println!("{question}\n");
    Ferry::for_this_build().inspect(introduce)
}

/// Loads the kernels of examples/starter.
pub fn load(ferry: &Ferry) -> Result<Module> {
    ferry.load(&cuferry_starter::PTX.map(|(sm, text)| Ptx { sm, text }))
}

/// A grid for a kernel that deals `items` out among its threads.
pub fn grid(ferry: &Ferry, items: usize) -> Grid {
    const THREADS: u32 = 256;
    if !ferry.info().is_gpu {
        // The CPU back end runs a block's threads in turn, so each further one is a further pass over memory.
        return Grid::new(1, 1);
    }
    let most = 8 * ferry.info().multiprocessors as usize;
    Grid::new(items.div_ceil(THREADS as usize).clamp(1, most) as u32, THREADS)
}

/// The numbers from 1 to `len`.
pub fn numbers(len: usize) -> Vec<u32> {
    (1..=len as u32).collect()
}

/// What the kernel `scramble` makes of `input`.
pub fn scrambled_on_host(input: &[u32], rounds: u32) -> Vec<u32> {
    input.iter().map(|&value| scrambled(value, rounds)).collect()
}

/// Keeps this thread busy for a millisecond or so, without touching memory.
pub fn cpu_work() -> u32 {
    black_box(scrambled(black_box(1), 600_000))
}

/// The kernel `scramble` behind a safe call, for lessons that only need some work on the GPU.
pub struct Scrambler(Kernel<scramble::Params>);

impl Scrambler {
    /// Loads the kernel.
    pub fn new(ferry: &Ferry) -> Result<Self> {
        load(ferry)?.kernel("scramble", scramble::scramble).map(Self)
    }

    /// Queues it on two contiguous views of as many elements, which must not overlap.
    pub fn launch<'a>(
        &self,
        queue: &Queue<'a>,
        src: Shared<'a, u32>,
        dst: Shared<'a, u32>,
        rounds: u32,
    ) -> Result<()> {
        let len = src.layout().len();
        let (src, dst) = (src.reshape(&[len])?, dst.reshape(&[len])?);
        assert!(
            src.as_ptr().addr().abs_diff(dst.as_ptr().addr()) >= src.layout().bytes(),
            "the views overlap"
        );
        let params = scramble::Params { dst: queue.arg_mut(dst)?, src: queue.arg(src)?, rounds };
        // SAFETY: the views are this queue's, contiguous and apart.
        unsafe { queue.launch(&self.0, grid(queue.ferry(), len), params) }
    }
}

/// Panics unless `result` holds `expected`. Then clears it, so that the next method must fill it again.
#[track_caller]
pub fn check(ferry: &Ferry, result: &mut Buffer<u32>, expected: &[u32]) -> Result<()> {
    let mut found = ferry.to_vec(&*result)?;
    assert!(found == expected, "the result is wrong");
    found.fill(0);
    ferry.copy(View::from(&found[..]).reshape(result.shape())?, result)
}

/// A printed comparison of ways to do one job.
pub struct Table {
    first_us: Option<f64>,
}

impl Table {
    /// Prints the heading.
    pub fn new(job: &str) -> Self {
        println!("\n{job:<52}{:>12}{:>10}", "median us", "speed-up");
        Self { first_us: None }
    }

    /// Times a method, and prints how it compares with the table's first.
    pub fn row(&mut self, method: &str, call: impl FnMut() -> Result<()>) -> Result<()> {
        let micros = harness::time(BUDGET, call)?.median_us;
        println!("  {method:<50}{micros:>12.1}{:>10.2}", *self.first_us.get_or_insert(micros) / micros);
        Ok(())
    }
}
