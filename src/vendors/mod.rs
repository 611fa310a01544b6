//! Vendor callbacks and bytes in, vendor-neutral records out.

pub mod cuda;
pub mod hip;
pub mod nvtx;
mod places;
mod ranges;

use crate::pipeline::backend::{Decoder, Decoders, Vendor};
use crate::pipeline::batch::Batch;
use crate::pipeline::meter::Meter;
use crate::tap::Tap;
use gputrail_model::counters::catalogue::Dialect;
use gputrail_model::gpu::Platform;
use gputrail_model::names::{MAX_LABEL_BYTES, printable};
use gputrail_model::records::OutOfBand;
use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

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
    pub meter: fn() -> Box<dyn Meter>,
    pub dialect: &'static Dialect,
    pub has_thread_trace: bool,
    /// The ids of the GPUs that the program uses, with nothing traced.
    pub gpus: fn() -> Vec<u32>,
}

struct OutOfBandDecoder(flume::Receiver<OutOfBand>);

impl Decoder for OutOfBandDecoder {
    fn refresh(&mut self, _: u64, out: &mut Batch) {
        out.out_of_band.extend(self.0.drain());
    }
}

/// In the order of `Source`.
pub(crate) fn decoders(tap: &'static Tap, out_of_band: flume::Receiver<OutOfBand>) -> Decoders {
    [
        Box::new(ranges::RangeDecoder),
        Box::new(cuda::CudaDecoder::new(tap)),
        Box::new(hip::HipDecoder::new(tap)),
        Box::new(OutOfBandDecoder(out_of_band)),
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

/// # Safety
/// `text` must be null or a C string.
unsafe fn c_text(text: *const c_char) -> String {
    // SAFETY: the caller vouches for it.
    printable(unsafe { c_bytes(text, MAX_LABEL_BYTES) }, MAX_LABEL_BYTES)
}

/// The file from which the code or data at this address was loaded.
pub fn path_of(address: usize) -> Option<PathBuf> {
    // SAFETY: zeroed bytes are a valid `Dl_info`, and a name that `dladdr` gives is a C string.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address as *const c_void, &mut found) != 0 && !found.dli_fname.is_null())
            .then(|| OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()).into())
    }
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
