//! Loads the driver's library, and declares the calls that cuferry makes.
//!
//! Nothing is linked, so building needs no toolkit and a program starts on a machine with no driver. Each
//! call here only converts the status.

use super::types::*;
use crate::backend::status::NOT_SUPPORTED;
use crate::base::error::{Error, Result};
use libloading::Library;
use std::ffi::{CStr, c_char, c_void};
use std::sync::LazyLock;

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
/// CUDA 11.0, which drivers have from release 450 on. It is the first that reads the PTX for sm_70.
const OLDEST_VERSION: i32 = 11_000;

macro_rules! calls {
    (
        always { $($name:ident = $symbol:ident($($arg:ident: $ty:ty),*);)* }
        newer { $($new_name:ident = $new_symbol:ident($($new_arg:ident: $new_ty:ty),*);)* }
    ) => {
        /// The driver's entry points.
        pub struct Libcuda {
            pub version: u32,
            error_text: unsafe extern "C" fn(u32, &mut *const c_char) -> u32,
            pub(super) query_stream: unsafe extern "C" fn(StreamHandle) -> u32,
            pub(super) query_event: unsafe extern "C" fn(EventHandle) -> u32,
            $(pub(super) $new_name: Option<unsafe extern "C" fn($($new_ty),*) -> u32>,)*
            $($name: unsafe extern "C" fn($($ty),*) -> u32,)*
        }

        impl Libcuda {
            /// # Safety
            /// The library is the CUDA driver.
            unsafe fn find_calls(library: &Library, version: u32) -> Result<Self, String> {
                // SAFETY: each type is that of the symbol's declaration in `cuda.h`.
                unsafe {
                    Ok(Self {
                        version,
                        error_text: symbol(library, "cuGetErrorString")?,
                        query_stream: symbol(library, "cuStreamQuery")?,
                        query_event: symbol(library, "cuEventQuery")?,
                        $($new_name: symbol(library, stringify!($new_symbol)).ok(),)*
                        $($name: symbol(library, stringify!($symbol))?,)*
                    })
                }
            }

            $(
                /// # Safety
                /// The arguments meet the driver's contract for this call.
                #[allow(clippy::too_many_arguments)]
                pub(super) unsafe fn $name(&self, $($arg: $ty),*) -> Result<()> {
                    // SAFETY: the library is never unloaded, and the caller meets the call's contract.
                    self.check(stringify!($symbol), unsafe { (self.$name)($($arg),*) })
                }
            )*

            $(
                /// A driver that lacks this call refuses it as not supported.
                ///
                /// # Safety
                /// The arguments meet the driver's contract for this call.
                #[allow(clippy::too_many_arguments)]
                #[cfg_attr(not(feature = "dlpack"), allow(dead_code, reason = "the calls for graphs need that feature"))]
                pub(super) unsafe fn $new_name(&self, $($new_arg: $new_ty),*) -> Result<()> {
                    // SAFETY: the library is never unloaded, and the caller meets the call's contract.
                    let status = self.$new_name.map_or(NOT_SUPPORTED, |call| unsafe { call($($new_arg),*) });
                    self.check(stringify!($new_symbol), status)
                }
            )*
        }
    };
}

