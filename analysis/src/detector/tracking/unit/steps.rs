//! What a unit finds when a step ends, and how its drafts become episodes.

use super::Unit;
use crate::detector::episode::{Ending, Episode, Position, PrecededBy, Starvation, State, Wait};
use crate::detector::tracking::cadence::Source;
use crate::detector::tracking::drafts::Draft;
use crate::detector::tracking::starvation::Host;
use crate::detector::tracking::step::Pieces;
use crate::spans::{Span, Timed};

/// A step with this many times the usual compute is a prefill, or the like.
const PREFILL_FACTOR: u64 = 2;

impl Unit {
    pub(super) fn episode(&self, span: Span, state: State) -> Episode {
        Episode {
            span,
            ending: Ending::Seen,
            lost: span.length(),
            pieces: 1,
            pace: self.cadence.pace(),
            range: None,
            spell: None,
            previous_exchange: self.last_exchange,
            next_exchange: None,
            state,
        }
    }

    pub(super) fn add_draft(&mut self, draft: Draft, host: &Host) {
        if let Some(oldest) = self.drafts.add(draft) {
            self.complete(oldest, host);
        }
    }

    pub(super) fn end_step(&mut self, time: u64, host: &Host) {
        self.add_episodes_of_step(time, host);
        self.drafts.end_step(&self.step, time, &self.cadence.kernels);
        self.past.add(&self.step, time);
        self.step.restart(time);
        self.slowest = None;
        self.warm_up.end_step();
        self.opening.end_step();
    }

    /// A stage of a pipeline has only its share of a long step, so this compares with its own steps.
    pub(super) fn is_working_long(&self) -> bool {
        let prefill = self.past.usual_compute().saturating_mul(PREFILL_FACTOR);
        self.step.compute > prefill.min(self.shortest_episode())
    }

    pub(super) fn long_step(&self, span: Span) -> Episode {
        Episode { lost: self.step.compute.min(span.length()), ..self.episode(span, State::Working) }
    }

    /// Finds what made a step long, if that came in many pieces.
    pub(super) fn add_episodes_of_step(&mut self, end: u64, host: &Host) {
        let span = Span::unnamed(self.step.start, end);
        let has_steps = self.cadence.pace().is_some_and(|pace| pace.is_whole);
        if !has_steps || span.length() < self.shortest_episode() {
            return;
        }
        if self.is_working_long() {
            self.found.episodes.push(self.long_step(span));
        }
        self.add_slow_kernels_of_step(host);
        self.drafts.give_up_gaps_and_waits(&mut self.step);
        let usual = self.past.usual_kernels();
        let is_one_step = self.cadence.source() == Some(Source::Syncs)
            && self.step.kernels <= usual + usual / 2
            && !self.step.has_sync_among_gaps;
        let position = if is_one_step { Position::WithinStep } else { Position::BetweenSteps };
        let starved = State::Starved(Starvation { position, ..Starvation::default() });
        if let Some(episode) = self.scattered(&self.step.gaps, starved) {
            self.add_draft(
                Draft { gaps: self.step.gaps.spans.clone(), ..Draft::new(episode) },
                host,
            );
        }
        let Some(longest) = self.step.longest_wait else { return };
        let name = host.names.owned(longest.name);
        let wait = Wait {
            name,
            kind: longest.kernel,
            usual: None,
            longest: longest.length(),
            previous_name: None,
            preceded_by: PrecededBy::Work,
            is_awaited: false,
        };
        if let Some(episode) = self.scattered(&self.step.waits, State::Waiting(wait)) {
            self.found.episodes.push(Episode { next_exchange: Some(episode.span.end), ..episode });
        }
    }

    /// The episode that pieces make, if they are long enough together.
    pub(super) fn scattered(&self, pieces: &Pieces, state: State) -> Option<Episode> {
        let are_many = pieces.spans.len() > 1;
        let extent =
            pieces.extent().filter(|_| are_many && pieces.total() >= self.shortest_episode())?;
        Some(Episode {
            lost: pieces.total(),
            pieces: pieces.spans.len() as u32,
            previous_exchange: pieces.previous_exchange,
            next_exchange: pieces.next_exchange,
            ..self.episode(extent, state)
        })
    }

    pub(super) fn pass_time(&mut self, now: u64, host: &Host) {
        self.complete_due_drafts(now, host);
        if self.cadence.is_election_due(now) {
            self.settle_steps(now);
        }
    }

    pub(super) fn complete_due_drafts(&mut self, now: u64, host: &Host) {
        if self.drafts.is_empty() {
            return;
        }
        let last_piece = self.step.gaps.extent().map_or(0, |extent| extent.end);
        for draft in self.drafts.take_due(now, last_piece, self.last_exchange.is_some()) {
            self.complete(draft, host);
        }
    }

    /// A step waits for the drafts in it, since they tell a stall from an idle spell.
    pub(super) fn settle_steps(&mut self, now: u64) {
        let settled = self.drafts.spans().map(|span| span.start).min();
        self.cadence.settle(now, settled.unwrap_or(u64::MAX), &mut self.found.steps);
    }

    pub(super) fn complete(&mut self, mut draft: Draft, host: &Host) {
        if draft.step_end.is_none() {
            draft.compare_with(&self.step, &self.cadence.kernels);
        }
        let Draft { mut episode, gaps, .. } = draft;
        episode.pace = episode.pace.or(self.cadence.pace());
        episode.range = host.name_of_step_range(episode.span, episode.pace);
        if let State::Starved(starvation) = &mut episode.state {
            host.explain(&gaps, episode.pace, starvation);
            if starvation.position != Position::BetweenSteps {
                self.cadence.rests.remove(starvation.in_step);
            }
        }
        if let State::Detour(detour) = &mut episode.state {
            host.explain(&[episode.span], episode.pace, &mut detour.starvation);
        }
        self.found.episodes.push(episode);
    }
}
