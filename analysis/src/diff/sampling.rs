//! Decides which steps of two runs are compared, and how much each counts.
//!
//! One warm-up step or one stall can outweigh a hundred steps. So steps are usual or slow, and the slow
//! ones count only if they recur: a prefill among decode steps, or a collection every tenth step.

use super::noise::{BATCHES, rates_differ};
use crate::events::ProcessId;
use crate::report::{Recorded, Report, UnitSteps};
use crate::spans::Span;

/// A step is unusual if it is this many standard deviations from the median, and this share of it.
const UNUSUAL_DEVIATIONS: f64 = 5.0;
const UNUSUAL_SHARE: f64 = 0.25;
/// From the median deviation of a normal distribution to its standard deviation.
const MEDIAN_TO_STANDARD: f64 = 1.4826;
/// Where more steps than this are unusual, none is.
const MAX_UNUSUAL_STEPS: f64 = 0.25;
const MIN_RECURRENCES: usize = 3;
/// Slow steps that are left out get a warning if they recur, and take this share of their run's time.
const NOTABLE_SHARE: f64 = 0.1;
const RATE_PROBABILITY: f64 = 0.001;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    Usual,
    Slow,
}

/// Where a step's sums go.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub class: Class,
    pub batch: usize,
}

/// The steps of one GPU that are compared.
pub(super) struct UnitSample {
    pub process: ProcessId,
    pub gpu: u32,
    pub rank: u32,
    /// In order and apart, each with its recorded length and its slot at the same place.
    pub steps: Vec<Span>,
    pub lengths: Vec<u64>,
    pub slots: Vec<Slot>,
}

/// The steps of one run that are compared.
pub struct Sample {
    pub(super) units: Vec<UnitSample>,
    /// The weight of the slow steps in each mean.
    pub(super) slow_share: f64,
    /// Whether slow steps are surely more common in one run than in the other.
    pub(super) has_own_slow_share: bool,
    pub(super) left_out: u64,
    /// The name of the range that is the step.
    pub(super) step_range: Option<String>,
    pub(super) lengths: Vec<u64>,
    pub(super) is_simulated: bool,
    pub(super) warnings: Vec<String>,
}

/// For the run before and the run after. Each must hold GPU work.
pub fn samples(reports: [&Report; 2]) -> [Sample; 2] {
    let have_steps =
        reports.iter().all(|report| report.unit_steps.iter().any(|unit| !unit.steps.is_empty()));
    let mut runs = reports.map(|report| Run::new(report, have_steps));
    if have_steps {
        // With a limit of its own, a run that scatters more would keep longer steps, and seem slower.
        let reach = runs[0].reach().max(runs[1].reach());
        for run in &mut runs {
            run.call_usual_within(reach);
        }
    }
    if runs.iter().any(|run| run.unusual_share() > MAX_UNUSUAL_STEPS) {
        for run in &mut runs {
            run.usual = 0..=u64::MAX;
        }
    }
    let rates = runs.each_ref().map(Run::slow_rate);
    let is_new_in = |run: &Run, other: usize| run.is_slow_regularly() && rates[other].0 <= 1.0;
    let differ =
        rates_differ(rates, RATE_PROBABILITY) || is_new_in(&runs[0], 1) || is_new_in(&runs[1], 0);
    let recur = rates.iter().all(|&(count, _)| count >= MIN_RECURRENCES as f64);
    // With the same weight in both, a run that happens to hold one more slow step is no slower for it.
    let common_share =
        if recur { (rates[0].0 + rates[1].0) / (rates[0].1 + rates[1].1) } else { 0.0 };

    let mut samples = runs.each_ref().map(|run| {
        let (count, steps) = run.slow_rate();
        run.sample(if differ { count / steps } else { common_share }, differ)
    });
    for ((sample, run), which) in samples.iter_mut().zip(&runs).zip(["before", "after"]) {
        if sample.slow_share == 0.0 {
            sample.warnings.extend(run.warning_of_slow_steps(which));
        }
    }
    let what =
        |report: &Report| report.steps.as_ref().map(|steps| (steps.source, steps.range.clone()));
    if !have_steps {
        let warning = "Steps were not found in both runs, so each run counts as one step.";
        samples[1].warnings.push(warning.to_owned());
    } else if what(reports[0]) != what(reports[1]) {
        let warning =
            "The two runs' steps were found in different ways, and may not be the same thing.";
        samples[1].warnings.push(warning.to_owned());
    } else if reports.into_iter().any(has_work_after_steps) {
        let warning = "Much of the GPU's work comes after the last step, and is not compared. If the host runs ahead, have each step wait for the GPU.";
        samples[1].warnings.push(warning.to_owned());
    }
    samples
}

/// Whether a GPU works on after its last step for half as long as all its steps took, or more.
fn has_work_after_steps(report: &Report) -> bool {
    let works_on = |unit: &UnitSteps| match (unit.steps.first(), unit.steps.last()) {
        (Some(Recorded { span: first, .. }), Some(Recorded { span: last, .. })) => {
            unit.whole.span.end.saturating_sub(last.end) >= (last.end - first.start) / 2
        }
        _ => false,
    };
    report.unit_steps.iter().any(works_on)
}

struct Run<'a> {
    report: &'a Report,
    /// Those that have steps.
    units: Vec<(&'a UnitSteps, Vec<Recorded>)>,
    usual: std::ops::RangeInclusive<u64>,
}

