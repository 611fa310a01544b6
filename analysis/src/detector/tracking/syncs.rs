//! Finds steps by where the host waits for its GPU.
//!
//! The waits cut the GPU's work into segments. Most servers wait once in a step, and then each
//! segment is one. Others wait again for a few small kernels, or after each phase of a step. So
//! segments are sorted into classes by their kernels, and a `Plan` says which of them end a step.

use crate::names::NameId;
use gputrail_model::time::MILLISECOND;
use std::collections::VecDeque;

const KEPT: usize = 128;
const MIN_SEGMENTS: usize = 4;
const MIN_CYCLES: usize = 3;
const LATEST_SEGMENTS: usize = 8;
/// Segments of one class differ in their counts of kernels by about this factor at most.
const MAX_SIZE_RATIO: u64 = 4;
const MAX_CLASSES: usize = 24;
/// A class is a main part of the work if it has one part in this many of the time.
const MAIN_SHARE: u64 = 10;
/// Segments with less work than this say nothing of steps, and a loop can make thousands of them.
const TRIFLE: u64 = MILLISECOND / 5;
/// After this many trifles in a row, the program has changed and they are all that it does.
const MAX_TRIFLES: u32 = 4096;

/// Speculative decoding runs a draft model at most this many times in a step.
const MAX_DRAFT_PASSES: usize = 8;
const MAX_VARYING_DRAFT: u64 = 2 * MILLISECOND;

/// A set of kernels' names, each hashed to one bit.
#[derive(Clone, Copy, Default)]
struct NameSet([u64; 4]);

impl NameSet {
    #[inline]
    fn add(&mut self, name: NameId) {
        let bit = name.index() % 256;
        self.0[bit / 64] |= 1 << (bit % 64);
    }

    /// Whether 7 in 10 of the names in either are in both.
    fn resembles(&self, other: &Self) -> bool {
        let mut both = 0;
        let mut either = 0;
        for (own, others) in self.0.iter().zip(other.0) {
            both += (own & others).count_ones();
            either += (own | others).count_ones();
        }
        both * 10 >= either * 7
    }
}

/// What a segment ran.
#[derive(Clone, Copy, Default)]
struct Contents {
    names: NameSet,
    kernels: u64,
}

impl Contents {
    /// A draft model may have the main model's kernels, but has far fewer layers.
    fn resembles(&self, other: &Self) -> bool {
        let (fewer, more) = (self.kernels.min(other.kernels), self.kernels.max(other.kernels));
        more / MAX_SIZE_RATIO <= fewer && self.names.resembles(&other.names)
    }
}

#[derive(Clone, Copy, Default)]
struct Segment {
    end: u64,
    contents: Contents,
    /// How long its kernels ran, without exchanges.
    weight: u64,
    graphs: u32,
}

/// Which segments end a step.
#[derive(Clone, Copy)]
struct Plan {
    min_weight: u64,
    /// The last phase of a step that has several. None if each heavy segment is a step.
    phase: Option<Contents>,
}

impl Plan {
    fn ends_step(&self, segment: &Segment) -> bool {
        segment.weight >= self.min_weight
            && self.phase.is_none_or(|phase| phase.resembles(&segment.contents))
    }
}

struct Class {
    contents: Contents,
    weights: Vec<u64>,
    /// The heaviest of its last `LATEST_SEGMENTS`.
    weight_of_late: u64,
    /// How many of its segments came straight after another of them.
    repeats: usize,
}

impl Class {
    /// For sorted weights.
    fn weight(&self) -> u64 {
        self.weights[(self.weights.len() - 1) / 2]
    }

    fn total(&self) -> u64 {
        self.weight().saturating_mul(self.weights.len() as u64)
    }
}

#[derive(Default)]
pub struct Syncs {
    open: Segment,
    recent: VecDeque<Segment>,
    plan: Option<Plan>,
    /// The segments that have come since the plan was made.
    unplanned: usize,
    trifles: u32,
}

