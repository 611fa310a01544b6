//! The sdk's own deadlock, and the settings that avoid it.
//!
//! From 1.3 each batch of kernels in flight takes one thread of a small pool, and the program hears of
//! its end only from that thread. So kernels that wait for more batches than there are threads never end.

use super::sdk::Version;
use std::ops::Range;

const AFFECTED: Range<Version> = Version::new(1, 3, 0)..Version::new(1, 4, 2);
const INTERPOSITION: &str = "ROCPROFILER_QUEUE_INTERPOSITION";
const THREADS: &str = "ROCPROFILER_ASYNC_SIGNAL_HANDLER_THREADS";
const USUAL_THREADS: u32 = 4;

pub struct Deadlock {
    pub danger: String,
    pub remedy: String,
}

/// None if this sdk does not have it, or if the environment has one of the remedies.
pub fn deadlock(version: Version) -> Option<Deadlock> {
    let variable = |name| std::env::var(name).unwrap_or_default().trim().to_lowercase();
    let is_off = ["0", "false", "off", "no"].contains(&variable(INTERPOSITION).as_str());
    let has_more_threads = variable(THREADS).parse().is_ok_and(|count: u32| count > USUAL_THREADS);
    (AFFECTED.contains(&version) && !is_off && !has_more_threads).then(|| Deadlock {
        danger: format!(
            "rocprofiler-sdk {version} can hang a traced program whose kernels wait for each other, as in a collective over five or more GPUs of one process"
        ),
        remedy: format!("set {INTERPOSITION}=0, or {THREADS} to more than the number of GPU queues in use"),
    })
}
