//! CUDA, through CUPTI's activity records. CUPTI writes them into our buffers by itself, so a launch
//! runs none of our code but the clock and, now and then, the request for a buffer.

mod activity;
mod api;
mod buffers;
mod callbacks;
mod clocks;
pub mod counters;
mod decoder;
mod devices;
mod functions;
mod held;
mod ids;
mod kernels;
mod kinds;
pub mod library;
mod loaded;
mod machine_index;
pub mod occupancy;
mod platform;
pub mod release;
mod running;
mod state;
mod subscription;
mod walk;

pub use decoder::CudaDecoder;

use super::backend::Backend;
use gputrail_model::gpu::Gpu;
use gputrail_sys::cuda::Driver;
use state::CUDA;

pub static BACKEND: Backend = Backend {
    slot: 0,
    platform: &platform::PLATFORM,
    suffix: "nv",
    track_event_category: None,
    calls_exit: false,
    meter: || Box::new(counters::meter::NvidiaMeter::default()),
    dialect: &counters::dialect::DIALECT,
    has_thread_trace: false,
    gpus: ids_of_gpus_in_use,
    make: |tap, settings, on_loaded| Box::new(activity::Activity::new(tap, settings, on_loaded)),
};

fn ids_of_gpus_in_use() -> Vec<u32> {
    let Some(driver) = library::driver() else { return Vec::new() };
    CUDA.devices.in_use(&driver).iter().map(|gpu| gpu.id).collect()
}

/// Those that a started driver shows to this process.
pub fn gpus(driver: &Driver) -> Vec<&'static Gpu> {
    CUDA.devices.all(driver)
}
