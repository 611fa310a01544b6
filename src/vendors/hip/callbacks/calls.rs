//! The entry and exit of API calls.

use crate::host::threads::contained;
use crate::pipeline::backend::Source;
use crate::tap::{self, Priority};
use crate::vendors::hip::functions::Operation;
use crate::vendors::hip::lane_records::{NO_DIRECTION, STREAM_PER_THREAD};
use crate::vendors::hip::sdk::{Record, UserData};
use crate::vendors::hip::sized::read_sized;
use crate::vendors::hip::state::HIP;
use gputrail_model::interest::Interest;
use gputrail_model::loss::{Cause, Kind};
use gputrail_sys::hip_arguments::Arguments;
use gputrail_sys::rocprofiler::*;
use std::cell::Cell;
use std::ffi::c_void;

/// A call that has been entered.
#[derive(Clone, Copy)]
pub struct Entered {
    pub id: u64,
    /// 0 if no session wanted the call then.
    pub start: u64,
}

thread_local! {
    static SUBMITTING: Cell<Option<Entered>> = const { Cell::new(None) };
}

/// The outermost HIP call under way on this thread that submits work.
#[inline]
pub fn submitting() -> Option<Entered> {
    SUBMITTING.get()
}

pub unsafe extern "C" fn on_call(record: Record, start: *mut UserData, _: *mut c_void) {
    contained(|| {
        let Some(setup) = HIP.setup.get() else { return };
        let Some(operation) = setup.functions.get(record.kind, record.operation) else { return };
        // SAFETY: the sdk keeps this value for us from the call's entry to its exit.
        let Some(UserData { value: start }) = (unsafe { start.as_mut() }) else { return };
        let id = record.correlation_id.internal;
        let submits = operation.needed_by.meets(Interest::HIP_WORK);
        if record.phase == ROCPROFILER_CALLBACK_PHASE_ENTER {
            HIP.budget.note_id(id);
            if submits {
                HIP.note_use_of_gpu();
            }
            *start = if tap::wants(operation.needed_by) { setup.sdk.now() } else { 0 };
            if submits && submitting().is_none() {
                SUBMITTING.set(Some(Entered { id, start: *start }));
            }
            return;
        }
        if submits && submitting().is_some_and(|outermost| outermost.id == id) {
            SUBMITTING.set(None);
        }
        if *start != 0 && tap::wants(operation.needed_by) {
            let call = Entered { id, start: *start };
            // SAFETY: the payload is that of the operation's kind.
            unsafe { push_call(operation, call, setup.sdk.now(), record.payload) };
        }
    });
}

/// # Safety
/// `payload` must be the sdk's for this operation.
#[inline]
unsafe fn push_call(operation: &Operation, call: Entered, end: u64, payload: *const c_void) {
    let Entered { id, start } = call;
    if !operation.has_result {
        return push(operation, &[start, end, id, 0]);
    }
    // SAFETY: only HIP calls have a result, and this is their payload.
    let data = unsafe { read_sized::<rocprofiler_callback_tracing_hip_api_data_t>(payload) };
    let result = u64::from(data.retval[0] as u32);
    match operation.arguments {
        Some(arguments) => {
            let [stream, bytes, direction] = request(arguments, &data.args);
            push(operation, &[start, end, id, result, stream, bytes, direction]);
        }
        None => push(operation, &[start, end, id, result]),
    }
}

#[inline(always)]
fn push(operation: &Operation, fields: &[u64]) {
    let kind = operation.kind as u8;
    let is_pushed = tap::push(Source::Hip, kind, operation.number, Priority::Ordinary, fields, &[]);
    // A call that is seen only for the sake of its work is not missed.
    if !is_pushed && tap::wants(operation.function.category) {
        tap::lose(Kind::Call, Cause::Overload, 1);
    }
}

/// The stream, the size and the direction. The sdk's stream service would give the first, but in
/// 1.0 it throws into the program for a stream that it did not see created.
#[inline]
fn request(arguments: &Arguments, words: &[u64]) -> [u64; 3] {
    let word = |offset: usize| words[offset / 8];
    let stream = match arguments.stream.map_or(0, word) {
        0 if arguments.call.ends_with("_spt") => STREAM_PER_THREAD,
        stream => stream,
    };
    let rows = arguments.height.map_or(1, word).saturating_mul(arguments.unit);
    let bytes = arguments.count.map_or(0, |(_, offset)| word(offset).saturating_mul(rows));
    [stream, bytes, arguments.kind.map_or(NO_DIRECTION, |offset| u64::from(word(offset) as u32))]
}
