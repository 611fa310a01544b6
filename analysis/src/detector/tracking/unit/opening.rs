//! Tells whether a receive still opens its step though a few kernels came first, as to clear its buffer.

use gputrail_model::kinds::KernelKind;

/// Such kernels take less than this time in all, and less than one part in this many of a step.
const LONGEST_PREPARATION: u64 = 100_000;
const PREPARATION_SHARE: u64 = 16;

#[derive(Default)]
pub struct Opening {
    compute_since_sync: u64,
    /// The unit's count of kernels after its last broadcast.
    kernels_at_broadcast: Option<u64>,
    /// Whether the host waited for that one before the next kernel ran, as it does to read a request.
    /// A training step that begins by broadcasting its buffers does not.
    was_broadcast_awaited: bool,
}

impl Opening {
    #[inline]
    pub fn add_compute(&mut self, length: u64) {
        self.compute_since_sync = self.compute_since_sync.saturating_add(length);
    }

    /// `kernels` is the unit's count, with this one.
    pub fn add_exchange(&mut self, kind: KernelKind, kernels: u64) {
        if kind == KernelKind::Broadcast {
            self.kernels_at_broadcast = Some(kernels);
            self.was_broadcast_awaited = false;
        }
    }

    pub fn add_sync(&mut self, kernels: u64) {
        self.compute_since_sync = 0;
        self.was_broadcast_awaited |= self.kernels_at_broadcast == Some(kernels);
    }

    /// For a kernel that begins now. One that may be a collective never counts, since a step's first
    /// all-reduce follows as brief a kernel.
    pub fn has_only_prepared(&self, kind: KernelKind, step: u64) -> bool {
        let may_await_request = match kind {
            KernelKind::PointToPoint => true,
            KernelKind::Broadcast => self.was_broadcast_awaited,
            KernelKind::Compute | KernelKind::Collective | KernelKind::AnyExchange => false,
        };
        may_await_request
            && self.compute_since_sync < LONGEST_PREPARATION.min(step / PREPARATION_SHARE)
    }
}
