//! CUDA's API functions, by CUPTI's ids. Those that tests use have their real ids; a replay's
//! others take ids that are free.

use gputrail_sim_common::text;
use gputrail_sim_common::workload::DRIVER_FUNCTION;
use std::ffi::{CString, c_char};
use std::sync::{LazyLock, Mutex};

const RUNTIME: &[(usize, &str)] = &[
    (10, "cudaGetLastError_v3020"),
    (16, "cudaSetDevice_v3020"),
    (17, "cudaGetDevice_v3020"),
    (20, "cudaMalloc_v3020"),
    (22, "cudaFree_v3020"),
    (31, "cudaMemcpy_v3020"),
    (41, "cudaMemcpyAsync_v3020"),
    (51, "cudaMemsetAsync_v3020"),
    (131, "cudaStreamSynchronize_v3020"),
    (132, "cudaStreamQuery_v3020"),
    (135, "cudaEventRecord_v3020"),
    (138, "cudaEventQuery_v3020"),
    (147, "cudaStreamWaitEvent_v3020"),
    (161, "cudaMemcpyPeerAsync_v4000"),
    (164, "cudaDeviceReset_v3020"),
    (165, "cudaDeviceSynchronize_v3020"),
    (211, "cudaLaunchKernel_v7000"),
    (214, "cudaLaunchKernel_ptsz_v7000"),
    (269, "cudaLaunchCooperativeKernel_v9000"),
    (311, "cudaGraphLaunch_v10000"),
    (430, "cudaLaunchKernelExC_v11060"),
    (505, "__cudaLaunchKernel_v13000"),
];
const DRIVER: &[(usize, &str)] = &[
    (9, "cuDeviceGetAttribute"),
    (116, "cuLaunchGrid"),
    (277, "cuMemcpyHtoDAsync_v2"),
    (304, "cuCtxGetCurrent"),
    (307, "cuLaunchKernel"),
    (442, "cuLaunchKernel_ptsz"),
    (477, "cuLaunchCooperativeKernel"),
    (497, "cuStreamEndCapture"),
    (514, "cuGraphLaunch"),
    (539, "cuStreamBeginCapture_v2"),
    (549, "cuMemCreate"),
    (652, "cuLaunchKernelEx"),
];

/// Names for the runtime and for the driver. Like the real lists, they have no gaps.
static NAMES: LazyLock<Mutex<[Vec<CString>; 2]>> = LazyLock::new(|| {
    let list = |known: &[(usize, &str)], count: usize, prefix: &str| {
        let name = |id| {
            known
                .iter()
                .find(|(known, _)| *known == id)
                .map_or_else(|| format!("{prefix}Unlisted{id}"), |(_, name)| name.to_string())
        };
        (0..count).map(|id| CString::new(name(id)).unwrap()).collect()
    };
    Mutex::new([list(RUNTIME, 550, "cuda"), list(DRIVER, 846, "cu")])
});

pub unsafe extern "C" fn handle(name: *const c_char) -> u32 {
    // SAFETY: the name is a C string.
    let name = unsafe { text(name) };
    let is_driver = name.starts_with("cu") && !name.starts_with("cuda");
    let names = &mut NAMES.lock().unwrap()[usize::from(is_driver)];
    let is_it = |known: &CString| {
        let rest = known.to_bytes().strip_prefix(name.as_bytes());
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(b"_v"))
    };
    let id = names.iter().position(is_it).unwrap_or_else(|| {
        names.push(
            CString::new(if is_driver { name.clone() } else { format!("{name}_v3020") }).unwrap(),
        );
        names.len() - 1
    });
    id as u32 | if is_driver { DRIVER_FUNCTION } else { 0 }
}

/// Null for an id that no function has.
#[unsafe(no_mangle)]
pub extern "C" fn gputrail_sim_function_name(handle: u32) -> *const c_char {
    let names = &NAMES.lock().unwrap()[usize::from(handle & DRIVER_FUNCTION != 0)];
    names.get((handle & !DRIVER_FUNCTION) as usize).map_or(std::ptr::null(), |name| name.as_ptr())
}
