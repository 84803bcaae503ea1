//! The rules of conversion, on every route, against a search among all of a type's values.

use crate::common::unless_refused;
use cuferry::gpu::with_bits;
use cuferry::{Converted, Dtype, Error, F8E4M3, Ferry, Memory, Result, Route, View, bf16, convert, f16};
use fastrand::Rng;

crate::on_each_backend!(
    every_short_number_converts_to_every_float,
    wide_numbers_round_once,
    scales_are_one_fused_operation,
    the_documented_examples_hold,
    bad_conversions_are_refused_with_nothing_written,
    the_narrower_type_crosses_the_link,
);
crate::on_the_gpu!(older_cards_round_alike);

/// A float's exponent and fraction bits.
fn format(dtype: Dtype) -> Option<(u32, u32)> {
    [(Dtype::F16, (5, 10)), (Dtype::Bf16, (8, 7)), (Dtype::E4M3, (4, 3)), (Dtype::E5M2, (5, 2))]
        .into_iter()
        .find_map(|(known, format)| (known == dtype).then_some(format))
}

/// The size that some bits have by the formula, as if the exponents went on for ever.
fn size((exponent_bits, fraction_bits): (u32, u32), bits: u64) -> f64 {
    let (exponent, fraction) = ((bits >> fraction_bits) as i32, bits % (1 << fraction_bits));
    let whole = fraction + (u64::from(exponent > 0) << fraction_bits);
    whole as f64 * 2f64.powi(exponent.max(1) - ((1 << (exponent_bits - 1)) - 1) - fraction_bits as i32)
}

/// The bits of infinity, or in e4m3 of the largest number.
fn top(dtype: Dtype, (exponent_bits, fraction_bits): (u32, u32)) -> u64 {
    if dtype == Dtype::E4M3 { 0x7E } else { ((1 << exponent_bits) - 1) << fraction_bits }
}

fn value(dtype: Dtype, bits: u64) -> f64 {
    let Some(format) = format(dtype) else {
        return match dtype {
            Dtype::F64 => f64::from_bits(bits),
            Dtype::F32 => f32::from_bits(bits as u32).into(),
            Dtype::I8 => (bits as i8).into(),
            Dtype::I16 => (bits as i16).into(),
            _ => bits as f64,
        };
    };
    let sign = 1 << (8 * dtype.size() - 1);
    let size = match bits & !sign {
        rest if rest > top(dtype, format) => f64::NAN,
        rest if rest == top(dtype, format) && dtype != Dtype::E4M3 => f64::INFINITY,
        rest => size(format, rest),
    };
    if bits & sign == 0 { size } else { -size }
}

fn nearest(dtype: Dtype, value: f64) -> u64 {
    let sign = 1 << (8 * dtype.size() - 1);
    let format = match format(dtype) {
        _ if value.is_nan() => return sign - 1,
        Some(format) => format,
        None if dtype == Dtype::F64 => return value.to_bits(),
        None => return (value as f32).to_bits().into(),
    };
    let (mut below, mut above) = (0, top(dtype, format));
    while above - below > 1 {
        let middle = (below + above) / 2;
        *(if size(format, middle) <= value.abs() { &mut below } else { &mut above }) = middle;
    }
    let half_way = (size(format, below) + size(format, above)) / 2.0;
    let goes_up = value.abs() > half_way || value.abs() == half_way && above % 2 == 0;
    (if goes_up { above } else { below }) | if value.is_sign_negative() { sign } else { 0 }
}

