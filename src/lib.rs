//! Traces an unmodified CUDA or HIP program into Perfetto. This file holds the C entry points;
//! `docs/architecture.md` describes the rest.
//!
//! `facade` is public for the `gputrail` command alone, and is no stable interface.

mod actors;
pub mod facade;
mod host;
mod measuring;
mod pipeline;
mod proto;
mod runtime;
mod sinks;
mod sync;
mod tap;
mod vendors;

use gputrail_sys::nvtx::NvtxGetExportTableFunc_t;
use gputrail_sys::nvtx_payload::nvtxExtModuleInfo_t;
use gputrail_sys::rocprofiler::{
    rocprofiler_client_finalize_t, rocprofiler_client_id_t, rocprofiler_tool_configure_result_t,
};
use host::threads::contained;
use runtime::{lifecycle, listener};
use std::ffi::{c_char, c_int, c_void};
use vendors::{cuda, hip, nvtx};

/// Runs when the library is mapped, and starts nothing.
#[ctor::ctor(unsafe)]
fn guard_against_fork() {
    extern "C" fn in_child() {
        lifecycle::in_forked_child();
        listener::in_forked_child();
        hip::in_forked_child();
    }
    // SAFETY: the handler takes no arguments, and the library is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

/// Called by the CUDA driver, through `CUDA_INJECTION64_PATH`.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    contained(|| lifecycle::attach(&cuda::BACKEND));
    1
}

/// Called by each library that uses NVTX, through `NVTX_INJECTION64_PATH`. The Python module calls it
/// with no table, to start the library before any vendor has.
///
/// # Safety
/// `export_table` must be null or an NVTX client's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtx2(export_table: NvtxGetExportTableFunc_t) -> c_int {
    contained(lifecycle::load);
    // SAFETY: the caller vouches for the table.
    contained(|| unsafe { nvtx::install(export_table) }).unwrap_or(false).into()
}

/// Called by each library that uses an extension of NVTX, after `InitializeInjectionNvtx2`.
///
/// # Safety
/// `module` must be an NVTX client's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtxExtension(
    module: *const nvtxExtModuleInfo_t,
) -> c_int {
    // SAFETY: the caller vouches for the module.
    contained(|| unsafe { module.as_ref().map(|module| nvtx::install_extension(module)) });
    1
}

/// Called by rocprofiler-sdk, through `ROCP_TOOL_LIBRARIES` or `LD_PRELOAD`.
///
/// # Safety
/// The arguments must be the sdk's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocprofiler_configure(
    version: u32,
    version_text: *const c_char,
    _priority: u32,
    client: *mut rocprofiler_client_id_t,
) -> *const rocprofiler_tool_configure_result_t {
    extern "C" fn initialize(_: rocprofiler_client_finalize_t, _: *mut c_void) -> c_int {
        contained(|| hip::initialize(lifecycle::settings(), || lifecycle::attach(&hip::BACKEND)));
        0
    }
    extern "C" fn finalize(_: *mut c_void) {
        hip::finalize();
        contained(lifecycle::exit);
    }
    const RESULT: &rocprofiler_tool_configure_result_t = &rocprofiler_tool_configure_result_t {
        size: size_of::<rocprofiler_tool_configure_result_t>(),
        initialize: Some(initialize),
        finalize: Some(finalize),
        tool_data: std::ptr::null_mut(),
    };
    // SAFETY: the caller vouches for the arguments.
    match contained(|| unsafe { hip::configure(version, version_text, client) }) {
        Some(true) => RESULT,
        _ => std::ptr::null(),
    }
}

/// The legacy rocprofiler aborts the program if the library in `ROCP_TOOL_LIB` lacks this.
#[unsafe(no_mangle)]
pub extern "C" fn OnLoadTool() {
    contained(|| {
        host::log::say(
            "ROCP_TOOL_LIB is the legacy rocprofiler's variable; name gputrail in ROCP_TOOL_LIBRARIES",
        )
    });
}

/// As `OnLoadTool`.
#[unsafe(no_mangle)]
pub extern "C" fn OnUnloadTool() {}
