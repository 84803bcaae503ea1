//! What the fuzz targets share: numbers that find edges, and the rules for any explanation.

use arbitrary::{Arbitrary, Unstructured};
use cuferry::harness::Case;
use cuferry::{Explanation, Memory, Route};

/// A number that is mostly small, so that layouts can be enumerated, and otherwise near a power of two.
#[derive(Clone, Copy, Debug)]
pub struct Number(pub isize);

impl<'a> Arbitrary<'a> for Number {
    fn arbitrary(input: &mut Unstructured<'a>) -> arbitrary::Result<Self> {
        Ok(Self(match input.arbitrary::<u8>()? {
            small @ ..160 => isize::from(small % 5),
            160..232 => input.arbitrary::<i8>()?.into(),
            232..250 => (1_isize << input.int_in_range(0..=isize::BITS - 1)?)
                .wrapping_add(input.int_in_range(-2..=2)?),
            250.. => input.arbitrary()?,
        }))
    }
}

impl Number {
    /// As a size or a position. Negative numbers become the largest.
    pub fn size(self) -> usize {
        self.0 as usize
    }
}

/// Each number as a size.
pub fn sizes(numbers: &[Number]) -> Vec<usize> {
    numbers.iter().map(|number| number.size()).collect()
}

/// Some kind of memory.
pub fn memory(choice: u8) -> Memory {
    Memory::ALL[usize::from(choice) % Memory::ALL.len()]
}

/// Panics unless `auto`'s explanation moves `bytes` by a route that applies, with credible times.
pub fn check_explanation(explanation: &Explanation, bytes: usize) {
    assert_eq!(explanation.bytes, bytes, "{explanation}");
    let times = || explanation.estimates.iter().filter_map(|e| Some((e.route, e.micros.ok()?)));
    assert!(times().all(|(_, micros)| micros.is_finite() && micros > 0.0), "{explanation}");
    assert_eq!(times().any(|(route, _)| route == explanation.choice), bytes > 0, "{explanation}");
    assert_ne!(explanation.choice, Route::Resident);
}

/// The bytes that an accepted case moves.
pub fn case_bytes(case: &Case) -> usize {
    if case.shape.contains(&0) { 0 } else { case.shape.iter().product::<usize>() * case.elem }
}
