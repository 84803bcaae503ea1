//! Drivers and cards that differ from the one at hand, as the CPU back end models them.

use crate::common::pattern;
use cuferry::harness::Lab;
use cuferry::{Config, DeviceInfo, Error, Ferry, Memory, Profile, Ptx, Result, Route, Simulation};

crate::tests!(
    batches_use_the_devices_address_of_registered_memory,
    a_device_alias_is_not_taken_for_a_host_address,
    bulk_copies_have_the_form_that_every_later_card_runs_itself,
    the_librarys_ptx_has_no_benchmark_kernels,
    the_built_in_profile_follows_the_link_and_the_memory,
);
// libNVVM marks both versions with its own number, so an older driver loads neither.
#[cfg(not(feature = "rust-cuda"))]
crate::tests!(an_older_driver_gets_the_older_ptx);
crate::on_each_backend!(a_very_long_batch_takes_several_driver_calls);

/// Registers ones, of which the device sees twos at another address, and calls `test` with that address.
fn with_alias(test: impl FnOnce(&Ferry, cuferry::View<'_, u8>, *const u8) -> Result<()>) -> Result<()> {
    let simulation = Simulation::default();
    let (ferry, mut host, mut alias) =
        (Config::default().simulate(simulation.clone()), [1u8; 640], [2u8; 640]);
    // SAFETY: the alias is as long as the registration, and outlives it.
    unsafe { simulation.map_next_registration_at(alias.as_mut_ptr()) };
    ferry.register(&mut host, |view| test(&ferry, view.view(), alias.as_ptr()))
}

fn batches_use_the_devices_address_of_registered_memory() -> Result<()> {
    with_alias(|ferry, host, _| {
        let (table, mut device) = (host.reshape(&[20, 32])?, ferry.device::<u8>(&[20, 32])?);
        let (mut batch, rows) = (ferry.batch(), device.view_mut().shared());
        (0..20).try_for_each(|row| batch.push(table.index(0, row)?, rows.index(0, row)?))?;
        ferry.copy_batch(&batch, Route::Dma)?;
        assert_eq!(ferry.to_vec(rows)?, [2; 640]);
        let mut picked = ferry.device::<u8>(&[20, 32])?;
        ferry.copy_with(table.rows(&[3u32; 20]), &mut picked, Route::Dma)?;
        assert_eq!(ferry.to_vec(&picked)?, [2; 640]);
        Ok(())
    })
}

fn a_device_alias_is_not_taken_for_a_host_address() -> Result<()> {
    with_alias(|ferry, host, alias| {
        for given in [host.as_ptr(), alias] {
            // SAFETY: the registration outlives the view, and nothing writes it.
            let view = unsafe { ferry.view_raw(given.add(8), 16) }?;
            assert_eq!((view.memory(), view.as_slice()?), (Memory::Registered, &[1; 16][..]));
            let mut device = ferry.device::<u8>(&[16])?;
            ferry.copy_with(view, &mut device, Route::Kernel)?;
            assert_eq!(ferry.to_vec(&device)?, [2; 16]);
        }
        Ok(())
    })
}

fn a_very_long_batch_takes_several_driver_calls(ferry: &Ferry) -> Result<()> {
    const PIECES: usize = 51_828;
    let src = ferry.pinned_from(&pattern(8 * PIECES))?.reshape(&[PIECES, 8])?;
    let (mut by_batch, mut by_list) = (ferry.device::<u8>(src.shape())?, ferry.device::<u8>(src.shape())?);
    let (mut batch, rows) = (ferry.batch(), by_batch.view_mut().shared());
    (0..PIECES).try_for_each(|row| batch.push(src.view().index(0, row)?, rows.index(0, row)?))?;
    ferry.copy_batch(&batch, Route::Dma)?;
    ferry.copy_with(src.view().rows(Vec::from_iter(0..PIECES as u32)), &mut by_list, Route::Dma)?;
    assert!(ferry.to_vec(rows)? == src.as_slice()? && ferry.to_vec(&by_list)? == src.as_slice()?);
    Ok(())
}

#[cfg_attr(feature = "rust-cuda", expect(dead_code))]
fn an_older_driver_gets_the_older_ptx() -> Result<()> {
    let mut older = Simulation::default();
    older.newest_ptx = Some((8, 2));
    let ferry = Config::default().simulate(older);
    Lab::new(&ferry)?;
    let (sm, text) = cuferry_starter::PTX[1];
    let refused = ferry.load(&[Ptx { sm, text }]).err();
    assert!(
        matches!(&refused, Some(Error::Load { cause, .. }) if cause.contains("PTX 8.6 is too new")),
        "{refused:?}"
    );
    Ok(())
}

fn bulk_copies_have_the_form_that_every_later_card_runs_itself() {
    let copies: Vec<_> = include_str!("../../gpu/ptx/lab/sm_90.ptx")
        .lines()
        .filter(|line| line.contains("cp.async.bulk"))
        .collect();
    assert!(!copies.is_empty() && copies.iter().all(|line| line.contains(".shared::cta.")), "{copies:?}");
}

fn the_librarys_ptx_has_no_benchmark_kernels() {
    let ptx = include_str!("../../gpu/ptx/sm_90.ptx");
    assert!(ptx.contains("cuferry_plane") && !ptx.contains("cuferry_lab"));
}

fn the_built_in_profile_follows_the_link_and_the_memory() {
    let rates = |change: fn(&mut DeviceInfo)| {
        let mut info = Ferry::cpu().info().clone();
        (info.sm, info.link_gb_per_s, info.memory_gb_per_s) = (90, Some(63.0), Some(3352.0));
        change(&mut info);
        let dma = Profile::built_in(&info, 16).dma;
        [dma.up.gb_per_s.round(), dma.within.gb_per_s.round()]
    };
    assert_eq!(rates(|info| info.sm = 70), [54.0, 1440.0]);
    assert_eq!(rates(|info| info.link_gb_per_s = Some(31.5)), [27.0, 1440.0]);
    assert_eq!(rates(|info| info.memory_gb_per_s = Some(838.0)), [54.0, 360.0]);
    assert_eq!(rates(|info| (info.integrated, info.memory_gb_per_s) = (true, Some(209.5))), [90.0, 90.0]);
}
