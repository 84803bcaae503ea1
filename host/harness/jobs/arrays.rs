//! Jobs on whole arrays: large plain ones, images, faces, and many small ones.

use super::job::{Job, Stage, array, in_turns};
use crate::Memory::{self, Device, Pageable, Pinned};
use crate::harness::experiments::ends::{Ends, scaled};
use crate::harness::pattern::{fill_converted, fill_pattern};
use crate::harness::runner::Entry;
use crate::{Converted, Dtype, Ferry, Result, Stack, View, convert, f16};
use bytemuck::Pod;
use cuferry_gpu::convert::convert_scaled;
use rayon::prelude::*;

/// 2^27 numbers.
fn plain<T: Pod, U: Pod>(ferry: &Ferry, memory: [Memory; 2], types @ [from, to]: [Dtype; 2]) -> Result<Job> {
    const PART: usize = 1 << 16;
    let len = scaled(ferry, 1 << 27);
    let mut ends = Ends::new(ferry, memory, types.map(|dtype| len * dtype.size()))?;
    let parts = ends.expected.par_chunks_mut(PART * to.size()).enumerate();
    parts.for_each(|(part, out)| fill_converted(out, part * PART * from.size(), types));
    let bytes = len * from.size().min(to.size());
    Ok(Job::new(ends, bytes, move |Stage { ends: Ends { ferry, src, dst, .. }, .. }, options, driver| {
        let (src, mut dst) = (array::<T, _>(src.view(), &[len])?, array::<U, _>(dst.view_mut(), &[len])?);
        in_turns(driver, |_| ferry.copy_with(Converted::between(src, from, to), dst.view_mut(), options))
    }))
}

/// Crops of 256 separate RGB images: to one normalised `f16` batch in planes, or as they are, in a batch of copies.
fn images(ferry: &Ferry, normalises: bool) -> Result<Job> {
    const SIDE: usize = 256;
    const CROP: usize = 224;
    const SCALES: [f32; 3] = [0.0171, 0.0175, 0.0174];
    const SHIFTS: [f32; 3] = [-2.118, -2.036, -1.804];
    let (count, mut rng) = (scaled(ferry, 256), fastrand::Rng::with_seed(5));
    let corners = Vec::from_iter((0..count).map(|_| [rng.usize(..SIDE - CROP), rng.usize(..SIDE - CROP)]));
    let (bytes, size) = (count * CROP * CROP * 3, if normalises { 2 } else { 1 });
    let mut ends = Ends::new(ferry, [Pageable, Device], [count * SIDE * SIDE * 3, size * bytes])?;
    let pixels = ends.src.as_slice()?;
    ends.expected.par_chunks_mut(size * bytes / count).enumerate().for_each(|(image, out)| {
        for number in 0..CROP * CROP * 3 {
            let ([top, left], pixel, channel) = (corners[image], number / 3, number % 3);
            let value =
                pixels[((image * SIDE + top + pixel / CROP) * SIDE + left + pixel % CROP) * 3 + channel];
            if normalises {
                let scaled: f16 = convert_scaled(value, SCALES[channel], SHIFTS[channel]);
                out[2 * (channel * CROP * CROP + pixel)..][..2].copy_from_slice(&scaled.to_le_bytes());
            } else {
                out[number] = value;
            }
        }
    });
    Ok(Job::new(Stage::in_parts(ends, count, false)?, bytes, move |stage, options, driver| {
        let Stage { ends: Ends { ferry, dst, .. }, parts, .. } = stage;
        let crops = parts.iter().zip(&corners).map(|(image, &[top, left])| {
            image.view().reshape(&[SIDE, SIDE, 3])?.slice(0, top..top + CROP)?.slice(1, left..left + CROP)
        });
        let (crops, out) = (crops.collect::<Result<Vec<_>>>()?, dst.view_mut().shared());
        let [scales, shifts] = [&SCALES, &SHIFTS].map(|factors| View::from(&factors[..]));
        in_turns(driver, |_| {
            if normalises {
                let batch = convert(Stack::new(crops.iter().copied())?).scale(scales).shift(shifts);
                let planes = array::<f16, _>(out, &[count, 3, CROP, CROP])?;
                return ferry.copy_with(batch, planes.permute(&[0, 2, 3, 1])?, options);
            }
            let (mut batch, out) = (ferry.batch(), array::<u8, _>(out, &[count, CROP, CROP, 3])?);
            crops.iter().enumerate().try_for_each(|(image, &crop)| batch.push(crop, out.index(0, image)?))?;
            ferry.copy_batch(&batch, options)
        })
    }))
}

