//! The sdk's functions for contexts and tracing.
#![allow(clippy::missing_safety_doc, reason = "the sdk's contracts")]

use crate::contexts::{self, ACTIVE, BUILDING, COUNT, Context, MAX_CONTEXTS, Service};
use crate::functions::Kind;
use crate::process::{self, Phase, phase};
use crate::rules::{Status, checked, configuring, list, with_context};
use crate::{agents, counters, functions, thread_trace};
use gputrail_sim_common::violation;
use gputrail_sys::rocprofiler::*;
use std::ffi::{c_char, c_void};
use std::sync::atomic::Ordering::Relaxed;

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
    let version = process::version();
    // SAFETY: the sdk's contract.
    unsafe { (*major, *minor, *patch) = (version / 10_000, version / 100 % 100, version % 100) };
    ROCPROFILER_STATUS_SUCCESS
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocprofiler_is_finalized(status: *mut i32) -> Status {
    // SAFETY: the sdk's contract.
    unsafe { *status = if phase() == Phase::Finalizing { -1 } else { 0 } };
    ROCPROFILER_STATUS_SUCCESS
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocprofiler_get_timestamp(time: *mut u64) -> Status {
    // SAFETY: the sdk's contract.
    unsafe { *time = process::timestamp() };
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
        if let Some(index) = contexts::index_of(id)
            && ACTIVE.fetch_and(!(1 << index), Relaxed) & 1 << index != 0
        {
            thread_trace::on_stop(index);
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
        for operation in 0..functions::count(kind) {
            // SAFETY: the sdk's contract.
            if callback.is_none_or(|callback| unsafe { callback(kind, operation, argument) } != 0) {
                break;
            }
        }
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
            if let Some(length) = length.as_mut() {
                *length = found.count_bytes() as u64;
            }
        }
        ROCPROFILER_STATUS_SUCCESS
    })
}
