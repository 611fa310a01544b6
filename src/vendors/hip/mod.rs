//! HIP, through rocprofiler-sdk's callbacks. They push to lanes, so the sdk holds no buffer of ours
//! that could block the program or need a flush.

mod agents;
mod budget;
mod callbacks;
mod contexts;
pub mod counters;
mod decoder;
mod functions;
mod in_flight;
pub mod library;
mod symbols;
mod thread_trace;
mod unfinished;

pub(super) use decoder::HipDecoder;

use super::Backend;
use crate::host::log;
use gputrail_model::gpu::Platform;
use gputrail_model::interest::Interest;
use gputrail_protocol::settings::Settings;
use gputrail_sys::loader::{self, Library};
use gputrail_sys::rocprofiler::*;
use std::ffi::c_char;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use thread_trace::ThreadTrace;

static PLATFORM: Platform = Platform {
    api: 5,
    work: Interest::HIP_WORK,
    kernel_counters: Interest::HIP_KERNEL_COUNTERS,
    samples: Interest::HIP_SAMPLES,
    vendor: "AMD",
    calls_tell_more: true,
};

pub(crate) static BACKEND: Backend = Backend {
    slot: 1,
    platform: &PLATFORM,
    suffix: "amd",
    track_event_category: Some("hip"),
    calls_exit: true,
    meter: || Box::new(counters::AmdMeter),
    dialect: &counters::DIALECT,
    has_thread_trace: true,
    gpus: || {
        let agents = SETUP.get().into_iter().flat_map(|setup| &setup.agents);
        agents.filter(|agent| agent.has_code.load(Relaxed)).map(|agent| agent.gpu.id).collect()
    },
    make: |_, _| {
        symbols::open();
        Box::new(contexts::Switch::default())
    },
};

/// With its version.
static API: OnceLock<(Rocprofiler, u32)> = OnceLock::new();
static SETUP: OnceLock<Setup> = OnceLock::new();
// Relaxed, all: they guard no memory.
static IS_A_CHILD: AtomicBool = AtomicBool::new(false);
static FINALIZED: AtomicBool = AtomicBool::new(false);
static FORKED: AtomicBool = AtomicBool::new(false);

/// All that the sdk allows to be made only inside `initialize`.
struct Setup {
    api: &'static Rocprofiler,
    agents: Vec<agents::Agent>,
    functions: &'static functions::Functions,
    contexts: Vec<contexts::Context>,
    clock: Option<unsafe extern "C" fn(*mut u64) -> rocprofiler_status_t>,
    attach: fn(),
    counters: counters::Counters,
    thread_trace: Option<ThreadTrace>,
}

/// A forked child has neither: their locks may have been held, and the sdk's threads are gone.
impl Setup {
    fn counters(&self) -> Option<&counters::Counters> {
        (!IS_A_CHILD.load(Relaxed)).then_some(&self.counters)
    }

    fn thread_trace(&self) -> Option<&ThreadTrace> {
        self.thread_trace.as_ref().filter(|_| !IS_A_CHILD.load(Relaxed))
    }
}

/// Whether to become a tool of this sdk.
///
/// # Safety
/// The arguments must be those of `rocprofiler_configure`.
pub(crate) unsafe fn configure(
    version: u32,
    version_text: *const c_char,
    client: *mut rocprofiler_client_id_t,
) -> bool {
    let (major, minor) = (version / 10_000, version / 100 % 100);
    // Even the client id has another layout in other major versions.
    if major != 1 {
        log::say(format!(
            "HIP is not traced: rocprofiler-sdk is {major}.{minor}, and 1.x (ROCm 7 or later) is needed"
        ));
        return false;
    }
    // SAFETY: the library that holds the sdk's version string has the sdk's ABI.
    let Some(api) =
        library_of(version_text).and_then(|sdk| unsafe { Rocprofiler::from_library(sdk) }.ok())
    else {
        log::say("HIP is not traced: the rocprofiler-sdk that called gputrail cannot be found");
        return false;
    };
    // SAFETY: the sdk passes our client id, for us to name.
    if let Some(client) = unsafe { client.as_mut() } {
        client.name = c"gputrail".as_ptr();
    }
    // We are asked twice when both ways of loading are used.
    API.set((api, version)).is_ok()
}

