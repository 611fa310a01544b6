//! The one id of the sdk's that a launching thread keeps on its stack, so that its work needs none.
//!
//! The sdk's range service leaves a started range's id on the stack until the range stops, and then pops
//! whatever is on top of the stopping thread's. So the service is on only while an anchor is started,
//! lest it take a range of the program's; and an anchor must lie at the bottom of its stack.

use super::wrapped::Wrapped;
use crate::vendors::hip::sdk::{Record, Sdk, UserData, call};
use crate::vendors::hip::state::HIP;
use gputrail_sys::dispatch_tables::{ROCTX_START, ROCTX_STOP, RoctxStart, RoctxStop};
use gputrail_sys::rocprofiler::*;
use std::cell::{Cell, OnceCell};
use std::ffi::c_void;

/// Each attempt costs an id, so the wait for the next doubles, up to 2 to this power launches.
const MAX_DOUBLINGS: u32 = 16;

#[derive(Clone, Copy)]
enum Anchor {
    /// The next attempt comes after this many launches.
    Missing {
        launches_to_wait: u32,
        attempts: u32,
    },
    Held {
        sdk_id: u64,
    },
    /// The thread is ending.
    Released,
}

/// Stops an anchor's range when its thread ends, so that the sdk does not find it dangling.
struct Release {
    wrapped: &'static Wrapped,
    range: u64,
    pid: u32,
}

impl Drop for Release {
    fn drop(&mut self) {
        ANCHOR.set(Anchor::Released);
        // In a forked child the sdk's lock on its ranges may be held for ever.
        if self.pid == std::process::id() && HIP.sdk.get().is_some_and(|sdk| !sdk.is_finalized()) {
            stop_range(self.wrapped, self.range);
        }
    }
}

thread_local! {
    static ANCHOR: Cell<Anchor> = const { Cell::new(Anchor::Missing { launches_to_wait: 0, attempts: 0 }) };
    /// The ids of the range that this thread has just started.
    static STARTED: Cell<Option<rocprofiler_correlation_id_t>> = const { Cell::new(None) };
    /// It is first used after the sdk has made this thread's stack, and so is destroyed before that.
    static RELEASE: OnceCell<Release> = const { OnceCell::new() };
}

pub fn create_context(sdk: &Sdk) -> Result<rocprofiler_context_id_t, String> {
    let context = sdk.create_context()?;
    let started_ranges = [ROCPROFILER_MARKER_CORE_RANGE_API_ID_roctxProcessRangeA];
    let kind = ROCPROFILER_CALLBACK_TRACING_MARKER_CORE_RANGE_API;
    sdk.trace(context, kind, &started_ranges, on_range)?;
    Ok(context)
}

extern "C" fn on_range(record: Record, _: *mut UserData, _: *mut c_void) {
    if record.phase == ROCPROFILER_CALLBACK_PHASE_ENTER {
        HIP.budget.note_id(record.correlation_id.internal);
        STARTED.set(Some(record.correlation_id));
    }
}

/// Whether this is the sdk's id for the calling thread's anchor.
#[inline(never)]
pub fn has_id(id: u64) -> bool {
    matches!(ANCHOR.get(), Anchor::Held { sdk_id } if sdk_id == id)
}

/// For each call that submits work. A thread's first sets its anchor.
#[inline(always)]
pub fn keep(sdk: &Sdk, wrapped: &'static Wrapped) {
    let Anchor::Missing { launches_to_wait, attempts } = ANCHOR.get() else { return };
    let anchor = if launches_to_wait > 0 {
        Anchor::Missing { launches_to_wait: launches_to_wait - 1, attempts }
    } else if let Some(sdk_id) = attempt(sdk, wrapped) {
        Anchor::Held { sdk_id }
    } else {
        Anchor::Missing {
            launches_to_wait: 1 << attempts,
            attempts: MAX_DOUBLINGS.min(attempts + 1),
        }
    };
    ANCHOR.set(anchor);
}

#[cold]
fn attempt(sdk: &Sdk, wrapped: &'static Wrapped) -> Option<u64> {
    let (range, ids) = start_range(sdk, wrapped)?;
    // The call that another tool traces around this one would pop the anchor in the place of its own id.
    let Some(ids) = ids.filter(|ids| ids.ancestor == 0) else {
        stop_range(wrapped, range);
        return None;
    };
    let release = Release { wrapped, range, pid: std::process::id() };
    // If the thread is ending already, the range stops here.
    RELEASE.try_with(|cell| cell.set(release)).ok()?.ok()?;
    Some(ids.internal)
}

/// Gives ROCTx's id for the range, and the sdk's if it has made one. It waits for no other thread.
fn start_range(
    sdk: &Sdk,
    wrapped: &Wrapped,
) -> Option<(u64, Option<rocprofiler_correlation_id_t>)> {
    let _owned = wrapped.range_starts.own(|| false)?;
    if !wrapped.roctx[ROCTX_START].is_set() {
        // SAFETY: the place for the thread's id is valid for the write.
        unsafe { (wrapped.wake_roctx)(&mut 0) };
    }
    if !wrapped.roctx[ROCTX_START].is_set() || !wrapped.roctx[ROCTX_STOP].is_set() {
        return None;
    }
    call!(sdk, rocprofiler_start_context(wrapped.anchor_context)).ok()?;
    // SAFETY: it is the sdk's wrapper of ROCTx's function.
    let range = unsafe { wrapped.roctx[ROCTX_START].get::<RoctxStart>()(c"gputrail".as_ptr()) };
    let _ = call!(sdk, rocprofiler_stop_context(wrapped.anchor_context));
    Some((range, STARTED.take()))
}

fn stop_range(wrapped: &Wrapped, range: u64) {
    // SAFETY: it is the sdk's wrapper of ROCTx's function, and `start_range` has seen that it is set.
    unsafe { wrapped.roctx[ROCTX_STOP].get::<RoctxStop>()(range) }
}
