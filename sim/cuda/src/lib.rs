//! A simulated CUDA driver. It loads the tool as the real one does, and reports to CUPTI once that
//! has attached.

mod devices;
mod functions;
mod kernels;
mod nvtx;

use gputrail_sim_common::quirks::QUIRKS;
use gputrail_sim_common::workload::{Call, Kernel, Machine, Profiler, Vendor};
use gputrail_sim_common::{beside_us, time};
use gputrail_sys::loader;
use std::collections::VecDeque;
use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, Once, OnceLock};

/// Kernels' names stay readable for this many later unloads. Their addresses are then used again.
const QUARANTINE: usize = 16_384;

static PROFILER: OnceLock<&Profiler> = OnceLock::new();
/// CUDA cannot be used in a child forked after it started. Relaxed: it guards no memory.
static FORKED: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
#[allow(non_upper_case_globals)]
pub static gputrail_sim: Vendor = Vendor {
    function: functions::handle,
    open,
    load,
    unload,
    call,
    finish,
    synchronize,
    annotate: nvtx::annotate,
    enabled,
};

#[unsafe(no_mangle)]
pub extern "C" fn gputrail_sim_attach(profiler: &'static Profiler) {
    PROFILER.get_or_init(|| profiler);
}

unsafe extern "C" fn open(machine: *const Machine) {
    static OPENED: Once = Once::new();
    extern "C" fn in_child() {
        FORKED.store(true, Relaxed);
    }
    // SAFETY: the machine is null or valid, and the libraries are ours or the tool under test.
    OPENED.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(in_child));
        // A program such as PyTorch has mapped CUPTI long before.
        let cupti =
            QUIRKS.cupti.as_ref().map_or_else(|| beside_us("libgputrail_sim_cupti.so"), Into::into);
        let nvml = (!QUIRKS.no_nvml).then(|| beside_us("libgputrail_sim_nvml.so"));
        for path in [cupti].into_iter().chain(nvml).filter(|path| !path.as_os_str().is_empty()) {
            loader::load(&path).unwrap_or_else(|error| panic!("{}", loader::reason(&error)));
        }
        // Like the real driver, it says nothing of a tool that it cannot load.
        if let Some(tool) =
            std::env::var_os("CUDA_INJECTION64_PATH").and_then(|path| loader::load(path).ok())
            && let Ok(initialize) =
                tool.get::<unsafe extern "C" fn() -> c_int>(b"InitializeInjection")
        {
            initialize();
        }
        devices::start(machine.as_ref().copied().unwrap_or_else(Machine::nvidia));
        devices::make_context(gputrail_sim_common::first_device());
    });
}

unsafe extern "C" fn load(
    name: *const c_char,
    registers: u32,
    static_shared: u32,
) -> *const Kernel {
    Box::into_raw(Box::new(Kernel {
        // SAFETY: the name is a C string.
        name: unsafe { CStr::from_ptr(name) }.into(),
        registers,
        static_shared,
        id: 0,
    }))
}

unsafe extern "C" fn unload(kernel: *const Kernel) {
    static UNLOADED: Mutex<VecDeque<Box<Kernel>>> = Mutex::new(VecDeque::new());
    let mut unloaded = UNLOADED.lock().unwrap();
    // SAFETY: `load` boxed it, and the program is done with it.
    unloaded.push_back(unsafe { Box::from_raw(kernel.cast_mut()) });
    if unloaded.len() > QUARANTINE {
        unloaded.pop_front();
    }
}

unsafe extern "C" fn call(call: *const Call) -> bool {
    if FORKED.load(Relaxed) {
        return false;
    }
    // SAFETY: the program passes a valid call.
    unsafe {
        if let Some(work) = (*call).work().first() {
            devices::make_context(work.device);
        }
        if let Some(profiler) = PROFILER.get() {
            (profiler.call)(call);
        } else {
            let submitted = time::now();
            for work in (*call).work().iter() {
                time::schedule(work, submitted);
            }
            (*call).run_body();
        }
    }
    true
}

unsafe extern "C" fn finish(times: *const [u64; 2], count: usize) {
    if let Some(profiler) = PROFILER.get() {
        // SAFETY: the arguments are passed on as they came.
        unsafe { (profiler.finish)(times, count) };
    }
}

/// CUPTI keeps the schedule from the time it attaches.
extern "C" fn synchronize() {
    time::synchronize();
    if let Some(profiler) = PROFILER.get() {
        (profiler.synchronize)();
    }
}

extern "C" fn enabled() -> u32 {
    PROFILER.get().map_or(0, |profiler| (profiler.enabled)())
}
