//! The driver's callbacks around launches and stream captures, and its contexts.

use crate::{Context, SETTINGS, notify, profiler};
use gputrail_sim_common::violation;
use gputrail_sim_common::workload::{Call, DRIVER_FUNCTION, UNSEEN, Work};
use gputrail_sys::cupti::*;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

const BEGIN_CAPTURE: u32 = 539;
const END_CAPTURE: u32 = 497;
const DEVICES: usize = 64;

// Relaxed, both: they guard no memory.
static CAPTURING: AtomicBool = AtomicBool::new(false);
/// Counts resets. A context's handle holds it, so that a dead one is recognised.
static GENERATION: AtomicUsize = AtomicUsize::new(1);

pub fn is_capturing() -> bool {
    CAPTURING.load(Relaxed)
}

fn context_of(device: u32) -> CUcontext {
    (GENERATION.load(Relaxed) * DEVICES + device as usize % DEVICES) as CUcontext
}

pub fn device_of(context: CUcontext) -> u32 {
    if context as usize / DEVICES != GENERATION.load(Relaxed) {
        violation("using a context that is null or destroyed, which crashes");
    }
    (context as usize % DEVICES) as u32
}

pub fn destroy_contexts() {
    for device in (0..DEVICES as u32).filter(|_| SETTINGS.destroy_callback.load(Relaxed)) {
        let data = CUpti_ResourceData { context: context_of(device), ..Default::default() };
        let id = CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING;
        notify(Context::OtherCallback, CUPTI_CB_DOMAIN_RESOURCE, id, (&raw const data).cast());
    }
    GENERATION.fetch_add(1, Relaxed);
}

/// The driver function behind a call, where we simulate one.
#[inline]
fn driver_id(function: u32) -> Option<u32> {
    match function {
        211 | 505 => Some(307),
        214 => Some(442),
        269 => Some(477),
        311 => Some(514),
        430 => Some(652),
        UNSEEN => None,
        DRIVER_FUNCTION.. => Some(function & !DRIVER_FUNCTION),
        _ => None,
    }
}

pub struct DriverCall {
    id: u32,
    data: CUpti_CallbackData,
    result: u32,
}

#[inline]
pub fn enter(call: &Call, work: &[Work], correlation: u32) -> Option<DriverCall> {
    let id = driver_id(call.function)?;
    let is_watched = SETTINGS.driver_callbacks.get(id as usize)?.load(Relaxed);
    let entered = is_watched.then(|| {
        // SAFETY: the program passes a kernel that is loaded, or none.
        let kernel = work
            .first()
            .filter(|_| call.graph == 0)
            .and_then(|work| unsafe { work.kernel.as_ref() });
        let data = CUpti_CallbackData {
            callbackSite: CUPTI_API_ENTER,
            symbolName: kernel.map_or(std::ptr::null(), |kernel| kernel.name.as_ptr()),
            context: context_of(work.first().map_or(0, |work| work.device)),
            correlationId: correlation,
            ..Default::default()
        };
        notify(Context::ApiCallback, CUPTI_CB_DOMAIN_DRIVER_API, id, (&raw const data).cast());
        DriverCall { id, data, result: call.result }
    });
    if id == BEGIN_CAPTURE || id == END_CAPTURE {
        profiler::ranges::forbid_capture();
        CAPTURING.store(id == BEGIN_CAPTURE && call.result == 0, Relaxed);
    }
    entered
}

impl DriverCall {
    /// A callback that was turned off meanwhile gets no exit.
    pub fn exit(mut self) {
        if SETTINGS.driver_callbacks[self.id as usize].load(Relaxed) {
            self.data.callbackSite = CUPTI_API_EXIT;
            self.data.functionReturnValue = (&raw mut self.result).cast();
            notify(
                Context::ApiCallback,
                CUPTI_CB_DOMAIN_DRIVER_API,
                self.id,
                (&raw const self.data).cast(),
            );
        }
    }
}
