//! Our life as a tool of the sdk: configured, initialized, inherited by a forked child, finalized.

use super::counters::prepared::Counters;
use super::functions::Functions;
use super::sdk::{Sdk, Version};
use super::state::{HIP, Setup};
use super::{agents, services, thread_trace, wrappers};
use crate::host::log;
use crate::vendors::lookback_calls::LookbackCalls;
use crate::vendors::places::path_of;
use gputrail_protocol::settings::Settings;
use gputrail_sys::loader;
use gputrail_sys::rocprofiler::*;
use std::ffi::c_char;

/// Whether to become a tool of this sdk.
///
/// # Safety
/// The arguments must be those of `rocprofiler_configure`.
pub unsafe fn configure(
    version: u32,
    version_text: *const c_char,
    client: *mut rocprofiler_client_id_t,
) -> bool {
    let version = Version(version);
    if !version.is_supported() {
        log::say(format!(
            "HIP is not traced: rocprofiler-sdk is {version}, and 1.x (ROCm 7 or later) is needed"
        ));
        return false;
    }
    let by_path = path_of(version_text as usize).and_then(loader::mapped);
    let library = by_path.or_else(|| loader::mapped("librocprofiler-sdk.so.1"));
    // SAFETY: the library that holds the sdk's version string has the sdk's ABI.
    let Some(Ok(api)) = library.map(|library| unsafe { Rocprofiler::from_library(library) }) else {
        log::say("HIP is not traced: the rocprofiler-sdk that called gputrail cannot be found");
        return false;
    };
    // SAFETY: the sdk passes our client id, for us to name.
    if let Some(client) = unsafe { client.as_mut() } {
        client.name = c"gputrail".as_ptr();
    }
    // We are asked twice when both ways of loading are used.
    HIP.sdk.set(Sdk::new(api, version)).is_ok()
}

/// Sets up every context and service, and then has `attach` start the pipeline. There are no settings
/// if the pipeline could not start.
pub fn initialize(settings: Option<&Settings>, attach: fn()) {
    if let Some(sdk) = HIP.sdk.get() {
        HIP.setup.get_or_init(|| set_up(sdk, settings, attach));
        attach();
    }
}

fn set_up(sdk: &'static Sdk, settings: Option<&Settings>, attach: fn()) -> Setup {
    if let Some(settings) = settings {
        HIP.budget.set(settings.sdk_memory);
    }
    let mut functions = Functions::list(sdk, settings.and_then(LookbackCalls::of));
    let agents = agents::list(sdk);
    let has_lookback = settings.is_some_and(|settings| settings.lookback.is_some());
    let wrapped = has_lookback.then(|| wrappers::install::prepare(sdk, &mut functions));
    let contexts = services::create_contexts(sdk, &functions, matches!(wrapped, Some(Ok(_))));
    let counters = settings.map(|settings| &settings.counters);
    let thread_trace = counters.and_then(|counters| {
        thread_trace::services::configure(sdk, &agents, counters.thread_trace.as_ref()?)
            .map_err(|why| log::say(format!("there is no thread trace: {why}")))
            .ok()
    });
    let prepared = counters.map(|counters| counters.prepared).unwrap_or_default();
    let counters = Counters::configure(sdk, &agents, prepared);
    Setup { sdk, agents, functions, contexts, wrapped, counters, thread_trace, attach }
}

pub fn finalize() {
    if let Some(sdk) = HIP.sdk.get() {
        sdk.finalize();
    }
}

pub fn in_forked_child() {
    HIP.in_forked_child();
}
