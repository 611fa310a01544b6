//! A long time between two of a unit's exchanges that went in many gaps or copies, as a checkpoint does.
//!
//! No step need hold those pieces together, since the host may wait for each. A detour shows nothing by
//! itself, for an idle server makes one too. It is a stall if others wait for the unit meanwhile.

use super::Unit;
use crate::detector::episode::{Episode, LongWork, Starvation, State};
use crate::detector::tracking::drafts::Draft;
use crate::detector::tracking::starvation::Host;
use crate::detector::tracking::work::HeldWork;
use crate::spans::{Span, Timed};

#[derive(Clone, Copy, Default)]
struct Tally {
    count: u32,
    time: u64,
}

impl Tally {
    fn add(&mut self, length: u64) {
        self.count = self.count.saturating_add(1);
        self.time = self.time.saturating_add(length);
    }
}

/// What a unit has done since its last exchange.
#[derive(Default)]
pub struct Detour {
    gaps: Tally,
    copies: Tally,
    longest_copy: Option<HeldWork>,
    compute: u64,
    resumes_with_exchange: bool,
}

impl Detour {
    pub fn add_gap(&mut self, gap: Span, next: &HeldWork) {
        self.gaps.add(gap.length());
        self.resumes_with_exchange = next.kernel.is_exchange();
    }

    /// `fresh` is the part of it in which nothing else ran.
    pub fn add_copy(&mut self, copy: &HeldWork, fresh: u64) {
        self.copies.add(fresh);
        if self.longest_copy.is_none_or(|longest| longest.length() < copy.length()) {
            self.longest_copy = Some(*copy);
        }
    }

    #[inline]
    pub fn add_compute(&mut self, length: u64) {
        self.compute = self.compute.saturating_add(length);
    }
}

impl Unit {
    /// Work that ends together with the peers' begins at the time `end`.
    pub(super) fn end_detour(&mut self, end: u64, host: &Host) {
        if let Some(episode) = self.detour_until(end, host) {
            self.add_draft(Draft { gaps: vec![episode.span], ..Draft::new(episode) }, host);
        }
        self.detour = Detour::default();
    }

    pub(super) fn detour_until(&self, end: u64, host: &Host) -> Option<Episode> {
        let Detour { gaps, copies, longest_copy, compute, resumes_with_exchange } = self.detour;
        let span = Span::unnamed(self.last_exchange?, end);
        let lost = gaps.time.saturating_add(copies.time).min(span.length());
        if lost < self.shortest_episode() || compute >= span.length() / 2 {
            return None;
        }
        let (pieces, state) = match longest_copy.filter(|_| copies.time > gaps.time) {
            Some(copy) => {
                (copies.count, State::Busy(LongWork::new(host.names.owned(copy.name), copy.kind)))
            }
            None => {
                let starvation = Starvation { resumes_with_exchange, ..Starvation::default() };
                (gaps.count, State::Starved(starvation))
            }
        };
        (pieces > 1).then(|| Episode { lost, pieces, is_detour: true, ..self.episode(span, state) })
    }
}
