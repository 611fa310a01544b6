//! One GPU's collectives of one name, and whether two such series are the same collectives.

use crate::names::NameId;
use crate::spans::{Span, Timed};

/// How many collectives stand for a series.
pub const PROBES: usize = 64;
/// Two series agree unless more than one probe in this many has no partner.
const PROBES_FOR_EACH_MISS: usize = 32;
/// What the GPUs' clocks, and noticing that the last rank has come, add to the spread of ends.
const END_SLACK: u64 = 20_000;

/// One GPU as one process uses it.
pub struct Unit {
    pub machine: u32,
    /// By name, and then by end.
    collectives: Vec<Span>,
}

impl Unit {
    pub fn new(machine: u32, mut collectives: Vec<Span>) -> Self {
        collectives.sort_unstable_by_key(|span| (span.name, span.end, span.start));
        collectives.shrink_to_fit();
        Self { machine, collectives }
    }

    pub fn count(&self) -> usize {
        self.collectives.len()
    }

    pub fn clear(&mut self) {
        self.collectives.clear();
    }

    pub fn series(&self) -> impl Iterator<Item = Series<'_>> {
        self.collectives.chunk_by(|one, next| one.name == next.name).map(Series)
    }

    pub fn series_named(&self, name: NameId) -> Option<Series<'_>> {
        let rest = &self.collectives[self.collectives.partition_point(|span| span.name < name)..];
        let named = &rest[..rest.partition_point(|span| span.name == name)];
        (!named.is_empty()).then_some(Series(named))
    }

    /// All of its collectives, by end.
    pub fn in_order(&self) -> Vec<Span> {
        let mut all = self.collectives.clone();
        all.sort_by_key(|span| span.end);
        all
    }

    pub fn shift(&mut self, by: i64) {
        for span in &mut self.collectives {
            *span = shifted(*span, by);
        }
    }
}

fn shifted(span: Span, by: i64) -> Span {
    Span {
        start: span.start.saturating_add_signed(by),
        end: span.end.saturating_add_signed(by),
        ..span
    }
}

/// Whether two kernels can be one collective. It ends on no rank before the last has come, and from
/// then on no rank needs much longer than another.
pub fn may_meet(one: Span, other: Span) -> bool {
    let spread = one.length().min(other.length()).saturating_add(END_SLACK);
    one.overlap(other) > 0 && one.end.abs_diff(other.end) <= spread
}

/// Sorted by end, and never empty.
#[derive(Clone, Copy)]
pub struct Series<'a>(pub &'a [Span]);

impl<'a> Series<'a> {
    pub fn name(self) -> NameId {
        self.0[0].name
    }

    /// The place of the one that ends nearest to `end`.
    pub fn nearest(self, end: u64) -> usize {
        let after = self.0.partition_point(|span| span.end < end).min(self.0.len() - 1);
        let before = after.saturating_sub(1);
        let distance = |index: usize| self.0[index].end.abs_diff(end);
        if distance(before) < distance(after) { before } else { after }
    }

    /// Those that end while `other` was recorded, once `shift` is added to its times.
    pub fn during(self, other: Series, shift: i64) -> &'a [Span] {
        let from = other.0[0].start.saturating_add_signed(shift);
        let until = other.0[other.0.len() - 1].end.saturating_add_signed(shift);
        let rest = &self.0[self.0.partition_point(|span| span.end < from)..];
        &rest[..rest.partition_point(|span| span.start <= until)]
    }

    /// Whether nearly all of this series meet one of `other`, once `shift` is added to its times.
    pub fn is_within(self, other: Series, shift: i64) -> bool {
        let shared = self.during(other, shift);
        let mut misses_left = shared.len().min(PROBES) / PROBES_FOR_EACH_MISS;
        for probe in probes(shared) {
            let probe = shifted(probe, shift.saturating_neg());
            if !may_meet(probe, other.0[other.nearest(probe.end)]) {
                let Some(left) = misses_left.checked_sub(1) else { return false };
                misses_left = left;
            }
        }
        !shared.is_empty()
    }
}

/// Evenly spread, but in no fixed rhythm, which could always hit the same layer of a step.
pub fn probes(spans: &[Span]) -> impl Iterator<Item = Span> {
    let stretches = spans.chunks(spans.len().div_ceil(PROBES).max(1));
    stretches.enumerate().map(|(index, stretch)| stretch[index * index / 3 % stretch.len()])
}
