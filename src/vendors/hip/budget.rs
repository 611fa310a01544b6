//! The memory that rocprofiler-sdk keeps until exit, for each correlation id that it hands out.
//!
//! It counts its ids from 1, over all tools, so the latest one says how much that is. Callbacks only
//! compare. Control, which looks four times a second, then stops tracing.

use gputrail_model::units;
use gputrail_protocol::settings::SDK_MEMORY;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

const BYTES_PER_ID: u64 = 56;

// Relaxed, both: they guard no memory.
static LAST_ID: AtomicU64 = AtomicU64::new(u64::MAX);
static IS_SPENT: AtomicBool = AtomicBool::new(false);

pub fn set(bytes: u64) {
    LAST_ID.store(bytes.div_ceil(BYTES_PER_ID), Relaxed);
}

#[inline]
pub fn note_id(id: u64) {
    if id > LAST_ID.load(Relaxed) {
        IS_SPENT.store(true, Relaxed);
    }
}

/// Why tracing must stop, if it must.
pub fn why_spent() -> Option<String> {
    IS_SPENT.load(Relaxed).then(|| {
        let size = units::size(LAST_ID.load(Relaxed).saturating_mul(BYTES_PER_ID));
        format!(
            "rocprofiler-sdk has reached its budget of {size} ({SDK_MEMORY}); it keeps {BYTES_PER_ID} bytes for each traced call until the process exits"
        )
    })
}
