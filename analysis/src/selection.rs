//! The part of a run that a report is asked to keep to: some ranks, and the time in some ranges.
//!
//! A range comes after the calls in it, so the ranges are found in a pass of their own.

use crate::events::{Call, Consumer, Event, ProcessId, Range, TooLarge, Work};
use crate::names::{NameId, Names};
use crate::spans::Span;
use gputrail_model::range_family::range_family;
use gputrail_model::vocabulary::RANGE_SEPARATOR;
use rustc_hash::{FxHashMap, FxHashSet};
use wildmatch::WildMatch;

const MAX_INSTANCES: usize = 1 << 21;
/// Between this many launches and twice as many are remembered, for work that has yet to come.
const LAUNCHES_HELD: usize = 1 << 19;

/// A glob for the name of a range, with or without the number at its end.
struct Pattern {
    glob: WildMatch,
    /// By name or path: whether it has a range that matches.
    known: FxHashMap<NameId, bool>,
}

impl Pattern {
    fn matches(&mut self, path: NameId, names: &Names) -> bool {
        *self.known.entry(path).or_insert_with(|| {
            let is_match = |name| self.glob.matches(name) || self.glob.matches(&range_family(name));
            names.text(path).split(RANGE_SEPARATOR).any(is_match)
        })
    }
}

/// Finds the ranges that a glob names.
pub struct RangeFinder {
    pattern: Pattern,
    instances: FxHashMap<ProcessId, Vec<Span>>,
    count: usize,
}

impl RangeFinder {
    pub fn new(glob: &str) -> Self {
        let pattern =
            Pattern { glob: WildMatch::new_case_insensitive(glob), known: FxHashMap::default() };
        Self { pattern, instances: FxHashMap::default(), count: 0 }
    }

    pub fn has_found_any(&self) -> bool {
        self.count > 0
    }

    fn add(&mut self, range: Range, end: u64, names: &Names) -> Result<(), TooLarge> {
        if self.pattern.matches(range.span.name, names) {
            self.count += 1;
            self.instances
                .entry(range.process)
                .or_default()
                .push(Span::unnamed(range.span.start, end));
        }
        if self.count > MAX_INSTANCES {
            return Err(TooLarge("over two million of its ranges match"));
        }
        Ok(())
    }
}

impl Consumer for RangeFinder {
    fn take(&mut self, event: Event, names: &mut Names) -> Result<(), TooLarge> {
        match event {
            Event::Range(range) => self.add(range, range.span.end, names),
            Event::OpenRange(range) => self.add(range, u64::MAX, names),
            _ => Ok(()),
        }
    }
}

/// The default selects everything.
#[derive(Default)]
pub struct Selection {
    processes: Option<FxHashSet<ProcessId>>,
    /// With each process's instances in order, and joined where they overlap.
    ranges: Option<RangeFinder>,
    launches: FxHashSet<(ProcessId, u64)>,
    older_launches: FxHashSet<(ProcessId, u64)>,
}

impl Selection {
    pub fn keep_to_processes(&mut self, processes: impl IntoIterator<Item = ProcessId>) {
        self.processes = Some(processes.into_iter().collect());
    }

    /// `found` must have taken all the events.
    pub fn keep_to_ranges(&mut self, mut found: RangeFinder) {
        for instances in found.instances.values_mut() {
            instances.sort_by_key(|span| span.start);
            instances.dedup_by(|next, earlier| {
                let overlaps = next.start <= earlier.end;
                if overlaps {
                    earlier.end = earlier.end.max(next.end);
                }
                overlaps
            });
        }
        // Another pass may number the names differently.
        found.pattern.known.clear();
        self.ranges = Some(found);
    }

    pub fn keeps_to_ranges(&self) -> bool {
        self.ranges.is_some()
    }

    #[inline]
    pub fn has_process(&self, process: ProcessId) -> bool {
        self.processes.as_ref().is_none_or(|selected| selected.contains(&process))
    }

    /// The times that are selected, in order and apart. None if all are.
    pub fn times(&self, process: ProcessId) -> Option<&[Span]> {
        let found = self.ranges.as_ref()?;
        Some(found.instances.get(&process).map_or(&[], Vec::as_slice))
    }

    /// The first selected time that ends after `time`. None if there is none.
    #[inline]
    fn next_time(&self, process: ProcessId, time: u64) -> Option<Span> {
        let times = self.times(process).unwrap_or(&[Span {
            start: 0,
            end: u64::MAX,
            name: NameId::UNNAMED,
        }]);
        let next = times.get(times.partition_point(|span| span.end <= time));
        next.copied().filter(|_| self.has_process(process))
    }

    #[inline]
    pub fn has_moment(&self, process: ProcessId, time: u64) -> bool {
        self.next_time(process, time).is_some_and(|next| next.start <= time)
    }

    pub fn meets(&self, process: ProcessId, span: Span) -> bool {
        self.next_time(process, span.start).is_some_and(|next| next.start <= span.end)
    }

    /// A call of any thread counts, since PyTorch runs a backward pass on threads of its own.
    #[inline]
    pub fn take_call(&mut self, call: &Call) -> bool {
        let is_selected = self.has_moment(call.process, call.span.start);
        if is_selected
            && self.ranges.is_some()
            && let Some(submission) = call.submission
        {
            if self.launches.len() >= LAUNCHES_HELD {
                self.older_launches = std::mem::take(&mut self.launches);
            }
            self.launches.insert((call.process, submission));
        }
        is_selected
    }

    #[inline]
    pub fn has_work(&mut self, work: &Work, names: &Names) -> bool {
        if !self.has_process(work.process) {
            return false;
        }
        let Some(found) = &mut self.ranges else { return true };
        let launch = work.submission.map(|submission| (work.process, submission));
        work.range.is_some_and(|path| found.pattern.matches(path, names))
            || launch.is_some_and(|launch| {
                self.launches.contains(&launch) || self.older_launches.contains(&launch)
            })
    }
}
