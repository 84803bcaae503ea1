//! rustc's own NVPTX target: entry points, indices and the panic handler.

use core::arch::nvptx;

/// Declares a kernel that takes one `#[repr(C)]` parameter by value.
#[macro_export]
macro_rules! kernel {
    ($(#[$meta:meta])* $vis:vis unsafe fn $name:ident($arg:ident: $ty:ty) $body:block) => {
        $(#[$meta])*
        #[unsafe(no_mangle)]
        $vis unsafe extern "ptx-kernel" fn $name($arg: $ty) $body
    };
}

/// Makes a panic stop the kernel with an error. Call it once, in the crate that becomes PTX.
#[macro_export]
macro_rules! panic_handler {
    () => {
        #[panic_handler]
        fn panic(_: &core::panic::PanicInfo) -> ! {
            $crate::arch::trap()
        }
    };
}

macro_rules! intrinsics {
    ($($(#[$meta:meta])* $name:ident = $intrinsic:ident;)*) => {$(
        $(#[$meta])*
        #[inline(always)]
        pub fn $name() -> u32 {
            // SAFETY: reading a special register has no precondition.
            unsafe { nvptx::$intrinsic() as u32 }
        }
    )*};
}

intrinsics! {
    /// This thread's index in its block.
    thread_index = _thread_idx_x;
    /// Threads in a block.
    block_threads = _block_dim_x;
    /// This block's index in the grid.
    block_index = _block_idx_x;
    /// Blocks in the grid.
    grid_blocks = _grid_dim_x;
}

/// Stops the kernel; the host sees a launch failure.
#[inline(always)]
pub fn trap() -> ! {
    // SAFETY: trapping touches no memory.
    unsafe { nvptx::trap() }
}