impl Syncs {
    #[inline]
    pub fn add_kernel(&mut self, name: NameId, length: u64) {
        self.open.contents.names.add(name);
        self.open.weight = self.open.weight.saturating_add(length.max(1));
    }

    #[inline]
    pub fn count_kernels(&mut self, count: u64) {
        self.open.contents.kernels = self.open.contents.kernels.saturating_add(count);
    }

    pub fn add_graph(&mut self) {
        self.open.graphs += 1;
    }

    /// The host has waited until `time`. True if that ends a step.
    pub fn cut(&mut self, time: u64) -> bool {
        if self.open.weight == 0 {
            return false;
        }
        let mut segment = Segment { end: time, ..std::mem::take(&mut self.open) };
        if let Some(last) = self.recent.back() {
            // A resident kernel weighs far more than the segment in which it starts.
            segment.weight = segment.weight.min(time.saturating_sub(last.end));
        }
        let is_trifle =
            self.plan.is_some_and(|plan| segment.weight < TRIFLE.min(plan.min_weight / 4));
        self.trifles = if is_trifle { self.trifles.saturating_add(1) } else { 0 };
        if is_trifle && self.trifles < MAX_TRIFLES {
            return false;
        }
        if self.recent.len() == KEPT {
            self.recent.pop_front();
        }
        self.recent.push_back(segment);
        self.unplanned += 1;
        if self.unplanned > self.recent.len() / 8 {
            self.unplanned = 0;
            self.plan = self.make_plan();
        }
        self.plan.is_none_or(|plan| plan.ends_step(&segment))
    }

    pub fn last_wait(&self) -> Option<u64> {
        self.recent.back().map(|segment| segment.end)
    }

    /// Whether the host has waited so often that any rhythm in it would have shown.
    pub fn has_had_many(&self) -> bool {
        self.recent.len() == KEPT
    }

    /// When the recent steps ended.
    pub fn step_ends(&self) -> impl Iterator<Item = u64> {
        let ends_step = |segment: &&Segment| self.plan.is_some_and(|plan| plan.ends_step(segment));
        self.recent.iter().filter(ends_step).map(|segment| segment.end)
    }

    /// How many graphs most of the recent steps have.
    pub fn usual_graphs(&self) -> u32 {
        let ends_step = |segment: &&Segment| self.plan.is_some_and(|plan| plan.ends_step(segment));
        let mut counts: Vec<_> = self.recent.iter().filter(ends_step).map(|it| it.graphs).collect();
        counts.sort_unstable();
        counts.get(counts.len() / 2).copied().unwrap_or(0)
    }

    fn make_plan(&self) -> Option<Plan> {
        if self.recent.len() < MIN_SEGMENTS {
            return None;
        }
        let classes = self.classes(0);
        if let Some(plan) = self.plan_without_names(&classes) {
            return Some(plan);
        }
        let total = classes.iter().fold(0u64, |total, class| total.saturating_add(class.total()));
        let commonest = classes.iter().map(|class| class.weights.len()).max()?;
        let is_main = |class: &&Class| {
            // Decodes are steps even where prefills take nearly all the time.
            let is_decode = class.weights.len() == commonest
                && class.repeats * 2 >= commonest
                && class.weight() >= MILLISECOND;
            class.weights.len() > 1 && (class.total() >= total / MAIN_SHARE || is_decode)
        };
        let repeating = classes.iter().filter(|class| class.weights.len() > 1);
        // Steps become far lighter at once when the load falls.
        let weight = |class: &Class| class.weight().min(class.weight_of_late);
        let lightest = classes.iter().filter(is_main).map(weight).min();
        let min_weight = lightest.or_else(|| repeating.map(Class::weight).max())? / 4;

        let heavy = self.classes(min_weight);
        let segments: usize = heavy.iter().map(|class| class.weights.len()).sum();
        let repeats: usize = heavy.iter().map(|class| class.repeats).sum();
        if repeats * 4 >= segments {
            return Some(Plan { min_weight, phase: self.verifying_phase(&heavy, min_weight) });
        }
        // The classes take turns. The rarest main one comes once in a step.
        let commonest = heavy.iter().map(|class| class.weights.len()).max()?;
        let regular = heavy.iter().filter(|class| class.weights.len() * 2 > commonest);
        let phase = regular.max_by_key(|class| class.total())?;
        Some(Plan { min_weight, phase: Some(phase.contents) })
    }