/// The six inner faces of a cube of `f32`, in a batch that is built at each call.
fn faces(ferry: &Ferry) -> Result<Job> {
    let side = if ferry.info().is_gpu { 512 } else { 64 };
    let (face, places) = (side * side, [0, 1, 2].map(|axis| [(axis, 1), (axis, side - 2)]).concat());
    let mut ends = Ends::new(ferry, [Device, Pinned], [4 * side * face, 4 * 6 * face])?;
    for (number, out) in ends.expected.chunks_mut(4).enumerate() {
        let ((axis, at), mut index) = (places[number / face], vec![number % face / side, number % side]);
        index.insert(axis, at);
        fill_pattern(out, 4 * (index[0] * face + index[1] * side + index[2]));
    }
    Ok(Job::new(
        ends,
        4 * 6 * face,
        move |Stage { ends: Ends { ferry, src, dst, .. }, .. }, options, driver| {
            let (cube, out) =
                (array::<f32, _>(src.view(), &[side; 3])?, array(dst.view_mut().shared(), &[6, side, side])?);
            in_turns(driver, |_| {
                let mut batch = ferry.batch();
                places.iter().zip(0..).try_for_each(|(&(axis, at), face)| {
                    batch.push(cube.index(axis, at)?, out.index(0, face)?)
                })?;
                ferry.copy_batch(&batch, options)
            })
        },
    ))
}

/// A thousand uploads of 64 bytes, each a call of its own on one queue.
fn small_calls(ferry: &Ferry) -> Result<Job> {
    const SHAPE: [usize; 2] = [1000, 64];
    let ends = Ends::whole(ferry, [Pinned, Device], SHAPE[0] * SHAPE[1])?;
    Ok(Job::new(
        ends,
        SHAPE[0] * SHAPE[1],
        |Stage { ends: Ends { ferry, src, dst, .. }, .. }, options, driver| {
            driver(&mut || {
                ferry.scope(|queue| {
                    let (src, dst) =
                        (src.view().reshape(&SHAPE)?, queue.lend(dst.view_mut().reshape(&SHAPE)?));
                    (0..SHAPE[0]).try_for_each(|row| {
                        queue.copy_with(src.index(0, row)?, dst.index(0, row)?, options).map(drop)
                    })
                })
            })
        },
    ))
}

pub fn entries() -> Vec<Entry> {
    use Dtype::{Bf16, F32};
    const AUTO: &[&str] = &["auto"];
    vec![
        Job::entry("six-faces", AUTO, faces),
        Job::entry("upload", AUTO, |ferry| plain::<f32, f32>(ferry, [Pageable, Device], [F32; 2])),
        Job::entry("download", AUTO, |ferry| plain::<f32, f32>(ferry, [Device, Pageable], [F32; 2])),
        Job::entry("upload-f32-as-bf16", AUTO, |ferry| {
            plain::<f32, u16>(ferry, [Pageable, Device], [F32, Bf16])
        }),
        Job::entry("download-bf16-as-f32", AUTO, |ferry| {
            plain::<u16, f32>(ferry, [Device, Pageable], [Bf16, F32])
        }),
        Job::entry("image-batch", AUTO, |ferry| images(ferry, true)),
        Job::entry("crops-batch", AUTO, |ferry| images(ferry, false)),
        Job::entry("small-calls", AUTO, small_calls),
    ]
}
