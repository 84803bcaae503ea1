//! Jobs that read a file from the page cache, and open it anew each time.

use super::job::{Job, Stage, in_turns};
use crate::Memory::{Device, Pageable};
use crate::harness::experiments::ends::{Ends, scaled};
use crate::harness::runner::Entry;
use crate::{Error, Ferry, Result, SourceFile};
use safetensors::tensor::{Metadata, TensorInfo};
use std::io::Write;
use tempfile::NamedTempFile;

const MIB: usize = 1 << 20;

/// A file with these contents in the temporary folder, which goes when it is dropped.
fn saved(contents: &[&[u8]]) -> Result<NamedTempFile> {
    let write =
        |mut file: NamedTempFile| contents.iter().try_for_each(|part| file.write_all(part)).map(|()| file);
    NamedTempFile::new().and_then(write).map_err(|error| Error::file(&std::env::temp_dir(), error))
}

/// The last `len` bytes of a file of 2 GiB, to a buffer that exists.
fn read(ferry: &Ferry, len: usize) -> Result<Job> {
    let (whole, len) = (scaled(ferry, 2048 * MIB), scaled(ferry, len));
    let mut ends = Ends::new(ferry, [Pageable, Device], [whole, len])?;
    ends.expected.copy_from_slice(&ends.src.as_slice()?[whole - len..]);
    let file = saved(&[ends.src.as_slice()?])?;
    Ok(Job::new(ends, len, move |Stage { ends: Ends { ferry, dst, .. }, .. }, options, driver| {
        in_turns(driver, |_| {
            ferry.copy_with(SourceFile::open(&file)?.view(whole - len, &[len])?, &mut *dst, options)
        })
    }))
}

/// A safetensors file of 128 matrices and 128 vectors, to their places in one new device buffer.
fn weights(ferry: &Ferry) -> Result<Job> {
    let mut bytes = 0;
    let tensor = |number: usize| {
        let (shape, start) = ([scaled(ferry, 4096), 2048][..1 + number % 2].to_vec(), bytes);
        bytes += 2 * shape.iter().product::<usize>();
        (
            format!("w{number}"),
            TensorInfo { dtype: safetensors::Dtype::BF16, shape, data_offsets: (start, bytes) },
        )
    };
    let metadata = Metadata::new(None, (0..256).map(tensor).collect()).expect("the tensors lie end to end");
    let header = serde_json::to_vec(&metadata).expect("a header is plain data");
    let ends = Ends::whole(ferry, [Pageable, Device], bytes)?;
    let saved = saved(&[&(header.len() as u64).to_le_bytes(), &header, ends.src.as_slice()?])?;
    let stage = Stage { fills_parts: true, ..ends.into() };
    Ok(Job::new(stage, bytes, move |Stage { ends: Ends { ferry, .. }, parts, .. }, options, driver| {
        in_turns(driver, |_| {
            parts.clear();
            let file = SourceFile::open(&saved)?;
            let header =
                ferry.to_vec(file.view::<u8>(8, &[ferry.to_vec(file.view::<u64>(0, &[])?)?[0] as usize])?)?;
            let metadata: Metadata =
                serde_json::from_slice(&header).map_err(|error| Error::file(saved.path(), error))?;
            let mut ranges = Vec::from_iter(metadata.tensors().values().map(|tensor| tensor.data_offsets));
            ranges.sort_unstable();
            parts.push(ferry.device(&[metadata.data_len()])?);
            let (mut batch, data, all) =
                (ferry.batch(), file.bytes().slice(0, 8 + header.len()..)?, parts[0].view_mut().shared());
            ranges.iter().try_for_each(|&(start, end)| {
                batch.push(data.slice(0, start..end)?, all.slice(0, start..end)?)
            })?;
            ferry.copy_batch(&batch, options)
        })
    }))
}

pub fn entries() -> Vec<Entry> {
    vec![
        Job::entry("file-2GiB", &["auto"], |ferry| read(ferry, 2048 * MIB)),
        Job::entry("file-4MiB", &["auto"], |ferry| read(ferry, 4 * MIB)),
        Job::entry("load-weights", &["auto"], weights),
    ]
}
