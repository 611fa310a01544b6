//! The sums that a report needs of one GPU's work and gaps.

use super::coverage::{Activity, Coverage};
use super::gaps::{Cause, Gap, MIN_GAP_NS};
use super::sweep::{HeldWork, Observer};
use super::work_log::WorkLog;
use crate::host_state::HostState;
use crate::names::{NameId, Names};
use crate::report::Breakdown;
use crate::spans::{Extent, Longest, Span, Timed};
use rustc_hash::FxHashMap;

pub const GAPS_LISTED: usize = 64;
/// A shorter gap is no large part of any stall.
const MIN_STALL_GAP_NS: u64 = 2_500_000;
const MAX_NAMES: usize = 64;

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub count: u64,
    pub time_ns: u64,
}

impl Tally {
    fn add(&mut self, time_ns: u64) {
        self.count += 1;
        self.time_ns = self.time_ns.saturating_add(time_ns);
    }
}

/// Time by name, for the names that have the most.
#[derive(Default)]
pub struct Leaders(FxHashMap<NameId, u64>);

impl Leaders {
    fn add(&mut self, name: NameId, time_ns: u64) {
        if self.0.len() == 2 * MAX_NAMES {
            let mut all: Vec<_> = self.0.drain().collect();
            all.sort_by_key(|&(name, time_ns)| std::cmp::Reverse((time_ns, name)));
            self.0.extend(&mut all.into_iter().take(MAX_NAMES));
        }
        let total = self.0.entry(name).or_default();
        *total = total.saturating_add(time_ns);
    }

    pub fn first(&self) -> Option<(NameId, u64)> {
        let all = self.0.iter().map(|(&name, &time_ns)| (name, time_ns));
        all.max_by_key(|&(name, time_ns)| (time_ns, name))
    }
}

/// The gaps that have one cause.
#[derive(Default)]
pub struct Idling {
    pub gaps: Tally,
    /// In gaps that are long enough to be a stall.
    pub long_ns: u64,
    pub culprits: Leaders,
    /// The ranges that the host was innermost in.
    pub ranges: Leaders,
}

#[derive(Clone, Copy)]
pub struct ListedGap {
    pub span: Span,
    pub state: HostState,
    pub call: Option<NameId>,
}

impl Timed for ListedGap {
    fn span(&self) -> Span {
        self.span
    }
}

#[derive(Default)]
pub struct Ledger {
    pub extent: Extent,
    coverage: Coverage,
    pub log: WorkLog,
    pub compute: Tally,
    pub exchanges: Leaders,
    pub pageable_copies: Tally,
    /// By `Cause`.
    causes: [Idling; Cause::ALL.len()],
    /// By `HostState`. This and `longest_gaps` leave out the shortest gaps.
    pub states: [Tally; HostState::ALL.len()],
    pub longest_gaps: Longest<ListedGap, GAPS_LISTED>,
}

impl Ledger {
    pub fn idling(&self, cause: Cause) -> &Idling {
        &self.causes[cause as usize]
    }

    pub fn breakdown(&self) -> Breakdown {
        let gaps = self.causes.iter().map(|idling| idling.gaps.time_ns);
        let total_ns = gaps.fold(self.coverage.busy_ns(), u64::saturating_add);
        // Work that came too late for its place has been counted on top of a gap or of other work.
        self.coverage.breakdown(total_ns.min(self.extent.span().length()))
    }
}

impl Observer for Ledger {
    #[inline]
    fn work(&mut self, work: &HeldWork) {
        self.extent.cover(work.span);
        self.coverage.add(work.span, work.activity);
        self.log.add(work.span, work.activity);
        match work.activity {
            Activity::Compute => self.compute.add(work.span.length()),
            Activity::Communication => self.exchanges.add(work.span.name, work.span.length()),
            Activity::Copy if work.is_pageable => self.pageable_copies.add(work.span.length()),
            Activity::Copy => {}
        }
    }

    #[inline]
    fn gap(&mut self, gap: &Gap, names: &Names) {
        let length = gap.span.length();
        self.extent.cover(gap.span);
        let idling = &mut self.causes[gap.cause as usize];
        idling.gaps.add(length);
        if length >= MIN_STALL_GAP_NS {
            idling.long_ns = idling.long_ns.saturating_add(length);
        }
        if let Some(culprit) = gap.culprit {
            idling.culprits.add(culprit, length);
        }
        for piece in gap.pieces {
            if let Some(range) = piece.range {
                idling.ranges.add(range, piece.span.length());
            }
        }
        if length >= MIN_GAP_NS {
            let state = gap.host_state(names);
            self.states[state as usize].add(length);
            self.longest_gaps.add(ListedGap { span: gap.span, state, call: gap.main_call() });
        }
    }
}
