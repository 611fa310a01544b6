//! A unit's steps over a whole recording, and how long they take.
//!
//! A tracker may take layers for steps until it has seen enough. So steps are tallied by their
//! scale, and the tally that covers the most time is the unit's.

use super::lengths::{Lengths, NODE_BYTES};
use super::step_sample::StepSample;
use crate::detector::update::{Step, StepRange};
use crate::report::{StepSource, StepTimes};
use crate::spans::{Span, Timed};
use crate::unrecorded::Unrecorded;
use std::collections::BTreeMap;

const MAX_POINTS: usize = 1024;
const MAX_SPANS: usize = 1 << 13;
const MAX_TALLIES: usize = 4;

/// The longest step of each stretch of time. The stretches double when there are too many.
#[derive(Default)]
struct Plot {
    points: BTreeMap<u64, (u64, u64)>,
    shift: u32,
}

impl Plot {
    fn add(&mut self, (start, length): (u64, u64)) {
        let point = self.points.entry(start >> self.shift).or_insert((start, length));
        if length > point.1 {
            *point = (start, length);
        }
        if self.points.len() > MAX_POINTS {
            self.shift += 1;
            for point in std::mem::take(&mut self.points).into_values() {
                self.add(point);
            }
        }
    }
}

/// Steps of one scale.
#[derive(Default)]
pub struct Tally {
    lengths: Lengths,
    plot: Plot,
    /// The first of them, without their idle spells.
    pub spans: Vec<Span>,
    /// The same, but from all of them.
    pub sample: StepSample,
    /// How many came from each source.
    sources: BTreeMap<StepSource, u64>,
    /// Their count times their pace, which one long step does not sway.
    weight: u64,
    /// Of the last one.
    pace: u64,
    has_declared: bool,
    /// When the last one of this file ended.
    until: u64,
}

impl Tally {
    /// `unrecorded` is the part of the step's time that the recording leaves out.
    fn add(&mut self, step: &Step, unrecorded: u64) {
        let length = step.length.min(step.span.length().saturating_sub(unrecorded));
        self.lengths.add(length, 1);
        self.plot.add((step.span.start, length));
        let span =
            Span::unnamed(step.span.end - step.length.min(step.span.length()), step.span.end);
        if self.spans.len() < MAX_SPANS {
            self.spans.push(span);
        }
        self.sample.add(span, MAX_SPANS);
        *self.sources.entry(step.source).or_default() += 1;
        // Whole steps count for far more than what may be layers.
        let weight = if step.pace.is_whole { step.pace.step } else { step.pace.step / 16 };
        self.weight = self.weight.saturating_add(weight);
        self.pace = step.pace.step;
        self.has_declared |= step.is_declared;
        self.until = step.span.end;
    }

    /// Adds another unit's steps.
    pub fn pool(&mut self, other: &Self) {
        self.lengths.pool(&other.lengths);
        for &point in other.plot.points.values() {
            self.plot.add(point);
        }
        for (&source, &count) in &other.sources {
            *self.sources.entry(source).or_default() += count;
        }
    }

    /// None if there are no steps.
    pub fn times(&self, range: Option<&StepRange>) -> Option<StepTimes> {
        let (&source, _) = self.sources.iter().max_by_key(|&(_, count)| count)?;
        let spans_step = range.is_some_and(|range| range.spans_step);
        Some(StepTimes {
            source: if spans_step { StepSource::Ranges } else { source },
            range: range.map(|range| range.name.clone()),
            times: self.lengths.percentiles(),
        })
    }

    /// Starts and lengths, for a plot.
    pub fn points(&self) -> Vec<(u64, u64)> {
        self.plot.points.values().copied().collect()
    }
}

#[derive(Default)]
pub struct Steps {
    /// The last is that of the present series.
    tallies: Vec<Tally>,
    series: Option<u32>,
    pub range: Option<StepRange>,
}

