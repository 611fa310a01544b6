//! The part of the `gputrail` command that reads traces, apart so that it can be tested and fuzzed.

pub mod diff;
pub mod digest;
pub mod import;
pub mod render;
pub mod report;
pub mod run;
