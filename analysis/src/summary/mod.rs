//! Makes a report of events in one pass, in memory that does not grow with their number.
//!
//! `sums` adds the events up, with a `process` for each rank. What compares the ranks (`stalls`,
//! `skew`, `accounts`) runs at the end, in `finish`.

mod accounts;
mod collectives;
mod counters;
mod finish;
mod lengths;
mod process;
mod range_times;
mod skew;
mod stalls;
mod step_sample;
mod steps;
mod sums;

pub use sums::Summary;
