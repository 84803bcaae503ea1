//! Layouts that are easy to get wrong.

use crate::common::{checked, pattern, reopen, unless_refused};
use cuferry::Memory::{Device, Pageable, Pinned, Registered};
use cuferry::harness::Location::Source;
use cuferry::harness::{Case, Entry, Picked, Runner, SideSpec};
use cuferry::{Config, Ferry, Layout, Memory, Profile, Result, Route};

crate::on_each_backend!(
    awkward_layouts_give_numpys_bytes,
    bad_layouts_are_refused_with_their_numbers,
    every_tail_at_every_misalignment,
    a_small_view_reaches_past_4_gib,
    copies_of_2_and_4_gib_end_and_are_right,
    fifteen_axes_are_permuted,
    narrow_units_are_permuted_in_roomy_tiles,
    padded_rows_on_the_device_go_in_plain_words,
);

fn at(side: impl Into<SideSpec>, offset: usize, strides: &[isize]) -> SideSpec {
    side.into().strided(offset, strides)
}

fn from(side: impl Into<SideSpec>, offset: i64) -> SideSpec {
    SideSpec { offset, ..side.into() }
}

fn picking(memory: Memory, rows: usize, index: &[i64]) -> SideSpec {
    SideSpec { rows: Some(rows), index: Some(Picked::Listed(index.to_vec())), ..memory.into() }
}

fn awkward_layouts_give_numpys_bytes(ferry: &Ferry) {
    // Each checksum is that of NumPy's result, so the harness's own reference is checked too.
    for (case, crc32) in [
        (Case::new("plane at x 1", 8, &[4, 4], at(Device, 8, &[128, 32]), Pinned), 0x1337e9e4),
        (
            Case::new(
                "one column only",
                4,
                &[4],
                Pinned,
                SideSpec { bytes: Some(128), ..at(Device, 8, &[32]) },
            ),
            0x5d8316f6,
        ),
        (Case::new("into wider rows", 4, &[2, 3], Pageable, at(Device, 0, &[16, 4])), 0x18b19a55),
        (Case::new("step minus two", 4, &[4], at(Device, 32, &[-8]), Pageable), 0x5f596a1f),
        (Case::new("broadcast row", 4, &[4, 3], at(Pinned, 0, &[0, 4]), Device), 0x48c2e9e6),
        (
            Case::new("columns of a pinned matrix", 8, &[1000, 100], at(Pinned, 1600, &[8000, 8]), Device),
            0xd0274fc0,
        ),
        (
            Case::new(
                "column major slab",
                4,
                &[4000, 200],
                at(Pageable, 4000, &[4, 131072]),
                at(Device, 0, &[4, 16000]),
            ),
            0x954bcf56,
        ),
        (Case::new("million narrow rows", 4, &[1048576], at(Registered, 0, &[8]), Device), 0x153ef074),
        (Case::new("misaligned both ways", 1, &[100003], from(Registered, 3), from(Device, 13)), 0x5d0368ef),
        (Case::new("pitch past 2 gib", 1, &[2, 16], at(Device, 0, &[2147483664, 1]), Pinned), 0x5cce94bb),
        (Case::new("odd transpose", 2, &[1021, 769], at(Device, 0, &[2, 2042]), Pinned), 0x11a84568),
        (
            Case::new("rgb crop to planes", 1, &[3, 224, 224], at(Pinned, 12336, &[1, 768, 3]), Device),
            0x95bbca08,
        ),
        (Case::new("shift in place", 4, &[4500, 100], Device, from(Source, 200000)), 0xa8e49b59),
        (
            Case::new("gather with repeats", 4, &[5, 602], picking(Pinned, 9, &[8, 0, 3, 3, 1]), Device),
            0x813eeb72,
        ),
        (Case::new("scatter odd rows", 1, &[3, 353], Device, picking(Pinned, 7, &[6, 0, 2])), 0x33348d18),
        (Case::new("empty", 4, &[0, 7], Pinned, Device), 0x74465cc5),
        (Case::new("scalar", 16, &[], Device, Pinned), 0xdf5fc878),
    ] {
        assert_eq!(checked(ferry, case.clone()).routes[0].crc32, Some(crc32), "{}", case.name);
    }
}

