//! What is known of an exchange that comes before its step's work, and so may be a wait for requests.

use crate::detector::tracking::work::HeldWork;
use crate::names::NameId;

/// Kernels that only clear an exchange's buffer or sum up its result take less than this time in all,
/// and less than one part in this many of a step.
const LONGEST_PREPARATION: u64 = 100_000;
const PREPARATION_SHARE: u64 = 16;
/// A host that waits for real work this often in a step waits in every layer, as experts' routers do.
const WAITS_IN_LAYERS: u32 = 6;

#[derive(Default)]
pub struct Opening {
    compute_since_sync: u64,
    /// The host's waits for real work in this step, and whether the last step had one in every layer.
    waits: u32,
    waits_in_layers: bool,
    /// The last exchange since the host last waited.
    last: Option<NameId>,
    /// The last one that the host waited for before any real work, as it does to read a request.
    last_awaited: Option<NameId>,
}

impl Opening {
    #[inline]
    pub fn add_compute(&mut self, length: u64) {
        self.compute_since_sync = self.compute_since_sync.saturating_add(length);
    }

    pub fn add_exchange(&mut self, exchange: &HeldWork) {
        self.last = Some(exchange.name);
    }

    pub fn add_sync(&mut self, has_only_prepared: bool) {
        let awaited = self.last.take().filter(|_| has_only_prepared);
        self.last_awaited = awaited.or(self.last_awaited);
        self.waits =
            self.waits.saturating_add((self.compute_since_sync >= LONGEST_PREPARATION).into());
        self.compute_since_sync = 0;
    }

    pub fn end_step(&mut self) {
        self.waits_in_layers = std::mem::take(&mut self.waits) >= WAITS_IN_LAYERS;
    }

    /// Whether no more than preparation has run since the host waited for a step's end.
    pub fn has_only_prepared(&self, step: u64) -> bool {
        !self.waits_in_layers
            && self.compute_since_sync < LONGEST_PREPARATION.min(step / PREPARATION_SHARE)
    }

    /// A call is recorded only when it returns, so of an unfinished exchange only the past can tell.
    pub fn may_be_awaited(&self, unfinished: &HeldWork) -> bool {
        self.last_awaited == Some(unfinished.name)
    }
}
