//! The part of the `gputrail` command that reads traces, apart so that it can be fuzzed.

pub mod report;
