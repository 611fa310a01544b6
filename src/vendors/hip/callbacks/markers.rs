//! ROCTx's ranges, marks and thread names.

use crate::host::threads::contained;
use crate::tap::strings;
use crate::vendors::c_strings::c_bytes;
use crate::vendors::hip::sdk::{Record, UserData};
use crate::vendors::hip::sized::read_sized;
use crate::vendors::hip::state::HIP;
use crate::vendors::ranges::{self, Domain, ROCTX_ID};
use gputrail_model::names::MAX_LABEL_BYTES;
use gputrail_sys::rocprofiler::*;
use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::sync::atomic::Ordering::Relaxed;

type MarkerData = rocprofiler_callback_tracing_marker_api_data_t;

thread_local! {
    /// `Hip::range_sessions`, as it was at this thread's last call.
    static RANGE_SESSIONS_SEEN: Cell<u32> = const { Cell::new(0) };
}

/// Pops are not reported between sessions, so a thread's stack from an earlier one is stale.
fn forget_stale_ranges() {
    // Relaxed: see the count.
    let sessions = HIP.range_sessions.load(Relaxed);
    if RANGE_SESSIONS_SEEN.replace(sessions) != sessions {
        ranges::forget(Domain::ROCTX);
    }
}

pub unsafe extern "C" fn on_marker(record: Record, _: *mut UserData, _: *mut c_void) {
    // A started range's id is the call's result. All else is known on entry.
    let is_start = record.operation as u32 == ROCPROFILER_MARKER_CORE_API_ID_roctxRangeStartA;
    if (record.phase == ROCPROFILER_CALLBACK_PHASE_ENTER) == is_start {
        return;
    }
    HIP.budget.note_id(record.correlation_id.internal);
    contained(|| {
        forget_stale_ranges();
        // SAFETY: this is a marker's payload.
        let data = unsafe { read_sized::<MarkerData>(record.payload) };
        let text = |use_text: &mut dyn FnMut(&[u8])| {
            // SAFETY: it is used only for the calls whose first argument is their message.
            use_text(unsafe { c_bytes(data.args[0] as *const c_char, MAX_LABEL_BYTES) })
        };
        #[allow(non_upper_case_globals)]
        match record.operation as u32 {
            ROCPROFILER_MARKER_CORE_API_ID_roctxMarkA => ranges::mark(Domain::ROCTX, text),
            ROCPROFILER_MARKER_CORE_API_ID_roctxRangePushA => {
                ranges::push(Domain::ROCTX, text);
            }
            ROCPROFILER_MARKER_CORE_API_ID_roctxRangePop => {
                ranges::pop(Domain::ROCTX);
            }
            ROCPROFILER_MARKER_CORE_API_ID_roctxRangeStartA => {
                ranges::start(Domain::ROCTX, data.retval | ROCTX_ID, text);
            }
            ROCPROFILER_MARKER_CORE_API_ID_roctxRangeStop => ranges::end(data.args[0] | ROCTX_ID),
            _ => {}
        }
    });
}

pub unsafe extern "C" fn on_thread_name(record: Record, _: *mut UserData, _: *mut c_void) {
    if record.phase == ROCPROFILER_CALLBACK_PHASE_ENTER {
        // SAFETY: this is a marker's payload, and the call's first argument is the name.
        contained(|| unsafe {
            let data = read_sized::<MarkerData>(record.payload);
            let name = c_bytes(data.args[0] as *const c_char, MAX_LABEL_BYTES);
            strings::name_thread(record.thread_id as u32, name);
        });
    }
}
