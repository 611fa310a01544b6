//! The sdk's own deadlock, and the setting that avoids it.
//!
//! From 1.3 each batch of kernels in flight takes one thread of a small pool, and the program hears of
//! its end only from that thread. So kernels that wait for more batches than there are threads never end.
//! A larger pool is no cure, since a host that runs ahead can have hundreds of batches in flight.

use super::sdk::Version;
use std::fmt;
use std::ops::Range;

const AFFECTED: Range<Version> = Version::new(1, 3, 0)..Version::new(1, 4, 2);
const INTERPOSITION: &str = "ROCPROFILER_QUEUE_INTERPOSITION";

pub struct Deadlock {
    pub danger: String,
    pub remedy: String,
}

impl fmt::Display for Deadlock {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}; {}", self.danger, self.remedy)
    }
}

/// None if this sdk does not have it, or if the environment has the remedy.
pub fn deadlock(version: Version) -> Option<Deadlock> {
    let setting = std::env::var(INTERPOSITION).unwrap_or_default().trim().to_lowercase();
    let is_off = ["0", "false", "off", "no"].contains(&setting.as_str());
    (AFFECTED.contains(&version) && !is_off).then(|| Deadlock {
        danger: format!(
            "rocprofiler-sdk {version} can hang a traced program whose kernels wait for each other, as in a collective or a graph with branches"
        ),
        remedy: format!("set {INTERPOSITION}=0, or use sdk {} or later", AFFECTED.end),
    })
}
