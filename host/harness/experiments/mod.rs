//! Comparisons that are more than one copy by each route.

pub mod batches;
pub mod in_kernel;
pub mod overlap;
pub mod pinning;

use super::pattern::{self, Contents};
use super::{Check, Outcome};
use crate::{Buffer, Ferry, Memory, Result};

fn named(methods: &[&str]) -> Result<Vec<Outcome>> {
    Ok(methods.iter().copied().map(Outcome::named).collect())
}

/// A source that holds the pattern, a destination, and what that should hold afterwards.
struct Ends {
    ferry: Ferry,
    src: Buffer<u8>,
    dst: Buffer<u8>,
    expected: Vec<u8>,
}

impl Ends {
    /// Ends for which no copy is expected yet.
    fn new(ferry: &Ferry, memory: [Memory; 2], bytes: [usize; 2]) -> Result<Self> {
        let (src, dst) =
            (Contents::Pattern.buffer(ferry, memory[0], bytes[0])?, ferry.buffer(memory[1], &[bytes[1]])?);
        Ok(Self { ferry: ferry.clone(), src, dst, expected: Contents::Untouched.to_vec(ferry, bytes[1])? })
    }

    /// Ends for a copy of the whole source.
    fn whole(ferry: &Ferry, memory: [Memory; 2], bytes: usize) -> Result<Self> {
        Ok(Self {
            expected: Contents::Pattern.to_vec(ferry, bytes)?,
            ..Self::new(ferry, memory, [bytes; 2])?
        })
    }

    fn reset(&mut self) -> Result<()> {
        Contents::Untouched.fill(&self.ferry, &mut self.dst)
    }

    fn check(&self) -> Result<Check> {
        pattern::compare(&self.ferry, &self.dst, &self.expected)
    }
}

/// The wrapping sum of little-endian `u32`s.
fn sum_words(bytes: &[u8]) -> u32 {
    bytes.as_chunks().0.iter().fold(0, |sum, word| sum.wrapping_add(u32::from_le_bytes(*word)))
}

fn check_sum(found: u32, expected: u32) -> Check {
    Check {
        crc32: crc32fast::hash(&found.to_le_bytes()),
        wrong: (found != expected).then(|| format!("the sum is {found}, not {expected}")),
    }
}
