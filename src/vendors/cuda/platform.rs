//! CUDA, as the records name it.

use gputrail_model::gpu::Platform;
use gputrail_model::interest::Interest;

pub static PLATFORM: Platform = Platform {
    api: 4,
    work: Interest::CUDA_WORK,
    kernel_counters: Interest::CUDA_KERNEL_COUNTERS,
    samples: Interest::CUDA_SAMPLES,
    vendor: "NVIDIA",
    calls_tell_more: false,
};
