//! What the wrappers share: the functions that they stand in for, and their ids.

use crate::sync::Token;
use crate::vendors::hip::in_flight::NO_CALL;
use gputrail_sys::dispatch_tables::{ROCTX_FUNCTIONS, RoctxGetThreadId};
use gputrail_sys::rocprofiler::rocprofiler_context_id_t;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// The function that a table held before our wrapper took its place.
///
/// Relaxed: it is first set before the runtime uses its table, and any later value works as well.
#[derive(Default)]
pub struct Next(AtomicUsize);

impl Next {
    pub fn set(&self, function: usize) {
        self.0.store(function, Relaxed);
    }

    pub fn is_set(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    /// # Safety
    /// It must be set, and `F` must be the type of the function.
    #[inline(always)]
    pub unsafe fn get<F>(&self) -> F {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        // SAFETY: the caller vouches for the type.
        unsafe { std::mem::transmute_copy(&self.0.load(Relaxed)) }
    }
}

pub struct HipCall {
    /// The number of its operation, which is also its place in the table.
    pub number: u16,
    pub next: Next,
}

/// Every launching thread adds to it, so it has a cache line to itself.
#[repr(align(128))]
#[derive(Default)]
pub struct Ids(AtomicU64);

impl Ids {
    #[inline]
    pub fn next(&self) -> u64 {
        // Relaxed: only the number matters.
        NO_CALL + 1 + self.0.fetch_add(1, Relaxed)
    }
}

pub struct Wrapped {
    /// By wrapper.
    pub hip: Vec<HipCall>,
    /// By their places in the table.
    pub roctx: [Next; ROCTX_FUNCTIONS],
    pub ids: Ids,
    /// ROCTx hands over its table when it is first called.
    pub wake_roctx: RoctxGetThreadId,
    /// While it is started, the sdk gives each started range an id.
    pub anchor_context: rocprofiler_context_id_t,
    /// Owned while that context is started, and shared while the program starts a range.
    pub range_starts: Token<()>,
}
