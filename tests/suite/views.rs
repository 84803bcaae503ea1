//! Deriving views, and what a copy refuses.

use cuferry::{Error, Ferry, Layout, Memory, Refusal, Result, Route, View};

crate::on_each_backend!(
    derived_views_keep_their_memory_and_pick_the_right_elements,
    refused_copies_write_nothing,
    copies_within_a_buffer_read_first
);
crate::tests!(bad_derivations_name_their_numbers, a_view_with_repeats_cannot_be_split);

fn derived_views_keep_their_memory_and_pick_the_right_elements(ferry: &Ferry) -> Result<()> {
    for memory in Memory::ALL {
        let cube = ferry.buffer_from(memory, &(0..24).collect::<Vec<u16>>())?.reshape(&[2, 3, 4])?;
        for (view, expected) in [
            (cube.view().index(0, 1)?.slice(1, 1..=2)?, &[13, 14, 17, 18, 21, 22][..]),
            (cube.view().step(2, 3)?.index(1, 0)?, &[0, 3, 12, 15]),
            (cube.view().flip(1)?.index(2, 0)?, &[8, 4, 0, 20, 16, 12]),
            (cube.view().permute(&[2, 0, 1])?.index(0, 1)?, &[1, 5, 9, 13, 17, 21]),
            (cube.view().index(2, 3)?.slice(1, 2..)?.broadcast(&[1, 2, 2])?, &[11, 11, 23, 23]),
            (cube.view().slice(1, 3..)?.flip(2)?, &[]),
        ] {
            assert_eq!((view.memory(), &ferry.to_vec(view)?[..]), (memory, expected));
        }
    }
    Ok(())
}

fn refused_copies_write_nothing(ferry: &Ferry) -> Result<()> {
    let (ones, mut dst) = (vec![1u32; 12], ferry.device::<u32>(&[3, 4])?);
    let src = View::from(&ones[..]).reshape(&[3, 4])?;
    assert_eq!(ferry.copy(&ones, &mut dst), Err(Error::ShapeMismatch { src: vec![12], dst: vec![3, 4] }));
    assert_eq!(
        ferry.copy_with(src, &mut dst, Route::Kernel),
        Err(Error::Route { route: Route::Kernel, reason: Refusal::Pageable })
    );
    let repeated = dst.view_mut().index(0, 0)?.broadcast(&[3, 4])?;
    assert_eq!(
        ferry.copy(src, repeated),
        Err(Error::SelfOverlap { shape: vec![3, 4], strides: vec![0, 4], elem: 4 })
    );
    assert!(matches!(Ferry::cpu().copy(src, &mut dst), Err(Error::ForeignMemory { .. })));
    assert!(matches!(dst.as_slice(), Err(Error::WrongMemory { found: Memory::Device, .. })));
    assert_eq!(ferry.to_vec(&dst)?, [0; 12]);
    for memory in Memory::ALL {
        assert!(
            matches!(ferry.buffer::<u8>(memory, &[1 << 46]), Err(Error::OutOfMemory { bytes, .. }) if bytes == 1 << 46)
        );
    }
    Ok(())
}

fn copies_within_a_buffer_read_first(ferry: &Ferry) -> Result<()> {
    for memory in Memory::ALL {
        let mut square = ferry.buffer_from(memory, &(0..9).collect::<Vec<u8>>())?.reshape(&[3, 3])?;
        ferry.copy_within(square.view_mut(), |all| Ok((all.permute(&[1, 0])?, all)))?;
        assert_eq!(ferry.to_vec(&square)?, [0, 3, 6, 1, 4, 7, 2, 5, 8]);
    }
    // A periodic halo interleaves with its source, but shares no byte.
    let mut cube = ferry.device::<f32>(&[34, 34, 34])?;
    let all = cube.view_mut().shared();
    let needs_temporary =
        |src, dst| ferry.explain(src, dst, Route::Auto).map(|explained| explained.copy.contains("temporary"));
    for axis in 0..3 {
        assert!(!needs_temporary(all.index(axis, 32)?, all.index(axis, 0)?)?);
        assert!(needs_temporary(all.slice(axis, 1..)?, all.slice(axis, ..33)?)?);
    }
    Ok(())
}

fn bad_derivations_name_their_numbers() -> Result<()> {
    let layout = Layout::dense(&[2, 3], 4)?;
    assert_eq!(layout.slice(1, 2..4), Err(Error::Range { axis: 1, start: 2, end: 4, extent: 3 }));
    assert_eq!(layout.index(2, 0), Err(Error::NoSuchAxis { axis: 2, rank: 2 }));
    assert_eq!(layout.step(0, 0), Err(Error::ZeroStep { axis: 0 }));
    assert_eq!(layout.permute(&[1, 1]), Err(Error::Permutation { order: vec![1, 1], rank: 2 }));
    assert_eq!(layout.broadcast(&[2, 4]), Err(Error::Broadcast { from: vec![2, 3], to: vec![2, 4] }));
    assert_eq!(Layout::dense(&[1; 17], 1), Err(Error::TooManyAxes { rank: 17 }));
    assert_eq!(
        Layout::strided(4, &[3], &[4], 4, 15),
        Err(Error::OutOfBounds { start: 4, end: 16, bytes: 15 })
    );
    assert_eq!(Layout::strided(0, &[0, 4], &[0, isize::MAX], 1, 0)?.strides(), [4, 1]);
    assert!(layout.index(0, usize::MAX).is_err() && Layout::dense(&[usize::MAX, 2], 1).is_err());
    Ok(())
}

fn a_view_with_repeats_cannot_be_split() -> Result<()> {
    let mut one = [0u8];
    let repeated = cuferry::ViewMut::from(&mut one[..]).broadcast(&[2])?;
    assert!(matches!(repeated.split_at(0, 1), Err(Error::SelfOverlap { .. })));
    Ok(())
}