impl Steps {
    pub fn add(&mut self, step: &Step, unrecorded: &Unrecorded) {
        if unrecorded.inexact_from().is_some_and(|time| step.span.end > time) {
            return;
        }
        let is_new_series = self.series.replace(step.series) != Some(step.series);
        if is_new_series {
            let pace = step.pace.step;
            let is_alike = |tally: &Tally| tally.pace / 2 <= pace && pace / 2 <= tally.pace;
            let declared = self.tallies.iter().position(|it| it.has_declared && step.is_declared);
            let index = declared.or_else(|| self.tallies.iter().position(is_alike));
            let tally = index.map(|index| self.tallies.remove(index));
            if self.tallies.len() == MAX_TALLIES {
                self.tallies.sort_by_key(|tally| std::cmp::Reverse(tally.weight));
                self.tallies.pop();
            }
            self.tallies.push(tally.unwrap_or_default());
        }
        if let Some(tally) = self.tallies.last_mut().filter(|tally| step.span.end > tally.until) {
            // Steps that overlap must not each walk all that the recording leaves out.
            let fresh = Span::unnamed(step.span.start.max(tally.until), step.span.end);
            tally.add(step, unrecorded.time_in(fresh));
        }
    }

    /// The next file has a tracker of its own, and may lie earlier in time.
    pub fn end_file(&mut self) {
        self.series = None;
        for tally in &mut self.tallies {
            tally.until = 0;
        }
    }

    pub fn best(&self) -> Option<&Tally> {
        self.tallies.iter().max_by_key(|tally| tally.weight)
    }

    pub fn keep_spans(&mut self, count: usize) {
        for tally in &mut self.tallies {
            tally.spans.truncate(count);
            tally.spans.shrink_to_fit();
            tally.sample.thin(count);
        }
    }

    pub fn held_bytes(&self) -> usize {
        let bytes = |tally: &Tally| {
            let spans = tally.spans.capacity() * size_of::<Span>() + tally.sample.held_bytes();
            tally.lengths.held_bytes() + tally.plot.points.len() * NODE_BYTES + spans
        };
        self.tallies.iter().map(bytes).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::detector::thresholds::Pace;

    fn step(start: u64, length: u64, pace: u64, series: u32) -> Step {
        let pace = Pace { step: pace, is_whole: true };
        Step {
            span: Span::unnamed(start, start + length),
            length,
            pace,
            source: StepSource::Waits,
            is_declared: false,
            series,
        }
    }

    #[test]
    fn percentiles_are_within_a_hundredth_and_the_plot_keeps_the_peak() {
        let mut tally = Tally::default();
        let mut random = fastrand::Rng::with_seed(2);
        let mut lengths: Vec<u64> =
            (0..50_001).map(|_| random.u64(1..1 << 30) >> random.u32(..9)).collect();
        for (start, &length) in (0..).step_by(1000).zip(&lengths) {
            tally.add(&step(start, length, 1000, 0), 0);
        }
        lengths.sort();
        let found = tally.lengths.percentiles();
        for (found, index) in
            [(found.p50_ns, 25_000), (found.p90_ns, 45_000), (found.p99_ns, 49_500)]
        {
            assert!(found.abs_diff(lengths[index]) <= lengths[index] / 100);
        }
        assert!((MAX_POINTS / 2..=MAX_POINTS).contains(&tally.points().len()));
        let peak = tally.points().into_iter().map(|(_, length)| length).max();
        assert_eq!([peak, Some(found.max_ns)], [lengths.last().copied(); 2]);
    }

    #[test]
    fn layers_that_were_taken_for_steps_at_first_do_not_count() {
        let mut steps = Steps::default();
        for layer in 0..500 {
            steps.add(&step(layer * 10, 10, 10, 0), &Unrecorded::default());
        }
        for whole in 0..20 {
            steps.add(&step(whole * 1000, 1000, 1000, 1), &Unrecorded::default());
        }
        let times = steps.best().unwrap().times(None).unwrap().times;
        assert_eq!((times.count, times.p50_ns), (20, 1000));
    }
}
