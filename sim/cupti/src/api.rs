//! CUPTI's functions, and the rules on calling them.
#![allow(non_snake_case, clippy::missing_safety_doc, reason = "CUPTI's names and contracts")]

use crate::rules::checked;
use crate::{
    CONTEXT, CUPTI_CB_DOMAIN_NVTX, CUPTI_CBID_RESOURCE_CONTEXT_CREATED, Context, DRIVER,
    LAST_ERROR, SETTINGS, buffers, clock, contexts, layouts, version,
};
use gputrail_sim_common::quirks::QUIRKS;
use gputrail_sim_common::violation;
use gputrail_sim_common::workload::DRIVER_FUNCTION;
use gputrail_sys::cupti::*;
use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const SUBSCRIBER: CUpti_SubscriberHandle = 0x5b as _;
const CUDA_12_2: u32 = 20;
const CUDA_12_3: u32 = 21;
const CUDA_12_5: u32 = 23;

#[unsafe(no_mangle)]
pub extern "C" fn cuptiGetLastError() -> CUptiResult {
    LAST_ERROR.replace(CUPTI_SUCCESS)
}

fn only_while_idle(what: &str) {
    if SETTINGS.kinds.load(Relaxed) != 0 {
        violation(&format!("changing {what} while a kind is enabled"));
    }
}

