//! Pinning, registration and pools.

use crate::common::{Gate, MIB, pattern, reopen, unless_refused};
use cuferry::Memory::{Device, Pageable, Pinned, Registered};
use cuferry::{Config, Error, Ferry, Result, Route, Simulation, View};
use std::io::Write;

crate::on_each_backend!(
    overlapping_registrations_are_refused,
    odd_ranges_in_one_page_register,
    a_copy_may_span_registrations,
    a_registered_vec_comes_back,
    a_read_only_file_can_be_uploaded,
    pinned_sizes_are_not_rounded_far_up,
    staging_keeps_to_its_budget,
    pooled_buffers_come_back_zeroed,
    a_plain_slice_keeps_its_pinning_where_that_is_sound,
    dropping_a_buffer_does_not_wait_for_a_kernel,
);
crate::tests!(
    the_steady_state_asks_the_driver_for_nothing,
    kernels_use_the_queried_address_of_registered_memory,
    pinned_memory_needs_no_support_for_registration
);

/// Uploads by every route that applies.
fn assert_uploads(ferry: &Ferry, view: View<'_, u8>, expected: &[u8]) -> Result<()> {
    for route in Route::ALL {
        let mut device = ferry.device::<u8>(view.shape())?;
        match unless_refused(ferry.copy_with(view, &mut device, route)) {
            Some(result) => assert!(result.and(ferry.to_vec(&device))? == expected, "{route}"),
            None => assert_ne!(route, Route::Auto),
        }
    }
    Ok(())
}

/// Three whole pages of `bytes`.
fn pages(bytes: &mut [u8]) -> &mut [u8] {
    let skip = bytes.as_ptr().align_offset(4096);
    &mut bytes[skip..skip + 3 * 4096]
}

fn overlapping_registrations_are_refused(ferry: &Ferry) -> Result<()> {
    let mut bytes = pattern(4 * 4096);
    let pages = &*pages(&mut bytes);
    ferry.register_ref(&pages[..8192], |first| {
        let second = ferry.register_ref(&pages[4096..], |_| Ok(()));
        assert_eq!(
            second,
            Err(Error::AlreadyRegistered { address: pages[4096..].as_ptr() as usize, bytes: 8192 })
        );
        assert_uploads(ferry, first, &pages[..8192])
    })?;
    ferry.register_ref(&pages[4096..], |second| assert_uploads(ferry, second, &pages[4096..]))
}

fn odd_ranges_in_one_page_register(ferry: &Ferry) -> Result<()> {
    let mut bytes = pattern(4 * 4096);
    let (first, second) = pages(&mut bytes)[8..208].split_at_mut(100);
    let expected = first.to_vec();
    ferry.register(first, |first| {
        assert_uploads(ferry, first.view(), &expected)?;
        ferry.register(second, |second| ferry.copy_with(&ferry.device_from(first)?, second, Route::Kernel))
    })?;
    assert_eq!(second, expected);
    Ok(())
}

fn a_copy_may_span_registrations(ferry: &Ferry) -> Result<()> {
    let mut bytes = pattern(4 * 4096);
    let pages = &*pages(&mut bytes);
    ferry.register_ref(&pages[..4096], |_| {
        assert_uploads(ferry, pages[2048..6144].into(), &pages[2048..6144])?;
        ferry.register_ref(&pages[4096..8192], |_| {
            assert_uploads(ferry, pages[2048..6144].into(), &pages[2048..6144])
        })
    })
}

fn a_plain_slice_keeps_its_pinning_where_that_is_sound(ferry: &Ferry) -> Result<()> {
    let bytes = pattern(3 * MIB);
    for (memory, len) in [(Pinned, 100), (Pinned, 3 * MIB), (Registered, 5000)] {
        let (mut host, mut device) =
            (ferry.buffer_from(memory, &bytes[..len])?, ferry.device::<u8>(&[len - 9])?);
        assert_eq!(View::from(&host.as_slice()?[9..]).memory(), memory);
        ferry.copy_with(&host.as_slice()?[9..], &mut device, Route::Kernel)?;
        ferry.copy_with(&device, &mut host.as_mut_slice()?[..len - 9], Route::Kernel)?;
        assert!(host.as_slice()?[..len - 9] == bytes[9..len]);
        // To another device it is ordinary memory.
        let other = Ferry::cpu();
        assert!(
            unless_refused(other.copy_with(host.as_slice()?, &mut other.device(&[len])?, Route::Kernel))
                .is_none()
        );
    }
    let mut mine = pattern(5000);
    assert_eq!(ferry.register(&mut mine, |view| Ok(View::from(&*view.into_slice()?).memory()))?, Registered);
    assert_eq!(View::from(&mine[..]).memory(), Pageable);
    // This borrow could go into a queue that outlasts the closure, and so the pinning.
    assert_eq!(ferry.register_ref(&mine, |_| Ok(View::from(&mine[..]).memory()))?, Pageable);
    Ok(())
}

fn a_registered_vec_comes_back(ferry: &Ferry) -> Result<()> {
    let elements = vec![0u8; 5000];
    let (address, mut buffer) = (elements.as_ptr(), ferry.register_vec(elements)?);
    ferry.copy_with(&ferry.device_from(&pattern(5000))?, &mut buffer, Route::Kernel)?;
    let mut elements = buffer.into_vec()?;
    assert!(elements.as_ptr() == address && elements == pattern(5000));
    assert_eq!(ferry.register(&mut elements, |view| Ok(view.memory()))?, Registered);
    assert_eq!(ferry.to_vec(&ferry.register_vec(Vec::<u8>::new())?)?, [0u8; 0]);
    Ok(())
}

