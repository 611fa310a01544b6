//! Events in, steps and stalls out. Nothing here knows a file format, a clock or a thread.
//!
//! A source puts its `events` into a `feed`, which hands them to a consumer. One consumer is the
//! `summary`, which makes a `report` of them.

mod account;
pub mod alarms;
pub mod bulletin;
pub mod detector;
#[cfg(feature = "diff")]
pub mod diff;
pub mod events;
pub mod feed;
mod findings;
pub mod gauges;
pub mod host;
pub mod host_facts;
pub mod host_state;
mod kernel_labels;
pub mod names;
pub mod report;
pub mod selection;
pub mod spans;
pub mod summary;
pub mod unrecorded;
pub mod witness;
