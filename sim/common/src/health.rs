//! How the simulated GPUs are, as NVML and amdsmi both tell it.

use crate::quirks::QUIRKS;

pub const MEMORY_MEGAHERTZ: u16 = 2619;
pub const WATTS: u16 = 412;
/// "GPU has fallen off the bus".
pub const XID: u64 = 79;

pub fn is_hot(gpu: u32) -> bool {
    QUIRKS.hot == Some(gpu)
}

pub fn megahertz(gpu: u32) -> u16 {
    if is_hot(gpu) { 600 } else { 1980 }
}

/// A failing GPU has one more at each reading.
pub fn uncorrected_errors(gpu: u32) -> u64 {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    // Relaxed: it guards no memory.
    static ERRORS: AtomicU64 = AtomicU64::new(0);
    if QUIRKS.failing == Some(gpu) { ERRORS.fetch_add(1, Relaxed) } else { 0 }
}

pub fn uuid(gpu: u32) -> String {
    format!("51370000-0000-0000-0000-{gpu:012x}")
}
