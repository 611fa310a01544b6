//! The thread trace's data callback in the sdks after 1.0, which changed it under the same name.

use crate::rocprofiler::{rocprofiler_agent_id_t, rocprofiler_user_data_t};
use std::ffi::c_void;

pub const END: u32 = 1;
pub const GPU_BUFFER_FULL: u32 = 2;

/// Of sdk 1.3.0 to 1.3.2: the agent, the engine, the data, its length, and the flags.
pub type FlagsCallback = unsafe extern "C" fn(
    rocprofiler_agent_id_t,
    i64,
    *mut c_void,
    usize,
    u32,
    rocprofiler_user_data_t,
);

/// From sdk 1.3.5. The struct is passed on the stack, so a longer one moves no other parameter.
pub type StructCallback = unsafe extern "C" fn(ShaderData, rocprofiler_user_data_t);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ShaderData {
    pub size: u64,
    pub data: *mut c_void,
    pub data_size: u64,
    pub shader_engine_id: i64,
    pub chunk_index: u64,
    /// Where the valid data begins.
    pub read_offset: u64,
    pub agent: rocprofiler_agent_id_t,
    pub flags: u32,
}
