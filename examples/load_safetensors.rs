//! Loads one tensor-parallel rank's slice of each `bf16` tensor in a safetensors file, as `f16`.
//!
//! `cargo run --release --example load_safetensors -- [FILE [RANK RANKS]]`. With no file it makes a small one.
//! Only the rank's parts of the file are read. The result is checked against the `safetensors` crate's own reader.

use cuferry::{Ferry, Route, SourceFile, View, bf16, convert, f16};
use safetensors::tensor::{Dtype, Metadata, SafeTensors, TensorView};
use std::error::Error;
use std::path::Path;

type Named = (String, cuferry::Buffer<f16>);

/// The axis that the ranks share out: the inputs of these layers, and the outputs of other matrices.
fn split_axis(name: &str, shape: &[usize]) -> Option<usize> {
    (shape.len() == 2).then(|| usize::from(name.contains("o_proj") || name.contains("down_proj")))
}

fn shard<'a>(
    name: &str,
    tensor: View<'a, bf16>,
    [rank, ranks]: [usize; 2],
) -> cuferry::Result<View<'a, bf16>> {
    let Some(axis) = split_axis(name, tensor.shape()) else { return Ok(tensor) };
    tensor.slice(axis, tensor.shape()[axis] * rank / ranks..tensor.shape()[axis] * (rank + 1) / ranks)
}

fn load(ferry: &Ferry, path: &Path, place: [usize; 2]) -> Result<Vec<Named>, Box<dyn Error>> {
    let file = SourceFile::open(path)?;
    let header_len = u64::from_le(ferry.to_vec(file.view(0, &[])?)?[0]) as usize;
    let header: Metadata = serde_json::from_slice(&ferry.to_vec(file.view(8, &[header_len])?)?)?;
    let (mut sources, mut loaded) = (Vec::new(), Vec::new());
    for (name, tensor) in header.tensors().into_iter().filter(|(_, tensor)| tensor.dtype == Dtype::BF16) {
        let source = shard(&name, file.view(8 + header_len + tensor.data_offsets.0, &tensor.shape)?, place)?;
        loaded.push((name, ferry.device(source.shape())?));
        sources.push(source);
    }
    let mut batch = ferry.batch();
    sources
        .into_iter()
        .zip(&mut loaded)
        .try_for_each(|(source, (_, tensor))| batch.push(convert(source), tensor))?;
    ferry.copy_batch(&batch, Route::Auto)?;
    drop(batch);
    Ok(loaded)
}

fn sample() -> Result<tempfile::NamedTempFile, Box<dyn Error>> {
    let (file, mut rng) = (tempfile::NamedTempFile::new()?, fastrand::Rng::with_seed(1));
    let numbers = Vec::from_iter((0..1024 * 4096).map(|_| bf16::from_f32(rng.f32() - 0.5)));
    let tensor = |shape: &[usize]| {
        TensorView::new(Dtype::BF16, shape.to_vec(), bytemuck::cast_slice(&numbers[..shape.iter().product()]))
    };
    let tensors = [
        ("up_proj", tensor(&[4096, 1024])?),
        ("down_proj", tensor(&[1024, 4096])?),
        ("norm", tensor(&[1024])?),
    ];
    safetensors::serialize_to_file(tensors, None, file.path())?;
    Ok(file)
}

fn main() -> Result<(), Box<dyn Error>> {
    let (ferry, args, sample) =
        (Ferry::for_this_build()?, Vec::from_iter(std::env::args().skip(1)), sample()?);
    let (path, place) = match &args[..] {
        [] => (sample.path(), [1, 4]),
        [path] => (path.as_ref(), [0, 1]),
        [path, rank, ranks] if rank.parse::<u16>()? < ranks.parse()? => {
            (path.as_ref(), [rank.parse()?, ranks.parse()?])
        }
        _ => return Err("the arguments are a file, and then a rank that is below the number of ranks".into()),
    };
    let (loaded, bytes) = (load(&ferry, path, place)?, std::fs::read(path)?);
    let whole = SafeTensors::deserialize(&bytes)?;
    for (name, tensor) in &loaded {
        let (stored, numbers) =
            (whole.tensor(name)?, bytemuck::pod_collect_to_vec(whole.tensor(name)?.data()));
        let expected =
            ferry.to_vec(shard(name, View::from(&numbers[..]).reshape(stored.shape())?, place)?)?;
        assert!(
            ferry.to_vec(tensor)?.into_iter().eq(expected.into_iter().map(|x| f16::from_f32(x.to_f32()))),
            "{name}"
        );
    }
    println!("rank {} of {} has {} tensors right on {}", place[0], place[1], loaded.len(), ferry.info().name);
    Ok(())
}
