//! Dispatch counting and device counting.
//!
//! For a kernel, a raw counter's instance has the common value plus its number. On a device, it
//! grows by that much, for a signature of 1, from each read to the next; a ratio is 100 over the
//! reads since the start.

use super::buffers::{self, Record};
use super::configs;
use crate::agents;
use crate::contexts::{self, ACTIVE};
use crate::process::{Phase, phase};
use crate::rules::{Status, checked, configuring, with_context};
use gputrail_sim_common::counters::{signature, value};
use gputrail_sim_common::quirks::QUIRKS;
use gputrail_sim_common::time::Timing;
use gputrail_sim_common::violation;
use gputrail_sim_common::workload::Work;
use gputrail_sys::rocprofiler::*;
use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

type Data = rocprofiler_dispatch_counting_service_data_t;

pub struct DispatchService {
    context: usize,
    choose: (rocprofiler_dispatch_counting_service_cb_t, usize),
    /// Or else the buffer.
    deliver: Result<(rocprofiler_dispatch_counting_record_cb_t, usize), u64>,
}

struct DeviceService {
    context: usize,
    agent: rocprofiler_agent_id_t,
    choose: (rocprofiler_device_counting_service_cb_t, usize),
    config: u64,
    reads_since_start: u64,
    reads: u64,
}

static DISPATCHES: OnceLock<DispatchService> = OnceLock::new();
static DEVICES: Mutex<Vec<DeviceService>> = Mutex::new(Vec::new());

fn is_active(context: usize) -> bool {
    ACTIVE.load(Relaxed) & 1 << context != 0
}

#[inline]
pub fn dispatch_counting() -> Option<&'static DispatchService> {
    DISPATCHES.get().filter(|service| is_active(service.context))
}

/// A kernel for which the tool has chosen a config.
#[derive(Clone, Copy)]
pub struct Counted {
    config: u64,
    signature: u64,
    user_data: rocprofiler_user_data_t,
}

fn data(dispatch_info: rocprofiler_kernel_dispatch_info_t) -> Data {
    Data { size: size_of::<Data>() as u64, dispatch_info, ..Default::default() }
}

impl DispatchService {
    pub fn on_dispatch(
        &self,
        info: rocprofiler_kernel_dispatch_info_t,
        work: &Work,
    ) -> Option<Counted> {
        let (mut config, mut user_data) = Default::default();
        // SAFETY: the tool gave this function and argument.
        unsafe {
            self.choose.0?(data(info), &mut config, &mut user_data, self.choose.1 as *mut c_void)
        };
        (config.handle != 0).then(|| configs::counters(config.handle, info.agent_id))?;
        Some(Counted { config: config.handle, signature: signature(work), user_data })
    }
}

impl Counted {
    pub fn report(self, dispatch_info: rocprofiler_kernel_dispatch_info_t, timing: Timing) {
        let (start_timestamp, end_timestamp) = (timing.start, timing.end);
        let common = rocprofiler_counter_record_t {
            dispatch_id: dispatch_info.dispatch_id,
            user_data: self.user_data,
            agent_id: dispatch_info.agent_id,
            ..Default::default()
        };
        let raw_value = |name: &str, instance| value(name, self.signature) + instance as f64;
        let mut records =
            configs::records(self.config, common, raw_value, value("pct", self.signature));
        match DISPATCHES.get().expect("the service chose this kernel").deliver {
            Ok((callback, argument)) => {
                let data = Data { start_timestamp, end_timestamp, ..data(dispatch_info) };
                if let Some(callback) = callback {
                    // SAFETY: the tool gave this function and argument.
                    unsafe {
                        callback(
                            data,
                            records.as_mut_ptr(),
                            records.len(),
                            self.user_data,
                            argument as *mut c_void,
                        )
                    };
                }
            }
            Err(buffer) => {
                let header = rocprofiler_dispatch_counting_service_record_t {
                    size: 176,
                    num_records: records.len() as u64,
                    start_timestamp,
                    end_timestamp,
                    dispatch_info,
                    ..Default::default()
                };
                buffers::write(
                    buffer,
                    [Record::Header(header)]
                        .into_iter()
                        .chain(records.into_iter().map(Record::Value)),
                );
            }
        }
    }
}

