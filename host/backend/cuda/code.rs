//! Compiles PTX and loads its kernels.

use super::context::Context;
use super::driver::Libcuda;
use super::types::*;
use crate::backend::device::Compile;
use crate::backend::info::DeviceInfo;
use crate::backend::op::Code;
use crate::base::error::{Error, Result};
use crate::base::fork::PerProcess;
use parking_lot::Mutex;
use std::collections::hash_map::{Entry, HashMap};
use std::ffi::{CStr, CString};
use std::num::NonZeroUsize;
use std::sync::Arc;

/// Machine code, by its card's compute capability and its PTX. Unlike a module, it outlives its context.
type Compiled = HashMap<(u32, CString), Arc<[u8]>>;

/// Each compiles one kernel at a time.
const COMPILING_THREADS: usize = 6;

static COMPILED: PerProcess<Mutex<Compiled>> = PerProcess::new();

pub struct CudaModule {
    handle: ModuleHandle,
    context: Arc<Context>,
    most_shared_memory: u32,
}

/// Runs calls that take the compiler's options, and adds its log to their error.
fn with_log<T>(
    driver: &Libcuda,
    calls: impl FnOnce(&[CompilerOption], &mut [usize]) -> Result<T>,
) -> Result<T> {
    let mut log = [0u8; 4096];
    let names = [CompilerOption::ErrorLog, CompilerOption::ErrorLogBytes, CompilerOption::Threads];
    let mut values = [log.as_mut_ptr() as usize, log.len() - 1, COMPILING_THREADS];
    calls(&names[..if driver.version >= 13_000 { 3 } else { 2 }], &mut values).map_err(|mut error| {
        if let Error::Driver { message, .. } = &mut error {
            *message +=
                &format!(". {}", CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy());
        }
        error
    })
}

/// Machine code for the current context's card.
fn compile(driver: &Libcuda, ptx: &CStr) -> Result<Arc<[u8]>> {
    let (ptx, mut link) = (ptx.to_bytes_with_nul(), LinkHandle::default());
    let (mut image, mut bytes) = (std::ptr::null(), 0);
    // SAFETY: the options and the text outlive the link, and its image is copied before it is destroyed.
    with_log(driver, |names, values| unsafe {
        driver.create_link(names.len() as u32, names.as_ptr(), values.as_mut_ptr(), &mut link)?;
        let (no_names, no_values) = (std::ptr::null(), std::ptr::null_mut());
        let compiled = driver
            .add_to_link(
                link,
                INPUT_PTX,
                ptx.as_ptr(),
                ptx.len(),
                c"cuferry".as_ptr(),
                0,
                no_names,
                no_values,
            )
            .and_then(|()| driver.complete_link(link, &mut image, &mut bytes))
            .map(|()| std::slice::from_raw_parts(image, bytes).into());
        driver.destroy_link(link).and(compiled)
    })
}

impl CudaModule {
    pub fn load(context: &Arc<Context>, info: &DeviceInfo, ptx: &str, how: Compile) -> Result<Self> {
        let ptx = CString::new(ptx)
            .map_err(|error| Error::Load { what: "the PTX".into(), cause: error.to_string() })?;
        let mut handle = ModuleHandle::default();
        context.enter(|driver| {
            let image = match how {
                Compile::EachTime => ptx.into_bytes_with_nul().into(),
                // The lock is held while compiling, so that threads which open devices together compile once.
                Compile::Once => match COMPILED.get().lock().entry((info.sm, ptx)) {
                    Entry::Occupied(known) => known.get().clone(),
                    Entry::Vacant(new) => {
                        let image = compile(driver, &new.key().1)?;
                        new.insert(image).clone()
                    }
                },
            };
            // SAFETY: the image is a C string of PTX or the driver's own machine code.
            with_log(driver, |names, values| unsafe {
                driver.load_module(
                    &mut handle,
                    image.as_ptr(),
                    names.len() as u32,
                    names.as_ptr(),
                    values.as_mut_ptr(),
                )
            })
        })?;
        Ok(Self { handle, context: context.clone(), most_shared_memory: info.shared_memory })
    }
}

impl Code for CudaModule {
    fn function(&self, name: &str) -> Result<Option<NonZeroUsize>> {
        let refuse = |cause: String| Error::Load { what: format!("the kernel `{name}`"), cause };
        let symbol = CString::new(name).map_err(|error| refuse(error.to_string()))?;
        let (mut function, mut fixed) = (FunctionHandle::default(), 0);
        // SAFETY: the module is loaded and the name is a C string.
        let find = |driver: &Libcuda| unsafe {
            driver.function(&mut function, self.handle, symbol.as_ptr())?;
            driver.function_attribute(&mut fixed, FunctionAttribute::StaticSharedMemory, function)?;
            let most = self.most_shared_memory as i32 - fixed;
            driver.set_function_attribute(function, FunctionAttribute::MostDynamicSharedMemory, most)
        };
        self.context.enter(find).map_err(|error| refuse(error.to_string()))?;
        Ok(NonZeroUsize::new(function.0))
    }
}

impl Drop for CudaModule {
    fn drop(&mut self) {
        // SAFETY: every function, and so every launch in flight, holds the module.
        self.context.release(|driver| unsafe { driver.unload_module(self.handle) });
    }
}
