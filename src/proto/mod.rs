//! Records in, Perfetto packets out; config bytes in, values out. Knows no vendor.

pub mod config;
pub mod counter_config;
mod counter_events;
mod encoder;

mod gpu_events;

mod track_events;

pub use encoder::{Encoder, Process};
