//! The step that a unit is in, and what its last steps were like.

use super::work::HeldWork;
use crate::detector::thresholds::RESIDENT_STEPS;
use crate::spans::{Span, Timed};

const MAX_PIECES: usize = 4096;
const STEPS_REMEMBERED: usize = 5;

/// A step's short gaps, or its short waits. Together they may be a stall.
#[derive(Default)]
pub struct Pieces {
    pub spans: Vec<Span>,
    /// When the last exchange before the first of them ended.
    pub previous_exchange: Option<u64>,
}

impl Pieces {
    /// Past the limit, a piece is joined to the one before it.
    pub fn add(&mut self, piece: Span, last_exchange: Option<u64>) {
        let is_full = self.spans.len() == MAX_PIECES;
        match self.spans.last_mut() {
            Some(last) if is_full || piece.start < last.end => last.end = last.end.max(piece.end),
            Some(_) => self.spans.push(piece),
            None => {
                self.previous_exchange = last_exchange;
                self.spans.push(piece);
            }
        }
    }

    pub fn total(&self) -> u64 {
        self.spans.iter().map(Timed::length).fold(0, u64::saturating_add)
    }

    pub fn extent(&self) -> Option<Span> {
        Some(Span::unnamed(self.spans.first()?.start, self.spans.last()?.end))
    }
}

/// What has happened since the last step ended.
#[derive(Default)]
pub struct OpenStep {
    pub start: u64,
    pub first_kernel: Option<u64>,
    pub kernels: u64,
    /// How many of those came before its last long gap.
    pub kernels_before_gap: u64,
    /// How long its kernels ran, without exchanges.
    pub compute: u64,
    /// The part of that in work that is long enough for an episode.
    pub long_compute: u64,
    pub gaps: Pieces,
    pub waits: Pieces,
    /// When the first exchange after the last of its gaps ended.
    pub exchange_after_gaps: Option<u64>,
    pub longest_wait: Option<HeldWork>,
    /// Whether the host has waited for the GPU between its gaps.
    pub has_sync_among_gaps: bool,
}

impl OpenStep {
    /// The lists keep their memory, so that a step allocates nothing.
    pub fn restart(&mut self, start: u64) {
        let Self { mut gaps, mut waits, .. } = std::mem::take(self);
        gaps.spans.clear();
        waits.spans.clear();
        *self = Self { start, gaps, waits, ..Self::default() };
    }

    pub fn held_bytes(&self) -> usize {
        (self.gaps.spans.capacity() + self.waits.spans.capacity()) * size_of::<Span>()
    }
}

/// Each list has the latest step first.
#[derive(Default)]
pub struct PastSteps {
    pub ends: [u64; RESIDENT_STEPS],
    kernels: [u64; STEPS_REMEMBERED],
    computes: [u64; STEPS_REMEMBERED],
}

impl PastSteps {
    pub fn add(&mut self, step: &OpenStep, end: u64) {
        push_front(&mut self.ends, end);
        push_front(&mut self.kernels, step.kernels);
        push_front(&mut self.computes, step.compute);
    }

    pub fn usual_kernels(&self) -> u64 {
        median(self.kernels)
    }

    pub fn usual_compute(&self) -> u64 {
        median(self.computes)
    }
}

fn push_front(values: &mut [u64], value: u64) {
    values.rotate_right(1);
    values[0] = value;
}

fn median(mut values: [u64; STEPS_REMEMBERED]) -> u64 {
    values.sort_unstable();
    values[STEPS_REMEMBERED / 2]
}
