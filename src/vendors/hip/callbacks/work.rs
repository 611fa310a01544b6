//! Kernels and copies, as they are submitted and as they end.

use crate::host::threads::contained;
use crate::tap::{self, ThisThread, this_thread};
use crate::vendors::hip::exit;
use crate::vendors::hip::in_flight::{self, NO_CALL, Service};
use crate::vendors::hip::lane_records::{COPY, DISPATCH, Dispatch, push_or_lose};
use crate::vendors::hip::sdk::{Record, UserData};
use crate::vendors::hip::sized::{read_sized, view_sized};
use crate::vendors::hip::state::HIP;
use crate::vendors::hip::wrappers::anchor;
use gputrail_model::interest::Interest;
use gputrail_model::loss::Kind;
use gputrail_sys::rocprofiler::*;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

type DispatchData = rocprofiler_callback_tracing_kernel_dispatch_data_t;
type CopyData = rocprofiler_callback_tracing_memory_copy_data_t;

/// The id of the call that submits work now. `innermost` is the sdk's id for the work, which is an HSA
/// call's whenever any tool traces those, and no call's if it is the anchor's.
#[inline]
fn submitter(thread: &ThisThread, innermost: u64) -> Option<u64> {
    match thread.submitting.get() {
        Some(call) => Some(call.id),
        None => (!anchor::has_id(innermost)).then_some(innermost),
    }
}

/// Runs as work is submitted, and gives it its call's id.
pub unsafe extern "C" fn on_id_request(
    _thread: u64,
    _: rocprofiler_context_id_t,
    kind: rocprofiler_external_correlation_id_request_kind_t,
    _operation: i32,
    innermost: u64,
    external: *mut UserData,
    _: *mut c_void,
) -> c_int {
    let service = match kind {
        ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_MEMORY_COPY => Service::Copies,
        _ => Service::Dispatches,
    };
    let id = submitter(this_thread(), innermost).unwrap_or(NO_CALL);
    // SAFETY: the sdk passes a place for the answer.
    unsafe { (*external).value = HIP.in_flight.submit(service, id) };
    0
}

/// Runs as a kernel is submitted, for the look-back alone.
pub unsafe extern "C" fn on_submit(record: Record, _: *mut UserData, _: *mut c_void) {
    if record.phase == ROCPROFILER_CALLBACK_PHASE_ENTER {
        // SAFETY: the sdk's record is a dispatch's.
        unsafe { note_submitted(&record) };
    }
}

/// It is apart, so that the callback for a submission's end needs no stack frame.
///
/// # Safety
/// The record must be a dispatch's.
#[inline(never)]
unsafe fn note_submitted(record: &Record) {
    contained(|| {
        let Some(sdk) = HIP.sdk.get() else { return };
        let mut room = MaybeUninit::uninit();
        // SAFETY: this is a dispatch's payload.
        let data = unsafe { view_sized::<DispatchData>(record.payload, &mut room) };
        let thread = this_thread();
        let id = submitter(thread, record.correlation_id.internal).unwrap_or(0);
        let time = match thread.submitting.get() {
            Some(call) if call.start != 0 => call.start,
            _ => sdk.now(),
        };
        let info = &data.dispatch_info;
        HIP.unfinished.begin(info.dispatch_id, Dispatch::new(time, time, id, info));
    });
}

pub unsafe extern "C" fn on_dispatch(record: Record, _: *mut UserData, _: *mut c_void) {
    // The kernel then stays in flight, and is counted with all that are.
    if contained(exit::are_reports_false) == Some(true) {
        return;
    }
    contained(|| {
        let mut room = MaybeUninit::uninit();
        // SAFETY: this is a dispatch's payload.
        let data = unsafe { view_sized::<DispatchData>(record.payload, &mut room) };
        let info = &data.dispatch_info;
        HIP.unfinished.end(info.dispatch_id, info.queue_id as u32);
        if tap::wants(Interest::HIP_WORK) {
            let dispatch =
                Dispatch::new(data.start_timestamp, data.end_timestamp, submission(&record), info);
            push_or_lose(DISPATCH, 0, &dispatch.to_words(), &[], Kind::Kernel);
        }
    });
    HIP.in_flight.report(Service::Dispatches, record.correlation_id.external.value);
}

pub unsafe extern "C" fn on_copy(record: Record, _: *mut UserData, _: *mut c_void) {
    if record.phase == ROCPROFILER_CALLBACK_PHASE_ENTER {
        return;
    }
    contained(|| {
        if !tap::wants(Interest::HIP_WORK) {
            return;
        }
        // SAFETY: this is a copy's payload.
        let data = unsafe { read_sized::<CopyData>(record.payload) };
        let fields = [
            data.start_timestamp,
            data.end_timestamp,
            submission(&record),
            data.src_agent_id.handle,
            data.dst_agent_id.handle,
            data.bytes,
        ];
        push_or_lose(COPY, record.operation as u16, &fields, &[], Kind::Copy);
    });
    HIP.in_flight.report(Service::Copies, record.correlation_id.external.value);
}

/// The id that `on_id_request` gave the work, or else the sdk's own. 0 if it has no call.
#[inline]
fn submission(record: &Record) -> u64 {
    let ids = record.correlation_id;
    HIP.budget.note_id(ids.internal);
    match in_flight::untagged(ids.external.value) {
        0 => ids.internal,
        NO_CALL => 0,
        ours => ours,
    }
}
