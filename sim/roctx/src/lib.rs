//! The sdk's ROCTx library, as far as a tool calls it. Programs annotate through the simulated sdk.

use gputrail_sys::loader;
use std::ffi::c_int;

/// Like each of the library's functions, it first hands the library's table to the sdk.
///
/// # Safety
/// `thread` must be valid for a write.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn roctxGetThreadId(thread: *mut u64) -> c_int {
    let sdk = loader::mapped("librocprofiler-sdk.so.1").expect("the simulated sdk is loaded");
    // SAFETY: it is the simulated sdk's function, with its signature. The caller vouches for `thread`.
    unsafe {
        let start = sdk.get::<extern "C" fn() -> u32>(b"gputrail_sim_start_roctx");
        *thread = start.expect("the simulated sdk has it")().into();
    }
    0
}
