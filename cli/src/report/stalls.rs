//! Finds the steps that took far longer than usual, and the process that held the others up.
//!
//! A step is the repeating range in which a process spends the most time. The time that a slow one
//! lost is on the GPU if one long kernel fills most of it, and on the host if one long gap in the
//! GPU's work does. If that kernel is a collective, the process only waited for another.

use super::names::{NameId, Names};
use rustc_hash::FxHashMap;
use serde::Serialize;

const SLOWDOWN: u64 = 10;
/// Fewer instances have no usual length.
const MIN_REPEATS: u64 = 8;
const MAX_RANGE_NAMES: usize = 64;
/// Of each kind of thing, only this many of the longest are kept.
const KEPT: usize = 64;

#[derive(Serialize, Debug, PartialEq)]
pub struct Stall {
    pub rank: u32,
    pub start_ns: u64,
    pub duration_ns: u64,
    pub side: &'static str,
    /// The range that was slow.
    pub range: String,
}

#[derive(Clone, Copy)]
pub struct Span {
    pub start: u64,
    pub end: u64,
    pub name: NameId,
}

impl Span {
    fn length(self) -> u64 {
        self.end - self.start
    }

    fn within(self, other: Span) -> Span {
        let start = self.start.max(other.start);
        Span { start, end: self.end.min(other.end).max(start), ..self }
    }
}

#[derive(Default)]
pub struct Longest(Vec<Span>);

impl Longest {
    pub fn add(&mut self, span: Span) {
        if self.0.len() < KEPT || span.length() > self.0[KEPT - 1].length() {
            self.0.truncate(KEPT - 1);
            self.0.insert(self.0.partition_point(|kept| kept.length() >= span.length()), span);
        }
    }

    fn most_of(&self, step: Span) -> Option<Span> {
        self.0.iter().map(|span| span.within(step)).max_by_key(|span| span.length())
    }
}

#[derive(Default)]
struct Repeats {
    /// Counts by length, in buckets an eighth of a power of two wide.
    lengths: std::collections::BTreeMap<u64, u64>,
    count: u64,
    total: u64,
    longest: Longest,
}

impl Repeats {
    fn median(&self) -> u64 {
        let mut seen = 0;
        let is_middle = |&(_, count): &(&u64, &u64)| {
            seen += count;
            seen * 2 >= self.count
        };
        self.lengths.iter().find(is_middle).map_or(0, |(&length, _)| length)
    }
}

/// One process's evidence.
#[derive(Default)]
pub struct Evidence {
    ranges: FxHashMap<NameId, Repeats>,
    kernels: Longest,
}

impl Evidence {
    pub fn range(&mut self, span: Span) {
        if self.ranges.len() >= MAX_RANGE_NAMES && !self.ranges.contains_key(&span.name) {
            // Names that come once must not crowd out the ones that repeat.
            let Some((&least, _)) = self.ranges.iter().min_by_key(|(_, repeats)| repeats.count)
            else {
                return;
            };
            self.ranges.remove(&least);
        }
        let (repeats, shift) =
            (self.ranges.entry(span.name).or_default(), span.length().max(8).ilog2() - 3);
        *repeats.lengths.entry(span.length() >> shift << shift).or_default() += 1;
        repeats.count += 1;
        repeats.total = repeats.total.saturating_add(span.length());
        repeats.longest.add(span);
    }

    pub fn kernel(&mut self, span: Span) {
        self.kernels.add(span);
    }

    pub fn held(&self) -> usize {
        KEPT * 4 * (1 + self.ranges.len())
    }

    pub fn stalls(&self, rank: u32, gaps: &[&Longest], names: &Names) -> Vec<Stall> {
        let repeating = self.ranges.values().filter(|repeats| repeats.count >= MIN_REPEATS);
        let Some(steps) = repeating.max_by_key(|repeats| repeats.total) else { return Vec::new() };
        let usual = steps.median().max(1);
        let explain = |&step: &Span| {
            let explains = |span: &Span| span.length() >= (step.length() - usual) / 2;
            let is_collective = |kernel: Span| {
                ["nccl", "rccl"]
                    .iter()
                    .any(|word| names.text(kernel.name).to_lowercase().contains(word))
            };
            let (span, side) = match self.kernels.most_of(step).filter(explains) {
                Some(kernel) if is_collective(kernel) => return None,
                Some(kernel) => (kernel, "gpu"),
                None => (gaps.iter().find_map(|gaps| gaps.most_of(step).filter(explains))?, "host"),
            };
            Some(Stall {
                rank,
                start_ns: span.start,
                duration_ns: span.length(),
                side,
                range: names.text(step.name).to_owned(),
            })
        };
        steps
            .longest
            .0
            .iter()
            .filter(|step| step.length() / SLOWDOWN >= usual)
            .filter_map(explain)
            .collect()
    }
}
