//! How a vendor joins the pipeline.

use crate::pipeline::backend::Vendor;
use crate::pipeline::meter::Meter;
use crate::tap::Tap;
use gputrail_model::counters::catalogue::Dialect;
use gputrail_model::gpu::Platform;
use gputrail_protocol::settings::Settings;

/// For a vendor to call once it has set up a library that has exit handlers.
pub type OnLoaded = fn();

pub struct Backend {
    pub slot: usize,
    pub platform: &'static Platform,
    /// Ends its data sources' names.
    pub suffix: &'static str,
    /// The category by which a config for the `track_event` source asks for this vendor.
    pub track_event_category: Option<&'static str>,
    /// Whether the vendor tells us of the program's exit, having waited for the GPU.
    pub calls_exit: bool,
    pub make: fn(&'static Tap, &'static Settings, OnLoaded) -> Box<dyn Vendor>,
    pub meter: fn() -> Box<dyn Meter>,
    pub dialect: &'static Dialect,
    pub has_thread_trace: bool,
    /// The ids of the GPUs that the program uses, with nothing traced.
    pub gpus: fn() -> Vec<u32>,
}
