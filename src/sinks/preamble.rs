//! What this process puts before and after a file's events.

use crate::host::clock;
use crate::proto::preamble::{clock_snapshot, end_of_sequence};

/// What a file begins with.
pub fn header() -> Vec<u8> {
    clock_snapshot(std::process::id(), clock::now(), clock::monotonic(), clock::realtime())
}

/// What a file ends with, unless its process was killed or its writing failed.
pub fn footer() -> Vec<u8> {
    end_of_sequence(std::process::id())
}
