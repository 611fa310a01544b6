//! Made-up counter values. They differ from kernel to kernel and from counter to counter, by a rule
//! that a test can work out from the trace.

use crate::quirks::QUIRKS;
use crate::workload::Work;

/// A kernel's blocks plus its nanoseconds.
pub fn signature(work: &Work) -> u64 {
    work.grid
        .iter()
        .fold(1u64, |blocks, &size| blocks.wrapping_mul(size.into()))
        .wrapping_add(work.duration)
}

/// The name's length times the signature. A percentage keeps the last two digits.
pub fn value(counter: &str, signature: u64) -> f64 {
    let product = signature.wrapping_mul(counter.len() as u64);
    if counter.contains("pct") { (product % 100) as f64 + 0.5 } else { product as f64 }
}

pub fn is_older_kind(gpu: u32) -> bool {
    QUIRKS.mixed && gpu % 2 == 1
}
