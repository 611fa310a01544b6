//! Finds, configures and finalizes tools.

use crate::process::{self, Phase, version};
use crate::{agents, code_objects, contexts, queue, roctx, runtime};
use gputrail_sim_common::quirks::QUIRKS;
use gputrail_sim_common::workload::Machine;
use gputrail_sim_common::{beside_us, forget_thread_id, violation};
use gputrail_sys::loader;
use gputrail_sys::rocprofiler::*;
use std::ffi::{c_char, c_void};
use std::sync::{Once, OnceLock};

type Configure = unsafe extern "C" fn(
    u32,
    *const c_char,
    u32,
    *mut rocprofiler_client_id_t,
) -> *const rocprofiler_tool_configure_result_t;

/// Each tool's `finalize`, and its argument.
static FINALIZERS: OnceLock<Vec<(unsafe extern "C" fn(*mut c_void), usize)>> = OnceLock::new();

/// # Safety
/// The libraries in `ROCP_TOOL_LIBRARIES` are loaded and run.
unsafe fn find_tools() -> Vec<Configure> {
    let list = std::env::var("ROCP_TOOL_LIBRARIES").unwrap_or_default();
    // The real sdk loses what follows the last colon.
    let listed = list
        .rsplit_once(':')
        .map_or(list.as_str(), |(kept, _)| kept)
        .split(':')
        .filter(|path| !path.is_empty());
    // SAFETY: they are the tools under test, and the symbol has this signature.
    unsafe {
        let open =
            |path| loader::load(path).unwrap_or_else(|error| violation(&loader::reason(&error)));
        let mut tools: Vec<Configure> = listed
            .filter_map(|path| Some(*open(path).get(b"rocprofiler_configure").ok()?))
            .collect();
        let global = libc::dlsym(libc::RTLD_DEFAULT, c"rocprofiler_configure".as_ptr());
        tools.extend(std::mem::transmute::<*mut c_void, Option<Configure>>(global));
        tools
    }
}

pub unsafe extern "C" fn open(machine: *const Machine) {
    static OPENED: Once = Once::new();
    extern "C" fn in_child() {
        forget_thread_id();
        queue::in_forked_child();
        code_objects::in_forked_child();
    }
    extern "C" fn finalize_early(_: rocprofiler_client_id_t) {
        violation("a tool finalizing itself, which ends the whole sdk");
    }
    // SAFETY: the machine is null or valid, and tools are called as the sdk's contract says.
    OPENED.call_once(|| unsafe {
        agents::discover(machine.as_ref().copied().unwrap_or_else(Machine::amd));
        libc::pthread_atfork(None, None, Some(in_child));
        // A tool finds it by its soname. The real one lies beside the sdk under that name.
        if !QUIRKS.no_roctx {
            let _ = loader::load(beside_us("libgputrail_sim_roctx.so"));
        }
        let version = version();
        let configure = |(priority, tool): (u32, Configure)| {
            let mut client = rocprofiler_client_id_t {
                size: size_of::<rocprofiler_client_id_t>(),
                name: std::ptr::null(),
                handle: priority,
            };
            let result =
                tool(version, c"simulated".as_ptr(), priority, &mut client).as_ref().copied();
            if version < 10_000 && !client.name.is_null() {
                violation("writing a 1.x client id, which overwrites a 0.x handle");
            }
            result
        };
        let tools: Vec<_> = (0..).zip(find_tools()).filter_map(configure).collect();
        process::enter(Phase::Initializing);
        for tool in &tools {
            if let Some(initialize) = tool.initialize {
                initialize(Some(finalize_early), tool.tool_data);
            }
        }
        // After what the tools registered in `initialize`, so it runs before that.
        libc::atexit(at_exit);
        process::enter(Phase::Running);
        contexts::lock_configuration();
        runtime::hand_over_table();
        FINALIZERS.get_or_init(|| {
            tools
                .iter()
                .filter_map(|tool| Some((tool.finalize?, tool.tool_data as usize)))
                .collect()
        });
    });
}

/// Also runs in a forked child, as the real one does.
extern "C" fn at_exit() {
    process::enter(Phase::Finalizing);
    if process::completes_by_batch() {
        queue::give_up_at_exit();
    } else {
        queue::drain_at_exit();
    }
    code_objects::unload_all();
    roctx::warn_of_dangling_ids();
    contexts::stop_all();
    for &(finalize, data) in FINALIZERS.get().into_iter().flatten() {
        // SAFETY: each tool gave this function and argument.
        unsafe { finalize(data as *mut c_void) };
    }
}
