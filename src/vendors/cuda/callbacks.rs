//! What CUPTI calls: on the program's threads, and on its own for filled buffers and errors.

use super::counters::launches;
use super::state::CUDA;
use crate::host::log;
use crate::host::threads::contained;
use crate::pipeline::backend::Command;
use crate::tap;
use crate::vendors::c_strings::c_text;
use gputrail_model::loss::{Cause, Kind};
use gputrail_model::time::MILLISECOND;
use gputrail_protocol::host::clock;
use gputrail_sys::cupti::*;
use std::ffi::c_void;
use std::time::Duration;

const DRAIN_PATIENCE: u64 = 800 * MILLISECOND;
const RESET_PATIENCE: Duration = Duration::from_secs(1);

pub extern "C" fn boot_time() -> u64 {
    contained(clock::now).unwrap_or(0)
}

pub extern "C" fn real_time() -> u64 {
    contained(clock::realtime).unwrap_or(0)
}

/// Runs on an application thread. A null buffer has CUPTI drop records, and count them.
pub unsafe extern "C" fn on_buffer_request(
    buffer: *mut *mut u8,
    size: *mut usize,
    max_records: *mut usize,
) {
    let lent = contained(|| CUDA.loaded.get()?.buffers.lend()).flatten();
    let (address, bytes) = lent.unwrap_or((std::ptr::null_mut(), 0));
    // SAFETY: CUPTI passes three places for the answer.
    unsafe {
        *buffer = address;
        *size = bytes;
        *max_records = 0;
    }
}

pub extern "C" fn on_buffer_filled(
    _: CUcontext,
    _stream: u32,
    buffer: *mut u8,
    _size: usize,
    length: usize,
) {
    contained(|| {
        if let Some(loaded) = CUDA.loaded.get()
            && let Some(filled) = loaded.buffers.take_back(buffer as usize, length)
            && let Some(tap) = tap::current()
        {
            loaded.buffers.deliver(filled, &loaded.walker, tap);
        }
    });
}

/// The subscriber's one callback.
pub unsafe extern "C" fn on_event(
    _: *mut c_void,
    domain: CUpti_CallbackDomain,
    id: CUpti_CallbackId,
    data: *const c_void,
) {
    // SAFETY: the domain says what `data` is, and CUPTI keeps it valid during the call.
    contained(|| unsafe {
        match domain {
            CUPTI_CB_DOMAIN_STATE if id == CUPTI_CBID_STATE_FATAL_ERROR => {
                let state = data.cast::<CUpti_StateData>().as_ref();
                let message = state.map(|state| state.__bindgen_anon_1.notification.message);
                on_fatal_error(&c_text(message.unwrap_or_default()));
            }
            CUPTI_CB_DOMAIN_DRIVER_API => {
                if let Some(loaded) = CUDA.loaded.get()
                    && let Some(role) = launches::role(loaded.walker.driver.get(id).name.text())
                {
                    CUDA.launches.on_call(loaded.cupti, role, &*data.cast());
                }
            }
            CUPTI_CB_DOMAIN_RESOURCE => {
                CUDA.launches.on_context_destroyed((*data.cast::<CUpti_ResourceData>()).context);
            }
            CUPTI_CB_DOMAIN_RUNTIME_API => on_device_reset(&*data.cast()),
            _ => {}
        }
    });
}

/// The reset discards the records that CUPTI has not fetched from the GPU yet.
fn on_device_reset(call: &CUpti_CallbackData) {
    if call.callbackSite == CUPTI_API_ENTER
        && let Some(tap) = tap::current()
    {
        tap.request(|reply| Command::Drain(DRAIN_PATIENCE, reply), RESET_PATIENCE);
    }
}

fn on_fatal_error(message: &str) {
    if let Some(loaded) = CUDA.loaded.get() {
        loaded.fail();
        tap::lose(Kind::Unknown, Cause::HeldBack, loaded.buffers.held_by_cupti() as u64);
    }
    let message = if message.is_empty() { "no reason given" } else { message };
    log::say(format!("CUDA is no longer traced: CUPTI had a fatal error: {message}"));
}
