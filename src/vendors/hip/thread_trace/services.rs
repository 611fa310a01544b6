//! The sdk's services for a thread trace, and their callbacks.

use super::span::{Contexts, ThreadTrace};
use crate::host::threads::{contained, spawn};
use crate::vendors::hip::agents::Agent;
use crate::vendors::hip::sdk::{Record, Sdk, UserData, Version, call};
use crate::vendors::hip::sized::read_sized;
use crate::vendors::hip::state::HIP;
use gputrail_protocol::settings::ThreadTraceSettings;
use gputrail_sys::rocprofiler::*;
use std::ffi::c_void;

const MAX_JOBS: usize = 4096;

fn current() -> Option<&'static ThreadTrace> {
    HIP.setup.get()?.usable_thread_trace()
}

pub fn configure(
    sdk: &'static Sdk,
    agents: &[Agent],
    settings: &ThreadTraceSettings,
) -> Result<ThreadTrace, String> {
    // Later versions give the data callback other parameters under the same name.
    if sdk.version >= Version::new(1, 1, 0) {
        return Err(format!(
            "rocprofiler-sdk is {}, and the form of its data is known only for 1.0 (ROCm 7.0); use rocprofv3 --att",
            sdk.version
        ));
    }
    let mut tracers = Vec::new();
    for agent in agents.iter().filter(|agent| agent.gpu.ordinal.is_some()) {
        tracers.push((agent.handle, configure_tracer(sdk, agent, settings)?));
    }
    let watcher = sdk.create_context()?;
    sdk.trace(watcher, ROCPROFILER_CALLBACK_TRACING_KERNEL_DISPATCH, &[], on_dispatch)?;
    call!(sdk, rocprofiler_start_context(watcher))?;
    let (jobs, queue) = flume::bounded(MAX_JOBS);
    spawn("att", move || {
        for job in queue {
            if let Some(trace) = current() {
                trace.work(job);
            }
        }
    })?;
    Ok(ThreadTrace::new(sdk, settings, Contexts { watcher, tracers }, jobs))
}

fn configure_tracer(
    sdk: &Sdk,
    agent: &Agent,
    settings: &ThreadTraceSettings,
) -> Result<rocprofiler_context_id_t, String> {
    let mut parameters = [
        (ROCPROFILER_THREAD_TRACE_PARAMETER_TARGET_CU, settings.compute_unit),
        (ROCPROFILER_THREAD_TRACE_PARAMETER_SIMD_SELECT, settings.simd_mask),
        (ROCPROFILER_THREAD_TRACE_PARAMETER_SHADER_ENGINE_MASK, settings.engine_mask),
        (ROCPROFILER_THREAD_TRACE_PARAMETER_BUFFER_SIZE, settings.buffer_bytes),
    ]
    .map(|(type_, value)| rocprofiler_thread_trace_parameter_t { type_, value, simd_mask: 0 });
    let context = sdk.create_context()?;
    call!(
        sdk,
        rocprofiler_configure_device_thread_trace_service(
            context,
            rocprofiler_agent_id_t { handle: agent.handle },
            parameters.as_mut_ptr(),
            parameters.len(),
            Some(on_data),
            UserData::default()
        )
    )?;
    Ok(context)
}

unsafe extern "C" fn on_dispatch(record: Record, _: *mut UserData, _: *mut c_void) {
    type DispatchData = rocprofiler_callback_tracing_kernel_dispatch_data_t;
    contained(|| {
        let Some(trace) = current() else { return };
        // SAFETY: this is a dispatch's payload.
        let info = unsafe { read_sized::<DispatchData>(record.payload) }.dispatch_info;
        match (record.operation as u32, record.phase) {
            (ROCPROFILER_KERNEL_DISPATCH_ENQUEUE, ROCPROFILER_CALLBACK_PHASE_ENTER) => {
                // Exit handlers run last first, and the sdk registers its own after `initialize`.
                trace.exit_handler.call_once(|| {
                    // SAFETY: the handler takes no arguments, and the library is never unloaded.
                    unsafe { libc::atexit(on_exit) };
                });
                trace.on_enqueue(info.dispatch_id, info.agent_id.handle);
            }
            (ROCPROFILER_KERNEL_DISPATCH_COMPLETE, _) => trace.on_complete(info.dispatch_id),
            _ => {}
        }
    });
}

/// Runs inside the stop, and so on our thread.
unsafe extern "C" fn on_data(
    agent: rocprofiler_agent_id_t,
    engine: i64,
    data: *mut c_void,
    length: usize,
    _: UserData,
) {
    contained(|| {
        if let Some(trace) = current()
            && !data.is_null()
        {
            // SAFETY: the sdk passes `length` bytes.
            let data = unsafe { std::slice::from_raw_parts(data.cast(), length) };
            trace.files.save_engine(agent.handle, engine, data);
        }
    });
}

/// Runs before the sdk's own handler, which would discard a trace that is still running.
extern "C" fn on_exit() {
    contained(|| current().map(ThreadTrace::on_exit));
}
