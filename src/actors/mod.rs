//! The owners of all state. Each is a plain struct stepped with a message and the time;
//! `runtime` gives them threads and links.

pub mod control;
pub mod correlation;
pub mod counters;
pub mod emitter;
pub mod ingest;
pub mod recorder;
pub mod tally;
#[cfg(test)]
mod tests;
