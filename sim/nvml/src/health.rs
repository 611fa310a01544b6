//! The GPUs' names, clocks, power and errors.

use crate::{USERS, gpu_of};
use gputrail_sim_common::health::{self, is_hot};
use gputrail_sim_common::quirks::{QUIRKS, fails};
use gputrail_sim_common::violation;
use gputrail_sim_common::workload::Machine;
use gputrail_sys::nvml::*;
use std::ffi::c_char;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

// Relaxed, both: they guard no memory.
/// A bit for each GPU whose Xids were asked for.
static REGISTERED: AtomicU64 = AtomicU64::new(0);
static HAS_JUST_RAISED: AtomicBool = AtomicBool::new(false);

fn check(function: &str) -> nvmlReturn_t {
    if USERS.load(Relaxed) == 0 {
        return NVML_ERROR_UNINITIALIZED;
    }
    if fails(function) { NVML_ERROR_NOT_SUPPORTED } else { NVML_SUCCESS }
}

unsafe fn answer<T>(function: &str, out: *mut T, value: T) -> nvmlReturn_t {
    let status = check(function);
    if status == NVML_SUCCESS {
        // SAFETY: the caller passes a place for the answer.
        unsafe { out.write(value) };
    }
    status
}

unsafe fn answer_text(function: &str, out: *mut c_char, room: u32, text: &[u8]) -> nvmlReturn_t {
    if text.len() > room as usize {
        return NVML_ERROR_INSUFFICIENT_SIZE;
    }
    let status = check(function);
    if status == NVML_SUCCESS {
        // SAFETY: the caller passes `room` bytes.
        unsafe { out.copy_from(text.as_ptr().cast(), text.len()) };
    }
    status
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetCount_v2(count: *mut u32) -> nvmlReturn_t {
    // SAFETY: NVML's contract.
    unsafe { answer("nvmlDeviceGetCount_v2", count, Machine::nvidia().gpus) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetHandleByIndex_v2(
    index: u32,
    device: *mut nvmlDevice_t,
) -> nvmlReturn_t {
    if index >= Machine::nvidia().gpus {
        return NVML_ERROR_INVALID_ARGUMENT;
    }
    // SAFETY: NVML's contract.
    unsafe { answer("nvmlDeviceGetHandleByIndex_v2", device, crate::handle_of(index)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetName(
    _device: nvmlDevice_t,
    name: *mut c_char,
    room: u32,
) -> nvmlReturn_t {
    // SAFETY: NVML's contract.
    unsafe { answer_text("nvmlDeviceGetName", name, room, &Machine::nvidia().model) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetUUID(
    device: nvmlDevice_t,
    uuid: *mut c_char,
    room: u32,
) -> nvmlReturn_t {
    let text = format!("GPU-{}\0", health::uuid(gpu_of(device)));
    // SAFETY: NVML's contract.
    unsafe { answer_text("nvmlDeviceGetUUID", uuid, room, text.as_bytes()) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetClockInfo(
    device: nvmlDevice_t,
    kind: nvmlClockType_t,
    clock: *mut u32,
) -> nvmlReturn_t {
    let megahertz = match kind {
        NVML_CLOCK_MEM => health::MEMORY_MEGAHERTZ,
        _ => health::megahertz(gpu_of(device)),
    };
    // SAFETY: NVML's contract.
    unsafe { answer("nvmlDeviceGetClockInfo", clock, megahertz.into()) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetPowerUsage(
    _device: nvmlDevice_t,
    milliwatts: *mut u32,
) -> nvmlReturn_t {
    // SAFETY: NVML's contract.
    unsafe { answer("nvmlDeviceGetPowerUsage", milliwatts, u32::from(health::WATTS) * 1000) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetCurrentClocksThrottleReasons(
    device: nvmlDevice_t,
    reasons: *mut u64,
) -> nvmlReturn_t {
    // Being idle is among the reasons, and is no throttling.
    let reason = match is_hot(gpu_of(device)) {
        true => nvmlClocksEventReasonSwThermalSlowdown,
        false => nvmlClocksEventReasonGpuIdle,
    };
    // SAFETY: NVML's contract.
    unsafe { answer("nvmlDeviceGetCurrentClocksThrottleReasons", reasons, reason.into()) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetTotalEccErrors(
    device: nvmlDevice_t,
    kind: nvmlMemoryErrorType_t,
    _since: nvmlEccCounterType_t,
    count: *mut u64,
) -> nvmlReturn_t {
    let errors = match kind {
        NVML_MEMORY_ERROR_TYPE_UNCORRECTED => health::uncorrected_errors(gpu_of(device)),
        _ => 0,
    };
    // SAFETY: NVML's contract.
    unsafe { answer("nvmlDeviceGetTotalEccErrors", count, errors) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlEventSetCreate(set: *mut nvmlEventSet_t) -> nvmlReturn_t {
    // SAFETY: NVML's contract.
    unsafe { answer("nvmlEventSetCreate", set, std::ptr::dangling_mut()) }
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceRegisterEvents(
    device: nvmlDevice_t,
    kinds: u64,
    set: nvmlEventSet_t,
) -> nvmlReturn_t {
    if set.is_null() {
        violation("nvmlDeviceRegisterEvents with no set");
    }
    let status = check("nvmlDeviceRegisterEvents");
    if status == NVML_SUCCESS && kinds & u64::from(nvmlEventTypeXidCriticalError) != 0 {
        REGISTERED.fetch_or(1 << gpu_of(device), Relaxed);
    }
    status
}

/// A failing GPU raises an Xid whenever the last one has been taken and a wait has timed out.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlEventSetWait_v2(
    _set: nvmlEventSet_t,
    event: *mut nvmlEventData_t,
    milliseconds: u32,
) -> nvmlReturn_t {
    let failing = QUIRKS.failing.filter(|gpu| REGISTERED.load(Relaxed) >> gpu & 1 == 1);
    let Some(gpu) = failing.filter(|_| !HAS_JUST_RAISED.fetch_not(Relaxed)) else {
        std::thread::sleep(std::time::Duration::from_millis(milliseconds.into()));
        return NVML_ERROR_TIMEOUT;
    };
    let raised = nvmlEventData_t {
        device: crate::handle_of(gpu),
        eventType: nvmlEventTypeXidCriticalError.into(),
        eventData: health::XID,
        ..Default::default()
    };
    // SAFETY: NVML's contract.
    unsafe { answer("nvmlEventSetWait_v2", event, raised) }
}
