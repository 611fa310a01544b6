//! The times in which a unit had no work.

use super::Unit;
use crate::detector::episode::{Position, Resumption, StartUp, Starvation, State};
use crate::detector::thresholds::MIN_IDLE_SPELL;
use crate::detector::tracking::cadence::Source;
use crate::detector::tracking::drafts::Draft;
use crate::detector::tracking::rests::RestKind;
use crate::detector::tracking::starvation::Host;
use crate::detector::tracking::work::HeldWork;
use crate::spans::{Span, Timed};

impl Unit {
    pub(super) fn add_rest(&mut self, span: Span, rested: u64, kind: RestKind) {
        if rested >= MIN_IDLE_SPELL {
            self.cadence.rests.add(Span::unnamed(span.start, span.start + rested), kind);
        }
        if self.cadence.pace().is_none_or(|pace| span.length() >= pace.step) {
            self.last_spell = Some(span);
        }
    }

    pub(super) fn add_gap(&mut self, gap: Span, next: &HeldWork, host: &Host) {
        // A running job's drafts would have been completed by now, and a file's must agree.
        self.complete_due_drafts(gap.end, host);
        if self.found.longest_gap.is_none_or(|longest| longest.length() < gap.length()) {
            self.found.longest_gap = Some(gap);
        }
        let is_spell = gap.length() >= MIN_IDLE_SPELL;
        let in_calls = if is_spell { host.calls.time_in_calls(host.unit, gap) } else { 0 };
        self.add_rest(gap, gap.length() - in_calls, RestKind::Gap);
        self.step.gaps.next_exchange = None;
        if gap.length() < self.shortest_episode() {
            if self.step.kernels > 0 {
                self.step.gaps.add(gap, self.last_exchange);
            }
            return;
        }
        let is_queued = match host.calls.launch_of(next.submission, next.start) {
            Some(call) => call.end < gap.start + gap.length() / 2,
            None => next.submission != 0 && next.submission == self.last_submission,
        };
        let starvation = Starvation {
            position: self.position(),
            is_queued,
            resumption: Resumption::with(next.kernel),
            start_up: self.start_up_in(gap, host),
            follows_wait: self.has_waited_since_last_kernel(),
            ..Starvation::default()
        };
        self.step.kernels_before_gap = self.step.kernels;
        self.kernels_before_copies = next.is_transfer().then_some(self.kernels);
        let draft = Draft::new(self.episode(gap, State::Starved(starvation)));
        self.add_draft(Draft { gaps: vec![gap], ..draft }, host);
    }

    fn start_up_in(&mut self, gap: Span, host: &Host) -> Option<StartUp> {
        let load = host.calls.last_load(host.unit, gap)?;
        self.warm_up.add_load(&host.names.owned(load), self.cadence.had_graphs_before(gap.start))
    }

    /// Such gaps are everywhere between launches. So one counts only if the host waited for the GPU in
    /// it, or if other calls fill half of it.
    pub(super) fn add_short_gap(&mut self, gap: Span, host: &Host) {
        let is_in_calls = || host.calls.time_in_other_calls(host.unit, gap) >= gap.length() / 2;
        if self.step.kernels > 0 && (self.last_sync >= gap.start || is_in_calls()) {
            self.step.gaps.next_exchange = None;
            self.step.gaps.add(gap, self.last_exchange);
        }
    }

    pub(super) fn has_waited_since_last_kernel(&self) -> bool {
        self.last_sync >= self.last_kernel_start
    }

    /// A gap is within a step if the GPU has run a good part of one, and the host has not waited since.
    pub(super) fn position(&self) -> Position {
        let usual = self.past.usual_kernels();
        // A host that runs ahead has not yet waited for the step before this one. Its last wait
        // returned just after a step's first kernel began.
        let in_step =
            if self.step.kernels > usual { self.step.kernels - usual } else { self.step.kernels };
        let since_gap = in_step.min(self.step.kernels - self.step.kernels_before_gap);
        let is_within = self.cadence.source() == Some(Source::Syncs)
            && since_gap * 8 >= usual
            && in_step * 8 <= usual * 7
            && !self.has_waited_since_last_kernel();
        if is_within { Position::WithinStep } else { Position::BetweenSteps }
    }
}
