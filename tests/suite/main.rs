//! One suite for every back end. The GPU's half is ignored in a build without the feature `cuda`.

mod batches;
mod common;
mod failures;
mod indices;
mod interop;
mod kernels;
mod layouts;
mod memory;
mod planning;
mod properties;
mod queues;
mod starter;
mod views;

/// Runs each `fn(&Ferry)` as `name::cpu` and `name::cuda`.
#[macro_export]
macro_rules! on_each_backend {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn cpu() {
                $crate::common::Verdict::assert(super::$name(&cuferry::Ferry::cpu()));
            }

            $crate::on_the_gpu!(@ $name);
        }
    )*};
}

/// Runs each `fn(&Ferry)` as `name::cuda` only.
#[macro_export]
macro_rules! on_the_gpu {
    (@ $name:ident) => {
        #[test]
        #[cfg_attr(not(feature = "cuda"), ignore = "needs a GPU and the feature `cuda`")]
        fn cuda() {
            let _alone = $crate::common::gpu_turn();
            $crate::common::Verdict::assert(super::$name(&cuferry::Ferry::cuda(0).unwrap()));
        }
    };
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            $crate::on_the_gpu!(@ $name);
        }
    )*};
}