calls! {
    always {
        init = cuInit(flags: u32);
        device_count = cuDeviceGetCount(count: &mut i32);
        device = cuDeviceGet(device: &mut DeviceHandle, ordinal: i32);
        device_name = cuDeviceGetName(name: *mut u8, room: i32, device: DeviceHandle);
        device_memory = cuDeviceTotalMem_v2(bytes: &mut usize, device: DeviceHandle);
        attribute = cuDeviceGetAttribute(value: &mut i32, attribute: DeviceAttribute, device: DeviceHandle);
        retain_context = cuDevicePrimaryCtxRetain(context: &mut ContextHandle, device: DeviceHandle);
        release_context = cuDevicePrimaryCtxRelease_v2(device: DeviceHandle);
        current_context = cuCtxGetCurrent(context: &mut ContextHandle);
        set_context = cuCtxSetCurrent(context: ContextHandle);
        context_device = cuCtxGetDevice(device: &mut DeviceHandle);
        exchange_capture_mode = cuThreadExchangeStreamCaptureMode(mode: &mut u32);
        priority_range = cuCtxGetStreamPriorityRange(least: &mut i32, greatest: &mut i32);
        allocate = cuMemAlloc_v2(address: &mut usize, bytes: usize);
        free = cuMemFree_v2(address: usize);
        allocate_host = cuMemHostAlloc(address: &mut usize, bytes: usize, flags: u32);
        free_host = cuMemFreeHost(address: usize);
        register = cuMemHostRegister_v2(address: usize, bytes: usize, flags: u32);
        unregister = cuMemHostUnregister(address: usize);
        device_address = cuMemHostGetDevicePointer_v2(device: &mut usize, host: usize, flags: u32);
        pointer_attributes = cuPointerGetAttributes(count: u32, names: *const PointerAttribute, values: *const *mut u64, address: usize);
        create_stream = cuStreamCreateWithPriority(stream: &mut StreamHandle, flags: u32, priority: i32);
        destroy_stream = cuStreamDestroy_v2(stream: StreamHandle);
        stream_context = cuStreamGetCtx(stream: StreamHandle, context: &mut ContextHandle);
        sync_stream = cuStreamSynchronize(stream: StreamHandle);
        capture_status = cuStreamIsCapturing(stream: StreamHandle, status: &mut u32);
        wait_event = cuStreamWaitEvent(stream: StreamHandle, event: EventHandle, flags: u32);
        create_event = cuEventCreate(event: &mut EventHandle, flags: u32);
        destroy_event = cuEventDestroy_v2(event: EventHandle);
        record_event = cuEventRecord(event: EventHandle, stream: StreamHandle);
        sync_event = cuEventSynchronize(event: EventHandle);
        time_between = cuEventElapsedTime(millis: &mut f32, start: EventHandle, end: EventHandle);
        copy = cuMemcpyAsync(dst: usize, src: usize, bytes: usize, stream: StreamHandle);
        copy_3d = cuMemcpy3DAsync_v2(copy: &Copy3d, stream: StreamHandle);
        set_bytes = cuMemsetD8Async(address: usize, value: u8, bytes: usize, stream: StreamHandle);
        call_host = cuLaunchHostFunc(stream: StreamHandle, function: unsafe extern "C" fn(*mut c_void), data: *mut c_void);
        create_link = cuLinkCreate_v2(count: u32, names: *const CompilerOption, values: *mut usize, link: &mut LinkHandle);
        add_to_link = cuLinkAddData_v2(
            link: LinkHandle, kind: u32, data: *const u8, bytes: usize, name: *const c_char, count: u32,
            names: *const CompilerOption, values: *mut usize
        );
        complete_link = cuLinkComplete(link: LinkHandle, image: &mut *const u8, bytes: &mut usize);
        destroy_link = cuLinkDestroy(link: LinkHandle);
        load_module = cuModuleLoadDataEx(module: &mut ModuleHandle, image: *const u8, count: u32, names: *const CompilerOption, values: *mut usize);
        unload_module = cuModuleUnload(module: ModuleHandle);
        function = cuModuleGetFunction(function: &mut FunctionHandle, module: ModuleHandle, name: *const c_char);
        function_attribute = cuFuncGetAttribute(value: &mut i32, attribute: FunctionAttribute, function: FunctionHandle);
        set_function_attribute = cuFuncSetAttribute(function: FunctionHandle, attribute: FunctionAttribute, value: i32);
        launch = cuLaunchKernel(
            function: FunctionHandle, blocks: u32, blocks_y: u32, blocks_z: u32, threads: u32, threads_y: u32, threads_z: u32,
            shared: u32, stream: StreamHandle, params: *const *const c_void, extra: *const c_void
        );
    }
    newer {
        // From CUDA 11.2 on.
        create_pool = cuMemPoolCreate(pool: &mut PoolHandle, properties: &PoolProperties);
        destroy_pool = cuMemPoolDestroy(pool: PoolHandle);
        set_pool_attribute = cuMemPoolSetAttribute(pool: PoolHandle, attribute: PoolAttribute, value: &u64);
        pool_attribute = cuMemPoolGetAttribute(pool: PoolHandle, attribute: PoolAttribute, value: &mut u64);
        trim_pool = cuMemPoolTrimTo(pool: PoolHandle, keep: usize);
        allocate_in_pool = cuMemAllocFromPoolAsync(address: &mut usize, bytes: usize, pool: PoolHandle, stream: StreamHandle);
        free_in_pool = cuMemFreeAsync(address: usize, stream: StreamHandle);
        // From 11.3 on.
        capture_info = cuStreamGetCaptureInfo_v2(
            stream: StreamHandle, status: &mut u32, id: *mut usize, graph: &mut usize, nodes: *mut usize, node_count: *mut usize
        );
        create_user_object = cuUserObjectCreate(
            object: &mut usize, data: *mut c_void, destroy: unsafe extern "C" fn(*mut c_void), references: u32, flags: u32
        );
        release_user_object = cuUserObjectRelease(object: usize, references: u32);
        give_to_graph = cuGraphRetainUserObject(graph: usize, object: usize, references: u32, flags: u32);
        // From 11.7 on.
        memory_operations = cuStreamBatchMemOp_v2(stream: StreamHandle, count: u32, operations: &MemoryOperation, flags: u32);
        // From 11.8 on.
        launch_with = cuLaunchKernelEx(config: &LaunchConfig<'_>, function: FunctionHandle, params: *const *const c_void, extra: *const c_void);
        // From 12.8 on. Later drivers keep this form under this name.
        copy_batch = cuMemcpyBatchAsync(
            dst: *const usize, src: *const usize, len: *const usize, count: usize, attributes: &BatchAttributes,
            first_with_attributes: &usize, attribute_count: usize, failed: &mut usize, stream: StreamHandle
        );
    }
}

/// # Safety
/// `T` is the symbol's type, and is used only while the library is loaded.
unsafe fn symbol<T: Copy>(library: &Library, name: &str) -> Result<T, String> {
    // SAFETY: the caller gives the symbol's type.
    unsafe { library.get::<T>(name) }.map(|found| *found).map_err(|_| format!("{LIBRARY} has no {name}"))
}

/// The driver, `None` if the machine has none, or why the one that it has cannot be used.
fn load() -> Result<Option<Libcuda>, String> {
    // SAFETY: the driver's initialisers ask nothing of the program.
    let library = match unsafe { Library::new(LIBRARY) } {
        Ok(library) => &*Box::leak(Box::new(library)),
        Err(error) => {
            let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
            return if means_absent(&cause) { Ok(None) } else { Err(cause) };
        }
    };
    let mut version = 0;
    // SAFETY: the library has the driver's name and is never unloaded; the call only writes `version`.
    unsafe {
        let status =
            symbol::<unsafe extern "C" fn(&mut i32) -> u32>(library, "cuDriverGetVersion")?(&mut version);
        if status == SUCCESS && version < OLDEST_VERSION {
            let (major, minor) = (version / 1000, version % 1000 / 10);
            return Err(format!(
                "the driver is for CUDA {major}.{minor}, and cuferry needs 11.0 (driver 450) or later"
            ));
        }
        Libcuda::find_calls(library, version as u32).map(Some)
    }
}

/// Whether the loader's message says that it found no such file. For one that it found and could not load,
/// it names the file's whole path, or the dependency that is missing, or the wrong kind of ELF.
fn means_absent(message: &str) -> bool {
    let names_it_alone = message.split_whitespace().any(|word| word.strip_suffix(':') == Some(LIBRARY));
    cfg!(not(target_os = "linux")) || names_it_alone && !message.contains("ELF")
}

static DRIVER: LazyLock<Result<Option<Libcuda>, String>> = LazyLock::new(load);

/// Whether the machine has a driver, working or not.
pub fn is_present() -> bool {
    !matches!(*DRIVER, Ok(None))
}

pub(super) fn unusable(cause: impl ToString) -> Error {
    Error::NoDevice { cause: cause.to_string() }
}

impl Libcuda {
    /// The driver, initialised.
    pub(super) fn get() -> Result<&'static Self> {
        let loaded = DRIVER.as_ref().map_err(unusable)?.as_ref();
        let driver =
            loaded.ok_or_else(|| unusable(format!("this machine has no NVIDIA driver ({LIBRARY})")))?;
        // SAFETY: the call takes no flags, and may be repeated.
        unsafe { driver.init(0) }.map_err(unusable).map(|()| driver)
    }

    #[inline]
    pub(super) fn check(&self, call: &'static str, code: u32) -> Result<()> {
        if code == SUCCESS { Ok(()) } else { Err(Error::Driver { call, code, message: self.describe(code) }) }
    }

    #[cold]
    fn describe(&self, code: u32) -> String {
        let mut text = std::ptr::null();
        // SAFETY: the call only writes `text`.
        match unsafe { (self.error_text)(code, &mut text) } {
            // SAFETY: the driver has pointed `text` at a static C string.
            SUCCESS if !text.is_null() => unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned(),
            _ if code == STUB_LIBRARY => {
                "the CUDA library in use is the toolkit's link stub, not a driver".into()
            }
            _ => "the driver has no name for this error".into(),
        }
    }
}