fn library_of(address: *const c_char) -> Option<Library> {
    let by_path = super::path_of(address as usize).and_then(loader::mapped);
    by_path.or_else(|| loader::mapped("librocprofiler-sdk.so.1"))
}

/// Sets up every context and service, and then has `attach` start the pipeline.
pub(crate) fn initialize(settings: Option<&Settings>, attach: fn()) {
    let Some((api, version)) = API.get() else { return };
    let setup = SETUP.get_or_init(|| {
        budget::set(settings.map_or(u64::MAX, |settings| settings.sdk_memory));
        let lookback = settings.filter(|settings| settings.traces_major_calls_only());
        let lookback = lookback.and_then(|settings| settings.lookback.as_ref());
        let limits = lookback.map_or(&[][..], |lookback| &lookback.triggers.limits);
        let functions = Box::leak(Box::new(functions::Functions::list(api, limits)));
        let (agents, contexts) = (agents::list(api), contexts::create(api, functions));
        let settings = settings.map(|settings| &settings.counters);
        let prepared = settings.map(|settings| settings.prepared).unwrap_or_default();
        let thread_trace =
            settings.and_then(|settings| settings.thread_trace.as_ref()).and_then(|settings| {
                let configured = ThreadTrace::configure(api, *version, &agents, settings);
                configured.map_err(|why| log::say(format!("there is no thread trace: {why}"))).ok()
            });
        Setup {
            counters: counters::Counters::configure(api, &agents, prepared),
            thread_trace,
            api,
            agents,
            functions,
            contexts,
            clock: api.rocprofiler_get_timestamp.as_ref().ok().copied(),
            attach,
        }
    });
    (setup.attach)();
}

/// The sdk has stopped our contexts, and takes no more calls.
pub(crate) fn finalize() {
    FINALIZED.store(true, Relaxed);
}

pub(crate) fn in_forked_child() {
    symbols::close_after_fork();
    FORKED.store(true, Relaxed);
    IS_A_CHILD.store(SETUP.get().is_some(), Relaxed);
}

/// The sdk does not initialise its tools again in a forked child. So the child's own pipeline starts
/// when it first uses the GPU, which is also why a child that only exits leaves no trace.
#[inline]
fn start_in_forked_child() {
    if FORKED.load(Relaxed)
        && let Some(setup) = SETUP.get()
    {
        (setup.attach)();
        FORKED.store(false, Relaxed);
    }
}

/// Calls an sdk function, and gives the words for its failure.
macro_rules! call {
    ($api:expr, $function:ident($($argument:expr),*)) => {
        match $api.$function {
            // SAFETY: the signature is the sdk's, and each caller's pointers outlive their use.
            Ok(function) => $crate::vendors::hip::check($api, stringify!($function), unsafe { function($($argument),*) }),
            Err(_) => Err(concat!("rocprofiler-sdk has no ", stringify!($function)).to_owned()),
        }
    };
}
use call;

fn check(api: &Rocprofiler, function: &str, status: rocprofiler_status_t) -> Result<(), String> {
    match status {
        ROCPROFILER_STATUS_SUCCESS => return Ok(()),
        ROCPROFILER_STATUS_ERROR_CONTEXT_CONFLICT => {
            return Err("another tool holds the GPU's counters; take it out of ROCP_TOOL_LIBRARIES, or stop it".into());
        }
        ROCPROFILER_STATUS_ERROR_PERMISSION_DENIED => {
            return Err("AMD's counters need a privilege: run as root, or with CAP_PERFMON".into());
        }
        _ => {}
    }
    // SAFETY: the sdk gives null or a string that it keeps.
    let name = api
        .rocprofiler_get_status_name
        .as_ref()
        .map(|name| unsafe { super::c_bytes(name(status), 100) });
    Err(format!(
        "{function} failed: {} ({status})",
        String::from_utf8_lossy(name.unwrap_or_default())
    ))
}
