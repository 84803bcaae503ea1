//! The driver's status codes that cuferry acts on. The CPU back end gives the same ones.

use crate::base::error::Error;

pub const INVALID_VALUE: u32 = 1;
pub const OUT_OF_MEMORY: u32 = 2;
/// The PTX is of a later version than the driver knows.
pub const PTX_TOO_NEW: u32 = 222;
pub const ILLEGAL_ADDRESS: u32 = 700;
pub const LAUNCH_FAILED: u32 = 719;
pub const NOT_SUPPORTED: u32 = 801;
/// The call is not allowed while a graph is being captured.
pub const REFUSED_DURING_CAPTURE: u32 = 900;

/// The codes after which the context runs nothing any more: the driver's shutdown (4), hardware faults (214,
/// 220, 226), a destroyed context (709), and each way in which a kernel can fail.
const STICKY: [u32; 17] = [4, 214, 220, 226, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911];

/// Whether an error from a wait shows that the work has ended. Any other says nothing about the work.
pub fn is_sticky(error: &Error) -> bool {
    match error.root() {
        Error::Driver { code, .. } => STICKY.contains(code),
        // The CPU back end's kernel fault; and a child has none of its parent's work.
        Error::Panicked { .. } | Error::Forked => true,
        _ => false,
    }
}
