//! One side of a comparison: some GPUs of one run, and their means for a step.

use super::noise::{Estimate, Sums};
use super::result::{ChangeKind, RunSteps};
use super::sampling::{Class, Sample};
use super::tally::{Row, Tally, UnitTally};
use crate::names::{NameId, Names};
use crate::report::Breakdown;

/// One thing's time in a step.
#[derive(Clone, Copy)]
pub(super) struct Measure {
    pub all: Estimate,
    /// Slow steps scatter widely, and would hide a change in all the others.
    pub usual: Estimate,
}

pub(super) struct Side<'a> {
    pub sample: &'a Sample,
    names: &'a Names,
    pub units: Vec<&'a UnitTally<'a>>,
    /// How many steps there are, by class and batch.
    steps: [Sums; 2],
}

impl<'a> Side<'a> {
    pub fn whole(tally: &'a Tally, names: &'a Names) -> Self {
        Self::new(tally.sample, names, tally.units().collect())
    }

    /// `units` are some of its own.
    pub fn part(&self, units: &[&'a UnitTally<'a>]) -> Self {
        Self::new(self.sample, self.names, units.to_vec())
    }

    fn new(sample: &'a Sample, names: &'a Names, units: Vec<&'a UnitTally<'a>>) -> Self {
        let mut side = Self { sample, names, units, steps: Default::default() };
        side.steps = side.per_step(|_| 1).times;
        side
    }

    /// Adds up one figure of each step's breakdown.
    pub fn per_step(&self, figure: impl Fn(Breakdown) -> u64) -> Row {
        let mut row = Row::default();
        for unit in &self.units {
            for (index, &length) in unit.sample.lengths.iter().enumerate() {
                row.add(unit.sample.slots[index], figure(unit.coverages[index].breakdown(length)));
            }
        }
        row
    }

    pub fn measure(&self, row: &Row) -> Measure {
        let [usual, slow] = [0, 1].map(|class| Estimate::of(&row.times[class], &self.steps[class]));
        Measure { all: usual.mixed_with(slow, self.slow_share()), usual }
    }

    fn count(&self, class: Class) -> u64 {
        self.steps[class as usize].iter().sum()
    }

    fn slow_share(&self) -> f64 {
        if self.count(Class::Slow) == 0 { 0.0 } else { self.sample.slow_share }
    }

    pub fn mean(&self, figure: impl Fn(Breakdown) -> u64) -> u64 {
        self.measure(&self.per_step(figure)).all.mean.round() as u64
    }

    pub fn count_in_step(&self, row: &Row) -> f64 {
        let mean =
            |class: Class| row.counts[class as usize] as f64 / self.count(class).max(1) as f64;
        mean(Class::Usual) * (1.0 - self.slow_share()) + mean(Class::Slow) * self.slow_share()
    }

    pub fn run_steps(&self) -> RunSteps {
        let gpus = self.units.len() as u64;
        let breakdown = Breakdown {
            compute_ns: self.mean(|step| step.compute_ns),
            communication_ns: self.mean(|step| step.communication_ns),
            overlap_ns: self.mean(|step| step.overlap_ns),
            copy_ns: self.mean(|step| step.copy_ns),
            idle_ns: self.mean(|step| step.idle_ns),
            total_ns: self.mean(|step| step.total_ns),
        };
        RunSteps {
            step_ns: breakdown.total_ns,
            steps: (self.count(Class::Usual) + self.count(Class::Slow)) / gpus.max(1),
            steps_left_out: self.sample.left_out,
            gpus,
            breakdown,
            lengths: self.sample.lengths.clone(),
        }
    }

    /// What a row is called in both runs. None for the step's own range, whose change is the verdict.
    pub fn key(&self, kind: ChangeKind, name: NameId) -> Option<(ChangeKind, &'a str)> {
        let text = self.names.signature(name);
        let is_step = self.sample.step_range.as_deref() == Some(text);
        match kind {
            ChangeKind::Range | ChangeKind::RangeWork if is_step => None,
            ChangeKind::IdleInRange if is_step => Some((ChangeKind::Idle, "")),
            ChangeKind::Idle | ChangeKind::IdleQueued => Some((kind, "")),
            _ => Some((kind, text)),
        }
    }
}
