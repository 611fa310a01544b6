//! AMD's hardware counters.

mod chip;
pub mod dialect;
pub mod dispatches;
pub mod meter;
mod passes;
pub mod prepared;
mod sampling;