/// # Safety
/// `out` must be valid for a write.
unsafe fn give<T>(out: *mut T, value: T) -> CUptiResult {
    // SAFETY: the caller vouches for it.
    unsafe { out.write(value) };
    CUPTI_SUCCESS
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuptiGetVersion(out: *mut u32) -> CUptiResult {
    // SAFETY: CUPTI's contract.
    checked("cuptiGetVersion", || unsafe { give(out, version()) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuptiGetResultString(
    status: CUptiResult,
    out: *mut *const c_char,
) -> CUptiResult {
    let name = if status == CUPTI_ERROR_NOT_SUPPORTED {
        c"CUPTI_ERROR_NOT_SUPPORTED"
    } else {
        c"CUPTI_ERROR_UNKNOWN"
    };
    // SAFETY: CUPTI's contract.
    checked("cuptiGetResultString", || unsafe { give(out, name.as_ptr()) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuptiGetCallbackName(
    domain: CUpti_CallbackDomain,
    id: u32,
    out: *mut *const c_char,
) -> CUptiResult {
    checked("cuptiGetCallbackName", || {
        let name = (DRIVER.function_name)(
            id | if domain == CUPTI_CB_DOMAIN_DRIVER_API { DRIVER_FUNCTION } else { 0 },
        );
        // SAFETY: CUPTI's contract.
        unsafe { give(out, name) };
        if name.is_null() { CUPTI_ERROR_INVALID_PARAMETER } else { CUPTI_SUCCESS }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuptiSubscribe(
    out: *mut CUpti_SubscriberHandle,
    callback: CUpti_CallbackFunc,
    argument: *mut c_void,
) -> CUptiResult {
    let status = checked("cuptiSubscribe", || {
        let mut subscriber = SETTINGS.subscriber.lock().unwrap();
        if QUIRKS.held || subscriber.is_some() {
            return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
        }
        *subscriber = Some((callback, argument as usize));
        // SAFETY: CUPTI's contract.
        unsafe { give(out, SUBSCRIBER) }
    });
    SETTINGS
        .subscribe_failed
        .store(status != CUPTI_SUCCESS && SETTINGS.subscriber.lock().unwrap().is_none(), Relaxed);
    status
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiUnsubscribe(subscriber: CUpti_SubscriberHandle) -> CUptiResult {
    checked("cuptiUnsubscribe", || {
        if subscriber != SUBSCRIBER || SETTINGS.subscriber.lock().unwrap().take().is_none() {
            violation("cuptiUnsubscribe without a subscription");
        }
        for flag in SETTINGS.runtime_callbacks.iter().chain(&SETTINGS.driver_callbacks).chain([
            &SETTINGS.fatal_callback,
            &SETTINGS.create_callback,
            &SETTINGS.destroy_callback,
        ]) {
            flag.store(false, Relaxed);
        }
        CUPTI_SUCCESS
    })
}

fn set(flag: Option<&AtomicBool>, on: bool) -> CUptiResult {
    flag.map(|flag| flag.store(on, Relaxed))
        .map_or(CUPTI_ERROR_INVALID_PARAMETER, |()| CUPTI_SUCCESS)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiEnableCallback(
    on: u32,
    subscriber: CUpti_SubscriberHandle,
    domain: CUpti_CallbackDomain,
    id: u32,
) -> CUptiResult {
    let flag = match domain {
        CUPTI_CB_DOMAIN_RUNTIME_API => SETTINGS.runtime_callbacks.get(id as usize),
        CUPTI_CB_DOMAIN_DRIVER_API => SETTINGS.driver_callbacks.get(id as usize),
        CUPTI_CB_DOMAIN_RESOURCE if id == CUPTI_CBID_RESOURCE_CONTEXT_CREATED => {
            Some(&SETTINGS.create_callback)
        }
        CUPTI_CB_DOMAIN_RESOURCE if id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING => {
            Some(&SETTINGS.destroy_callback)
        }
        CUPTI_CB_DOMAIN_STATE if id == CUPTI_CBID_STATE_FATAL_ERROR && version() >= CUDA_12_2 => {
            Some(&SETTINGS.fatal_callback)
        }
        _ => None,
    };
    checked("cuptiEnableCallback", || set(flag.filter(|_| subscriber == SUBSCRIBER), on != 0))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiEnableDomain(
    on: u32,
    subscriber: CUpti_SubscriberHandle,
    domain: CUpti_CallbackDomain,
) -> CUptiResult {
    checked("cuptiEnableDomain", || {
        let flags: Vec<_> = match domain {
            _ if subscriber != SUBSCRIBER => return CUPTI_ERROR_INVALID_PARAMETER,
            CUPTI_CB_DOMAIN_RUNTIME_API => SETTINGS.runtime_callbacks.iter().collect(),
            CUPTI_CB_DOMAIN_DRIVER_API => SETTINGS.driver_callbacks.iter().collect(),
            CUPTI_CB_DOMAIN_RESOURCE => vec![&SETTINGS.create_callback, &SETTINGS.destroy_callback],
            CUPTI_CB_DOMAIN_STATE if version() >= CUDA_12_2 => vec![&SETTINGS.fatal_callback],
            // It stays silent, as it does while NVTX_INJECTION64_PATH does not name CUPTI.
            CUPTI_CB_DOMAIN_NVTX => Vec::new(),
            _ => return CUPTI_ERROR_INVALID_PARAMETER,
        };
        for flag in flags {
            flag.store(on != 0, Relaxed);
        }
        CUPTI_SUCCESS
    })
}

/// The id that records carry.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuptiGetContextId(context: CUcontext, out: *mut u32) -> CUptiResult {
    // SAFETY: CUPTI's contract.
    checked("cuptiGetContextId", || unsafe { give(out, contexts::device_of(context) + 1) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuptiGetDeviceId(context: CUcontext, out: *mut u32) -> CUptiResult {
    // SAFETY: CUPTI's contract.
    checked("cuptiGetDeviceId", || unsafe { give(out, contexts::device_of(context)) })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiSetThreadIdType(kind: CUpti_ActivityThreadIdType) -> CUptiResult {
    checked("cuptiSetThreadIdType", || {
        only_while_idle("the thread id type");
        set(Some(&SETTINGS.system_thread_ids), kind == CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityRegisterTimestampCallback(
    clock: CUpti_TimestampCallbackFunc,
) -> CUptiResult {
    checked("cuptiActivityRegisterTimestampCallback", || {
        only_while_idle("the clock");
        SETTINGS.is_off_clock.store(SETTINGS.clock.load(Relaxed) != 0 && QUIRKS.off_clock, Relaxed);
        clock
            .map(|clock| SETTINGS.clock.store(clock as usize, Relaxed))
            .map_or(CUPTI_ERROR_INVALID_PARAMETER, |()| CUPTI_SUCCESS)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuptiActivitySetAttribute(
    attribute: CUpti_ActivityAttribute,
    size: *mut usize,
    value: *mut c_void,
) -> CUptiResult {
    // SAFETY: CUPTI's contract.
    let (size, value) = unsafe { (*size, *value.cast::<u8>()) };
    checked("cuptiActivitySetAttribute", || match attribute {
        _ if size != 1 => CUPTI_ERROR_INVALID_PARAMETER,
        CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER => {
            set(Some(&SETTINGS.zeroed_buffers), value != 0)
        }
        CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER if version() >= CUDA_12_3 => {
            if buffers::is_registered() {
                violation("choosing per-thread buffers after the buffer callbacks are registered");
            }
            set(Some(&SETTINGS.shared_buffer), value == 0)
        }
        _ => CUPTI_ERROR_INVALID_PARAMETER,
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityRegisterCallbacks(
    request: CUpti_BuffersCallbackRequestFunc,
    complete: CUpti_BuffersCallbackCompleteFunc,
) -> CUptiResult {
    checked("cuptiActivityRegisterCallbacks", || {
        buffers::register(request, complete);
        CUPTI_SUCCESS
    })
}

fn switch(kind: CUpti_ActivityKind, on: bool) -> CUptiResult {
    if kind >= 64 || QUIRKS.refuse_kind == Some(kind) {
        return CUPTI_ERROR_NOT_SUPPORTED;
    }
    if let Some(api) = [CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_ACTIVITY_KIND_DRIVER]
        .iter()
        .position(|&api| api == kind)
    {
        for flag in SETTINGS.recorded[api].iter() {
            flag.store(on, Relaxed);
        }
    }
    let change = |kinds: u64| kinds & !(1 << kind) | u64::from(on) << kind;
    let was_on = SETTINGS.kinds.update(Relaxed, Relaxed, change) & 1 << kind != 0;
    if kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE && on {
        SETTINGS.hides_nodes.store(true, Relaxed);
    }
    if kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && on && !was_on {
        SETTINGS.kernel_sessions.fetch_add(1, Relaxed);
    }
    CUPTI_SUCCESS
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityEnable(kind: CUpti_ActivityKind) -> CUptiResult {
    checked("cuptiActivityEnable", || {
        if kind == CUPTI_ACTIVITY_KIND_KERNEL {
            violation("enabling the kernel kind that makes kernels run one at a time");
        }
        if !buffers::is_registered() {
            violation("enabling a kind before the buffer callbacks are registered");
        }
        switch(kind, true)
    })
}

/// Of the contexts that exist, only the first device's are simulated here.
#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityEnableAndDump(kind: CUpti_ActivityKind) -> CUptiResult {
    let status = cuptiActivityEnable(kind);
    if status == CUPTI_SUCCESS && kind == CUPTI_ACTIVITY_KIND_CONTEXT {
        contexts::write_contexts(gputrail_sim_common::first_device());
    }
    status
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuptiGetTimestamp(out: *mut u64) -> CUptiResult {
    // SAFETY: CUPTI's contract.
    checked("cuptiGetTimestamp", || unsafe { give(out, clock::timestamp()) })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityDisable(kind: CUpti_ActivityKind) -> CUptiResult {
    checked("cuptiActivityDisable", || switch(kind, false))
}

fn switch_one(api: usize, id: u32, on: u8) -> CUptiResult {
    // Real releases before 12.5 lack the function; tests cover that with a copy that lacks it too.
    if version() < CUDA_12_5 {
        CUPTI_ERROR_NOT_SUPPORTED
    } else {
        set(SETTINGS.recorded[api].get(id as usize), on != 0)
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityEnableRuntimeApi(id: u32, on: u8) -> CUptiResult {
    checked("cuptiActivityEnableRuntimeApi", || switch_one(0, id, on))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityEnableDriverApi(id: u32, on: u8) -> CUptiResult {
    checked("cuptiActivityEnableDriverApi", || switch_one(1, id, on))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiActivityFlushAll(flags: u32) -> CUptiResult {
    static FLUSHING: AtomicBool = AtomicBool::new(false);
    checked("cuptiActivityFlushAll", || {
        if CONTEXT.get() == Context::OtherCallback {
            violation("cuptiActivityFlushAll inside a buffer or state callback");
        }
        if FLUSHING.swap(true, Relaxed) {
            violation("two flushes at once, which deadlock");
        }
        buffers::flush(flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED != 0);
        set(Some(&FLUSHING), false)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuptiActivityGetNumDroppedRecords(
    _: CUcontext,
    _stream: u32,
    out: *mut usize,
) -> CUptiResult {
    // SAFETY: CUPTI's contract.
    checked("cuptiActivityGetNumDroppedRecords", || unsafe {
        give(out, buffers::DROPPED.swap(0, Relaxed))
    })
}

/// Needs no state, so it works at any time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuptiActivityGetNextRecord(
    buffer: *mut u8,
    length: usize,
    record: *mut *mut CUpti_Activity,
) -> CUptiResult {
    // SAFETY: CUPTI's contract: the cursor is null or a record in the buffer, and reads stay inside it.
    unsafe {
        let offset = match (*record).as_ref() {
            None => 0,
            Some(last) => {
                *record as usize - buffer as usize + layouts::stride(last.kind).unwrap_or(length)
            }
        };
        if offset + size_of::<CUpti_ActivityKind>() > length {
            return CUPTI_ERROR_MAX_LIMIT_REACHED;
        }
        let next = buffer.add(offset).cast::<CUpti_Activity>();
        match layouts::stride((*next).kind) {
            // Seen on 12.0; 12.9 and 13.1 name the fault.
            None if version() < CUDA_12_2 => CUPTI_ERROR_UNKNOWN,
            None => CUPTI_ERROR_INVALID_KIND,
            Some(stride) if offset + stride > length => CUPTI_ERROR_MAX_LIMIT_REACHED,
            Some(_) => give(record, next),
        }
    }
}
