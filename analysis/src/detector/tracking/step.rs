//! The step that a unit is in, and what its last steps were like.

use super::work::HeldWork;
use crate::detector::thresholds::{Pace, RESIDENT_STEPS};
use crate::spans::{Span, Timed};

const MAX_PIECES: usize = 4096;
const STEPS_REMEMBERED: usize = 5;
/// Fewer other instances of a kernel do not show what its step was like.
const MIN_SIBLINGS: usize = 3;

/// A step's short gaps, its short waits or its slow kernels. Together they may be a stall.
#[derive(Default)]
pub struct Pieces {
    pub spans: Vec<Span>,
    /// When the last exchange before the first of them ended.
    pub previous_exchange: Option<u64>,
    /// When the first exchange after the last of them ended.
    pub next_exchange: Option<u64>,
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

    /// The list keeps its memory, so that a step allocates nothing.
    fn emptied(mut self) -> Self {
        self.spans.clear();
        Self { spans: self.spans, ..Self::default() }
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
    /// The part of that in slow kernels, and in work that is long enough for an episode.
    pub long_compute: u64,
    pub gaps: Pieces,
    pub waits: Pieces,
    pub slow: Pieces,
    pub longest_wait: Option<HeldWork>,
    /// Whether the host has waited for the GPU between its gaps.
    pub has_sync_among_gaps: bool,
}

impl OpenStep {
    pub fn restart(&mut self, start: u64) {
        let Self { gaps, waits, slow, .. } = std::mem::take(self);
        let [gaps, waits, slow] = [gaps, waits, slow].map(Pieces::emptied);
        *self = Self { start, gaps, waits, slow, ..Self::default() };
    }

    pub fn held_bytes(&self) -> usize {
        let lists = [&self.gaps, &self.waits, &self.slow];
        lists.iter().map(|pieces| pieces.spans.capacity() * size_of::<Span>()).sum()
    }

    pub fn short_compute(&self) -> u64 {
        self.compute.saturating_sub(self.long_compute)
    }

    /// A prefill makes every layer long. `siblings` are the sorted lengths of a long kernel's other
    /// instances in the step.
    pub fn has_usual_layers(&self, siblings: &[u64], pace: Option<Pace>) -> bool {
        let usual_step = pace.map_or(0, Pace::whole_step);
        siblings.len() >= MIN_SIBLINGS
            && siblings[siblings.len() / 2] < usual_step / 2
            && self.has_usual_rest(pace)
    }

    /// Whether all but its long work took about a usual step's time.
    pub fn has_usual_rest(&self, pace: Option<Pace>) -> bool {
        self.short_compute() / 2 < pace.map_or(0, Pace::whole_step)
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
