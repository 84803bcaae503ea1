//! The choice of route, and stored profiles.

use crate::common::reopen;
use cuferry::Memory::{Device, Pageable, Pinned};
use cuferry::harness::{Case, SideSpec, suite};
use cuferry::{Config, Error, Ferry, Goal, Options, Profile, Result, Route};

crate::on_each_backend!(copies_take_the_route_that_is_explained);
crate::tests!(
    the_built_in_profile_makes_the_known_choices,
    a_contiguous_host_side_does_not_hide_how_a_route_writes_it,
    each_goal_sets_how_much_faster_a_kernel_must_be,
    the_planners_shortcuts_never_miss_the_best_prediction,
    only_changed_settings_are_stored_and_bad_ones_are_refused,
    a_plan_names_its_legs,
    a_profile_of_version_1_opens_and_survives_saving
);

fn choice(case: &Case, profile: &Profile, goal: Goal) -> Route {
    case.explain(profile, goal.into()).unwrap().choice
}

fn the_built_in_profile_makes_the_known_choices() {
    let strided = |memory, strides: &[isize]| SideSpec::from(memory).strided(0, strides);
    for (case, route) in [
        (Case::new("tiny", 1, &[64], Pinned, Device), Route::Dma),
        (Case::new("flat", 1, &[1 << 28], Device, Pinned), Route::Dma),
        (Case::new("wide rows", 4, &[512, 512], strided(Device, &[1 << 20, 4]), Pinned), Route::Dma),
        (Case::new("narrow on the device", 4, &[1 << 18], strided(Device, &[2048]), Pinned), Route::Kernel),
        (Case::new("narrow on the host", 4, &[1 << 22], Device, strided(Pinned, &[12])), Route::Staged),
        (
            Case::new("pages", 8192, &[4096], SideSpec::from(Pinned).random_rows(1 << 17), Device),
            Route::Kernel,
        ),
        (Case::new("small pageable", 1, &[4096], Pageable, Device), Route::Dma),
        (Case::new("large pageable", 1, &[1 << 24], Pageable, Device), Route::Staged),
        (Case::new("host only", 1, &[9], Pageable, Pinned), Route::Cpu),
    ] {
        assert_eq!(choice(&case, &Profile::default(), Goal::Balanced), route, "{}", case.name);
    }
}

fn a_contiguous_host_side_does_not_hide_how_a_route_writes_it() {
    let download = |elem, shape: &[usize], strides: &[isize]| {
        let case = Case::new("", elem, shape, SideSpec::from(Device).strided(0, strides), Pinned);
        choice(&case, &Profile::default(), Goal::Balanced)
    };
    assert_ne!(download(19, &[12633], &[114]), Route::Kernel, "every run has two ragged ends");
    assert_ne!(download(424, &[457, 127], &[424, 193768]), Route::Dma, "every row needs a translation");
}

fn each_goal_sets_how_much_faster_a_kernel_must_be() {
    let flat = Case::new("", 1, &[1 << 28], Pinned, Device);
    for (speed_up, expected) in [
        (1.1, [Route::Kernel, Route::Dma, Route::Dma]),
        (1.3, [Route::Kernel, Route::Kernel, Route::Dma]),
        (12.0, [Route::Kernel; 3]),
    ] {
        let mut profile = Profile::default();
        profile.dma.up.gb_per_s = profile.kernel.up.gb_per_s / speed_up;
        assert_eq!(
            [Goal::Latency, Goal::Balanced, Goal::Quiet].map(|goal| choice(&flat, &profile, goal)),
            expected
        );
    }
}

fn the_planners_shortcuts_never_miss_the_best_prediction() {
    for case in suite::full().into_iter().filter_map(|entry| entry.case) {
        let explained = case.explain(&Profile::default(), Goal::Latency.into()).unwrap();
        let rivals = explained.estimates.iter().filter(|estimate| estimate.route != Route::Resident);
        let best = rivals
            .filter_map(|estimate| Some((estimate.micros.ok()?, estimate.route)))
            .min_by(|a, b| a.0.total_cmp(&b.0));
        assert_eq!(explained.choice, best.unwrap().1, "{}", case.name);
    }
}

