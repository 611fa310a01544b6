//! The sdk's functions, and the rules on calling them.
#![allow(clippy::missing_safety_doc, reason = "the sdk's contracts")]

use crate::contexts::{self, ACTIVE, BUILDING, COUNT, Context, Kind, MAX_CONTEXTS, Service};
use crate::registration::{Phase, phase};
use crate::{agents, counters, functions, runtime, thread_trace};
use gputrail_sim_common::quirks::fails;
use gputrail_sim_common::violation;
use gputrail_sys::rocprofiler::*;
use std::ffi::{c_char, c_void};
use std::sync::atomic::Ordering::Relaxed;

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

#[unsafe(no_mangle)]
pub extern "C" fn rocprofiler_get_status_name(_: Status) -> *const c_char {
    c"ROCPROFILER_STATUS_ERROR".as_ptr()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocprofiler_get_version(
    major: *mut u32,
    minor: *mut u32,
    patch: *mut u32,
) -> Status {
    let version = crate::registration::version();
    // SAFETY: the sdk's contract.
    unsafe { (*major, *minor, *patch) = (version / 10_000, version / 100 % 100, version % 100) };
    ROCPROFILER_STATUS_SUCCESS
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocprofiler_get_timestamp(time: *mut u64) -> Status {
    // SAFETY: the sdk's contract.
    unsafe { *time = runtime::timestamp() };
    ROCPROFILER_STATUS_SUCCESS
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocprofiler_query_available_agents(
    version: rocprofiler_agent_version_t,
    callback: rocprofiler_query_available_agents_cb_t,
    size: usize,
    argument: *mut c_void,
) -> Status {
    checked("rocprofiler_query_available_agents", || {
        let all = agents::all();
        let mut pointers: Vec<*const c_void> =
            all.iter().map(|agent| std::ptr::from_ref(agent).cast()).collect();
        match callback
            .filter(|_| size <= agents::size() && version == ROCPROFILER_AGENT_INFO_VERSION_0)
        {
            // SAFETY: the sdk's contract.
            Some(callback) => unsafe {
                callback(version, pointers.as_mut_ptr(), pointers.len(), argument)
            },
            None => ROCPROFILER_STATUS_ERROR_INCOMPATIBLE_ABI,
        }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocprofiler_create_context(id: *mut rocprofiler_context_id_t) -> Status {
    // SAFETY: the sdk's contract.
    let id = unsafe { &mut *id };
    configuring("rocprofiler_create_context", || {
        if id.handle != 0 {
            return ROCPROFILER_STATUS_ERROR_CONTEXT_ID_NOT_ZERO;
        }
        BUILDING.lock().unwrap().push(Context::default());
        let index = COUNT.fetch_add(1, Relaxed) as usize;
        assert!(index < MAX_CONTEXTS);
        *id = contexts::id_of(index);
        ROCPROFILER_STATUS_SUCCESS
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocprofiler_configure_callback_tracing_service(
    id: rocprofiler_context_id_t,
    kind: Kind,
    operations: *const i32,
    count: usize,
    callback: rocprofiler_callback_tracing_cb_t,
    argument: *mut c_void,
) -> Status {
    if kind == ROCPROFILER_CALLBACK_TRACING_HIP_STREAM {
        violation("the HIP stream service, which throws into the program in 1.0");
    }
    // SAFETY: the sdk's contract.
    let operations = unsafe { list(operations, count) };
    configuring("rocprofiler_configure_callback_tracing_service", || {
        with_context(id, |context| {
            if context.services.iter().any(|service| service.kind == kind) {
                return ROCPROFILER_STATUS_ERROR_SERVICE_ALREADY_CONFIGURED;
            }
            context.services.push(Service {
                kind,
                operations,
                callback,
                argument: argument as usize,
            });
            ROCPROFILER_STATUS_SUCCESS
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocprofiler_configure_external_correlation_id_request_service(
    id: rocprofiler_context_id_t,
    kinds: *const u32,
    count: usize,
    callback: rocprofiler_external_correlation_id_request_cb_t,
    argument: *mut c_void,
) -> Status {
    // SAFETY: the sdk's contract.
    let kinds = unsafe { list(kinds, count) };
    configuring("rocprofiler_configure_external_correlation_id_request_service", || {
        with_context(id, |context| {
            context.external = Some((kinds, callback, argument as usize));
            ROCPROFILER_STATUS_SUCCESS
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rocprofiler_start_context(id: rocprofiler_context_id_t) -> Status {
    checked("rocprofiler_start_context", || match contexts::index_of(id) {
        _ if phase() == Phase::Finalizing => ROCPROFILER_STATUS_ERROR_CONFIGURATION_LOCKED,
        Some(index) => {
            let status = counters::services::on_start(index);
            if status == ROCPROFILER_STATUS_SUCCESS {
                thread_trace::on_start(index);
                ACTIVE.fetch_or(1 << index, Relaxed);
            }
            status
        }
        None => ROCPROFILER_STATUS_ERROR_CONTEXT_NOT_FOUND,
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rocprofiler_stop_context(id: rocprofiler_context_id_t) -> Status {
    checked("rocprofiler_stop_context", || {
        let was_active = contexts::index_of(id)
            .is_some_and(|index| ACTIVE.fetch_and(!(1 << index), Relaxed) & 1 << index != 0);
        if was_active {
            contexts::index_of(id).into_iter().for_each(thread_trace::on_stop);
            ROCPROFILER_STATUS_SUCCESS
        } else {
            ROCPROFILER_STATUS_ERROR_CONTEXT_NOT_FOUND
        }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocprofiler_iterate_callback_tracing_kind_operations(
    kind: Kind,
    callback: rocprofiler_callback_tracing_kind_operation_cb_t,
    argument: *mut c_void,
) -> Status {
    checked("rocprofiler_iterate_callback_tracing_kind_operations", || {
        let _stopped = (0..functions::count(kind)).any(|operation| {
            // SAFETY: the sdk's contract.
            callback.is_none_or(|callback| unsafe { callback(kind, operation, argument) } != 0)
        });
        ROCPROFILER_STATUS_SUCCESS
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocprofiler_query_callback_tracing_kind_operation_name(
    kind: Kind,
    operation: i32,
    name: *mut *const c_char,
    length: *mut u64,
) -> Status {
    checked("rocprofiler_query_callback_tracing_kind_operation_name", || {
        let Some(found) = functions::name(kind, operation) else {
            return ROCPROFILER_STATUS_ERROR_OPERATION_NOT_FOUND;
        };
        // SAFETY: the sdk's contract, by which the length may be null.
        unsafe {
            *name = found.as_ptr();
            length.as_mut().into_iter().for_each(|length| *length = found.count_bytes() as u64);
        }
        ROCPROFILER_STATUS_SUCCESS
    })
}