/// Converts numbers by CPU threads and by a kernel, each as a row and one by one, and compares with `expected`.
fn check(ferry: &Ferry, [from, to]: [Dtype; 2], numbers: &[u64], factors: Option<[f32; 2]>) -> Result<()> {
    let expected = Vec::from_iter(numbers.iter().map(|&bits| match factors {
        Some([scale, shift]) => nearest(to, (value(from, bits) as f32).mul_add(scale, shift).into()),
        None => nearest(to, value(from, bits)),
    }));
    let bytes =
        Vec::from_iter(numbers.iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(from.size())));
    for (memory, is_flipped) in
        [(Memory::Pageable, false), (Memory::Device, false), (Memory::Pageable, true), (Memory::Device, true)]
    {
        let src = ferry.buffer_from(memory, &bytes)?;
        let (start, step) = if is_flipped { (bytes.len() - from.size(), -1) } else { (0, 1) };
        let mut found: Vec<u64> = with_bits!(to.size(), To => {
            let converted: Converted<To> = with_bits!(from.size(), From => {
                let numbers = src.view().as_strided::<From>(start, &[numbers.len()], &[step * from.size() as isize])?;
                Converted::between(numbers, from, to)
            });
            let converted = factors.into_iter().fold(converted, |all, [scale, shift]| all.scale(scale).shift(shift));
            let dst = ferry.buffer_from(memory, converted)?;
            ferry.to_vec(&dst)?.into_iter().map(|bits| u128::from(bits) as u64).collect()
        });
        if is_flipped {
            found.reverse();
        }
        for ((bits, found), expected) in numbers.iter().zip(found).zip(&expected) {
            assert_eq!(found, *expected, "{bits:#x} from {from} to {to} in {memory} memory, {factors:?}");
        }
    }
    Ok(())
}

fn floats() -> impl Iterator<Item = Dtype> {
    Dtype::ALL.into_iter().filter(|dtype| dtype.is_real())
}

fn every_short_number_converts_to_every_float(ferry: &Ferry) -> Result<()> {
    for from in Dtype::ALL.into_iter().filter(|dtype| dtype.size() <= 2) {
        let all = Vec::from_iter(0..1 << (8 * from.size()));
        floats().filter(|&to| to != from).try_for_each(|to| check(ferry, [from, to], &all, None))?;
    }
    Ok(())
}

/// Each value of a narrow type and each tie between two, with their neighbours; and the specials, and random bits.
fn hard_numbers(from: Dtype, to: Dtype) -> Vec<u64> {
    let mut rng = Rng::with_seed(8);
    let mut sizes =
        vec![0.0, f64::INFINITY, f64::NAN, f64::MAX, f64::MIN_POSITIVE, 5e-324, 1e-45, 7.006492321624085e-46];
    sizes.extend([f32::MAX, f32::MIN_POSITIVE].map(f64::from));
    sizes.extend([f64::from(f32::MAX) + 2f64.powi(103), 1.0 + 2f64.powi(-24), 1.0 + 3.0 * 2f64.powi(-24)]);
    if let Some(format) = format(to) {
        let all = (0..=top(to, format)).filter(|bits| to.size() == 1 || bits % 16 < 2 || bits % 16 == 15);
        sizes.extend(
            all.flat_map(|bits| [size(format, bits), (size(format, bits) + size(format, bits + 1)) / 2.0]),
        );
    }
    let (bits, mask) = (
        |size: f64| if from == Dtype::F64 { size.to_bits() } else { (size as f32).to_bits().into() },
        u64::MAX >> (64 - 8 * from.size()),
    );
    let near = sizes
        .into_iter()
        .flat_map(|size| [size, -size])
        .flat_map(|size| [-1, 0, 1].map(|step| bits(size).wrapping_add_signed(step)));
    near.chain((0..5000).map(|_| rng.u64(..))).map(|bits| bits & mask).collect()
}

fn wide_numbers_round_once(ferry: &Ferry) -> Result<()> {
    for from in [Dtype::F64, Dtype::F32] {
        floats()
            .filter(|&to| to != from)
            .try_for_each(|to| check(ferry, [from, to], &hard_numbers(from, to), None))?;
    }
    Ok(())
}

fn older_cards_round_alike(ferry: &Ferry) -> Result<()> {
    wide_numbers_round_once(&crate::common::reopen(
        ferry,
        cuferry::Config { portable_ptx: true, ..Default::default() },
    ))
}

fn scales_are_one_fused_operation(ferry: &Ferry) -> Result<()> {
    let mut rng = Rng::with_seed(9);
    for (from, to) in Dtype::ALL.into_iter().flat_map(|from| floats().map(move |to| (from, to))) {
        let numbers = Vec::from_iter((0..999).map(|_| rng.u64(..) >> (64 - 8 * from.size())));
        check(ferry, [from, to], &numbers, Some([rng.f32() * 3.0, rng.f32() - 0.5]))?;
    }
    // Rounding the product first would give 0, and a shift of +0 would lose the sign of -0.
    let x = 1.0 + f32::EPSILON;
    assert_eq!(ferry.to_vec::<f32>(convert(&[x]).scale(x).shift(-(x * x)))?, [f32::EPSILON * f32::EPSILON]);
    assert!(ferry.to_vec::<f32>(convert(&[-0.0f32]).scale(2.0))?[0].is_sign_negative());
    Ok(())
}