fn bad_layouts_are_refused_with_their_numbers(ferry: &Ferry) {
    for (case, cause) in [
        (Case::new("self overlap", 4, &[7, 2], Pinned, at(Device, 0, &[4, 8])), "overlaps itself"),
        (Case::new("broadcast destination", 4, &[4, 3], Pinned, at(Device, 0, &[0, 4])), "overlaps itself"),
        (
            Case::new("past the end", 4, &[10], SideSpec { bytes: Some(39), ..Device.into() }, Pinned),
            "0..40 of an allocation of 39",
        ),
        (Case::new("before the start", 4, &[4], at(Device, 8, &[-4]), Pinned), "-4..12"),
        (Case::new("index", 4, &[2, 8], picking(Pinned, 4, &[1, 4]), Device), "index 4 at position 1"),
        (
            Case::new("repeated scatter", 4, &[2, 8], Device, picking(Pinned, 4, &[1, 1])),
            "index 1 at position 1",
        ),
        (Case::new("overflow", 8, &[1099511627776, 1099511627776], Device, Pinned), "1099511627776"),
    ] {
        let row = Runner::default().run(ferry, &Entry::from(case));
        assert!(row.error.as_ref().is_some_and(|error| error.contains(cause)), "{row:?}");
    }
}

fn every_tail_at_every_misalignment(ferry: &Ferry) -> Result<()> {
    const CELL: usize = 320;
    // Short lengths move as plain words, and the longer ones through the realigning path.
    let lengths: Vec<usize> = (0..=33).chain([90, 91, 92, 129, 255, 290]).collect();
    let (source, blank) = (pattern(CELL), vec![0xA5u8; CELL * 256]);
    for (from, to) in [(Pinned, Device), (Device, Pinned), (Device, Device)] {
        let (src, mut dst) = (ferry.buffer_from(from, &source)?, ferry.buffer(to, &[blank.len()])?);
        for (&len, route) in lengths.iter().flat_map(|len| [(len, Route::Kernel), (len, Route::Resident)]) {
            let mut expected = blank.clone();
            ferry.copy(&blank, &mut dst)?;
            ferry.scope(|queue| {
                let dst = queue.lend(dst.view_mut());
                (0..256).try_for_each(|cell| {
                    let (a, b) = (cell / 16, cell * CELL + cell % 16);
                    expected[b..b + len].copy_from_slice(&source[a..a + len]);
                    queue
                        .copy_with(src.view().slice(0, a..a + len)?, dst.slice(0, b..b + len)?, route)
                        .map(drop)
                })
            })?;
            assert!(ferry.to_vec(&dst)? == expected, "{len} bytes from {from} to {to} by {route}");
        }
    }
    Ok(())
}

fn a_small_view_reaches_past_4_gib(ferry: &Ferry) -> Result<()> {
    const PITCH: usize = (1 << 31) + 48;
    let (mut far, rows) =
        (ferry.device::<u8>(&[2 * PITCH + 40])?, ferry.pinned_from(&pattern(120))?.reshape(&[3, 40])?);
    for route in Route::ALL {
        let view = far.view_mut().as_strided::<u8>(0, &[3, 40], &[PITCH as isize, 1])?.shared();
        ferry.copy(cuferry::View::from(&[0u8][..]).broadcast(&[3, 40])?, view)?;
        let Some(result) = unless_refused(ferry.copy_with(&rows, view, route)) else { continue };
        result?;
        let mut back = ferry.pinned::<u8>(&[3, 40])?;
        ferry.copy_with(view, &mut back, route)?;
        assert_eq!(back.as_slice()?, rows.as_slice()?, "{route}");
        assert_eq!(ferry.to_vec(far.view().slice(0, 2 * PITCH..)?)?, rows.as_slice()?[80..], "{route}");
    }
    Ok(())
}

