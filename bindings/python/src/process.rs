//! What the package has once in each process: its open devices, and the arrays that wait to be let go.
//!
//! An array's library may need the GIL to free it. The library's own threads never take that, so that they cannot
//! meet an interpreter that is shutting down. They leave the array here, and a Python thread drops it.

use crate::errors::OrRaise;
use cuferry::Ferry;
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use smallvec::SmallVec;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{Arc, OnceLock};

const MOST_GPUS: usize = 64;

/// What keeps an array's memory alive. Only a Python thread may drop the last.
pub type Hold = Arc<dyn Send + Sync>;

#[derive(Default)]
struct Released {
    things: Vec<Hold>,
    /// The interpreter is exiting, and takes no more requests.
    is_closed: bool,
}

struct Process {
    /// For each GPU, and last for copies between host arrays.
    ferries: [OnceLock<Ferry>; MOST_GPUS + 1],
    opening: Mutex<()>,
    released: Mutex<Released>,
    has_released: AtomicBool,
}

static PROCESS: AtomicPtr<Process> = AtomicPtr::new(std::ptr::null_mut());

fn process() -> &'static Process {
    // SAFETY: the pointer is null or a leaked box.
    unsafe { PROCESS.load(Ordering::Acquire).as_ref() }.unwrap_or_else(|| {
        after_fork();
        process()
    })
}

/// Starts afresh, and leaks what the parent had. Only a thread with the GIL comes here.
#[pyfunction]
pub fn after_fork() {
    let (opening, released, has_released) = Default::default();
    let fresh = Process { ferries: [const { OnceLock::new() }; _], opening, released, has_released };
    PROCESS.store(Box::into_raw(Box::new(fresh)), Ordering::Release);
}

/// A GPU's `Ferry`, which is opened on first use. `None` gives one that needs no GPU.
pub fn ferry(py: Python<'_>, gpu: Option<u32>) -> PyResult<&'static Ferry> {
    let slot = match gpu.map(|gpu| gpu as usize) {
        Some(gpu @ MOST_GPUS..) => {
            return Err(PyValueError::new_err(format!("GPU {gpu} is past the limit of {MOST_GPUS}")));
        }
        gpu => &process().ferries[gpu.unwrap_or(MOST_GPUS)],
    };
    let open = || {
        let _alone = process().opening.lock();
        let opened =
            slot.get().cloned().map_or_else(|| gpu.map_or_else(|| Ok(Ferry::cpu()), Ferry::cuda), Ok)?;
        Ok(slot.get_or_init(|| opened))
    };
    slot.get().map_or_else(|| py.detach(open).or_raise(), Ok)
}

/// The holds of a copy in flight. Any thread may drop this.
pub struct Kept(pub SmallVec<[Hold; 2]>);

impl Drop for Kept {
    fn drop(&mut self) {
        extern "C" fn on_the_main_thread(_: *mut c_void) -> c_int {
            Python::attach(drop_released);
            0
        }
        let (process, mut released) = (process(), process().released.lock());
        released.things.extend(self.0.drain(..));
        if !process.has_released.swap(true, Ordering::Relaxed) && !released.is_closed {
            // SAFETY: any thread may ask, while the interpreter lives. If it refuses, the next copy drops them.
            unsafe { pyo3::ffi::Py_AddPendingCall(Some(on_the_main_thread), std::ptr::null_mut()) };
        }
    }
}

/// Drops what the library's threads have let go.
#[inline]
pub fn drop_released(_: Python<'_>) {
    let process = process();
    if process.has_released.load(Ordering::Relaxed) {
        let mut released = process.released.lock();
        process.has_released.store(false, Ordering::Relaxed);
        let things = std::mem::take(&mut released.things);
        drop(released);
        drop(things);
    }
}

/// Waits for every non-blocking copy, and raises the first one's failure, such as a bad index on the device.
#[pyfunction]
pub fn synchronize(py: Python<'_>) -> PyResult<()> {
    let open = process().ferries.iter().filter_map(OnceLock::get);
    let waited = py.detach(|| open.map(Ferry::wait_for_tensors).fold(Ok(()), Result::and));
    drop_released(py);
    waited.or_raise()
}

/// Lets the copies in flight end before their arrays are freed.
#[pyfunction]
pub fn at_exit(py: Python<'_>) -> PyResult<()> {
    process().released.lock().is_closed = true;
    synchronize(py)
}

/// Whether this machine has an NVIDIA driver.
#[pyfunction]
pub fn has_driver() -> bool {
    Ferry::has_driver()
}
