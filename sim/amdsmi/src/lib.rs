//! A simulated amdsmi. It lists the GPUs in the reverse of the kernel driver's order, since the two
//! need not agree.
#![allow(clippy::missing_safety_doc, reason = "amdsmi's contracts")]

use gputrail_sim_common::counters::is_older_kind;
use gputrail_sim_common::health::{self, is_hot};
use gputrail_sim_common::quirks::fails;
use gputrail_sim_common::workload::Machine;
use gputrail_sys::amdsmi::*;
use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// The kernel driver numbers the CPUs first.
const FIRST_NODE: u32 = 2;

// Relaxed, both: they guard no memory.
static IS_STARTED: AtomicBool = AtomicBool::new(false);
static HOT_SAMPLES: AtomicU64 = AtomicU64::new(0);

/// Each socket has one GPU, and they share a handle.
fn gpu_of(handle: *mut c_void) -> u32 {
    handle as u32 - 1
}

/// Like the real library, it first fills the whole answer with ones.
unsafe fn answer<T>(function: &str, out: *mut T, fill: impl FnOnce(&mut T)) -> amdsmi_status_t {
    if !IS_STARTED.load(Relaxed) {
        return AMDSMI_STATUS_NOT_INIT;
    }
    if fails(function) {
        return AMDSMI_STATUS_NOT_SUPPORTED;
    }
    // SAFETY: the caller passes a place for the answer, which is plain numbers.
    unsafe {
        out.write_bytes(u8::MAX, 1);
        fill(&mut *out);
    }
    AMDSMI_STATUS_SUCCESS
}

unsafe fn answer_list(
    function: &str,
    count: *mut u32,
    out: *mut *mut c_void,
    all: &[*mut c_void],
) -> amdsmi_status_t {
    // SAFETY: the caller passes a count, and a null list or one of that length.
    unsafe {
        let length = if out.is_null() { all.len() } else { all.len().min(*count as usize) };
        answer(function, count, |count| {
            *count = length as u32;
            if !out.is_null() {
                out.copy_from(all.as_ptr(), length);
            }
        })
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn amdsmi_init(flags: u64) -> amdsmi_status_t {
    if fails("amdsmi_init") || flags & u64::from(AMDSMI_INIT_AMD_GPUS) == 0 {
        return AMDSMI_STATUS_INVAL;
    }
    IS_STARTED.store(true, Relaxed);
    AMDSMI_STATUS_SUCCESS
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn amdsmi_get_socket_handles(
    count: *mut u32,
    sockets: *mut amdsmi_socket_handle,
) -> amdsmi_status_t {
    let all: Vec<_> =
        (1..=Machine::amd().gpus as usize).rev().map(|at| at as *mut c_void).collect();
    // SAFETY: amdsmi's contract.
    unsafe { answer_list("amdsmi_get_socket_handles", count, sockets, &all) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn amdsmi_get_processor_handles(
    socket: amdsmi_socket_handle,
    count: *mut u32,
    gpus: *mut amdsmi_processor_handle,
) -> amdsmi_status_t {
    // SAFETY: amdsmi's contract.
    unsafe { answer_list("amdsmi_get_processor_handles", count, gpus, &[socket]) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn amdsmi_get_gpu_device_uuid(
    gpu: amdsmi_processor_handle,
    length: *mut u32,
    uuid: *mut c_char,
) -> amdsmi_status_t {
    let text = format!("{}\0", health::uuid(gpu_of(gpu)));
    // SAFETY: amdsmi's contract, and the text is written only where it fits.
    unsafe {
        if (*length as usize) < text.len() {
            return AMDSMI_STATUS_INVAL;
        }
        answer("amdsmi_get_gpu_device_uuid", length, |length| {
            *length = text.len() as u32;
            uuid.copy_from(text.as_ptr().cast(), text.len());
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn amdsmi_get_gpu_asic_info(
    _gpu: amdsmi_processor_handle,
    info: *mut amdsmi_asic_info_t,
) -> amdsmi_status_t {
    let model = Machine::amd().model.map(|byte| byte as c_char);
    let fill =
        |info: &mut amdsmi_asic_info_t| info.market_name[..model.len()].copy_from_slice(&model);
    // SAFETY: amdsmi's contract.
    unsafe { answer("amdsmi_get_gpu_asic_info", info, fill) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn amdsmi_get_gpu_kfd_info(
    gpu: amdsmi_processor_handle,
    info: *mut amdsmi_kfd_info_t,
) -> amdsmi_status_t {
    // SAFETY: amdsmi's contract.
    unsafe {
        answer("amdsmi_get_gpu_kfd_info", info, |info| info.node_id = FIRST_NODE + gpu_of(gpu))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn amdsmi_get_gpu_total_ecc_count(
    gpu: amdsmi_processor_handle,
    counts: *mut amdsmi_error_count_t,
) -> amdsmi_status_t {
    let fill = |counts: &mut amdsmi_error_count_t| {
        counts.correctable_count = 0;
        counts.uncorrectable_count = health::uncorrected_errors(gpu_of(gpu));
    };
    // SAFETY: amdsmi's contract.
    unsafe { answer("amdsmi_get_gpu_total_ecc_count", counts, fill) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn amdsmi_get_gpu_metrics_info(
    gpu: amdsmi_processor_handle,
    metrics: *mut amdsmi_gpu_metrics_t,
) -> amdsmi_status_t {
    let gpu = gpu_of(gpu);
    let fill = |metrics: &mut amdsmi_gpu_metrics_t| {
        metrics.current_gfxclk = health::megahertz(gpu);
        metrics.current_uclk = health::MEMORY_MEGAHERTZ;
        if is_older_kind(gpu) {
            metrics.average_socket_power = health::WATTS;
            metrics.throttle_status = is_hot(gpu).into();
        } else {
            metrics.current_socket_power = health::WATTS;
        }
    };
    // SAFETY: amdsmi's contract.
    unsafe { answer("amdsmi_get_gpu_metrics_info", metrics, fill) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn amdsmi_get_violation_status(
    gpu: amdsmi_processor_handle,
    status: *mut amdsmi_violation_status_t,
) -> amdsmi_status_t {
    let gpu = gpu_of(gpu);
    if is_older_kind(gpu) {
        return AMDSMI_STATUS_NOT_SUPPORTED;
    }
    // The counts never start again, so one that is not 0 says nothing of the present.
    let fill = |status: &mut amdsmi_violation_status_t| {
        status.acc_ppt_pwr = 12;
        status.acc_socket_thrm = if is_hot(gpu) { HOT_SAMPLES.fetch_add(1000, Relaxed) } else { 7 };
    };
    // SAFETY: amdsmi's contract.
    unsafe { answer("amdsmi_get_violation_status", status, fill) }
}
