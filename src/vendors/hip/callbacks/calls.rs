//! The entry and exit of API calls, as the sdk reports them.

use crate::host::threads::contained;
use crate::tap::{self, Entered, this_thread};
use crate::vendors::hip::calls::{Given, push_call};
use crate::vendors::hip::sdk::{Record, UserData};
use crate::vendors::hip::sized::view_sized;
use crate::vendors::hip::state::HIP;
use gputrail_model::interest::Interest;
use gputrail_sys::rocprofiler::*;
use std::ffi::c_void;
use std::mem::MaybeUninit;

type HipData = rocprofiler_callback_tracing_hip_api_data_t;

pub unsafe extern "C" fn on_call(record: Record, start: *mut UserData, _: *mut c_void) {
    contained(|| {
        let Some(setup) = HIP.setup.get() else { return };
        let Some(operation) = setup.functions.get(record.kind, record.operation) else { return };
        // SAFETY: the sdk keeps this value for us from the call's entry to its exit.
        let Some(UserData { value: start }) = (unsafe { start.as_mut() }) else { return };
        let id = record.correlation_id.internal;
        let submits = operation.needed_by.meets(Interest::HIP_WORK);
        let thread = this_thread();
        if record.phase == ROCPROFILER_CALLBACK_PHASE_ENTER {
            HIP.budget.note_id(id);
            if submits {
                HIP.note_use_of_gpu();
            }
            *start = if tap::wants(operation.needed_by) { setup.sdk.now() } else { 0 };
            if submits {
                thread.enter_submitting(Entered { id, start: *start });
            }
            return;
        }
        if submits {
            thread.leave_submitting(id);
        }
        if *start == 0 || !tap::wants(operation.needed_by) {
            return;
        }
        let call = Entered { id, start: *start };
        let end = setup.sdk.now();
        // SAFETY: only HIP calls have a result or arguments that we read, and this is their payload.
        unsafe {
            if operation.has_result {
                let mut room = MaybeUninit::uninit();
                let data = view_sized::<HipData>(record.payload, &mut room);
                push_call(
                    thread,
                    operation,
                    call,
                    end,
                    data.retval[0] as u32,
                    Given::InUnion(&data.args),
                );
            } else {
                push_call(thread, operation, call, end, 0, Given::InUnion(&[]));
            }
        }
    });
}