    /// The main model's pass, where a draft model makes a few passes before each. A prefill among
    /// decodes is not that: it comes seldom, and a decode has about as many kernels.
    fn verifying_phase(&self, classes: &[Class], min_weight: u64) -> Option<Contents> {
        let draft = classes.iter().max_by_key(|class| class.weights.len())?;
        let others = classes.iter().filter(|class| !std::ptr::eq(*class, draft));
        let main = others.max_by_key(|class| class.weights.len())?;
        let mut passes = Vec::new();
        let mut run = 0;
        let mut last_draft = Segment::default();
        for segment in self.recent.iter().filter(|segment| segment.weight >= min_weight) {
            if draft.contents.resembles(&segment.contents) {
                run += 1;
                last_draft = *segment;
            } else if main.contents.resembles(&segment.contents) {
                let is_larger = (1..=segment.contents.kernels / 2)
                    .contains(&last_draft.contents.kernels)
                    && segment.graphs == last_draft.graphs;
                passes.push(if is_larger { run } else { 0 });
                run = 0;
            }
        }
        passes.sort_unstable();
        let usual = *passes.get(passes.len() / 2)?;
        // An engine may vary the number of passes, and then each must be too brief for a step.
        let may_vary = draft.weight() < MAX_VARYING_DRAFT;
        let fits = |&&count: &&usize| {
            (1..=MAX_DRAFT_PASSES).contains(&count) && (may_vary || count == usual)
        };
        let cycles = passes.iter().filter(fits).count();
        (cycles >= MIN_CYCLES && cycles * 4 >= passes.len() * 3).then_some(main.contents)
    }

    /// A program that makes up kernels' names has hardly two segments alike, and each is a step.
    fn plan_without_names(&self, classes: &[Class]) -> Option<Plan> {
        let alike: usize = classes.iter().map(|class| class.weights.len() - 1).sum();
        if self.recent.len() < KEPT / 2 || alike * 8 >= self.recent.len() {
            return None;
        }
        let mut weights: Vec<_> = self.recent.iter().map(|segment| segment.weight).collect();
        weights.sort_unstable();
        Some(Plan { min_weight: weights[weights.len() / 2] / 4, phase: None })
    }

    /// Sorts the recent segments that weigh at least `min_weight`.
    fn classes(&self, min_weight: u64) -> Vec<Class> {
        let mut classes: Vec<Class> = Vec::new();
        let mut previous = None;
        for segment in self.recent.iter().filter(|segment| segment.weight >= min_weight) {
            let mut index =
                classes.iter().position(|class| class.contents.resembles(&segment.contents));
            if index.is_none() && classes.len() < MAX_CLASSES {
                index = Some(classes.len());
                classes.push(Class {
                    contents: segment.contents,
                    weights: Vec::new(),
                    weight_of_late: 0,
                    repeats: 0,
                });
            }
            if let Some(index) = index {
                classes[index].weights.push(segment.weight);
                classes[index].repeats += usize::from(previous == Some(index));
            }
            previous = index;
        }
        for class in &mut classes {
            let latest = class.weights.iter().rev().take(LATEST_SEGMENTS);
            class.weight_of_late = latest.copied().max().unwrap_or(0);
            class.weights.sort_unstable();
        }
        classes
    }
}
