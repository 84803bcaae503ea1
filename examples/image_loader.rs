//! Crops of separate RGB images become one normalised `f16` batch in planes, in one copy.
//!
//! CPU threads pack the bytes while the link carries them, and a kernel permutes, scales and converts.

use cuferry::{Ferry, Result, Route, Stack, View, convert, f16};

const IMAGES: usize = 32;
const SIDE: usize = 256;
const CROP: usize = 224;
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

fn main() -> Result<()> {
    let (ferry, mut rng) = (Ferry::for_this_build()?, fastrand::Rng::with_seed(1));
    let decoded =
        Vec::from_iter((0..IMAGES).map(|_| Vec::from_iter((0..SIDE * SIDE * 3).map(|_| rng.u8(..)))));
    let corners = Vec::from_iter((0..IMAGES).map(|_| [rng.usize(..=SIDE - CROP), rng.usize(..=SIDE - CROP)]));

    let crops = decoded.iter().zip(&corners).map(|(image, &[top, left])| {
        View::from(&image[..])
            .reshape(&[SIDE, SIDE, 3])?
            .slice(0, top..top + CROP)?
            .slice(1, left..left + CROP)
    });
    let crops = Stack::new(crops.collect::<Result<Vec<_>>>()?)?;
    let (scale, shift) =
        (DEVIATION.map(|deviation| 1.0 / (255.0 * deviation)), [0, 1, 2].map(|c| -MEAN[c] / DEVIATION[c]));
    let normalised = || convert(crops.clone()).scale(&scale).shift(&shift);

    let mut batch = ferry.device::<f16>(&[IMAGES, 3, CROP, CROP])?;
    let mut as_pixels = batch.view_mut().permute(&[0, 2, 3, 1])?;
    println!("{}", ferry.explain(normalised(), as_pixels.view_mut(), Route::Auto)?);
    ferry.copy(normalised(), as_pixels)?;

    for (at, found) in ferry.to_vec(&batch)?.into_iter().enumerate() {
        let (plane, y, x) = (at / (CROP * CROP), at / CROP % CROP, at % CROP);
        let (image, channel, [top, left]) = (plane / 3, plane % 3, corners[plane / 3]);
        let pixel = f32::from(decoded[image][((top + y) * SIDE + left + x) * 3 + channel]);
        assert!(
            (found.to_f32() - (pixel / 255.0 - MEAN[channel]) / DEVIATION[channel]).abs() < 2e-3,
            "element {at}"
        );
    }
    println!("{IMAGES} crops are right on {}", ferry.info().name);
    Ok(())
}
