//! What this process puts before and after a file's events.

use crate::host::{clock, identity};
use crate::trace_file::preamble::{clock_snapshot, end_of_sequence, machine_identity};

/// What a file begins with. The clock snapshot is its first packet.
pub fn header() -> Vec<u8> {
    let sequence = std::process::id();
    let clocks = clock_snapshot(sequence, clock::now(), clock::monotonic(), clock::realtime());
    let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
    let (host, boot_id) = (identity::host_name(), boot_id.as_deref().map(str::trim));
    [clocks, machine_identity(sequence, host.as_deref(), boot_id)].concat()
}

/// What a file ends with, unless its process was killed or its writing failed.
pub fn footer() -> Vec<u8> {
    end_of_sequence(std::process::id())
}
