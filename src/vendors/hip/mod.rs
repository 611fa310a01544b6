//! HIP, through rocprofiler-sdk's callbacks. They push to lanes, so the sdk holds no buffer of ours
//! that could block the program or need a flush.

mod agents;
mod budget;
mod callbacks;
mod calls;
mod context;
pub mod counters;
pub mod deadlock;
mod decoder;
mod exit;
mod functions;
mod in_flight;
mod kernels;
mod lane_records;
pub mod library;
mod platform;
mod sdk;
mod services;
mod sized;
mod state;
mod switch;
mod symbols;
mod thread_trace;
mod tool;
mod unfinished;
mod wrappers;

pub use decoder::HipDecoder;
pub use tool::{configure, finalize, in_forked_child, initialize};

use super::backend::Backend;
use crate::host::log;
use gputrail_protocol::settings::Graphs;
use state::HIP;

pub static BACKEND: Backend = Backend {
    slot: 1,
    platform: &platform::PLATFORM,
    suffix: "amd",
    track_event_category: Some("hip"),
    calls_exit: true,
    meter: || Box::new(counters::meter::AmdMeter),
    dialect: &counters::dialect::DIALECT,
    has_thread_trace: true,
    gpus: ids_of_gpus_in_use,
    make: |_, settings, _| {
        if settings.graphs == Graphs::Whole {
            log::say(
                "HIP graphs are recorded by node: rocprofiler-sdk has no record for a whole one",
            );
        }
        HIP.symbols.open();
        let is_watched = settings.lookback.as_ref().is_some_and(|it| it.watch.is_some());
        Box::new(switch::Switch::new(is_watched))
    },
};

fn ids_of_gpus_in_use() -> Vec<u32> {
    let Some(setup) = HIP.setup.get() else { return Vec::new() };
    setup.agents_in_use().map(|agent| agent.gpu.id).collect()
}
