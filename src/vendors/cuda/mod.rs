//! CUDA, through CUPTI's activity records. CUPTI writes them into our buffers by itself, so a launch
//! runs none of our code but the clock and, now and then, the request for a buffer.

mod activity;
mod buffers;
mod clocks;
pub mod counters;
mod decoder;
mod devices;
mod functions;
mod held;
pub mod library;
mod machine_index;
pub mod occupancy;
pub mod release;
mod walk;

pub(super) use decoder::CudaDecoder;

use super::Backend;
use gputrail_model::gpu::Platform;
use gputrail_model::interest::Interest;

static PLATFORM: Platform = Platform {
    api: 4,
    work: Interest::CUDA_WORK,
    kernel_counters: Interest::CUDA_KERNEL_COUNTERS,
    samples: Interest::CUDA_SAMPLES,
    vendor: "NVIDIA",
    calls_tell_more: false,
};

pub(crate) static BACKEND: Backend = Backend {
    slot: 0,
    platform: &PLATFORM,
    suffix: "nv",
    track_event_category: None,
    calls_exit: false,
    meter: || Box::new(counters::NvidiaMeter::default()),
    dialect: &counters::DIALECT,
    has_thread_trace: false,
    gpus: || library::driver().iter().flat_map(devices::in_use).map(|gpu| gpu.id).collect(),
    make: |tap, on_loaded| Box::new(activity::Activity::new(tap, on_loaded)),
};
