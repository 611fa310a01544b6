//! The memory that rocprofiler-sdk keeps until exit, for each correlation id that it hands out.
//!
//! It counts its ids from 1, over all tools, so the latest one says how much that is. Callbacks only
//! compare. Control, which looks four times a second, then stops tracing.

use gputrail_model::units;
use gputrail_protocol::settings::SDK_MEMORY;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

const BYTES_PER_ID: u64 = 56;

/// Relaxed, both: they guard no memory.
pub struct Budget {
    last_id: AtomicU64,
    is_spent: AtomicBool,
}

impl Budget {
    pub const fn unlimited() -> Self {
        Self { last_id: AtomicU64::new(u64::MAX), is_spent: AtomicBool::new(false) }
    }

    pub fn set(&self, bytes: u64) {
        self.last_id.store(bytes.div_ceil(BYTES_PER_ID), Relaxed);
    }

    #[inline]
    pub fn note_id(&self, id: u64) {
        if id > self.last_id.load(Relaxed) {
            self.is_spent.store(true, Relaxed);
        }
    }

    /// Why tracing must stop, if it must.
    pub fn why_spent(&self) -> Option<String> {
        self.is_spent.load(Relaxed).then(|| {
            let size = units::size(self.last_id.load(Relaxed).saturating_mul(BYTES_PER_ID));
            format!(
                "rocprofiler-sdk has reached its budget of {size} ({SDK_MEMORY}); it keeps {BYTES_PER_ID} bytes for each traced call until the process exits"
            )
        })
    }
}
