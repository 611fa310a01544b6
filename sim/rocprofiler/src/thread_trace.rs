//! The device thread trace. An engine's data is a line of text: the parameters, and the dispatches
//! that ran from end to end while it was on.
#![allow(clippy::missing_safety_doc, reason = "the sdk's contracts")]

use crate::contexts;
use crate::process::{IS_HANDLER, Phase, phase, version};
use crate::rules::{Status, configuring, list};
use gputrail_sim_common::quirks::QUIRKS;
use gputrail_sim_common::time::{self, Timing};
use gputrail_sim_common::violation;
use gputrail_sys::rocprofiler::*;
use gputrail_sys::thread_trace::{END, FlagsCallback, GPU_BUFFER_FULL, ShaderData};
use std::mem::transmute;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

struct Tracer {
    context: usize,
    agent: rocprofiler_agent_id_t,
    /// By type.
    parameters: [u64; 4],
    deliver: (rocprofiler_thread_trace_shader_data_callback_t, rocprofiler_user_data_t),
    /// While it is on: each dispatch, and when it ends.
    seen: Option<Vec<(u64, u64)>>,
}

static TRACERS: Mutex<Vec<Tracer>> = Mutex::new(Vec::new());
/// Spares other tools the lock, which a forked child may find held. Relaxed: it guards no memory.
static IS_USED: AtomicBool = AtomicBool::new(false);

fn each(mut body: impl FnMut(&mut Tracer)) {
    if IS_USED.load(Relaxed) {
        for tracer in TRACERS.lock().unwrap().iter_mut() {
            body(tracer);
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocprofiler_configure_device_thread_trace_service(
    id: rocprofiler_context_id_t,
    agent: rocprofiler_agent_id_t,
    given: *mut rocprofiler_thread_trace_parameter_t,
    count: usize,
    callback: rocprofiler_thread_trace_shader_data_callback_t,
    user_data: rocprofiler_user_data_t,
) -> Status {
    if (10_303..10_305).contains(&version()) {
        violation("a thread trace callback in an sdk whose parameters for it are not known");
    }
    let mut parameters = [1, 1, 128 << 20, 0xf];
    // SAFETY: the sdk's contract.
    for given in unsafe { list(given, count) }.iter() {
        parameters[given.type_ as usize] = given.value;
    }
    configuring("rocprofiler_configure_device_thread_trace_service", || {
        let (Some(context), Some(_), [..=15, 1..=u64::MAX, 0x10_0000..=u64::MAX, ..=15]) =
            (contexts::index_of(id), callback, parameters)
        else {
            return ROCPROFILER_STATUS_ERROR_INVALID_ARGUMENT;
        };
        IS_USED.store(true, Relaxed);
        TRACERS.lock().unwrap().push(Tracer {
            context,
            agent,
            parameters,
            deliver: (callback, user_data),
            seen: None,
        });
        ROCPROFILER_STATUS_SUCCESS
    })
}

/// Before HSA is up, a start succeeds and traces nothing.
pub fn on_start(context: usize) {
    each(|tracer| {
        if tracer.context == context && phase() == Phase::Running {
            tracer.seen.get_or_insert_default();
        }
    });
}

pub fn on_dispatch(info: &rocprofiler_kernel_dispatch_info_t, timing: Timing) {
    each(|tracer| {
        let seen = tracer.seen.as_mut().filter(|_| tracer.agent.handle == info.agent_id.handle);
        if let Some(seen) = seen {
            seen.push((info.dispatch_id, timing.due));
        }
    });
}

/// Once the sdk is finalizing, the data is discarded.
pub fn on_stop(context: usize) {
    each(|tracer| {
        let Some(seen) = tracer
            .seen
            .take_if(|_| tracer.context == context)
            .filter(|_| phase() == Phase::Running)
        else {
            return;
        };
        if IS_HANDLER.get() {
            violation("stopping a thread trace on HSA's handler, which it waits for");
        }
        let ([unit, engines, bytes, simds], now) = (tracer.parameters, time::now());
        let whole: Vec<_> =
            seen.iter().filter(|(_, end)| *end <= now).map(|(dispatch, _)| dispatch).collect();
        for engine in (0..64).filter(|engine| engines >> engine & 1 != 0) {
            let mut data = format!(
                "engine {engine}, CU {unit}, SIMDs {simds}, {bytes} bytes, dispatches {whole:?}"
            );
            tracer.deliver(engine, &mut data);
        }
    });
}

/// The latest releases add two pairs of timestamps.
#[repr(C)]
struct LongShaderData(ShaderData, [u64; 4]);

impl Tracer {
    /// Calls the tool as this release does.
    fn deliver(&self, engine: i64, data: &mut str) {
        type Any = rocprofiler_thread_trace_shader_data_callback_t;
        type TakesLong = unsafe extern "C" fn(LongShaderData, rocprofiler_user_data_t);
        let (callback, user_data) = self.deliver;
        let length = data.len();
        let data = data.as_mut_ptr().cast();
        let flags = if QUIRKS.overflow.is_some() { END | GPU_BUFFER_FULL } else { END };
        // SAFETY: the tool gave a function, which is not null, for this release.
        unsafe {
            match version() {
                ..10_300 => callback.unwrap()(self.agent, engine, data, length, user_data),
                10_300..10_305 => {
                    let callback = transmute::<Any, FlagsCallback>(callback);
                    callback(self.agent, engine, data, length, flags, user_data);
                }
                version => {
                    let size = if version < 10_500 {
                        size_of::<ShaderData>()
                    } else {
                        size_of::<LongShaderData>()
                    };
                    let chunk = ShaderData {
                        size: size as u64,
                        data,
                        data_size: length as u64,
                        shader_engine_id: engine,
                        chunk_index: 0,
                        read_offset: 0,
                        agent: self.agent,
                        flags,
                    };
                    transmute::<Any, TakesLong>(callback)(LongShaderData(chunk, [0; 4]), user_data);
                }
            }
        }
    }
}
