//! The driver calls that cust lacks or wraps with a trap, declared with integer types.
//!
//! cust's bindings return a Rust enum that newer drivers' codes fall outside of, drop the non-blocking
//! stream flag, and hide the JIT log. cust links the library. Each function here only converts the status.

use crate::{Error, Result};
use std::ffi::{CStr, c_char, c_void};

/// Any driver handle or address.
pub type Handle = usize;

macro_rules! calls {
    ($($name:ident = $symbol:ident($($arg:ident: $ty:ty),*);)*) => {
        #[allow(clashing_extern_declarations)]
        unsafe extern "C" {
            $(fn $symbol($($arg: $ty),*) -> u32;)*
        }
        $(
            /// # Safety
            /// The arguments meet the driver's contract for this call.
            #[allow(clippy::too_many_arguments)]
            pub unsafe fn $name($($arg: $ty),*) -> Result<()> {
                // SAFETY: exactly the caller's promise.
                check(stringify!($symbol), unsafe { $symbol($($arg),*) })
            }
        )*
    };
}

calls! {
    init = cuInit(flags: u32);
    version = cuDriverGetVersion(version: &mut i32);
    attribute = cuDeviceGetAttribute(value: &mut i32, attribute: i32, device: i32);
    entry_point = cuGetProcAddress(name: *const c_char, function: &mut usize, version: i32, flags: u64);
    current_context = cuCtxGetCurrent(context: &mut Handle);
    set_context = cuCtxSetCurrent(context: Handle);
    context_device = cuCtxGetDevice(device: &mut i32);
    priority_range = cuCtxGetStreamPriorityRange(least: &mut i32, greatest: &mut i32);
    allocate = cuMemAlloc_v2(address: &mut usize, bytes: usize);
    free = cuMemFree_v2(address: usize);
    allocate_host = cuMemHostAlloc(address: &mut usize, bytes: usize, flags: u32);
    free_host = cuMemFreeHost(address: usize);
    register = cuMemHostRegister_v2(address: usize, bytes: usize, flags: u32);
    unregister = cuMemHostUnregister(address: usize);
    device_address = cuMemHostGetDevicePointer_v2(device: &mut usize, host: usize, flags: u32);
    pointer_attributes = cuPointerGetAttributes(count: u32, names: *const i32, values: *const *mut u64, address: usize);
    create_stream = cuStreamCreateWithPriority(stream: &mut Handle, flags: u32, priority: i32);
    destroy_stream = cuStreamDestroy_v2(stream: Handle);
    sync_stream = cuStreamSynchronize(stream: Handle);
    capture_status = cuStreamIsCapturing(stream: Handle, status: &mut u32);
    wait_event = cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32);
    create_event = cuEventCreate(event: &mut Handle, flags: u32);
    destroy_event = cuEventDestroy_v2(event: Handle);
    record_event = cuEventRecord(event: Handle, stream: Handle);
    sync_event = cuEventSynchronize(event: Handle);
    copy = cuMemcpyAsync(dst: usize, src: usize, bytes: usize, stream: Handle);
    copy_3d = cuMemcpy3DAsync_v2(copy: &Copy3d, stream: Handle);
    set_bytes = cuMemsetD8Async(address: usize, value: u8, bytes: usize, stream: Handle);
    load_module = cuModuleLoadDataEx(module: &mut Handle, ptx: *const c_char, count: u32, names: *const u32, values: *mut usize);
    unload_module = cuModuleUnload(module: Handle);
    function = cuModuleGetFunction(function: &mut Handle, module: Handle, name: *const c_char);
    function_attribute = cuFuncGetAttribute(value: &mut i32, attribute: i32, function: Handle);
    set_function_attribute = cuFuncSetAttribute(function: Handle, attribute: i32, value: i32);
    launch = cuLaunchKernel(
        function: Handle, blocks: u32, blocks_y: u32, blocks_z: u32, threads: u32, threads_y: u32, threads_z: u32,
        shared: u32, stream: Handle, params: *const *const c_void, extra: usize
    );
}

#[allow(clashing_extern_declarations)]
unsafe extern "C" {
    fn cuGetErrorString(code: u32, text: &mut *const c_char) -> u32;
    fn cuStreamQuery(stream: Handle) -> u32;
    fn cuEventQuery(event: Handle) -> u32;
}

const NOT_READY: u32 = 600;

/// Whether the stream has work left. A failed one has none.
///
/// # Safety
/// The handle is valid.
pub unsafe fn stream_is_busy(stream: Handle) -> bool {
    // SAFETY: exactly the caller's promise.
    unsafe { cuStreamQuery(stream) == NOT_READY }
}

/// Whether work before the event is left.
///
/// # Safety
/// The handle is valid.
pub unsafe fn event_is_pending(event: Handle) -> bool {
    // SAFETY: exactly the caller's promise.
    unsafe { cuEventQuery(event) == NOT_READY }
}

pub fn check(call: &'static str, code: u32) -> Result<()> {
    if code == 0 {
        return Ok(());
    }
    let mut text = std::ptr::null();
    // SAFETY: the driver either leaves `text` null or points it at a static string.
    let message = match unsafe { (cuGetErrorString(code, &mut text), text.as_ref()) } {
        // SAFETY: as above.
        (0, Some(text)) => unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned(),
        _ if code == 34 => "the CUDA library in use is the toolkit's link stub, not a driver".to_owned(),
        _ => "the driver has no name for this error".to_owned(),
    };
    Err(Error::Driver { call, code, message })
}

/// One side of `CUDA_MEMCPY3D`.
#[derive(Default)]
#[repr(C)]
pub struct Side3d {
    pub origin_and_level: [usize; 4],
    /// 1 for host memory, 2 for device memory.
    pub memory_type: u32,
    pub host: usize,
    pub device: usize,
    pub array_and_reserved: [usize; 2],
    pub pitch: usize,
    pub height: usize,
}

/// `CUDA_MEMCPY3D`.
#[repr(C)]
pub struct Copy3d {
    pub sides: [Side3d; 2],
    pub width: usize,
    pub height: usize,
    pub depth: usize,
}

/// `CUmemcpyAttributes`.
#[repr(C)]
pub struct BatchAttributes {
    /// 1 to read sources in stream order.
    pub source_order: u32,
    pub hints_and_flags: [u32; 5],
}

/// `cuMemcpyBatchAsync` as of CUDA 12.8, which later drivers still provide under that version.
pub type BatchCopy = unsafe extern "C" fn(
    dst: *const usize,
    src: *const usize,
    len: *const usize,
    count: usize,
    attributes: &BatchAttributes,
    first_with_attributes: &usize,
    attribute_count: usize,
    failed: &mut usize,
    stream: Handle,
) -> u32;

/// The batch call, if this driver has it.
pub fn batch_copy() -> Option<BatchCopy> {
    let mut address = 0;
    // SAFETY: the name is a C string, and asking for version 12.8 gives the signature above or null.
    unsafe {
        entry_point(c"cuMemcpyBatchAsync".as_ptr(), &mut address, 12080, 0).ok()?;
        std::mem::transmute::<usize, Option<BatchCopy>>(address)
    }
}
