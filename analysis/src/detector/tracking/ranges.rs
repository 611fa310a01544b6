//! What a process's ranges say of its steps. Ranges whose names differ only in ids are one family.
//!
//! Ranges never set the pace of a GPU that has a rhythm of its own. They name its steps, and show
//! that a gap lies inside one.

use crate::detector::thresholds::{MIN_EPISODE, Pace};
use crate::detector::update::StepRange;
use crate::spans::{Span, Timed};
use gputrail_model::kinds::RangeKind;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::collections::VecDeque;
use std::hash::BuildHasher;

const MAX_FAMILIES: usize = 128;
const LONG_RANGES_KEPT: usize = 256;
const INSTANCES_KEPT: usize = 16;
/// Fewer instances have no usual length.
const MIN_INSTANCES: u64 = 5;
/// After its first instances, only one in this many is searched for a launch.
const SEARCHED_SHARE: u64 = 64;

pub type FamilyKey = u64;

#[derive(Clone, Copy)]
pub struct HeldRange {
    pub span: Span,
    pub thread: u64,
    pub family: FamilyKey,
}

pub struct Family {
    pub name: String,
    pub kind: RangeKind,
    /// How many instances have come, and how many of those have been swept.
    arrived: u64,
    swept: u64,
    time: u64,
    pub launches: bool,
    pub recent: VecDeque<Span>,
}

impl Family {
    pub fn median(&self) -> u64 {
        let mut lengths: Vec<_> = self.recent.iter().map(Timed::length).collect();
        lengths.sort_unstable();
        lengths.get(lengths.len().saturating_sub(1) / 2).copied().unwrap_or(0)
    }

    /// The median time from one instance's start to the next's.
    fn period(&self) -> u64 {
        let starts = self.recent.iter().zip(self.recent.iter().skip(1));
        let mut periods: Vec<_> =
            starts.map(|(one, next)| next.start.abs_diff(one.start)).collect();
        periods.sort_unstable();
        periods.get(periods.len().saturating_sub(1) / 2).copied().unwrap_or(0)
    }

    fn repeats(&self) -> bool {
        self.launches && self.swept >= MIN_INSTANCES
    }

    /// Whether it launches work, and holds no more than a step. A request's range holds many.
    pub fn lies_in_step(&self, pace: Pace) -> bool {
        self.repeats() && self.median() / 2 <= pace.whole_step()
    }
}

#[derive(Default)]
pub struct Ranges {
    families: FxHashMap<FamilyKey, Family>,
    /// The swept ranges that are long enough to hold an episode, in order of their ends.
    long: VecDeque<HeldRange>,
    /// The family that would be the step if the GPU had no rhythm.
    leader: Option<FamilyKey>,
}

impl Ranges {
    /// Gives the key of a family, and makes room for it if it is new.
    pub fn family_key(&mut self, name: &str) -> FamilyKey {
        let key = FxBuildHasher.hash_one(name);
        if let Some(family) = self.families.get_mut(&key) {
            family.arrived += 1;
            return key;
        }
        if self.families.len() >= MAX_FAMILIES {
            self.forget_rarest();
        }
        let family = Family {
            name: name.to_owned(),
            kind: RangeKind::of(name),
            arrived: 1,
            swept: 0,
            time: 0,
            launches: false,
            recent: VecDeque::new(),
        };
        self.families.insert(key, family);
        key
    }

    /// Names that come once must not crowd out those that repeat.
    fn forget_rarest(&mut self) {
        let mut counts: Vec<_> = self.families.values().map(|family| family.arrived).collect();
        counts.sort_unstable();
        let middle = counts[counts.len() / 2];
        self.families.retain(|_, family| family.arrived > middle);
    }

    pub fn family(&self, key: FamilyKey) -> Option<&Family> {
        self.families.get(&key)
    }

    /// Takes the next range in order. Gives its family if that may be the step.
    pub fn sweep(&mut self, range: HeldRange, launches: impl Fn() -> bool) -> Option<&Family> {
        if range.span.length() >= MIN_EPISODE {
            if self.long.len() == LONG_RANGES_KEPT {
                self.long.pop_front();
            }
            self.long.push_back(range);
        }
        let leader_time = self.leader.and_then(|key| self.families.get(&key)).map(|it| it.time);
        let family = self.families.get_mut(&range.family)?;
        let is_searched = family.swept < SEARCHED_SHARE || family.swept % SEARCHED_SHARE == 0;
        family.launches = family.launches || (is_searched && launches());
        family.swept += 1;
        family.time = family.time.saturating_add(range.span.length());
        if family.recent.len() == INSTANCES_KEPT {
            family.recent.pop_front();
        }
        family.recent.push_back(range.span);
        if family.repeats() && leader_time.is_none_or(|time| family.time / 3 * 2 > time) {
            self.leader = Some(range.family);
        }
        let may_be_step = family.kind == RangeKind::Step || self.leader == Some(range.family);
        may_be_step.then_some(family)
    }

    /// The long ranges that have ended, and that overlap a span.
    pub fn around(&self, span: Span) -> impl Iterator<Item = HeldRange> {
        let ended_since =
            self.long.iter().rev().take_while(move |range| range.span.end > span.start);
        ended_since.filter(move |range| range.span.start < span.end).copied()
    }

    /// The family that comes about once in a step, and takes up the most of it.
    pub fn name_of_step(&self, pace: Pace) -> Option<StepRange> {
        if let Some(declared) = self.families.values().find(|it| it.kind == RangeKind::Step) {
            return Some(StepRange { name: declared.name.clone(), spans_step: true });
        }
        let comes_once = |family: &&Family| {
            family.lies_in_step(pace) && family.period().max(family.median()) >= pace.step / 2
        };
        let candidates = self.families.values().filter(comes_once);
        let family = candidates.max_by_key(|family| (family.time, &family.name))?;
        Some(StepRange { name: family.name.clone(), spans_step: family.median() >= pace.step / 2 })
    }
}
