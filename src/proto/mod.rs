//! Records in, Perfetto packets out. It knows no vendor.

mod counter_events;
pub mod descriptor;
mod encoder;
#[cfg(test)]
pub mod fixtures;
mod gpu_events;
mod templates;
#[cfg(test)]
mod tests;
mod track_events;

pub use encoder::{Encoder, Process};
