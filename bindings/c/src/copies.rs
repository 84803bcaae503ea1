//! Copies, and asking what one would do.

use crate::device::{Device, given};
use crate::status::{Status, guarded, invalid};
use cuferry::Result;
use cuferry::dlpack::ffi::DLTensor;
use cuferry::dlpack::{Call, Tensor};
use std::ffi::{CStr, c_char, c_int, c_void};

/// How to make a copy. All zeros, like a null pointer to it, means a blocking copy on the default stream.
#[repr(C)]
pub struct Options {
    /// The `cudaStream_t` or `CUstream` whose order the copy keeps. If that is capturing, the copy joins its graph.
    pub stream: *mut c_void,
    /// Unless 0, the call returns once the copy is on the stream. It still waits for one of pageable memory.
    pub non_blocking: c_int,
    /// Unless 0, a negative index leaves its position out, and is no error.
    pub skip_negative: c_int,
    /// A route such as "dma", or null for the best.
    pub route: *const c_char,
    /// Indices that pick along the source's axis 0, or null. They are int32, uint32 or int64.
    pub src_rows: *const DLTensor,
    /// The same for the destination.
    pub dst_rows: *const DLTensor,
    /// What each element is multiplied by, or null. It broadcasts to the shape of the copy.
    pub scale: *const DLTensor,
    /// What is then added, or null.
    pub shift: *const DLTensor,
}

/// Gives `work` the copies between `count` sources and as many destinations, and how to make them.
///
/// # Safety
/// Each pointer is null or valid.
unsafe fn with_copies<T>(
    arrays: [*const DLTensor; 2],
    count: usize,
    options: *const Options,
    work: impl FnOnce(&[[&Tensor; 2]], &Call) -> Result<T>,
) -> Result<T> {
    // SAFETY: the caller's pointers are null or valid, and all zeros are valid options.
    unsafe {
        let defaults: Options = std::mem::zeroed();
        let options = options.as_ref().unwrap_or(&defaults);
        let optional =
            |pointer: *const DLTensor| pointer.as_ref().map(|array| Tensor::new(array)).transpose();
        let (rows, factors) = (
            [optional(options.src_rows)?, optional(options.dst_rows)?],
            [optional(options.scale)?, optional(options.shift)?],
        );
        let side = |end: usize, number: usize| {
            given(arrays[end], ["src", "dst"][end])?;
            let array = Tensor::new(&*arrays[end].add(number))?;
            rows[end].iter().try_fold(array, |table, list| table.pick(0, &[list]))
        };
        let copies =
            (0..count).map(|number| Ok([side(0, number)?, side(1, number)?])).collect::<Result<Vec<_>>>()?;
        let route = if options.route.is_null() { c"auto" } else { CStr::from_ptr(options.route) };
        let call = Call {
            streams: &[options.stream as usize],
            streams_last: options.stream.is_null(),
            skips_negative: options.skip_negative != 0,
            non_blocking: options.non_blocking != 0,
            options: route.to_string_lossy().parse::<cuferry::Route>().map_err(invalid)?.into(),
            factors: factors.each_ref().map(Option::as_ref),
        };
        work(&Vec::from_iter(copies.iter().map(|copy| copy.each_ref())), &call)
    }
}

/// Copies `src` to `dst`, which has the same shape, and converts if their types differ. They may overlap.
///
/// # Safety
/// The device is open. The arrays' memory lives until the copy has ended, and `dst`'s is writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuferry_copy(
    device: *const Device,
    src: *const DLTensor,
    dst: *const DLTensor,
    options: *const Options,
) -> Status {
    // SAFETY: the caller's promise is the same.
    unsafe { cuferry_copy_many(device, src, dst, 1, options) }
}

/// Makes `count` independent copies, from `src[i]` to `dst[i]`, as one batch.
///
/// # Safety
/// As `cuferry_copy`, and both lists have `count` entries.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuferry_copy_many(
    device: *const Device,
    src: *const DLTensor,
    dst: *const DLTensor,
    count: usize,
    options: *const Options,
) -> Status {
    // SAFETY: the caller's pointers are valid, and the caller keeps the memory itself.
    guarded(|| unsafe {
        let ferry = &given(device, "device")?.ferry;
        with_copies([src, dst], count, options, |copies, call| ferry.copy_tensors(copies, call, || ()))
    })
}

/// Waits for the copies that did not block, and returns their first failure, such as a bad index in device memory.
///
/// # Safety
/// The device is open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuferry_wait(device: *const Device) -> Status {
    // SAFETY: the caller's device is open.
    guarded(|| unsafe { given(device, "device") }?.ferry.wait_for_tensors())
}

/// Writes how `cuferry_copy` would make a copy into `text`, cut to `size` bytes with the final zero. It copies nothing.
///
/// # Safety
/// As `cuferry_copy`, and `text` has room for `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuferry_explain(
    device: *const Device,
    src: *const DLTensor,
    dst: *const DLTensor,
    options: *const Options,
    text: *mut c_char,
    size: usize,
) -> Status {
    // SAFETY: the caller's pointers are valid, and no more than `size` bytes are written.
    guarded(|| unsafe {
        let ferry = &given(device, "device")?.ferry;
        let room =
            size.checked_sub(1).filter(|_| !text.is_null()).ok_or_else(|| invalid("`text` has no room"))?;
        let explained =
            with_copies([src, dst], 1, options, |copies, call| ferry.explain_tensors(copies[0], call))?
                .to_string();
        let len = explained.len().min(room);
        text.cast::<u8>().copy_from_nonoverlapping(explained.as_ptr(), len);
        text.add(len).write(0);
        Ok(())
    })
}
