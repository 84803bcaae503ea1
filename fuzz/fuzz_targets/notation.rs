//! Makes a case from any shape, slice and permutation. A part of an array never leaves it or overlaps itself.

#![no_main]

use arbitrary::Arbitrary;
use cuferry::harness::{Shape, dtype_size};
use cuferry::{Error, Layout, Options, Profile};
use cuferry_fuzz::{Number, case_bytes, check_explanation, memory, sizes};
use libfuzzer_sys::fuzz_target;

#[derive(Arbitrary, Debug)]
enum Token<'a> {
    Number(Number),
    Colon,
    Comma,
    Ellipsis,
    Text(&'a str),
}

#[derive(Arbitrary, Debug)]
struct Input<'a> {
    memory: [u8; 2],
    into_slice: bool,
    elem: Number,
    shape: Vec<Number>,
    permute: Option<Vec<Number>>,
    slice: Option<Vec<Token<'a>>>,
    dtype: &'a str,
}

fn spell(token: &Token) -> String {
    match token {
        Token::Number(number) => number.0.to_string(),
        Token::Colon => ":".into(),
        Token::Comma => ",".into(),
        Token::Ellipsis => "...".into(),
        Token::Text(text) => text.to_string(),
    }
}

fuzz_target!(|input: Input| {
    let [from, to] = input.memory.map(memory);
    let shape = Shape {
        from,
        to,
        elem: dtype_size(input.dtype).unwrap_or(input.elem.size()),
        shape: sizes(&input.shape),
        slice: input.slice.map(|tokens| tokens.iter().map(spell).collect()),
        permute: input.permute.as_deref().map(sizes),
        into_slice: input.into_slice,
    };
    let Ok(case) = shape.case() else { return };
    let whole = Layout::dense(&shape.shape, shape.elem).unwrap().bytes();
    let part = if shape.into_slice { &case.dst } else { &case.src };
    if case_bytes(&case) > 0 {
        Layout::strided(part.offset as usize, &case.shape, part.strides.as_ref().unwrap(), case.elem, whole)
            .unwrap();
    }
    match case.explain(&Profile::default(), Options::default()) {
        Ok(explanation) => check_explanation(&explanation, case_bytes(&case)),
        // Too many axes, or more memory than any machine has.
        Err(Error::Limit { .. } | Error::OutOfBounds { .. }) => {}
        Err(error) => panic!("{error}"),
    }
});