fn median(mut values: Vec<u64>) -> u64 {
    values.sort_unstable();
    values.get(values.len().saturating_sub(1) / 2).copied().unwrap_or(0)
}

impl<'a> Run<'a> {
    fn new(report: &'a Report, has_steps: bool) -> Self {
        let steps =
            |unit: &UnitSteps| if has_steps { unit.steps.clone() } else { vec![unit.whole] };
        let mut units: Vec<_> = report.unit_steps.iter().map(|unit| (unit, steps(unit))).collect();
        units.retain(|(_, steps)| !steps.is_empty());
        Self { report, units, usual: 0..=u64::MAX }
    }

    /// How far from the median a step is still usual, as a share of the median.
    fn reach(&self) -> f64 {
        let middle = median(self.lengths().collect());
        let deviation = median(self.lengths().map(|length| length.abs_diff(middle)).collect());
        let by_scatter = UNUSUAL_DEVIATIONS * MEDIAN_TO_STANDARD * deviation as f64;
        UNUSUAL_SHARE.max(by_scatter / middle.max(1) as f64)
    }

    fn call_usual_within(&mut self, reach: f64) {
        let middle = median(self.lengths().collect());
        let reach_ns = (reach * middle as f64) as u64;
        self.usual = middle.saturating_sub(reach_ns)..=middle.saturating_add(reach_ns);
    }

    fn lengths(&self) -> impl Iterator<Item = u64> {
        self.units.iter().flat_map(|(_, steps)| steps).map(|step| step.length)
    }

    /// None for a step that is unusually short, as one is that a recording has cut.
    fn class(&self, length: u64) -> Option<Class> {
        let class = if self.usual.contains(&length) { Class::Usual } else { Class::Slow };
        (length >= *self.usual.start()).then_some(class)
    }

    fn unusual_share(&self) -> f64 {
        let unusual = self.lengths().filter(|length| !self.usual.contains(length)).count();
        unusual as f64 / self.lengths().count().max(1) as f64
    }

    /// How many slow steps a GPU has, and among how many. The ranks of a job are slow together.
    fn slow_rate(&self) -> (f64, f64) {
        let classes = || self.lengths().filter_map(|length| self.class(length));
        let units = self.units.len().max(1) as f64;
        let slow = classes().filter(|&class| class == Class::Slow).count();
        (slow as f64 / units, classes().count().max(1) as f64 / units)
    }

    /// For when they are left out. `which` says which run this is.
    fn warning_of_slow_steps(&self, which: &str) -> Option<String> {
        let slow = self.lengths().filter(|&length| self.class(length) == Some(Class::Slow));
        let time = |sum: f64, length: u64| sum + length as f64;
        let share = slow.fold(0.0, time) / self.lengths().fold(0.0, time);
        let (count, _) = self.slow_rate();
        (count >= MIN_RECURRENCES as f64 && share >= NOTABLE_SHARE).then(|| {
            format!(
                "In the run {which}, {count:.0} slow steps take {:.0}% of the time. They are too few to tell from chance, and are not compared; record more steps.",
                100.0 * share
            )
        })
    }

    /// Whether slow steps come at even intervals all through the run, which chance hardly does.
    fn is_slow_regularly(&self) -> bool {
        self.units.iter().any(|(_, steps)| {
            let is_slow = |&index: &usize| self.class(steps[index].length) == Some(Class::Slow);
            let slow: Vec<usize> = (0..steps.len()).filter(is_slow).collect();
            let Some(interval) = slow.get(1).map(|second| second - slow[0]) else { return false };
            slow.len() >= MIN_RECURRENCES
                && slow.windows(2).all(|pair| pair[1] - pair[0] == interval)
                && (slow.len() + 1) * interval >= steps.len()
        })
    }

    fn sample(&self, slow_share: f64, has_own_slow_share: bool) -> Sample {
        let is_kept = |class: &Class| *class == Class::Usual || slow_share > 0.0;
        let mut units = Vec::new();
        for (unit, steps) in &self.units {
            let classed = |&step: &Recorded| Some((step, self.class(step.length).filter(is_kept)?));
            let (steps, classes): (Vec<_>, Vec<_>) = steps.iter().filter_map(classed).unzip();
            let UnitSteps { process, gpu, rank, .. } = **unit;
            let (steps, lengths) = steps.iter().map(|step| (step.span, step.length)).unzip();
            units.push(UnitSample { process, gpu, rank, steps, lengths, slots: slots(&classes) });
        }
        let kept: usize = units.iter().map(|unit| unit.steps.len()).sum();
        let first_steps = self.units.iter().take(1).flat_map(|(_, steps)| steps);
        Sample {
            left_out: (self.lengths().count() - kept).div_ceil(units.len().max(1)) as u64,
            units,
            slow_share,
            has_own_slow_share,
            step_range: self.report.steps.as_ref().and_then(|steps| steps.range.clone()),
            lengths: first_steps.map(|step| step.length).collect(),
            is_simulated: self.report.simulated,
            warnings: Vec::new(),
        }
    }
}

/// Splits the steps of each class into batches of neighbours.
fn slots(classes: &[Class]) -> Vec<Slot> {
    let count = |class| classes.iter().filter(|&&other| other == class).count();
    let counts = [count(Class::Usual), count(Class::Slow)];
    let mut seen = [0; 2];
    let mut slots = Vec::new();
    for &class in classes {
        let count = counts[class as usize];
        slots.push(Slot { class, batch: seen[class as usize] * BATCHES.min(count) / count });
        seen[class as usize] += 1;
    }
    slots
}
