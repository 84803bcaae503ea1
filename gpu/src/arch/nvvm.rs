//! Rust-CUDA's compiler: entry points, indices and the panic handler, through `cuda_std`.

#[doc(hidden)]
pub use cuda_std;
use cuda_std::thread;

/// Declares a kernel that takes one `#[repr(C)]` parameter by value.
#[macro_export]
macro_rules! kernel {
    ($(#[$meta:meta])* $vis:vis unsafe fn $name:ident($arg:ident: $ty:ty) $body:block) => {
        $(#[$meta])*
        #[$crate::arch::cuda_std::kernel]
        $vis unsafe fn $name($arg: $ty) $body
    };
}

/// Does nothing here: `cuda_std` brings its own panic handler.
#[macro_export]
macro_rules! panic_handler {
    () => {};
}

/// This thread's index in its block.
#[inline(always)]
pub fn thread_index() -> u32 {
    thread::thread_idx_x()
}

/// Threads in a block.
#[inline(always)]
pub fn block_threads() -> u32 {
    thread::block_dim_x()
}

/// This block's index in the grid.
#[inline(always)]
pub fn block_index() -> u32 {
    thread::block_idx_x()
}

/// Blocks in the grid.
#[inline(always)]
pub fn grid_blocks() -> u32 {
    thread::grid_dim_x()
}
