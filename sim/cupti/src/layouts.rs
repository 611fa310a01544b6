//! How long each kind of record is in the simulated release.

use crate::version;
use gputrail_sys::cupti::*;
use std::sync::LazyLock;

/// A record's length in this release.
#[inline]
pub fn stride(kind: CUpti_ActivityKind) -> Option<usize> {
    static STRIDES: LazyLock<[Option<usize>; 64]> =
        LazyLock::new(|| std::array::from_fn(|kind| find_stride(kind as CUpti_ActivityKind)));
    *STRIDES.get(kind as usize)?
}

/// Later releases append to 12.0's layout.
fn find_stride(kind: CUpti_ActivityKind) -> Option<usize> {
    let grown = |size: usize, steps: &[(u32, usize)]| {
        steps.iter().rfind(|(since, _)| version() >= *since).map_or(size, |step| step.1)
    };
    Some(match kind {
        CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL => {
            grown(208, &[(130_000, 216), (130_100, 224), (130_300, 232), (130_400, 248)])
        }
        CUPTI_ACTIVITY_KIND_MEMCPY => grown(88, &[(26, 96), (130_400, 112)]),
        CUPTI_ACTIVITY_KIND_MEMCPY2 => grown(96, &[(130_500, 112)]),
        CUPTI_ACTIVITY_KIND_MEMSET => grown(88, &[(130_400, 104)]),
        CUPTI_ACTIVITY_KIND_RUNTIME | CUPTI_ACTIVITY_KIND_DRIVER => 40,
        CUPTI_ACTIVITY_KIND_GRAPH_TRACE => grown(48, &[(21, 56)]),
        CUPTI_ACTIVITY_KIND_CONTEXT => grown(16, &[(22, 24), (23, 32), (130_100, 40)]),
        _ => return None,
    })
}
