//! How do I overlap CPU work with two GPU jobs, and get all the results back?
//!
//! `Ferry::start` moves a job's buffers into a queue of its own and returns at once. Waiting hands them
//! back, so nothing can read a result early.

mod common;

use common::{Scrambler, Table, cpu_work};
use cuferry::{Buffer, Ferry, Pending, Result};

const MIB: usize = 16;
const LEN: usize = (MIB << 20) / size_of::<u32>();

struct Job {
    rounds: u32,
    input: Buffer<u32>,
    output: Buffer<u32>,
    on_device: [Buffer<u32>; 2],
}

impl Job {
    fn new(ferry: &Ferry, rounds: u32) -> Result<Self> {
        let (input, output) = (ferry.pinned_from(&common::numbers(LEN))?, ferry.pinned(&[LEN])?);
        Ok(Self { rounds, input, output, on_device: [ferry.device(&[LEN])?, ferry.device(&[LEN])?] })
    }

    fn start(self, ferry: &Ferry, scrambler: &Scrambler) -> Pending<Self> {
        ferry.start(self, |queue, job| {
            let [src, dst] = job.on_device.each_mut().map(|buffer| queue.lend(buffer.view_mut()));
            queue.copy(&job.input, src)?;
            scrambler.launch(queue, src, dst, job.rounds)?;
            queue.copy(dst, &mut job.output)
        })
    }
}

fn main() -> Result<()> {
    let ferry = common::open("How do I overlap CPU work with two GPU jobs, and get all the results back?")?;
    let scrambler = Scrambler::new(&ferry)?;
    let mut jobs = vec![Job::new(&ferry, 3)?, Job::new(&ferry, 5)?];

    let mut table = Table::new(&format!("Two jobs of {MIB} MiB each way, and some CPU work"));
    for (method, overlap) in [("one after the other", false), ("all at once", true)] {
        table.row(method, || {
            let started = std::mem::take(&mut jobs).into_iter().map(|job| job.start(&ferry, &scrambler));
            if overlap {
                let running: Vec<Pending<Job>> = started.collect();
                cpu_work();
                jobs = running.into_iter().map(Pending::wait).collect::<Result<_, _>>()?;
            } else {
                // The iterator is lazy, so each job starts only after the wait for the one before.
                jobs = started.map(Pending::wait).collect::<Result<_, _>>()?;
                cpu_work();
            }
            Ok(())
        })?;
        for Job { rounds, input, output, .. } in &mut jobs {
            common::check(&ferry, output, &common::scrambled_on_host(input.as_slice()?, *rounds))?;
        }
    }
    Ok(())
}
