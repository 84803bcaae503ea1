//! What the experiments share: a source, a destination, and checks.

use crate::harness::experiment::Check;
use crate::harness::pattern::{self, Contents};
use crate::{Buffer, Ferry, Memory, Result};

/// A source that holds the pattern, a destination, and what that should hold afterwards.
pub struct Ends {
    pub ferry: Ferry,
    pub src: Buffer<u8>,
    pub dst: Buffer<u8>,
    pub expected: Vec<u8>,
}

impl Ends {
    /// Ends for which no copy is expected yet.
    pub fn new(ferry: &Ferry, memory: [Memory; 2], bytes: [usize; 2]) -> Result<Self> {
        let (src, dst) =
            (Contents::Pattern.buffer(ferry, memory[0], bytes[0])?, ferry.buffer(memory[1], &[bytes[1]])?);
        Ok(Self { ferry: ferry.clone(), src, dst, expected: Contents::Untouched.to_vec(ferry, bytes[1])? })
    }

    /// Ends for a copy of the whole source.
    pub fn whole(ferry: &Ferry, memory: [Memory; 2], bytes: usize) -> Result<Self> {
        Ok(Self {
            expected: Contents::Pattern.to_vec(ferry, bytes)?,
            ..Self::new(ferry, memory, [bytes; 2])?
        })
    }

    pub fn reset(&mut self) -> Result<()> {
        Contents::Untouched.fill(&self.ferry, &mut self.dst)
    }

    pub fn check(&self) -> Result<Check> {
        pattern::compare(&self.ferry, &self.dst, &self.expected)
    }
}

/// A large size, or a 64th of it on the CPU back end, whose times mean nothing.
pub fn scaled(ferry: &Ferry, size: usize) -> usize {
    if ferry.info().is_gpu { size } else { size / 64 }
}

/// The wrapping sum of little-endian `u32`s.
pub fn sum_words(bytes: &[u8]) -> u32 {
    bytes.as_chunks().0.iter().fold(0, |sum, word| sum.wrapping_add(u32::from_le_bytes(*word)))
}

pub fn check_sum(found: u32, expected: u32) -> Check {
    Check {
        crc32: crc32fast::hash(&found.to_le_bytes()),
        wrong: (found != expected).then(|| format!("the sum is {found}, not {expected}")),
    }
}