fn copies_take_the_route_that_is_explained(ferry: &Ferry) -> Result<()> {
    // Two slow copies would change what is explained after them.
    let ferry = reopen(ferry, Config { learning: false, ..Config::default() });
    let (cube, mut routes) = (ferry.device::<f32>(&[200, 200, 200])?, std::collections::HashSet::new());
    for (axis, memory, goal) in (0..3).flat_map(|axis| {
        [(axis, Pinned, Goal::Balanced), (axis, Pinned, Goal::Quiet), (axis, Pageable, Goal::Latency)]
    }) {
        let (src, mut dst, options) =
            (cube.view().index(axis, 1)?, ferry.buffer::<f32>(memory, &[200, 200])?, Options::from(goal));
        let taken = ferry.copy_with(src, &mut dst, options)?;
        assert_eq!(
            (ferry.explain(src, &mut dst, options)?.choice, ferry.route_for(src, &mut dst, options)?),
            (taken, taken)
        );
        routes.insert(taken);
    }
    assert!(routes.len() >= 3, "{routes:?}");
    Ok(())
}

fn a_profile_of_version_1_opens_and_survives_saving() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (old, new) = (folder.path().join("old.json"), folder.path().join("sub/new.json"));
    std::fs::write(&old, include_str!("../data/profile-v1.json")).unwrap();
    let profile = Profile::load(&old)?;
    assert_eq!((&*profile.machine.device, profile.machine.multiprocessors), ("NVIDIA H100 80GB HBM3", 132));
    profile.save(&new)?;
    assert_eq!(Profile::load(&new)?, profile);
    assert_eq!(
        Config { profile: Some(profile.clone()), ..Config::default() }.cpu().profile().dma,
        profile.dma
    );

    let mut absurd = profile;
    absurd.kernel.up.gb_per_s = 0.0;
    absurd.save(&new)?;
    assert!(matches!(Profile::load(&new), Err(Error::File { .. })));
    Ok(())
}

fn only_changed_settings_are_stored_and_bad_ones_are_refused() -> Result<()> {
    let (file, mut profile) = (tempfile::NamedTempFile::new().unwrap(), Profile::default());
    assert!(
        profile
            .tuning
            .settings()
            .all(|setting| setting.range.contains(&setting.value) && !setting.description.is_empty())
    );
    profile.tuning.set("link_blocks", 4.0)?;
    for (name, value) in [("link_blocks", 0.0), ("link_blocks", f64::NAN), ("link_block", 4.0)] {
        assert!(matches!(profile.tuning.set(name, value), Err(Error::Tuning { .. })));
    }
    profile.save(file.path())?;
    let text = std::fs::read_to_string(file.path()).unwrap();
    assert!(
        text.contains("link_blocks") && !text.contains("call_us") && Profile::load(file.path())? == profile
    );
    std::fs::write(file.path(), text.replace("\"link_blocks\": 4.0", "\"link_blocks\": 0")).unwrap();
    assert!(
        Profile::load(file.path()).is_err_and(|error| error.to_string().contains("0 is not from 1 to 1024"))
    );
    Ok(())
}

fn a_plan_names_its_legs() -> Result<()> {
    let (plane, mut profile) =
        (Case::new("", 4, &[1 << 22], SideSpec::from(Device).strided(0, &[64]), Pinned), Profile::default());
    profile.tuning.set("link_blocks", 3.0)?;
    let legs = |route: Route| plane.explain(&profile, route.into()).map(|explained| explained.legs);
    assert_eq!(
        legs(Route::Kernel)?,
        ["16777216 bytes from device to pinned memory by a kernel of 12 x 512 threads, in 4-byte words"]
    );
    assert_eq!(legs(Route::Dma)?, ["16777216 bytes from device to pinned memory by 1 2D driver copy"]);
    let packed = legs(Route::Pack)?;
    assert!(
        packed.len() == 2
            && packed[0].contains("device to device")
            && packed[1].ends_with("1 1D driver copy"),
        "{packed:?}"
    );
    Ok(())
}
