//! The API functions of each tracing kind. Their numbers are not those of any release, so a tool
//! that does not ask for them fails.

use gputrail_sim_common::text;
use gputrail_sys::hip_arguments::{self, Arguments};
use gputrail_sys::rocprofiler::*;
use std::ffi::{CStr, CString, c_char};
use std::sync::OnceLock;

pub type Kind = rocprofiler_callback_tracing_kind_t;

pub const MAX_OPERATIONS: usize = 1024;

pub struct Function {
    name: CString,
    pub arguments: Option<&'static Arguments>,
}

/// By kind, then by operation. Cells, so that a forked child finds no lock held.
static TABLE: [[OnceLock<Box<Function>>; MAX_OPERATIONS]; 16] =
    [const { [const { OnceLock::new() }; MAX_OPERATIONS] }; 16];

/// The call by which HSA submits to a queue. It is the first of its kind.
const DOORBELL: &str = "hsa_signal_store_screlease";
const KNOWN: &str = "hipDeviceSynchronize hipStreamSynchronize hipMalloc hipFree hipGetDevice hipSetDevice hipEventQuery \
    hipStreamWaitEvent hipStreamQuery hipDeviceReset hipGetDevicePropertiesR0600 __hipPushCallConfiguration __hipRegisterFunction hsa_amd_memory_pool_allocate \
    ncclAllReduce SCRATCH_MEMORY_ALLOC";

pub fn list_known() {
    static LISTED: std::sync::Once = std::sync::Once::new();
    let all = [DOORBELL]
        .into_iter()
        .chain(KNOWN.split_whitespace())
        .chain(hip_arguments::ALL.iter().map(|arguments| arguments.call));
    LISTED.call_once(|| {
        for name in all {
            add(name);
        }
    });
}

fn add(name: &str) -> u32 {
    let kind = match name {
        _ if name.starts_with("__hip") => ROCPROFILER_CALLBACK_TRACING_HIP_COMPILER_API,
        _ if name.starts_with("hsa_amd") => ROCPROFILER_CALLBACK_TRACING_HSA_AMD_EXT_API,
        _ if name.starts_with("hsa_") => ROCPROFILER_CALLBACK_TRACING_HSA_CORE_API,
        _ if name.starts_with("nccl") => ROCPROFILER_CALLBACK_TRACING_RCCL_API,
        _ if name.starts_with("SCRATCH") => ROCPROFILER_CALLBACK_TRACING_SCRATCH_MEMORY,
        _ => ROCPROFILER_CALLBACK_TRACING_HIP_RUNTIME_API,
    };
    let new = || {
        Box::new(Function {
            name: CString::new(name).unwrap(),
            arguments: hip_arguments::find(name),
        })
    };
    let operation = TABLE[kind as usize]
        .iter()
        .position(|cell| cell.get_or_init(new).name.to_bytes() == name.as_bytes());
    kind << 16 | operation.expect("there is room for the function") as u32
}

pub unsafe extern "C" fn handle(name: *const c_char) -> u32 {
    list_known();
    // SAFETY: the name is a C string.
    add(&unsafe { text(name) })
}

/// The kind and the operation in a handle.
#[inline]
pub fn split(handle: u32) -> (Kind, u32) {
    (handle >> 16, handle & 0xffff)
}

#[inline]
pub fn get(kind: Kind, operation: u32) -> Option<&'static Function> {
    TABLE.get(kind as usize)?.get(operation as usize)?.get().map(Box::as_ref)
}

pub fn count(kind: Kind) -> i32 {
    list_known();
    (0..).take_while(|&operation| get(kind, operation).is_some()).count() as i32
}

pub fn name(kind: Kind, operation: i32) -> Option<&'static CStr> {
    get(kind, operation as u32).map(|function| function.name.as_c_str())
}