fn the_documented_examples_hold(ferry: &Ferry) -> Result<()> {
    let large = ferry.device_from::<F8E4M3>(convert(&[1000f32, 448.0, 464.0, 465.0, -1000.0]))?;
    assert_eq!(ferry.to_vec::<f32>(convert(&large))?, [448.0, 448.0, 448.0, 448.0, -448.0]);
    let just_over_a_tie = ferry.device_from(&[1.0 + 2f64.powi(-8) + 2f64.powi(-40)])?;
    assert_eq!(ferry.to_vec::<bf16>(convert(&just_over_a_tie))?, [bf16::from_f32(1.0078125)]);
    Ok(())
}

fn bad_conversions_are_refused_with_nothing_written(ferry: &Ferry) -> Result<()> {
    let (values, on_device) = (View::from(&[1f32; 6][..]).reshape(&[2, 3])?, ferry.device_from(&[2f32])?);
    let (mut halves, mut bytes) = (ferry.device::<f16>(&[2, 3])?, ferry.device::<u8>(&[2, 3])?);
    assert_eq!(
        ferry.copy(convert(values), &mut bytes),
        Err(Error::NoConversion { from: Dtype::F32, to: Dtype::U8 })
    );
    let scaled_integers =
        ferry.copy(convert(View::from(&[1u8; 6][..]).reshape(&[2, 3])?).scale(2.0), &mut bytes);
    assert_eq!(scaled_integers, Err(Error::NoConversion { from: Dtype::U8, to: Dtype::U8 }));
    let unfit = Err(Error::Broadcast { from: vec![2], to: vec![2, 3] });
    assert_eq!(ferry.copy(convert(values).scale(&[1.0, 2.0]), &mut halves), unfit);
    assert_eq!(ferry.copy(convert(values).shift(&[1.0, 2.0]), &mut halves), unfit);
    assert!(matches!(
        ferry.copy(convert(values).scale(&on_device), &mut halves),
        Err(Error::WrongMemory { .. })
    ));
    assert!(matches!(
        ferry.copy(Converted::between(values, Dtype::F64, Dtype::F16), &mut halves),
        Err(Error::Limit { found: 4, .. })
    ));
    assert!(matches!(
        ferry.copy(convert(convert::<f32, bf16>(values)), &mut halves),
        Err(Error::Limit { found: 2, .. })
    ));
    let odd = bytes.view().bytes()?.as_strided::<f16>(1, &[2, 3], &[0, 0])?;
    assert!(matches!(
        ferry.copy(convert(odd).scale(2.0), &mut halves),
        Err(Error::Misaligned { align: 2, .. })
    ));
    assert!(unless_refused(ferry.copy_with(convert(values), &mut halves, Route::Dma)).is_none());
    assert!(ferry.to_vec(&halves)? == [f16::ZERO; 6] && ferry.to_vec(&bytes)? == [0; 6]);
    Ok(())
}

fn the_narrower_type_crosses_the_link(ferry: &Ferry) -> Result<()> {
    const LEN: usize = 1 << 22;
    let ferry = crate::common::reopen(
        ferry,
        cuferry::Config { profile: Some(Default::default()), threads: 16, ..Default::default() },
    );
    let (wide, narrow) = (vec![0f32; LEN], vec![0u8; LEN]);
    let mut on_device = (ferry.device::<bf16>(&[LEN])?, ferry.device::<f32>(&[LEN])?);
    let legs = ferry.explain(convert(&wide), &mut on_device.0, Route::Auto)?.legs;
    assert!(
        legs.len() == 1
            && legs[0].starts_with("8388608 bytes")
            && legs[0].ends_with("to bf16 by the threads"),
        "{legs:?}"
    );
    let legs = ferry.explain(convert(&narrow), &mut on_device.1, Route::Auto)?.legs;
    assert!(
        legs[0].starts_with("4194304 bytes from pageable") && legs[1].ends_with("converted from u8 to f32"),
        "{legs:?}"
    );
    Ok(())
}
