//! A strict simulated CUPTI. It holds buffers back, returns them out of order and late, and ends the
//! program on a call that CUPTI forbids.

mod api;
mod buffers;
mod clock;
mod contexts;
mod launches;
mod layouts;
mod profiler;
mod records;
mod rules;

use gputrail_sim_common::quirks::QUIRKS;
use gputrail_sim_common::workload::Profiler;
use gputrail_sys::cupti::*;
use gputrail_sys::loader;
use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

const IDS: usize = 4096;
// `sys/` has only what our own library uses.
const CUPTI_CB_DOMAIN_NVTX: CUpti_CallbackDomain = 5;
const CUPTI_CBID_RESOURCE_CONTEXT_CREATED: CUpti_CallbackIdResource = 1;

/// What the tool has set. Relaxed throughout: each value stands alone, and function pointers lead
/// only to code.
struct Settings {
    subscriber: Mutex<Option<(CUpti_CallbackFunc, usize)>>,
    /// A bit for each activity kind.
    kinds: AtomicU64,
    /// How often the kind of kernels has been turned on.
    kernel_sessions: AtomicU64,
    /// Whether whole graphs have ever been traced. Nodes then give no records, even with that kind off.
    hides_nodes: AtomicBool,
    /// For the runtime and the driver: which ids give records.
    recorded: [[AtomicBool; IDS]; 2],
    /// Which runtime ids call the subscriber.
    runtime_callbacks: [AtomicBool; IDS],
    driver_callbacks: [AtomicBool; IDS],
    create_callback: AtomicBool,
    destroy_callback: AtomicBool,
    fatal_callback: AtomicBool,
    clock: AtomicUsize,
    /// Whether the next piece of work is timed by the default clock all the same.
    is_off_clock: AtomicBool,
    system_thread_ids: AtomicBool,
    zeroed_buffers: AtomicBool,
    shared_buffer: AtomicBool,
    subscribe_failed: AtomicBool,
    finalized: AtomicBool,
}

static SETTINGS: Settings = Settings {
    subscriber: Mutex::new(None),
    kinds: AtomicU64::new(0),
    kernel_sessions: AtomicU64::new(0),
    hides_nodes: AtomicBool::new(false),
    recorded: [const { [const { AtomicBool::new(false) }; IDS] }; 2],
    runtime_callbacks: [const { AtomicBool::new(false) }; IDS],
    driver_callbacks: [const { AtomicBool::new(false) }; IDS],
    create_callback: AtomicBool::new(false),
    destroy_callback: AtomicBool::new(false),
    fatal_callback: AtomicBool::new(false),
    clock: AtomicUsize::new(0),
    is_off_clock: AtomicBool::new(false),
    system_thread_ids: AtomicBool::new(false),
    zeroed_buffers: AtomicBool::new(false),
    shared_buffer: AtomicBool::new(false),
    subscribe_failed: AtomicBool::new(false),
    finalized: AtomicBool::new(false),
};

#[inline]
fn version() -> u32 {
    QUIRKS.version.unwrap_or(130_101)
}

struct Driver {
    pid: u32,
    function_name: extern "C" fn(u32) -> *const c_char,
    chip_name: extern "C" fn(usize) -> *const c_char,
}

/// Attaches on first use.
static DRIVER: LazyLock<Driver> = LazyLock::new(|| {
    static PROFILER: Profiler = Profiler {
        call: records::on_call,
        finish: buffers::finish,
        synchronize,
        enabled,
        in_callback,
        context_created: contexts::context_created,
    };
    let driver = loader::mapped("libcuda.so.1").expect("the simulated driver is loaded");
    // SAFETY: these are the simulated driver's functions, with their signatures. The handlers take no arguments.
    unsafe {
        libc::pthread_atfork(None, None, Some(in_child));
        libc::atexit(tear_down);
        driver.get::<extern "C" fn(&'static Profiler)>(b"gputrail_sim_attach").unwrap()(&PROFILER);
        Driver {
            pid: std::process::id(),
            chip_name: *driver.get(b"gputrail_sim_chip_name").unwrap(),
            function_name: *driver.get(b"gputrail_sim_function_name").unwrap(),
        }
    }
});

// Relaxed, both: they guard no memory.
static TORN_DOWN: AtomicBool = AtomicBool::new(false);
static FORKED: AtomicBool = AtomicBool::new(false);

extern "C" fn in_child() {
    FORKED.store(true, Relaxed);
}

extern "C" fn tear_down() {
    TORN_DOWN.store(true, Relaxed);
}

#[derive(Clone, Copy, PartialEq)]
enum Context {
    Outside,
    ApiCallback,
    OtherCallback,
}

thread_local! {
    static CONTEXT: Cell<Context> = const { Cell::new(Context::Outside) };
    static LAST_ERROR: Cell<CUptiResult> = const { Cell::new(CUPTI_SUCCESS) };
}

fn inside(context: Context, callback: impl FnOnce()) {
    let before = CONTEXT.replace(context);
    callback();
    CONTEXT.set(before);
}

fn notify(context: Context, domain: CUpti_CallbackDomain, id: u32, data: *const c_void) {
    let subscriber = *SETTINGS.subscriber.lock().unwrap();
    if let Some((Some(callback), argument)) = subscriber {
        // SAFETY: the tool subscribed with this function and argument.
        inside(context, || unsafe { callback(argument as *mut c_void, domain, id, data) });
    }
}

extern "C" fn synchronize() {
    gputrail_sim_common::time::synchronize();
}

extern "C" fn in_callback() -> bool {
    CONTEXT.get() != Context::Outside
}

extern "C" fn enabled() -> u32 {
    let flags = [&SETTINGS.zeroed_buffers, &SETTINGS.system_thread_ids]
        .into_iter()
        .chain(SETTINGS.recorded.iter().flatten())
        .chain(&SETTINGS.driver_callbacks);
    let own_clock = clock::timestamp()
        .abs_diff(gputrail_sim_common::time::read(libc::CLOCK_REALTIME))
        > 1_000_000_000;
    let subscribed = SETTINGS.subscriber.lock().unwrap().is_some();
    flags.filter(|flag| flag.load(Relaxed)).count() as u32
        + SETTINGS.kinds.load(Relaxed).count_ones()
        + u32::from(subscribed)
        + u32::from(own_clock)
        + profiler::enabled()
}
