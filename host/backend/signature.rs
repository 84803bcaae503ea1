//! What a module's PTX says of its kernels' parameters, so that the host's types can be held against it.

use crate::base::error::{Error, Result};
use std::collections::BTreeMap;
use std::ops::Range;

/// The size of each parameter, by kernel.
pub struct Signatures(BTreeMap<String, Vec<usize>>);

/// The bytes of a declaration such as `.param .u64 .ptr a` or `.param .align 8 .b8 a[48]`.
fn size_of_parameter(declaration: &str) -> Option<usize> {
    let mut words = declaration.split(|c: char| c.is_whitespace() || c == '.');
    let bits = words.find_map(|word| word.strip_prefix(['b', 'f', 's', 'u'])?.parse::<usize>().ok())?;
    let length = declaration.split_once('[').map_or("1", |(_, rest)| rest.trim_end_matches([']', ' ', '\t']));
    length.trim().parse::<usize>().ok()?.checked_mul(bits / 8)
}

/// A kernel's name and parameters, from the text after `.entry`.
fn signature(rest: &str) -> Option<(String, Vec<usize>)> {
    let header = rest.split_inclusive('\n').map(|line| line.split("//").next().unwrap_or_default());
    let header: String = header.flat_map(str::chars).take_while(|&c| !"){".contains(c)).collect();
    let (name, parameters) = header.split_once('(').unwrap_or((&header, ""));
    let parameters = parameters.split(',').map(str::trim).filter(|parameter| !parameter.is_empty());
    Some((name.split_whitespace().next()?.into(), parameters.map(size_of_parameter).collect::<Option<_>>()?))
}

impl Signatures {
    /// `None` for no text at all, which a program that only uses the CPU back end may give.
    pub fn of(ptx: &str) -> Option<Self> {
        let entries = ptx.split(".entry").skip(1).filter_map(signature);
        (!ptx.trim().is_empty()).then(|| Self(entries.collect()))
    }

    /// Where each parameter of the kernel `name` starts, in a value whose `arguments` lie at these bytes.
    pub fn starts(&self, name: &str, arguments: &[Range<usize>]) -> Result<Vec<usize>> {
        let refuse = |cause| Error::Load { what: format!("the kernel `{name}`"), cause };
        let known = || Vec::from_iter(self.0.keys().take(20));
        let sizes = self.0.get(name).ok_or_else(|| refuse(format!("the PTX has only {:?}", known())))?;
        let (mut left, mut starts) = (&sizes[..], Vec::new());
        let matched = arguments.iter().all(|argument| {
            let taken = match (argument.len(), left) {
                (0, _) => 0,
                (bytes, [size, ..]) if bytes == *size => 1,
                // Rust-CUDA passes a slice as its address and its length.
                (16, [8, 8, ..]) => 2,
                _ => return false,
            };
            starts.extend((argument.start..).step_by(8).take(taken));
            left = &left[taken..];
            true
        });
        if matched && left.is_empty() {
            return Ok(starts);
        }
        let ours = Vec::from_iter(arguments.iter().map(Range::len));
        Err(refuse(format!(
            "its parameters have {sizes:?} bytes in the PTX, and {ours:?} on the host, so the two are not from \
             one source"
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &str = ".visible .entry add(\r\n\t.param .u64 .ptr .align 1 add_param_0, // first (of two)\n\
                       \t.param .u64 b32,\n\t.param .align 8 .b8 p[48],\n\t.param.f32 x\n)\n.maxntid 32\n{ }\n\
                       .entry none()\n{ }\n.entry bare\n{ call f(a); }";

    #[test]
    fn arguments_are_matched_to_parameters_by_size() {
        let signatures = Signatures::of(PTX).unwrap();
        assert_eq!(signatures.starts("add", &[48..64, 0..48, 68..68, 64..68]), Ok(vec![48, 56, 0, 64]));
        assert_eq!(
            [signatures.starts("none", &[]), signatures.starts("bare", &[])],
            [Ok(vec![]), Ok(vec![])]
        );
        for wrong in [&[0..16, 16..96, 96..100][..], &[0..16, 16..64], &[0..16, 16..64, 64..68, 68..72]] {
            assert!(signatures.starts("add", wrong).unwrap_err().to_string().contains("[8, 8, 48, 4] bytes"));
        }
    }
}
