//! The driver's contexts, and the stream capture that may be under way in them.

use crate::{CUPTI_CBID_RESOURCE_CONTEXT_CREATED, Context, SETTINGS, buffers, notify, version};
use gputrail_sim_common::quirks::QUIRKS;
use gputrail_sim_common::violation;
use gputrail_sys::cupti::*;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

const CUDA_12_4: u32 = 22;
pub const FIRST_GREEN_CONTEXT: u32 = 1000;
const DEVICES: usize = 64;

// Relaxed, both: they guard no memory.
pub static CAPTURING: AtomicBool = AtomicBool::new(false);
/// Counts resets. A context's handle holds it, so that a dead one is recognised.
static GENERATION: AtomicUsize = AtomicUsize::new(1);

pub fn is_capturing() -> bool {
    CAPTURING.load(Relaxed)
}

pub fn context_of(device: u32) -> CUcontext {
    (GENERATION.load(Relaxed) * DEVICES + device as usize % DEVICES) as CUcontext
}

pub fn device_of(context: CUcontext) -> u32 {
    if context as usize / DEVICES != GENERATION.load(Relaxed) {
        violation("using a context that is null or destroyed, which crashes");
    }
    (context as usize % DEVICES) as u32
}

pub extern "C" fn context_created(device: u32) {
    write_contexts(device);
    if SETTINGS.create_callback.load(Relaxed) {
        let data = CUpti_ResourceData { context: context_of(device), ..Default::default() };
        let id = CUPTI_CBID_RESOURCE_CONTEXT_CREATED;
        notify(Context::OtherCallback, CUPTI_CB_DOMAIN_RESOURCE, id, (&raw const data).cast());
    }
}

pub fn destroy_contexts() {
    for device in (0..DEVICES as u32).filter(|_| SETTINGS.destroy_callback.load(Relaxed)) {
        let data = CUpti_ResourceData { context: context_of(device), ..Default::default() };
        let id = CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING;
        notify(Context::OtherCallback, CUPTI_CB_DOMAIN_RESOURCE, id, (&raw const data).cast());
    }
    GENERATION.fetch_add(1, Relaxed);
}

/// Reports a device's primary context, and its green one if the program has those.
pub fn write_contexts(device: u32) {
    if SETTINGS.kinds.load(Relaxed) & 1 << CUPTI_ACTIVITY_KIND_CONTEXT == 0 || version() < CUDA_12_4
    {
        return;
    }
    let green = QUIRKS.green.map(|count| (FIRST_GREEN_CONTEXT + device, true, count));
    for (id, is_green, multiprocessors) in [(device + 1, false, 0)].into_iter().chain(green) {
        let record = CUpti_ActivityContext3 {
            kind: CUPTI_ACTIVITY_KIND_CONTEXT,
            contextId: id,
            deviceId: device,
            isGreenContext: is_green.into(),
            numMultiprocessors: multiprocessors,
            ..Default::default()
        };
        // SAFETY: every release's record has the struct's first 24 bytes, which are plain numbers.
        unsafe {
            let known = (&raw const record).cast::<[u8; 24]>().read();
            buffers::write(CUPTI_ACTIVITY_KIND_CONTEXT, None, |place| *place = known);
        }
    }
}