fn add_dispatch_service(
    function: &str,
    id: rocprofiler_context_id_t,
    make: impl FnOnce(usize) -> DispatchService,
) -> Status {
    configuring(function, || {
        with_context(id, |context| {
            let index = contexts::index_of(id).unwrap_or_default();
            if !context.services.is_empty() {
                violation(
                    "dispatch counting in a tracing context, which would then run kernels one at a time",
                );
            }
            if DEVICES.lock().unwrap().iter().any(|device| device.context == index) {
                return ROCPROFILER_STATUS_ERROR_AGENT_DISPATCH_CONFLICT;
            }
            DISPATCHES.set(make(index)).map_or_else(
                |_| violation("a second dispatch counting service"),
                |()| ROCPROFILER_STATUS_SUCCESS,
            )
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rocprofiler_configure_callback_dispatch_counting_service(
    id: rocprofiler_context_id_t,
    choose: rocprofiler_dispatch_counting_service_cb_t,
    choose_argument: *mut c_void,
    deliver: rocprofiler_dispatch_counting_record_cb_t,
    deliver_argument: *mut c_void,
) -> Status {
    let (choose, deliver) =
        ((choose, choose_argument as usize), Ok((deliver, deliver_argument as usize)));
    add_dispatch_service(
        "rocprofiler_configure_callback_dispatch_counting_service",
        id,
        |context| DispatchService { context, choose, deliver },
    )
}

#[unsafe(no_mangle)]
pub extern "C" fn rocprofiler_configure_buffer_dispatch_counting_service(
    id: rocprofiler_context_id_t,
    buffer: rocprofiler_buffer_id_t,
    choose: rocprofiler_dispatch_counting_service_cb_t,
    argument: *mut c_void,
) -> Status {
    if buffer.handle == 0 {
        violation("buffered dispatch counting with no buffer, which aborts");
    }
    let (choose, deliver) = ((choose, argument as usize), Err(buffer.handle));
    add_dispatch_service("rocprofiler_configure_buffer_dispatch_counting_service", id, |context| {
        DispatchService { context, choose, deliver }
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rocprofiler_configure_device_counting_service(
    id: rocprofiler_context_id_t,
    _: rocprofiler_buffer_id_t,
    agent: rocprofiler_agent_id_t,
    choose: rocprofiler_device_counting_service_cb_t,
    argument: *mut c_void,
) -> Status {
    configuring("rocprofiler_configure_device_counting_service", || {
        let Some(context) = contexts::index_of(id) else {
            return ROCPROFILER_STATUS_ERROR_CONTEXT_NOT_FOUND;
        };
        let mut devices = DEVICES.lock().unwrap();
        if !agents::is_visible(agent) {
            violation(
                "device counting on a GPU that the process cannot see, which locks it for good",
            );
        }
        if devices.iter().any(|device| device.context == context) {
            return ROCPROFILER_STATUS_ERROR_INVALID_ARGUMENT;
        }
        let choose = (choose, argument as usize);
        devices.push(DeviceService {
            context,
            agent,
            choose,
            config: 0,
            reads_since_start: 0,
            reads: 0,
        });
        ROCPROFILER_STATUS_SUCCESS
    })
}

pub fn on_start(context: usize) -> Status {
    thread_local! {
        static CHOSEN: Cell<u64> = const { Cell::new(0) };
    }
    extern "C" fn set_config(
        _: rocprofiler_context_id_t,
        config: rocprofiler_counter_config_id_t,
    ) -> Status {
        CHOSEN.set(config.handle);
        ROCPROFILER_STATUS_SUCCESS
    }
    let counts_dispatches = DISPATCHES.get().is_some_and(|service| service.context == context);
    let mut devices = DEVICES.lock().unwrap();
    let is_sampling = devices.iter().any(|device| is_active(device.context));
    let device = devices.iter_mut().find(|device| device.context == context);
    if !counts_dispatches && device.is_none() {
        return ROCPROFILER_STATUS_SUCCESS;
    }
    if QUIRKS.counters_held {
        return ROCPROFILER_STATUS_ERROR_CONTEXT_CONFLICT;
    }
    if QUIRKS.no_privilege {
        return ROCPROFILER_STATUS_ERROR_PERMISSION_DENIED;
    }
    let has_rival = if counts_dispatches { is_sampling } else { dispatch_counting().is_some() };
    if has_rival {
        violation("dispatch counting and device counting at once, which corrupt each other");
    }
    if let Some(device) = device {
        if phase() != Phase::Running {
            return ROCPROFILER_STATUS_ERROR_HSA_NOT_LOADED;
        }
        if let Some(choose) = device.choose.0 {
            // SAFETY: the tool gave this function and argument.
            unsafe {
                choose(
                    contexts::id_of(context),
                    device.agent,
                    Some(set_config),
                    device.choose.1 as *mut c_void,
                )
            };
        }
        (device.config, device.reads_since_start) = (CHOSEN.take(), 0);
    }
    ROCPROFILER_STATUS_SUCCESS
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocprofiler_sample_device_counting_service(
    id: rocprofiler_context_id_t,
    user_data: rocprofiler_user_data_t,
    _flags: u32,
    out: *mut rocprofiler_counter_record_t,
    count: *mut usize,
) -> Status {
    checked("rocprofiler_sample_device_counting_service", || {
        let mut devices = DEVICES.lock().unwrap();
        let device = devices.iter_mut().find(|device| {
            Some(device.context) == contexts::index_of(id) && is_active(device.context)
        });
        let device = match device {
            _ if phase() == Phase::Finalizing => return ROCPROFILER_STATUS_ERROR_FINALIZED,
            Some(device) if device.config != 0 => device,
            _ => return ROCPROFILER_STATUS_ERROR_CONTEXT_NOT_STARTED,
        };
        let reads = if QUIRKS.overflow == Some(device.reads + 1) {
            0
        } else {
            device.reads_since_start + 1
        };
        let common = rocprofiler_counter_record_t {
            user_data,
            agent_id: device.agent,
            ..Default::default()
        };
        let total = |name: &str, instance| (value(name, 1) + instance as f64) * reads as f64;
        let records = configs::records(device.config, common, total, 100.0 / reads.max(1) as f64);
        // SAFETY: the sdk's contract, and no more is written than there is room for.
        unsafe {
            if count.replace(records.len()) < records.len() {
                return ROCPROFILER_STATUS_ERROR_OUT_OF_RESOURCES;
            }
            out.copy_from(records.as_ptr(), records.len());
        }
        (device.reads_since_start, device.reads) = (reads, device.reads + 1);
        ROCPROFILER_STATUS_SUCCESS
    })
}
