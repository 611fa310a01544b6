//! Records in, Perfetto packets out. It knows no vendor.

mod counter_events;
pub mod descriptor;
mod encoder;
mod gpu_events;
mod templates;
mod track_events;

pub use encoder::{Encoder, Process};
