//! Opening a device, and its memory.

use crate::status::{Status, guarded, invalid};
use cuferry::dlpack::ffi::DLTensor;
use cuferry::dlpack::{Registered, Tensor};
use cuferry::{Buffer, Ferry, Memory, Result};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::ffi::{c_int, c_void};

/// For `cuferry_open`: the CPU back end, which needs no GPU. Its device memory is host memory.
pub const CPU_BACK_END: c_int = -1;
/// For `cuferry_open`: GPU 0, or the CPU back end on a machine with no NVIDIA driver.
pub const ANY_DEVICE: c_int = -2;
/// For `cuferry_alloc`: the GPU's own memory.
pub const DEVICE_MEMORY: c_int = 0;
/// For `cuferry_alloc`: host memory that the GPU can reach.
pub const PINNED_MEMORY: c_int = 1;

/// One open device. Any number of threads may use it at once.
pub struct Device {
    pub(crate) ferry: Ferry,
    /// By their addresses.
    buffers: Mutex<HashMap<usize, Buffer<u8>>>,
    registered: Mutex<HashMap<usize, Registered>>,
}

/// What a pointer from C points to, unless it is null.
///
/// # Safety
/// It is null, or valid for `'a`.
pub(crate) unsafe fn given<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: the caller's pointer is null or valid.
    unsafe { pointer.as_ref() }.ok_or_else(|| invalid(format!("`{name}` is null")))
}

/// Writes a result, or null if there is none.
///
/// # Safety
/// `out` is null or writable.
unsafe fn give<T>(out: *mut *mut T, make: impl FnOnce() -> Result<*mut T>) -> Status {
    guarded(|| {
        // SAFETY: the caller's pointer is null or writable.
        let out = unsafe { out.as_mut() }.ok_or_else(|| invalid("`out` is null"))?;
        *out = std::ptr::null_mut();
        make().map(|made| *out = made)
    })
}

/// Opens GPU `number` in its primary context, or `CUFERRY_CPU_BACK_END` or `CUFERRY_ANY_DEVICE`.
///
/// # Safety
/// `out` is writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuferry_open(number: c_int, out: *mut *mut Device) -> Status {
    let open = || {
        let ferry = match number {
            CPU_BACK_END => Ferry::cpu(),
            ANY_DEVICE => Ferry::for_this_build()?,
            _ => {
                Ferry::cuda(number.try_into().map_err(|_| invalid(format!("there is no device {number}")))?)?
            }
        };
        Ok(Box::into_raw(Box::new(Device { ferry, buffers: Mutex::default(), registered: Mutex::default() })))
    };
    // SAFETY: the caller's promise is the same.
    unsafe { give(out, open) }
}

/// Waits for the device's copies, frees and unregisters all that is left, and closes it. Null does nothing.
///
/// # Safety
/// Nothing uses the device or its memory any more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuferry_close(device: *mut Device) -> Status {
    // SAFETY: the pointer came from `cuferry_open`, and this is its last use.
    let device = (!device.is_null()).then(|| unsafe { Box::from_raw(device) });
    guarded(|| device.map_or(Ok(()), |device| device.ferry.wait_for_tensors()))
}

/// 1 for a GPU, and 0 for the CPU back end or null.
///
/// # Safety
/// The device is open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuferry_is_gpu(device: *const Device) -> c_int {
    // SAFETY: the caller's pointer is null or valid.
    unsafe { device.as_ref() }.is_some_and(|device| device.ferry.info().is_gpu).into()
}

/// Allocates zeroed `CUFERRY_DEVICE_MEMORY` or `CUFERRY_PINNED_MEMORY`, aligned to 256 bytes.
///
/// # Safety
/// The device is open, and `out` is writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuferry_alloc(
    device: *const Device,
    memory: c_int,
    bytes: usize,
    out: *mut *mut c_void,
) -> Status {
    let allocate = || {
        let memory = match memory {
            DEVICE_MEMORY => Memory::Device,
            PINNED_MEMORY => Memory::Pinned,
            _ => return Err(invalid(format!("there is no kind of memory {memory}"))),
        };
        // SAFETY: the caller's device is open.
        let device = unsafe { given(device, "device") }?;
        let mut buffer = device.ferry.buffer::<u8>(memory, &[bytes])?;
        let address = buffer.view_mut().as_ptr().cast_mut();
        device.buffers.lock().insert(address as usize, buffer);
        Ok(address.cast())
    };
    // SAFETY: the caller's promise is the same.
    unsafe { give(out, allocate) }
}

/// Waits for the device's copies, and then drops what it holds for an address.
fn release<T>(device: &Device, held: &Mutex<HashMap<usize, T>>, address: usize, verb: &str) -> Result<()> {
    let entry = held.lock().remove(&address);
    let _entry = entry.ok_or_else(|| invalid(format!("this device has not {verb} {address:#x}")))?;
    device.ferry.wait_for_tensors()
}

/// Frees memory from `cuferry_alloc`, after a `cuferry_wait`, whose status it returns. Null does nothing.
///
/// # Safety
/// The device is open, and your own kernels are done with the memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuferry_free(device: *const Device, memory: *mut c_void) -> Status {
    guarded(|| {
        // SAFETY: the caller's device is open.
        let device = unsafe { given(device, "device") }?;
        if memory.is_null() { Ok(()) } else { release(device, &device.buffers, memory as usize, "allocated") }
    })
}

fn first_element(tensor: &DLTensor) -> usize {
    (tensor.data as usize).wrapping_add(tensor.byte_offset as usize)
}

/// Pins a host array in place, so that the GPU can reach it.
///
/// # Safety
/// The device is open, and the array's memory lives until it is unregistered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuferry_register(device: *const Device, array: *const DLTensor) -> Status {
    // SAFETY: the caller's device is open, and the array is well formed and outlives its registration.
    guarded(|| unsafe {
        let (device, array) = (given(device, "device")?, given(array, "array")?);
        let registered = device.ferry.register_tensor(&Tensor::new(array)?)?;
        device.registered.lock().entry(first_element(array)).or_insert(registered);
        Ok(())
    })
}

/// Undoes `cuferry_register`, after a `cuferry_wait`, whose status it returns. It may wait for running kernels.
///
/// # Safety
/// The device is open, and your own kernels are done with the array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuferry_unregister(device: *const Device, array: *const DLTensor) -> Status {
    guarded(|| {
        // SAFETY: the caller's pointers are valid.
        let (device, array) = unsafe { (given(device, "device")?, given(array, "array")?) };
        release(device, &device.registered, first_element(array), "registered")
    })
}
