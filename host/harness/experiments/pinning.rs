//! What pinned memory costs the CPU: to get, and to read.

use super::ends::{check_sum, sum_words};
use crate::harness::experiment::{Check, Driver, Experiment, Listed};
use crate::harness::pattern::{self, Contents};
use crate::harness::results::Outcome;
use crate::{Buffer, Ferry, Memory, Options, Result};

/// Allocating pinned memory that no cache holds, and freeing it.
pub struct Pinning {
    ferry: Ferry,
    bytes: usize,
}

impl Pinning {
    pub fn new(ferry: &Ferry, bytes: usize) -> Result<Self> {
        Ok(Self { ferry: ferry.clone(), bytes })
    }
}

impl Listed for Pinning {
    const METHODS: &[&str] = &["pinned"];
}

impl Experiment for Pinning {
    fn bytes(&self) -> usize {
        self.bytes
    }

    fn methods(&mut self, _: Options) -> Result<Vec<Outcome>> {
        Self::all_methods()
    }

    fn reset(&mut self) -> Result<()> {
        self.ferry.trim();
        Ok(())
    }

    fn drive(&mut self, _: &str, _: Options, driver: Driver<'_>) -> Result<()> {
        driver(&mut || self.ferry.pinned::<u8>(&[self.bytes]).map(drop).and_then(|()| self.reset()))
    }

    fn check(&mut self, _: &str) -> Result<Check> {
        pattern::compare(&self.ferry, &self.ferry.pinned(&[self.bytes])?, &vec![0; self.bytes])
    }
}

/// One thread sums a pinned buffer, or a `Vec`.
pub struct Reading {
    buffers: [Buffer<u8>; 2],
    sum: u32,
    expected: u32,
}

impl Reading {
    pub fn new(ferry: &Ferry, bytes: usize) -> Result<Self> {
        let [pinned, pageable] =
            [Memory::Pinned, Memory::Pageable].map(|memory| Contents::Pattern.buffer(ferry, memory, bytes));
        Ok(Self {
            buffers: [pinned?, pageable?],
            sum: 0,
            expected: sum_words(&Contents::Pattern.to_vec(ferry, bytes)?),
        })
    }
}

impl Listed for Reading {
    const METHODS: &[&str] = &["pinned", "vec"];
}

impl Experiment for Reading {
    fn bytes(&self) -> usize {
        self.buffers[0].shape()[0]
    }

    fn methods(&mut self, _: Options) -> Result<Vec<Outcome>> {
        Self::all_methods()
    }

    fn reset(&mut self) -> Result<()> {
        self.sum = 0;
        Ok(())
    }

    fn drive(&mut self, method: &str, _: Options, driver: Driver<'_>) -> Result<()> {
        let bytes = self.buffers[usize::from(method == "vec")].as_slice()?;
        driver(&mut || {
            self.sum = std::hint::black_box(sum_words(std::hint::black_box(bytes)));
            Ok(())
        })
    }

    fn check(&mut self, _: &str) -> Result<Check> {
        Ok(check_sum(self.sum, self.expected))
    }
}
