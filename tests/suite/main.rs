//! One suite for every back end. The GPU's half shows as ignored on a machine with no driver.
//!
//! That is known only at run time, so the suite has its own runner, and lists its tests with the macros here.

mod batches;
mod capture;
mod common;
mod compressed;
mod conversions;
mod crowds;
mod failures;
mod foreign_streams;
mod forks;
mod indices;
mod interop;
mod jobs;
mod kernels;
mod launches;
mod layouts;
mod learning;
mod load;
mod memory;
mod other_machines;
mod planning;
mod properties;
mod queues;
mod rich_copies;
mod scarcity;
mod signals;
mod soak;
mod starter;
mod threads;
mod user_code;
mod views;

use libtest_mimic::{Arguments, Trial};

struct Test {
    /// Its path, from the crate's name on.
    name: &'static str,
    run: fn(),
    /// Whether it can run in this build, on this machine.
    can_run: fn() -> bool,
}

inventory::collect!(Test);

/// Runs each `fn()`, which opens what it needs.
#[macro_export]
macro_rules! tests {
    ($($name:ident),* $(,)?) => {$(
        inventory::submit!($crate::Test {
            name: concat!(module_path!(), "::", stringify!($name)),
            run: || $crate::common::TestResult::assert($name()),
            can_run: || true,
        });
    )*};
}

/// Runs each `fn(&Ferry)` as `name::cpu` and `name::cuda`.
#[macro_export]
macro_rules! on_each_backend {
    ($($name:ident),* $(,)?) => {
        $(inventory::submit!($crate::Test {
            name: concat!(module_path!(), "::", stringify!($name), "::cpu"),
            run: || $crate::common::TestResult::assert($name(&cuferry::Ferry::cpu())),
            can_run: || true,
        });)*
        $crate::on_the_gpu!($($name),*);
    };
}

/// Runs each `fn(&Ferry)` as `name::cuda` only. Those that need a feature are ignored without it.
#[macro_export]
macro_rules! on_the_gpu {
    (with $feature:literal in $module:ident: $($name:ident),* $(,)?) => {$(
        inventory::submit!($crate::Test {
            name: concat!(module_path!(), "::", stringify!($name), "::cuda"),
            #[cfg(feature = $feature)]
            run: || $crate::common::on_the_gpu($module::$name),
            #[cfg(not(feature = $feature))]
            run: || panic!("this needs the feature `{}`", $feature),
            can_run: || cfg!(feature = $feature) && cuferry::Ferry::has_driver(),
        });
    )*};
    ($($name:ident),* $(,)?) => {$(
        inventory::submit!($crate::Test {
            name: concat!(module_path!(), "::", stringify!($name), "::cuda"),
            run: || $crate::common::on_the_gpu($name),
            can_run: cuferry::Ferry::has_driver,
        });
    )*};
}

fn main() {
    // Many tests panic on purpose, and this runner does not capture what they print.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.payload_as_str().is_some_and(|message| message.contains("on purpose")) {
            report(panic);
        }
    }));
    let trial = |test: &'static Test| {
        let run = || {
            (test.run)();
            Ok(())
        };
        Trial::test(test.name.trim_start_matches("suite::"), run).with_ignored_flag(!(test.can_run)())
    };
    let mut trials: Vec<_> = inventory::iter::<Test>().map(trial).collect();
    trials.sort_by(|a, b| a.name().cmp(b.name()));
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
