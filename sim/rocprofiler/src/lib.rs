//! A strict simulated rocprofiler-sdk, with the HIP and HSA runtimes that report to it. It loads
//! tools as the real one does, and ends the program on a call that the sdk forbids.

mod agents;
mod api;
mod buffered;
mod code_objects;
mod contexts;
mod counters;
mod functions;
mod process;
mod queue;
mod registration;
mod roctx;
mod rules;
mod runtime;
mod submission;
mod tables;
mod thread_trace;

use gputrail_sim_common::workload::{Annotation, Vendor};
use std::ffi::c_char;

#[unsafe(no_mangle)]
#[allow(non_upper_case_globals)]
pub static gputrail_sim: Vendor = Vendor {
    function: functions::handle,
    open: registration::open,
    load: code_objects::load,
    unload: code_objects::unload,
    call: runtime::call,
    finish: queue::finish,
    synchronize: queue::synchronize,
    annotate,
    enabled: contexts::enabled,
};

unsafe extern "C" fn annotate(what: Annotation, text: *const c_char, id: u64) -> u64 {
    // SAFETY: null asks for the usual machine, and the program vouches for the text. ROCTx starts the sdk
    // by itself, as HIP does.
    unsafe {
        registration::open(std::ptr::null());
        roctx::annotate(what, text, id)
    }
}