fn a_read_only_file_can_be_uploaded(ferry: &Ferry) -> Result<()> {
    let (mut file, bytes) = (tempfile::NamedTempFile::new().unwrap(), pattern(100_003));
    file.write_all(&bytes).unwrap();
    let mut unable = Simulation::default();
    unable.no_read_only_registration = true;
    for ferry in [ferry, &Config::default().simulate(unable)] {
        // SAFETY: the file is this test's, and no longer written.
        let mapped = unsafe { ferry.map_file(file.path()) }?;
        assert_eq!(
            mapped.bytes().memory(),
            if ferry.info().can_register_read_only { Registered } else { Pageable }
        );
        assert_uploads(ferry, mapped.view(3, &[100, 1000])?, &bytes[3..])?;
        assert!(matches!(mapped.view::<u32>(4, &[25_000]), Err(Error::OutOfBounds { bytes: 100_003, .. })));
    }
    Ok(())
}

fn pinned_sizes_are_not_rounded_far_up(ferry: &Ferry) -> Result<()> {
    let _buffer = ferry.pinned::<u8>(&[129 * MIB + MIB / 2])?;
    assert!((129 * MIB..=132 * MIB).contains(&ferry.usage(Pinned).held));
    Ok(())
}

fn staging_keeps_to_its_budget(ferry: &Ferry) -> Result<()> {
    let bytes = pattern(256 * MIB);
    for (budget, most) in [(Some(16 * MIB), 16 * MIB), (Some(MIB / 2), MIB / 2), (None, 64 * MIB)] {
        let ferry = reopen(ferry, Config { pinned_budget: budget, ..Config::default() });
        let mut device = ferry.device::<u8>(&[bytes.len()])?;
        ferry.scope(|queue| {
            // More transfers at once than there are rings.
            bytes.chunks(32 * MIB).try_fold(device.view_mut(), |rest, part| {
                let (first, rest) = rest.split_at(0, part.len())?;
                queue.fork()?.copy_with(part, first, Route::Staged).map(|_| rest)
            })
        })?;
        assert!(ferry.to_vec(&device)? == bytes && ferry.usage(Pinned).held <= most, "{budget:?}");
    }
    Ok(())
}

fn pooled_buffers_come_back_zeroed(ferry: &Ferry) -> Result<()> {
    for (memory, len) in [(Device, 1000), (Pinned, 1000), (Pinned, 5 * MIB)] {
        let address = ferry.buffer_from(memory, &pattern(len))?.view().as_ptr();
        let again = ferry.buffer::<u8>(memory, &[len])?;
        assert!(again.view().as_ptr() == address && ferry.to_vec(&again)? == vec![0; len], "{memory}");
    }
    Ok(())
}

fn dropping_a_buffer_does_not_wait_for_a_kernel(ferry: &Ferry) -> Result<()> {
    // The large ones do not fit in the cache.
    let ferry = reopen(ferry, Config { pinned_cache: 4 * MIB, device_cache: 4 * MIB, ..Config::default() });
    let buffers = [(Device, MIB), (Pinned, MIB), (Device, 8 * MIB), (Pinned, 8 * MIB)]
        .map(|(memory, len)| ferry.buffer::<u8>(memory, &[len]).unwrap());
    let gate = Gate::new(&ferry)?;
    ferry.scope(|queue| {
        gate.close(queue)?;
        drop(buffers);
        gate.open(queue);
        Ok(())
    })?;
    assert_eq!(ferry.usage(Device).cached, MIB);
    Ok(())
}

fn the_steady_state_asks_the_driver_for_nothing() -> Result<()> {
    let simulation = Simulation::default();
    let (ferry, bytes) = (Config::default().simulate(simulation.clone()), pattern(3 * MIB));
    let round = || {
        let (mut device, mut pinned) = (ferry.device_from(&bytes)?, ferry.pinned::<u8>(&[3 * MIB])?);
        ferry.copy_within(device.view_mut(), |all| Ok((all.flip(0)?, all)))?;
        ferry.scope(|queue| queue.copy_with(device.view().flip(0)?, &mut pinned, Route::Pack))?;
        assert!(pinned.as_slice()? == bytes);
        Ok::<_, Error>(simulation.allocations())
    };
    let warm = round().and(round())?;
    assert_eq!(round()?, warm);
    ferry.trim();
    assert!(round()? > warm);
    Ok(())
}

fn kernels_use_the_queried_address_of_registered_memory() -> Result<()> {
    let simulation = Simulation::default();
    let (ferry, mut host, mut alias) = (Config::default().simulate(simulation.clone()), [1u8; 64], [2u8; 64]);
    let mut device = ferry.device::<u8>(&[60])?;
    // SAFETY: the alias is as long as the registration, and outlives it.
    unsafe { simulation.map_next_registration_at(alias.as_mut_ptr()) };
    ferry.register(&mut host, |view| ferry.copy_with(view.slice(0, 4..)?, &mut device, Route::Kernel))?;
    assert_eq!(ferry.to_vec(&device)?, [2; 60]);
    Ok(())
}

fn pinned_memory_needs_no_support_for_registration() -> Result<()> {
    let mut unable = Simulation::default();
    unable.no_registration = true;
    let ferry = Config::default().simulate(unable);
    assert_uploads(&ferry, ferry.pinned_from(&pattern(3 * MIB))?.view(), &pattern(3 * MIB))?;
    assert!(matches!(ferry.register_vec(vec![0u8; 9]), Err(Error::Registration { bytes: 9, .. })));
    Ok(())
}