fn copies_of_2_and_4_gib_end_and_are_right(ferry: &Ferry) -> Result<()> {
    // The source repeats with a prime period, so a wrapped offset shows.
    const PERIOD: usize = 1_000_003;
    let (period, longest) = (pattern(PERIOD), (1usize << 32) + 1);
    let periods = longest.div_ceil(PERIOD);
    let src = ferry.device_from(cuferry::View::from(&period[..]).broadcast(&[periods, PERIOD])?)?;
    for len in [(1 << 31) - 1, longest] {
        let mut dst = ferry.pinned::<u8>(&[len + 1])?;
        for route in [Route::Kernel, Route::Dma, Route::Staged] {
            dst.as_mut_slice()?.iter_mut().step_by(4001).for_each(|byte| *byte = !*byte);
            dst.as_mut_slice()?[len - 1..].fill(!period[(len - 1) % PERIOD]);
            ferry.copy_with(src.view().bytes()?.slice(0, ..len)?, dst.view_mut().slice(0, ..len)?, route)?;
            let (copied, after) = dst.as_slice()?.split_at(len);
            assert!(
                copied.chunks(PERIOD).all(|part| part == &period[..part.len()]),
                "{len} bytes by {route}"
            );
            assert_eq!(after, [!period[(len - 1) % PERIOD]]);
        }
    }
    Ok(())
}

fn fifteen_axes_are_permuted(ferry: &Ferry) {
    let reversed: Vec<isize> = (0..15).map(|axis| 4 << axis).collect();
    let gapped: Vec<isize> = (0..15).map(|axis| 4 * 3isize.pow(axis) % 1_000_003).collect();
    for strides in [reversed, gapped] {
        checked(ferry, Case::new("", 4, &[2; 15], at(Device, 0, &strides), Pinned));
    }
}

fn narrow_units_are_permuted_in_roomy_tiles(ferry: &Ferry) -> Result<()> {
    let (mut profile, mut rng) = (Profile::default(), fastrand::Rng::with_seed(16));
    profile.tuning.set("roomy_fewest_bytes", 16_384.0)?;
    let ferry = reopen(ferry, Config { profile: Some(profile), ..Config::default() });
    // A word of 16 bytes spans two steps of an axis of 15 bytes or of 7 pairs, and three of a shorter one.
    for shape in [&[211, 29, 47][..], &[97, 15, 14, 13], &[7, 6, 61, 67], &[5, 16, 17, 8, 23], &[401, 409]] {
        for elem in [1, 2, 3, 1, 2] {
            let mut order = Vec::from_iter(0..shape.len());
            rng.shuffle(&mut order);
            let src = Layout::dense(shape, elem)?.permute(&order)?.flip(rng.usize(..shape.len()))?;
            let case = Case::new("roomy", elem, src.shape(), at(Device, src.offset(), src.strides()), Device);
            let runner = Runner { only: vec!["kernel".into()], ..Runner::default() };
            let row = runner.run(&ferry, &Entry::from(case));
            assert!(row.is_right() && row.routes[0].crc32.is_some(), "{src:?}\n{row:?}");
        }
    }
    Ok(())
}

fn padded_rows_on_the_device_go_in_plain_words(ferry: &Ferry) -> Result<()> {
    for words in [16, 17, 57, 62, 63, 255] {
        let pitch = 4 * words as isize;
        let (src, dst) = (
            at(Device, 4, &[50 * (pitch + 4), pitch + 4, 4]),
            at(Device, 0, &[12 * (pitch + 8), pitch + 8, 4]),
        );
        checked(ferry, Case::new("padded", 4, &[3, 11, words], src, dst));
        checked(
            ferry,
            Case::new("scattered", 4, &[3, words], from(Device, 4), picking(Device, 9, &[8, 0, 3])),
        );
    }
    let (src, mut dst) = (ferry.device::<f32>(&[100, 60])?, ferry.device(&[100, 57])?);
    assert!(
        ferry.explain(src.view().slice(1, ..57)?, &mut dst, Route::Kernel)?.legs[0].ends_with("row by row")
    );
    Ok(())
}
