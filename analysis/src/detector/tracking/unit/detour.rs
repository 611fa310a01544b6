//! A long time between two of a unit's exchanges that went in many gaps or copies, as a checkpoint does.
//!
//! No step need hold those pieces together, since the host may wait for each.

use super::Unit;
use crate::detector::episode::{Detour, Episode, LongWork, Resumption, Starvation, State};
use crate::detector::tracking::drafts::Draft;
use crate::detector::tracking::starvation::Host;
use crate::detector::tracking::work::HeldWork;
use crate::spans::{Span, Timed};

/// What a unit has done since its last exchange.
#[derive(Default)]
pub struct SinceExchange {
    pieces: u32,
    gaps: u64,
    copies: u64,
    side_copies: u64,
    longest_copy: Option<HeldWork>,
    compute: u64,
    /// Only those that are long enough to be an episode are sure to count.
    longest_kernel: u64,
    resumption: Resumption,
}

impl SinceExchange {
    pub fn add_gap(&mut self, gap: Span, next: &HeldWork) {
        self.pieces = self.pieces.saturating_add(1);
        self.gaps = self.gaps.saturating_add(gap.length());
        self.resumption = Resumption::with(next.kernel);
    }

    /// `fresh` is the part of it in which nothing else ran.
    pub fn add_copy(&mut self, copy: &HeldWork, fresh: u64, is_on_side_stream: bool) {
        self.pieces = self.pieces.saturating_add(1);
        if is_on_side_stream {
            self.side_copies = self.side_copies.saturating_add(fresh);
            return;
        }
        self.copies = self.copies.saturating_add(fresh);
        if self.longest_copy.is_none_or(|longest| longest.length() < copy.length()) {
            self.longest_copy = Some(*copy);
        }
    }

    pub fn add_kernel(&mut self, length: u64) {
        self.add_compute(length);
        self.longest_kernel = self.longest_kernel.max(length);
    }

    #[inline]
    pub fn add_compute(&mut self, length: u64) {
        self.compute = self.compute.saturating_add(length);
    }
}

impl Unit {
    /// Takes work that ends together with the peers'.
    pub(super) fn end_detour(&mut self, exchange: &HeldWork, host: &Host) {
        if let Some(episode) = self.detour_until(exchange.start, 0, host) {
            self.add_draft(Draft::new(episode), host);
        } else if let Some(episode) = self.work_alone_until(exchange.start) {
            self.found.episodes.push(Episode { next_exchange: Some(exchange.end), ..episode });
        }
        self.since_exchange = SinceExchange::default();
    }

    /// The counterpart of a detour: a long time between two exchanges that went in ordinary kernels.
    fn work_alone_until(&self, end: u64) -> Option<Episode> {
        let span = Span::unnamed(self.last_exchange?, end);
        let SinceExchange { compute, longest_kernel, .. } = self.since_exchange;
        let is_long = self.cadence.pace().is_some() && span.length() >= self.shortest_episode();
        (is_long && compute >= span.length() / 2 && longest_kernel < compute / 4).then(|| Episode {
            lost: compute.min(span.length()),
            ..self.episode(span, State::WorkingAlone)
        })
    }

    /// `open_gap` is the length of the gap that the unit is in.
    pub(super) fn detour_until(&self, end: u64, open_gap: u64, host: &Host) -> Option<Episode> {
        let SinceExchange { pieces, copies, side_copies, compute, .. } = self.since_exchange;
        let gaps = self.since_exchange.gaps.saturating_add(open_gap);
        let span = Span::unnamed(self.last_exchange?, end);
        let lost = gaps.saturating_add(copies).saturating_add(side_copies).min(span.length());
        if pieces < 2 || lost < self.shortest_episode() || compute >= span.length() / 2 {
            return None;
        }
        let longest_copy = self.since_exchange.longest_copy;
        let longest_copy =
            longest_copy.map(|copy| LongWork::new(host.names.owned(copy.name), copy.kind));
        let resumption = self.since_exchange.resumption;
        let starvation = Starvation { resumption, ..Starvation::default() };
        let detour = Detour { gaps, copies, side_copies, longest_copy, starvation };
        Some(Episode { lost, pieces, ..self.episode(span, State::Detour(detour)) })
    }
}
