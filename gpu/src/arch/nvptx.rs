//! rustc's own NVPTX target: entry points, indices and the panic handler.
#![allow(missing_docs)]

use core::arch::nvptx;

/// Declares a kernel. Its parameters are views, slices, pointers, numbers or `#[repr(C)]` types.
#[macro_export]
#[allow_internal_unstable(abi_ptx)]
macro_rules! kernel {
    ($(#[$meta:meta])* $vis:vis unsafe fn $name:ident($($arg:ident: $ty:ty),* $(,)?) $body:block) => {
        $(#[$meta])*
        #[unsafe(no_mangle)]
        $vis unsafe extern "ptx-kernel" fn $name($($arg: $ty),*) $body
    };
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    trap()
}

macro_rules! registers {
    ($($name:ident = $($intrinsic:ident)*;)*) => {$(
        #[inline(always)]
        pub fn $name() -> [u32; 3] {
            // SAFETY: reading a special register has no precondition.
            unsafe { [$(nvptx::$intrinsic() as u32),*] }
        }
    )*};
}

registers! {
    thread_position = _thread_idx_x _thread_idx_y _thread_idx_z;
    block_shape = _block_dim_x _block_dim_y _block_dim_z;
    block_position = _block_idx_x _block_idx_y _block_idx_z;
    grid_shape = _grid_dim_x _grid_dim_y _grid_dim_z;
}

/// Stops the kernel; the host sees a launch failure.
#[inline(always)]
pub fn trap() -> ! {
    // SAFETY: trapping touches no memory.
    unsafe { nvptx::trap() }
}
