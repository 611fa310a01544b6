//! NVIDIA's hardware counters.
//!
//! `cuptiProfilerDeInitialize` is never called: it is process-wide, and a second call crashes.

pub mod api;
mod chip;
pub mod dialect;
mod image;
pub mod launches;
pub mod meter;
mod pm_sampling;
mod range_profiler;
