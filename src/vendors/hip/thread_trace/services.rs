//! The sdk's services for a thread trace, and their callbacks.

use super::span::{Contexts, ThreadTrace};
use crate::host::threads::{contained, spawn};
use crate::vendors::hip::agents::Agent;
use crate::vendors::hip::sdk::{Record, Sdk, UserData, Version, call};
use crate::vendors::hip::sized::read_sized;
use crate::vendors::hip::state::HIP;
use gputrail_protocol::settings::{THREAD_TRACE_BUFFER, ThreadTraceSettings};
use gputrail_sys::rocprofiler::*;
use gputrail_sys::thread_trace::{FlagsCallback, GPU_BUFFER_FULL, ShaderData, StructCallback};
use std::ffi::c_void;
use std::mem::transmute;

type DataCallback = rocprofiler_thread_trace_shader_data_callback_t;

const MAX_JOBS: usize = 4096;

fn current() -> Option<&'static ThreadTrace> {
    HIP.setup.get()?.usable_thread_trace()
}

pub fn configure(
    sdk: &'static Sdk,
    agents: &[Agent],
    settings: &ThreadTraceSettings,
) -> Result<ThreadTrace, String> {
    let on_data = data_callback(sdk.version)?;
    let mut tracers = Vec::new();
    for agent in agents.iter().filter(|agent| agent.gpu.ordinal.is_some()) {
        tracers.push((agent.handle, configure_tracer(sdk, agent, settings, on_data)?));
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
    on_data: DataCallback,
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
            on_data,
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

/// The sdk declares each release's callback under one name, so each is passed as that of 1.0.
fn data_callback(version: Version) -> Result<DataCallback, String> {
    if version < Version::new(1, 3, 0) {
        Ok(Some(on_data))
    } else if version <= Version::new(1, 3, 2) {
        // SAFETY: this sdk calls it as what it is.
        Ok(unsafe { transmute::<FlagsCallback, DataCallback>(on_data_with_flags) })
    } else if version >= Version::new(1, 3, 5) {
        // SAFETY: this sdk calls it as what it is.
        Ok(unsafe { transmute::<StructCallback, DataCallback>(on_data_in_struct) })
    } else {
        Err(format!(
            "rocprofiler-sdk {version} lies between two forms of its data, and it is not known which it has; use rocprofv3 --att"
        ))
    }
}

/// It reads only the first four parameters, which 1.1 and 1.3.0 have alike. So it serves 1.2 too.
unsafe extern "C" fn on_data(
    agent: rocprofiler_agent_id_t,
    engine: i64,
    data: *mut c_void,
    length: usize,
    user_data: UserData,
) {
    // SAFETY: the arguments are the sdk's.
    unsafe { on_data_with_flags(agent, engine, data, length, 0, user_data) }
}

unsafe extern "C" fn on_data_in_struct(chunk: ShaderData, user_data: UserData) {
    let skipped = chunk.read_offset.min(chunk.data_size) as usize;
    let data = chunk.data.wrapping_byte_add(skipped);
    let length = chunk.data_size as usize - skipped;
    // SAFETY: the rest of the sdk's data is as valid as all of it.
    unsafe {
        on_data_with_flags(
            chunk.agent,
            chunk.shader_engine_id,
            data,
            length,
            chunk.flags,
            user_data,
        )
    }
}

/// Runs inside the stop, and so on our thread.
unsafe extern "C" fn on_data_with_flags(
    agent: rocprofiler_agent_id_t,
    engine: i64,
    data: *mut c_void,
    length: usize,
    flags: u32,
    _: UserData,
) {
    contained(|| {
        let Some(trace) = current() else { return };
        if flags & GPU_BUFFER_FULL != 0 {
            trace
                .files
                .complain(&format!("the GPU's buffer was full; raise {THREAD_TRACE_BUFFER}"));
        }
        if !data.is_null() {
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
