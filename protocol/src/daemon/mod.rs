//! Perfetto's daemon: where it listens, and what it asks of a data source.

pub mod config;
pub mod counter_config;
pub mod socket;
