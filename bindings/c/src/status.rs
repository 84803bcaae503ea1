//! Turns errors and panics into a status, and keeps their text.

use cuferry::Error;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// What a call returns. After any but `CUFERRY_OK`, `cuferry_last_error` says more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
#[allow(non_camel_case_types, reason = "these are the names in C")]
pub enum Status {
    /// It worked.
    CUFERRY_OK = 0,
    /// An argument is bad. Unless it is an index in device memory, nothing was written.
    CUFERRY_INVALID = 1,
    /// There is not enough memory.
    CUFERRY_OUT_OF_MEMORY = 2,
    /// There is no such GPU, or no usable driver.
    CUFERRY_NO_DEVICE = 3,
    /// The driver or the library failed.
    CUFERRY_FAILED = 4,
}

thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());

/// The error for a bad argument that the library itself never sees.
pub fn invalid(cause: impl Into<String>) -> Error {
    Error::Argument { cause: cause.into() }
}

/// Runs a call's work, and lets no panic out.
pub fn guarded(work: impl FnOnce() -> cuferry::Result<()>) -> Status {
    let panicked =
        |_| Err(Error::Panicked { what: "cuferry".into(), message: "see the standard error stream".into() });
    let Err(error) = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panicked) else {
        return Status::CUFERRY_OK;
    };
    let text = CString::new(error.to_string().replace('\0', " ")).unwrap_or_default();
    // A thread that is ending has nowhere to keep it.
    let _ = LAST_ERROR.try_with(|last| last.replace(text));
    match error.root() {
        Error::OutOfMemory { .. } => Status::CUFERRY_OUT_OF_MEMORY,
        Error::NoDevice { .. } => Status::CUFERRY_NO_DEVICE,
        Error::Driver { .. } | Error::Load { .. } | Error::Panicked { .. } | Error::Forked => {
            Status::CUFERRY_FAILED
        }
        _ => Status::CUFERRY_INVALID,
    }
}

/// The text of this thread's last error, which is valid until its next. It is empty if there has been none.
#[unsafe(no_mangle)]
pub extern "C" fn cuferry_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
