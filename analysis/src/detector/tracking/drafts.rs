//! The episodes of a unit that have ended, and that wait for the end of their step.
//!
//! By then the calls and ranges around an episode have ended, and so has the exchange in which
//! others waited for it. It is also known whether it was one piece of many.

use super::kernels::{Kernels, Key};
use super::step::{OpenStep, Pieces};
use crate::detector::episode::{Ending, Episode, Resumption, State};
use crate::detector::thresholds::{LONGEST_PIECE, Pace};
use crate::spans::Span;
use gputrail_model::time::MILLISECOND;

const MAX_DRAFTS: usize = 256;
/// A step's range ends a little after the host's wait does.
const RANGE_LAG: u64 = 50 * MILLISECOND;
/// A draft waits no longer than this after the last piece, so that a trigger comes within a second.
const MAX_WAIT: u64 = LONGEST_PIECE;
/// An exchange comes within this many steps, if the unit has any.
const EXCHANGE_STEPS: u64 = 3;

pub struct Draft {
    pub episode: Episode,
    /// The gaps of a starved one.
    pub gaps: Vec<Span>,
    /// The kernel of a busy one.
    pub key: Option<Key>,
    /// When its step ended.
    pub step_end: Option<u64>,
}

impl Draft {
    pub fn new(episode: Episode) -> Self {
        Self { episode, gaps: Vec::new(), key: None, step_end: None }
    }

    /// When it has waited long enough. Its step has had no gap or wait from `quiet_since` on.
    fn due_time(&self, quiet_since: u64, has_exchanges: bool) -> u64 {
        let Episode { span, pace, next_exchange, lost, .. } = &self.episode;
        let step = pace.map_or(0, |pace| pace.whole_step());
        let longest_piece = longest_piece(&self.episode);
        let step_over = match self.step_end {
            Some(_) if step == 0 => 0,
            Some(end) => end.saturating_add(RANGE_LAG.min(step)),
            None if *lost >= longest_piece => span.end.saturating_add(MAX_WAIT.max(step)),
            None => quiet_since.saturating_add(longest_piece),
        };
        if next_exchange.is_some() || !has_exchanges {
            return step_over;
        }
        let patience = step.saturating_mul(EXCHANGE_STEPS).max(MAX_WAIT);
        step_over.max(span.end.saturating_add(patience).saturating_add(1))
    }

    /// Notes what else has run in its step.
    pub fn compare_with(&mut self, step: &OpenStep, kernels: &Kernels) {
        let Episode { span, lost, pace, state, .. } = &mut self.episode;
        let State::Busy(work) = state else { return };
        let siblings = self.key.map(|key| kernels.lengths_since(key, step.start, span.start));
        let siblings = siblings.unwrap_or_default();
        work.sibling = siblings.last().copied();
        // If most layers took their usual time, the others stalled.
        work.company = if step.has_usual_layers(&siblings, *pace) {
            step.short_compute()
        } else {
            step.compute.saturating_sub(*lost)
        };
    }
}

fn longest_piece(episode: &Episode) -> u64 {
    episode.pace.map_or(0, Pace::shortest_stall).max(LONGEST_PIECE)
}

/// What comes before a step's first kernel may be an idle spell, and so is no piece of the step.
fn follows(episode: &Episode, first_kernel: Option<u64>) -> bool {
    first_kernel.is_some_and(|first| first < episode.span.start)
}

fn is_gap_after(episode: &Episode, first_kernel: Option<u64>) -> bool {
    matches!(episode.state, State::Starved(_)) && follows(episode, first_kernel)
}

#[derive(Default)]
pub struct Drafts {
    list: Vec<Draft>,
    /// Each piece of work asks for those that are due, so this spares it a look at them all. Whatever
    /// may bring a draft's time forward sets it to 0.
    none_due_before: u64,
}

impl Drafts {
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Before this time, `take_due` would take nothing.
    #[inline]
    pub fn none_due_before(&self) -> u64 {
        if self.list.is_empty() { u64::MAX } else { self.none_due_before }
    }

    pub fn spans(&self) -> impl Iterator<Item = Span> {
        self.list.iter().map(|draft| draft.episode.span)
    }

