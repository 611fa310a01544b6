//! Where the tests note the checks that they skip, for `tests/summary.rs` to count at the end.

use std::path::{Path, PathBuf};

/// A file with a line for each check, which says why it was skipped.
///
/// All test programs of one run are children of the same cargo, so it is named after that process.
/// The start time tells it from an earlier one that had the same pid.
pub fn list() -> PathBuf {
    /// The place of `starttime` among the fields after the name, counted from 0.
    const START_TIME_FIELD: usize = 19;
    let cargo = std::os::unix::process::parent_id();
    let stat = std::fs::read_to_string(format!("/proc/{cargo}/stat")).unwrap_or_default();
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    let started = after_name.split_whitespace().nth(START_TIME_FIELD).unwrap_or_default();
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("skipped-{cargo}-{started}"))
}
