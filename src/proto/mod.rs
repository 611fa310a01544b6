//! Records in, Perfetto packets out; config bytes in, values out. Knows no vendor.

pub mod config;
pub mod counter_config;
mod counter_events;
mod encoder;
pub mod fields;
mod gpu_events;
pub mod preamble;
mod track_events;
pub mod wire;

pub use encoder::{Encoder, Process};
