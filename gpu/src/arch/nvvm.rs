//! Rust-CUDA's compiler: entry points and indices, through `cuda_std`, which has the panic handler too.
#![allow(missing_docs)]

#[doc(hidden)]
pub use cuda_std;
use cuda_std::thread;

/// Declares a kernel. Its parameters are views, slices, pointers, numbers or `#[repr(C)]` types.
#[macro_export]
macro_rules! kernel {
    ($(#[$meta:meta])* $vis:vis unsafe fn $name:ident($($arg:ident: $ty:ty),* $(,)?) $body:block) => {
        $(#[$meta])*
        #[$crate::arch::cuda_std::kernel]
        $vis unsafe fn $name($($arg: $ty),*) $body
    };
}

macro_rules! registers {
    ($($name:ident = $($function:ident)*;)*) => {$(
        #[inline(always)]
        pub fn $name() -> [u32; 3] {
            [$(thread::$function()),*]
        }
    )*};
}

registers! {
    thread_position = thread_idx_x thread_idx_y thread_idx_z;
    block_shape = block_dim_x block_dim_y block_dim_z;
    block_position = block_idx_x block_idx_y block_idx_z;
    grid_shape = grid_dim_x grid_dim_y grid_dim_z;
}
