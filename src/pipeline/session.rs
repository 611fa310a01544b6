//! One recording, and what it wants recorded.

use gputrail_model::counters::Mode;
use gputrail_model::counters::request::{CounterRequest, KernelFilter};
use gputrail_model::interest::Interest;
use gputrail_model::session::SessionId;
use std::sync::Arc;
use wildmatch::WildMatch;

/// A file being written, or one data source of one daemon trace.
#[derive(Clone, Debug)]
pub struct Session {
    pub id: SessionId,
    /// Shared by the sessions that end up in one trace.
    pub trace: u64,
    pub interest: Interest,
    pub started: u64,
    pub counters: Option<Arc<CounterRequest>>,
    /// With these, it takes only what happens while a range of such a name is open. At most one session has any.
    pub ranges: Option<Arc<[WildMatch]>>,
}

impl Session {
    /// The trace of a session that shares it with none. The daemon counts its own up from 1.
    pub fn own_trace(id: SessionId) -> u64 {
        !id.0
    }

    pub fn counts(&self, mode: Mode) -> Option<&CounterRequest> {
        self.counters.as_deref().filter(|request| request.mode() == mode)
    }

    /// What must be on for it. A kernel's counters are placed by the kernel's times.
    pub fn needs(&self) -> Interest {
        let filter = self.counters.as_ref().and_then(|request| request.kernels.as_ref());
        let wants = |interest| self.interest.meets(interest);
        let mut needs = self.interest;
        if wants(Interest::CUDA_KERNEL_COUNTERS) {
            needs = needs.with(Interest::CUDA_WORK);
        }
        if wants(Interest::HIP_KERNEL_COUNTERS) {
            needs = needs.with(Interest::HIP_WORK);
        }
        if filter.is_some_and(KernelFilter::needs_ranges) {
            needs = needs.with(Interest::ENCLOSING);
        }
        if self.ranges.is_some() {
            // Work is matched to a range by the call that submitted it.
            let calls =
                Interest::CUDA_RUNTIME.with(Interest::CUDA_DRIVER).with(Interest::HIP_RUNTIME);
            needs = needs.with(Interest::RANGES).with(calls);
        }
        if wants(Interest::HIP_RUNTIME) && !wants(Interest::MAJOR_CALLS_ONLY) {
            needs = needs.with(Interest::HIP_MINOR_CALLS);
        }
        if wants(Interest::CUDA_CALLS) && !wants(Interest::MAJOR_CALLS_ONLY) {
            needs = needs.with(Interest::CUDA_MINOR_CALLS);
        }
        needs
    }
}
