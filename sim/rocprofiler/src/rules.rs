//! What the sdk's functions go through: injected failures, and the lock on configuration.

use crate::contexts::{self, BUILDING, Context};
use crate::process::{Phase, phase};
use gputrail_sim_common::quirks::fails;
use gputrail_sim_common::violation;
use gputrail_sys::rocprofiler::*;

pub type Status = rocprofiler_status_t;

pub fn checked(function: &str, body: impl FnOnce() -> Status) -> Status {
    if fails(function) { ROCPROFILER_STATUS_ERROR } else { body() }
}

pub fn configuring(function: &str, body: impl FnOnce() -> Status) -> Status {
    if phase() != Phase::Initializing {
        violation(&format!("{function} outside a tool's initialize"));
    }
    checked(function, body)
}

pub fn with_context(
    id: rocprofiler_context_id_t,
    body: impl FnOnce(&mut Context) -> Status,
) -> Status {
    contexts::index_of(id).map_or(ROCPROFILER_STATUS_ERROR_CONTEXT_NOT_FOUND, |index| {
        body(&mut BUILDING.lock().unwrap()[index])
    })
}

/// # Safety
/// `items` must point to `count` values.
pub unsafe fn list<T: Clone>(items: *const T, count: usize) -> Vec<T> {
    if count == 0 {
        Vec::new()
    } else {
        // SAFETY: the caller vouches for it.
        unsafe { std::slice::from_raw_parts(items, count) }.to_vec()
    }
}
