//! A process's steps, and how long they take.

use crate::names::NameId;
use crate::report::Percentiles;
use crate::spans::{Extent, Longest, Span, Timed};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Fewer instances have no usual length.
const MIN_REPEATS: u64 = 5;
const MAX_RANGE_NAMES: usize = 64;
const SLOW_STEPS_KEPT: usize = 128;
/// Lengths that agree in this many leading bits count as one, which is within 1%.
const PRECISION_BITS: u32 = 8;
const MAX_POINTS: usize = 1024;
/// What an entry of a `BTreeMap` weighs here, roughly.
const NODE_BYTES: usize = 48;

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub span: Span,
    /// Without the idle spells in it.
    pub length: u64,
}

impl Timed for Step {
    fn span(&self) -> Span {
        self.span
    }

    fn length(&self) -> u64 {
        self.length
    }
}

/// The count and the largest of each bucket of lengths.
#[derive(Default)]
pub struct Lengths(BTreeMap<u64, (u64, u64)>);

impl Lengths {
    pub fn add(&mut self, length: u64, times: u64) {
        let shift = (u64::BITS - length.leading_zeros()).saturating_sub(PRECISION_BITS);
        let (count, largest) = self.0.entry(length >> shift << shift).or_default();
        (*count, *largest) = (*count + times, length.max(*largest));
    }

    /// By nearest rank, so each is a length that occurred.
    pub fn percentiles(&self) -> Percentiles {
        let count: u64 = self.0.values().map(|&(count, _)| count).sum();
        let at = |percent: u64| {
            let (place, mut seen) = ((count * percent).div_ceil(100), 0);
            let passes = |(count, _): &&(u64, u64)| {
                seen += count;
                seen >= place
            };
            self.0.values().find(passes).map_or(0, |&(_, largest)| largest)
        };
        Percentiles { count, p50_ns: at(50), p90_ns: at(90), p99_ns: at(99), max_ns: at(100) }
    }
}

/// The longest step of each stretch of time. The stretches double when there are too many.
#[derive(Default)]
struct Series {
    points: BTreeMap<u64, (u64, u64)>,
    shift: u32,
}

impl Series {
    fn add(&mut self, (start, length): (u64, u64)) {
        let point = self.points.entry(start >> self.shift).or_insert((start, length));
        if length > point.1 {
            *point = (start, length);
        }
        if self.points.len() > MAX_POINTS {
            self.shift += 1;
            std::mem::take(&mut self.points).into_values().for_each(|point| self.add(point));
        }
    }
}

#[derive(Default)]
pub struct Steps {
    pub lengths: Lengths,
    pub slowest: Longest<Step, SLOW_STEPS_KEPT>,
    pub extent: Extent,
    series: Series,
    count: u64,
    total: u64,
}

impl Steps {
    fn add(&mut self, step: Step) {
        self.lengths.add(step.length, 1);
        self.series.add((step.span.start, step.length));
        self.count += 1;
        self.total = self.total.saturating_add(step.length);
        self.add_unfinished(step);
    }

    /// It may hold a stall, but its length is no step's.
    pub fn add_unfinished(&mut self, step: Step) {
        self.slowest.add(step);
        self.extent.cover(step.span);
    }

    pub fn repeat(&self) -> bool {
        self.count >= MIN_REPEATS
    }

    /// Adds another rank's lengths and points.
    pub fn pool(&mut self, other: &Steps) {
        other.lengths.0.values().for_each(|&(count, largest)| self.lengths.add(largest, count));
        other.series.points.values().for_each(|&point| self.series.add(point));
    }

    /// Starts and lengths, for a plot.
    pub fn points(&self) -> Vec<(u64, u64)> {
        self.series.points.values().copied().collect()
    }

    pub fn held_bytes(&self) -> usize {
        let nodes = self.lengths.0.len() + self.series.points.len();
        size_of::<Self>() + nodes * NODE_BYTES + self.slowest.held_bytes()
    }
}

/// Steps that last from one event to the next of its kind.
#[derive(Default)]
pub struct Cadence {
    pub steps: Steps,
    last_beat: Option<u64>,
    rested: u64,
}

impl Cadence {
    pub fn rest(&mut self, length: u64) {
        self.rested = self.rested.saturating_add(length);
    }

    pub fn beat(&mut self, time: u64) {
        if let Some(step) = self.step_until(time) {
            self.steps.add(step);
        }
    }

    pub fn finish(&mut self, end: u64) {
        if let Some(step) = self.step_until(end) {
            self.steps.add_unfinished(step);
        }
    }

    fn step_until(&mut self, time: u64) -> Option<Step> {
        let rested = std::mem::take(&mut self.rested);
        let span = Span::unnamed(self.last_beat.replace(time)?, time);
        Some(Step { span, length: span.length().saturating_sub(rested) })
    }
}

/// The ranges that may be the step, by family of names.
#[derive(Default)]
pub struct Ranges(FxHashMap<NameId, Steps>);

impl Ranges {
    pub fn add(&mut self, span: Span) {
        if self.0.len() >= MAX_RANGE_NAMES && !self.0.contains_key(&span.name) {
            // Names that come once must not crowd out the ones that repeat.
            let rarest = self.0.iter().min_by_key(|(_, steps)| steps.count).map(|(&name, _)| name);
            rarest.map(|name| self.0.remove(&name));
        }
        self.0.entry(span.name).or_default().add(Step { span, length: span.length() });
    }

    /// The repeating one with the most time, of those that launch work if any does.
    pub fn into_step(self, has_work: impl Fn(NameId) -> bool) -> Option<(NameId, Steps)> {
        let repeating = self.0.into_iter().filter(|(_, steps)| steps.repeat());
        repeating.max_by_key(|(name, steps)| (has_work(*name), steps.total, *name))
    }

    pub fn held_bytes(&self) -> usize {
        self.0.values().map(Steps::held_bytes).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_within_a_hundredth_and_the_plot_keeps_the_peak() {
        let (mut steps, mut random) = (Steps::default(), fastrand::Rng::with_seed(2));
        let mut lengths: Vec<u64> =
            (0..50_001).map(|_| random.u64(1..1 << 30) >> random.u32(..9)).collect();
        for (start, &length) in (0..).step_by(1000).zip(&lengths) {
            steps.add(Step { span: Span::unnamed(start, start + length), length });
        }
        lengths.sort();
        let found = steps.lengths.percentiles();
        for (found, index) in
            [(found.p50_ns, 25_000), (found.p90_ns, 45_000), (found.p99_ns, 49_500)]
        {
            assert!(found.abs_diff(lengths[index]) <= lengths[index] / 100);
        }
        assert!((MAX_POINTS / 2..=MAX_POINTS).contains(&steps.points().len()));
        let peak = steps.points().into_iter().map(|(_, length)| length).max();
        assert_eq!([peak, Some(found.max_ns)], [lengths.last().copied(); 2]);
    }
}
