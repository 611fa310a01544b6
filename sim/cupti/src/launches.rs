//! The driver's callbacks around launches and stream captures.

use crate::contexts::{CAPTURING, context_of};
use crate::{Context, SETTINGS, notify, profiler};
use gputrail_sim_common::workload::{Call, DRIVER_FUNCTION, Kernel, UNSEEN, Work};
use gputrail_sys::cupti::*;
use std::sync::atomic::Ordering::Relaxed;

const LAUNCH_KERNEL: u32 = 307;
const BEGIN_CAPTURE: u32 = 539;
const END_CAPTURE: u32 = 497;

/// The driver function behind a call, where we simulate one.
#[inline]
fn driver_id(function: u32) -> Option<u32> {
    match function {
        211 | 505 => Some(LAUNCH_KERNEL),
        214 => Some(442),
        269 => Some(477),
        311 => Some(514),
        430 => Some(652),
        UNSEEN => None,
        DRIVER_FUNCTION.. => Some(function & !DRIVER_FUNCTION),
        _ => None,
    }
}

/// `cuLaunchKernel_params`. No other function's are given.
#[repr(C)]
struct LaunchParameters {
    kernel: *const Kernel,
    grid: [u32; 3],
    block: [u32; 3],
    dynamic_shared: u32,
    stream: usize,
    arguments: [usize; 2],
}

/// Runs `submit` inside the driver function behind a call.
#[inline]
pub fn around(call: &Call, work: &[Work], correlation: u32, submit: impl FnOnce()) {
    let Some(id) = driver_id(call.function) else { return submit() };
    let is_watched =
        || SETTINGS.driver_callbacks.get(id as usize).is_some_and(|flag| flag.load(Relaxed));
    let body = || {
        if id == BEGIN_CAPTURE || id == END_CAPTURE {
            profiler::ranges::forbid_capture();
            CAPTURING.store(id == BEGIN_CAPTURE && call.result == 0, Relaxed);
        }
        submit();
    };
    if !is_watched() {
        return body();
    }
    let first = work.first().copied().unwrap_or_default();
    let parameters = LaunchParameters {
        kernel: first.kernel,
        grid: first.grid,
        block: first.block,
        dynamic_shared: first.dynamic_shared,
        stream: first.stream as usize,
        arguments: [0; 2],
    };
    // SAFETY: the program passes a kernel that is loaded, or none.
    let kernel = unsafe { first.kernel.as_ref() }.filter(|_| call.graph == 0);
    let mut data = CUpti_CallbackData {
        callbackSite: CUPTI_API_ENTER,
        symbolName: kernel.map_or(std::ptr::null(), |kernel| kernel.name.as_ptr()),
        context: context_of(first.device),
        correlationId: correlation,
        ..Default::default()
    };
    if id == LAUNCH_KERNEL {
        data.functionParams = (&raw const parameters).cast();
    }
    notify(Context::ApiCallback, CUPTI_CB_DOMAIN_DRIVER_API, id, (&raw const data).cast());
    body();
    // A callback that was turned off meanwhile gets no exit.
    if is_watched() {
        let mut result = call.result;
        data.callbackSite = CUPTI_API_EXIT;
        data.functionReturnValue = (&raw mut result).cast();
        notify(Context::ApiCallback, CUPTI_CB_DOMAIN_DRIVER_API, id, (&raw const data).cast());
    }
}