    /// Gives the oldest if there is no room for it any more.
    #[must_use]
    pub fn add(&mut self, draft: Draft) -> Option<Draft> {
        self.none_due_before = 0;
        self.list.push(draft);
        (self.list.len() > MAX_DRAFTS).then(|| self.list.remove(0))
    }

    pub fn note_exchange_end(&mut self, end: u64) {
        for draft in self.list.iter_mut().filter(|draft| draft.episode.span.end <= end) {
            if draft.episode.next_exchange.is_none() {
                draft.episode.next_exchange = Some(end);
                self.none_due_before = 0;
            }
        }
    }

    /// For the last gap.
    pub fn note_resumption(&mut self, resumption: Resumption) {
        for Draft { episode, gaps, .. } in self.list.iter_mut().rev() {
            if let (State::Starved(starvation), [_]) = (&mut episode.state, &gaps[..]) {
                starvation.resumption = resumption;
                return;
            }
        }
    }

    /// Whether one is a gap after the step's first kernel.
    pub fn has_gap_in(&self, step: &OpenStep) -> bool {
        self.list.iter().any(|draft| is_gap_after(&draft.episode, step.first_kernel))
    }

    /// The host has waited for the GPU, and so for the exchanges that ended after this time.
    pub fn note_sync(&mut self, since: u64) {
        for Draft { episode, .. } in &mut self.list {
            if let State::Waiting(wait) = &mut episode.state {
                wait.is_awaited |= since < episode.span.end;
            }
        }
    }

    pub fn give_up_gaps_and_waits(&mut self, step: &mut OpenStep) {
        self.give_up(&mut step.gaps, |episode| is_gap_after(episode, step.first_kernel));
        self.give_up(&mut step.waits, |episode| {
            matches!(episode.state, State::Waiting(_)) && follows(episode, step.first_kernel)
        });
    }

    /// Where no one draft of a kind took most of a step's lost time, those drafts are pieces too.
    pub fn give_up(&mut self, pieces: &mut Pieces, is_of_kind: impl Fn(&Episode) -> bool) {
        self.none_due_before = 0;
        let is_piece = |Draft { episode, .. }: &Draft| {
            is_of_kind(episode)
                && episode.ending == Ending::Seen
                && episode.lost < longest_piece(episode)
        };
        let lengths = || self.list.iter().filter(|draft| is_piece(draft)).map(|it| it.episode.lost);
        let total = lengths().fold(pieces.total(), u64::saturating_add);
        if lengths().max().is_none_or(|longest| longest >= total / 5 * 3) {
            return;
        }
        let mut first_start = pieces.extent().map_or(u64::MAX, |extent| extent.start);
        for Draft { episode, .. } in self.list.extract_if(.., |draft| is_piece(draft)) {
            if episode.span.start < first_start {
                first_start = episode.span.start;
                pieces.previous_exchange = episode.previous_exchange;
            }
            pieces.spans.push(episode.span);
        }
        pieces.spans.sort_by_key(|piece| piece.start);
    }

    pub fn end_step(&mut self, step: &OpenStep, end: u64, kernels: &Kernels) {
        self.none_due_before = 0;
        for draft in self.list.iter_mut().filter(|draft| draft.step_end.is_none()) {
            draft.step_end = Some(end);
            draft.compare_with(step, kernels);
        }
    }

    /// Takes those that have waited long enough. `last_piece` is when the step's last short gap or
    /// wait ended.
    pub fn take_due(&mut self, now: u64, last_piece: u64, has_exchanges: bool) -> Vec<Draft> {
        if now < self.none_due_before {
            return Vec::new();
        }
        let open = self.list.iter().filter(|draft| draft.step_end.is_none());
        let quiet_since = open.map(|draft| draft.episode.span.end).fold(last_piece, u64::max);
        let due_time = |draft: &Draft| draft.due_time(quiet_since, has_exchanges);
        self.none_due_before = self.list.iter().map(due_time).min().unwrap_or(0);
        if now < self.none_due_before {
            return Vec::new();
        }
        self.none_due_before = 0;
        self.list.extract_if(.., |draft| due_time(draft) <= now).collect()
    }

    pub fn take_all(&mut self) -> Vec<Draft> {
        std::mem::take(&mut self.list)
    }
}
