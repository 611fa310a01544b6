//! Records in, Perfetto packets out; config bytes in, values out. Knows no vendor.

pub mod config;
mod encoder;
pub mod fields;
mod gpu_events;
pub mod preamble;
mod track_events;
pub mod wire;

pub use encoder::{Encoder, Process};
