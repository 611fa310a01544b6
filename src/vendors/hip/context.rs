//! One of the sdk's contexts, started only while a session needs it.

use super::sdk::{Sdk, call};
use crate::host::log;
use gputrail_model::interest::Interest;
use gputrail_sys::rocprofiler::rocprofiler_context_id_t;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub struct Context {
    id: rocprofiler_context_id_t,
    /// None for the one that is always on.
    needed_by: Option<Interest>,
    /// A forked child inherits this along with the context. Relaxed: one thread at a time uses it.
    is_started: AtomicBool,
}

impl Context {
    pub fn new(id: rocprofiler_context_id_t, needed_by: Option<Interest>) -> Self {
        Self { id, needed_by, is_started: AtomicBool::new(false) }
    }

    /// Starts or stops it. The error is that of a start.
    pub fn follow(&self, sdk: &Sdk, wanted: Interest) -> Result<(), String> {
        let is_needed = self.needed_by.is_none_or(|needed_by| wanted.meets(needed_by));
        if sdk.is_finalized() || self.is_started.swap(is_needed, Relaxed) == is_needed {
            return Ok(());
        }
        if is_needed {
            return call!(sdk, rocprofiler_start_context(self.id));
        }
        // At exit the sdk may have stopped it already.
        call!(sdk, rocprofiler_stop_context(self.id)).unwrap_or_else(log::note);
        Ok(())
    }
}
