//! The times in which a unit may have waited for requests, which are in no step.

use crate::detector::thresholds::MIN_IDLE_SPELL;
use crate::spans::{Span, Timed};
use std::collections::VecDeque;

const MAX_RESTS: usize = 512;

#[derive(Clone, Copy, PartialEq)]
pub enum RestKind {
    /// The GPU had no work, and its host was in no call.
    Gap,
    /// The GPU spun in a receive.
    Receive,
}

#[derive(Default)]
pub struct Rests(VecDeque<(Span, RestKind)>);

impl Rests {
    pub fn add(&mut self, span: Span, kind: RestKind) {
        if self.0.len() == MAX_RESTS {
            self.0.pop_front();
        }
        self.0.push_back((span, kind));
    }

    /// Takes back a part of the rests, which has turned out to be a stall.
    pub fn remove(&mut self, stall: Span) {
        for (rest, _) in self.0.iter_mut().rev().take_while(|(rest, _)| rest.end > stall.start) {
            if rest.overlap(stall) > 0 {
                rest.end = stall.start.max(rest.start);
            }
        }
    }

    fn time_in(&self, span: Span, kind: RestKind) -> u64 {
        if span.length() < MIN_IDLE_SPELL {
            return 0;
        }
        let first = self.0.partition_point(|(rest, _)| rest.end <= span.start);
        let rests = self.0.range(first..).take_while(|(rest, _)| rest.start < span.end);
        let of_kind = rests.filter(|(_, own)| *own == kind);
        of_kind.fold(0, |sum: u64, (rest, _)| sum.saturating_add(rest.overlap(span)))
    }

    /// The steps between beats, each with its length less any idle spell.
    ///
    /// What most steps have is a part of the step, as the wait for a data loader or a pipeline's
    /// other stages is. But a server under little load also rests after each step, and for far longer.
    pub fn steps(&self, beats: &[u64], has_peers: bool) -> Vec<(Span, u64)> {
        let spans: Vec<_> = beats.windows(2).map(|pair| Span::unnamed(pair[0], pair[1])).collect();
        let quartiles = |kind| {
            let mut times: Vec<_> = spans.iter().map(|&span| self.time_in(span, kind)).collect();
            times.sort_unstable();
            [1, 2].map(|quarter| times.get(times.len() * quarter / 4).copied().unwrap_or(0))
        };
        let [low_gap, usual_gap] = quartiles(RestKind::Gap);
        let [_, usual_receive] = quartiles(RestKind::Receive);
        // Requests come at random, and the other stages take the same time in each step.
        let is_pipeline_bubble = has_peers && usual_gap - low_gap <= usual_gap / 4;
        let length = |span: Span| {
            let gaps = self.time_in(span, RestKind::Gap);
            let rest_of_step = span.length().saturating_sub(gaps);
            let is_low_load = gaps / 3 >= rest_of_step && !is_pipeline_bubble && usual_gap > 0;
            let kept_gaps = if is_low_load { 0 } else { kept(gaps, usual_gap) };
            let receives = self.time_in(span, RestKind::Receive);
            (rest_of_step + kept_gaps).saturating_sub(receives - kept(receives, usual_receive))
        };
        spans.iter().map(|&span| (span, length(span))).collect()
    }
}

/// How much of a rest counts in its step. One that is far longer than usual holds an idle spell.
fn kept(rest: u64, usual: u64) -> u64 {
    if rest / 2 <= usual { rest } else { usual }
}
