//! HIP, as the records name it.

use gputrail_model::gpu::Platform;
use gputrail_model::interest::Interest;

pub static PLATFORM: Platform = Platform {
    api: 5,
    work: Interest::HIP_WORK,
    kernel_counters: Interest::HIP_KERNEL_COUNTERS,
    samples: Interest::HIP_SAMPLES,
    vendor: "AMD",
    calls_tell_more: true,
};
