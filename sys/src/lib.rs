//! The parts of the vendors' ABIs that gputrail calls. All of it is loaded at run time, so a build
//! needs no toolkit. `../regenerate` writes the generated modules.

#[allow(clippy::all, clippy::undocumented_unsafe_blocks, nonstandard_style, unsafe_op_in_unsafe_fn)]
mod generated {
    pub mod amdsmi;
    pub mod cuda;
    pub mod cupti;
    pub mod cupti_profiler;
    pub mod nvml;
    pub mod nvtx;
    pub mod nvtx_payload;
    pub mod rocprofiler;
}
pub use generated::*;

pub mod dispatch_tables;
pub mod hip_arguments;
pub mod loader;
pub mod profiler_calls;
pub mod thread_trace;

// bindgen does not derive these for a struct that has a member of a type which we define.
impl Copy for cupti::CUpti_ActivityKernel9 {}

impl Clone for cupti::CUpti_ActivityKernel9 {
    fn clone(&self) -> Self {
        *self
    }
}
