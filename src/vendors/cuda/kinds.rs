//! Switches CUPTI's kinds of record, and single API functions, as the sessions need them.

use super::api::{call, describe};
use super::loaded::Loaded;
use crate::host::log;
use gputrail_model::interest::Interest;
use gputrail_protocol::settings::Graphs;
use gputrail_sys::cupti::*;
use std::sync::atomic::Ordering::Relaxed;

const RUNTIME: Interest = Interest::CUDA_RUNTIME.with(Interest::CUDA_RUNTIME_DEBUG);
const DRIVER: Interest = Interest::CUDA_DRIVER.with(Interest::CUDA_DRIVER_DEBUG);
const EVERYTHING: Interest = Interest::CUDA_WORK
    .with(RUNTIME)
    .with(DRIVER)
    .with(Interest::CUDA_KERNEL_COUNTERS)
    .with(Interest::CUDA_SAMPLES);
/// These turn no kind on, and only change which calls are muted.
const CHOICE_OF_CALLS: Interest = Interest::CUDA_MINOR_CALLS.with(Interest::LOOKBACK);

/// Calls come first, so that the first work has its call. The plain kernel kind would make kernels
/// run one at a time.
const KINDS: [(CUpti_ActivityKind, &str, Interest); 7] = [
    (CUPTI_ACTIVITY_KIND_RUNTIME, "runtime calls", RUNTIME),
    (CUPTI_ACTIVITY_KIND_DRIVER, "driver calls", DRIVER),
    (CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, "kernels", Interest::CUDA_WORK),
    (CUPTI_ACTIVITY_KIND_MEMCPY, "copies", Interest::CUDA_WORK),
    (CUPTI_ACTIVITY_KIND_MEMCPY2, "peer copies", Interest::CUDA_WORK),
    (CUPTI_ACTIVITY_KIND_MEMSET, "memsets", Interest::CUDA_WORK),
    (CUPTI_ACTIVITY_KIND_GRAPH_TRACE, "whole graphs", Interest::CUDA_WORK),
];

/// What CUPTI must be asked for, if the sessions want this.
pub fn needed_for(wanted: Interest) -> Interest {
    let mut needed = wanted.among(EVERYTHING);
    // Work gets its range from the call that submitted it.
    if wanted.meets(Interest::CUDA_WORK) && wanted.meets(Interest::RANGES) {
        needed = needed.with(Interest::CUDA_DRIVER);
    }
    // A driver call is known to be nested only by the record of the runtime call around it.
    if needed.meets(Interest::CUDA_DRIVER_DEBUG) {
        needed = needed.with(RUNTIME);
    } else if needed.meets(DRIVER) {
        needed = needed.with(Interest::CUDA_RUNTIME);
    }
    if needed.meets(Interest::CUDA_RUNTIME) {
        needed = needed.with(wanted.among(CHOICE_OF_CALLS));
    }
    needed
}

pub struct Kinds {
    graphs: Graphs,
    pub enabled: Interest,
    /// Whether a kind would not go off.
    pub is_stuck: bool,
    /// Once CUPTI has traced whole graphs it gives no nodes again, whatever is enabled.
    pub has_whole_graphs: bool,
    has_traced_work: bool,
}

impl Kinds {
    pub fn new(graphs: Graphs) -> Self {
        Self {
            graphs,
            enabled: Interest::NONE,
            is_stuck: false,
            has_whole_graphs: false,
            has_traced_work: false,
        }
    }

    /// `is_loading` says that the program has no context yet.
    pub fn switch(&mut self, loaded: &Loaded, needed: Interest, is_loading: bool) {
        let cupti = loaded.cupti;
        let changed = needed.without(self.enabled).with(self.enabled.without(needed));
        self.enabled = needed;
        if changed.meets(Interest::CUDA_WORK) {
            self.prepare_work(loaded, is_loading);
        }
        let mut refused = Vec::new();
        let mut first_failure = None;
        for (kind, what, interest) in KINDS {
            // Enabling a kind again unmutes all of its calls.
            let has_other_calls = changed.meets(CHOICE_OF_CALLS)
                && needed.among(interest).meets(Interest::CUDA_CALLS);
            let is_unused = kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE && self.graphs == Graphs::Nodes;
            if is_unused || !(changed.meets(interest) || has_other_calls) {
                continue;
            }
            if !needed.meets(interest) {
                self.disable(cupti, kind);
                continue;
            }
            match call!(cupti, cuptiActivityEnable(kind)) {
                CUPTI_SUCCESS => {
                    self.has_whole_graphs |= kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE;
                    mute(loaded, kind, needed);
                }
                // The kinds for kernels, copies and memsets then go on giving the nodes.
                status if kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE && !self.has_whole_graphs => {
                    let why = describe(cupti, status);
                    log::say(format!("CUDA graphs are recorded by node, not whole: {why}"));
                    self.graphs = Graphs::Nodes;
                }
                status => {
                    refused.push(what);
                    first_failure.get_or_insert(status);
                }
            }
        }
        if let Some(status) = first_failure {
            let why = describe(cupti, status);
            log::say(format!("CUDA {} are not traced: {why}", refused.join(", ")));
        }
    }

    fn disable(&mut self, cupti: &Cupti, kind: CUpti_ActivityKind) {
        let is_off = matches!(
            call!(cupti, cuptiActivityDisable(kind)),
            CUPTI_SUCCESS | CUPTI_ERROR_NOT_SUPPORTED | CUPTI_ERROR_INVALID_KIND
        );
        self.is_stuck |= !is_off;
    }

    /// What must change when the tracing of work goes on or off, before its kinds do.
    fn prepare_work(&mut self, loaded: &Loaded, is_loading: bool) {
        let is_on = self.enabled.meets(Interest::CUDA_WORK);
        if is_on {
            let has_wrong_ids = self.has_traced_work && loaded.release.misnumbers_later_graphs();
            // Relaxed: see `Loaded`.
            loaded.has_wrong_graph_ids.store(has_wrong_ids, Relaxed);
            self.has_traced_work = true;
        }
        // Without these records a green context is taken for its whole GPU, and nothing else is lost.
        if loaded.release.reports_green_contexts() {
            let kind = CUPTI_ACTIVITY_KIND_CONTEXT;
            match (is_on, is_loading) {
                (true, true) => call!(loaded.cupti, cuptiActivityEnable(kind)),
                (true, false) => call!(loaded.cupti, cuptiActivityEnableAndDump(kind)),
                (false, _) => call!(loaded.cupti, cuptiActivityDisable(kind)),
            };
        }
    }
}

/// Spares the program the calls of this kind that nobody wants. Before CUDA 12.5 we can only discard
/// their records.
fn mute(loaded: &Loaded, kind: CUpti_ActivityKind, needed: Interest) {
    let Loaded { cupti, walker, .. } = loaded;
    let (switch, functions) = match kind {
        CUPTI_ACTIVITY_KIND_RUNTIME => (&cupti.cuptiActivityEnableRuntimeApi, &walker.runtime),
        CUPTI_ACTIVITY_KIND_DRIVER => (&cupti.cuptiActivityEnableDriverApi, &walker.driver),
        _ => return,
    };
    let Ok(switch) = switch else { return };
    for id in functions.ids_outside(needed) {
        // SAFETY: the call takes plain numbers.
        if unsafe { switch(id, 0) } == CUPTI_ERROR_NOT_SUPPORTED {
            return;
        }
    }
}
