//! Vendor callbacks and bytes in, vendor-neutral records out.

pub mod cuda;
pub mod hip;
pub mod nvtx;
mod ranges;

use crate::backend::{Decoders, Vendor};
use crate::records::Platform;
use crate::tap::Tap;
use std::ffi::c_char;

/// For a vendor to call once it has set up a library that has exit handlers.
type OnLoaded = fn();

/// How a vendor joins the pipeline.
pub(crate) struct Backend {
    pub slot: usize,
    pub platform: &'static Platform,
    /// Ends its data sources' names.
    pub suffix: &'static str,
    /// The category by which a config for the `track_event` source asks for this vendor.
    pub track_event_category: Option<&'static str>,
    /// Whether the vendor tells us of the program's exit, having waited for the GPU.
    pub calls_exit: bool,
    pub make: fn(&'static Tap, OnLoaded) -> Box<dyn Vendor>,
}

/// In the order of `Source`.
pub(crate) fn decoders(tap: &'static Tap) -> Decoders {
    [
        Box::new(ranges::RangeDecoder),
        Box::new(cuda::CudaDecoder::new(tap)),
        Box::new(hip::HipDecoder::new(tap)),
    ]
}

/// A C string's bytes: a few more than `limit` at most, so that a cut shows. Null is empty.
///
/// # Safety
/// `text` must be null, or a C string that outlives the result.
#[inline]
unsafe fn c_bytes<'a>(text: *const c_char, limit: usize) -> &'a [u8] {
    if text.is_null() {
        return &[];
    }
    // SAFETY: `strnlen` stays within the string.
    unsafe { std::slice::from_raw_parts(text.cast(), libc::strnlen(text, limit + 4)) }
}

/// Whether an API function's name shows that it puts no work on a GPU.
fn never_submits(function: &str) -> bool {
    [
        "Get",
        "Query",
        "Peek",
        "IsCapturing",
        "Occupancy",
        "Attribute",
        "Event",
        "Synchronize",
        "SetDevice",
    ]
    .iter()
    .any(|word| function.contains(word))
}

/// The devices that a variable such as `CUDA_VISIBLE_DEVICES` lists, in its order.
fn visible_devices(variable: &str) -> Option<Vec<String>> {
    Some(std::env::var(variable).ok()?.split(',').map(|entry| entry.trim().to_owned()).collect())
}
