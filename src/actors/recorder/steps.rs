//! Finds the program's repeating step, and notices one that is far slower than those before it.
//!
//! Steps are ranges that launch GPU work, else the times between graph launches, else those between
//! collectives. A slow one waits here until all its records have come, and is then judged by them.

use super::anatomy::Anatomy;
use super::history::History;
use gputrail_model::kinds::CallKind;
use gputrail_model::time::SECOND;

use crate::actors::recorder::window::Window;
use crate::pipeline::batch::Batch;
use gputrail_model::names::{Cache, Name};
use gputrail_model::range_family::range_family;
use gputrail_model::records::{Operation, Range, RangeEnd};
use gputrail_model::units;
use gputrail_model::vocabulary::RANGE_SEPARATOR;
use gputrail_protocol::incident::Incident;
use gputrail_protocol::settings::trigger::STEP;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;

const MAX_FAMILIES: usize = 64;
const MAX_SUSPECTS: usize = 64;
const MAX_UNSORTED: usize = 1 << 16;
const CACHE_BYTES: usize = 1 << 20;
/// A few quick launches in a row are a part of some step, and no steps themselves.
const MIN_RHYTHM: u64 = SECOND / 5;
/// With no work for this long, the step that was under way is over.
const PAUSE: u64 = SECOND;
/// How often the families' weights are halved.
const HALF_LIFE: u64 = 10 * SECOND;

/// The ranges of one name, whatever number ends it.
#[derive(Default)]
struct Family {
    history: History,
    /// The time spent in them of late.
    weight: u64,
    launches_work: bool,
}

/// Steps that last from one event to the next.
#[derive(Default)]
struct Beat {
    /// The times of the events that may still have others come before them.
    unsorted: Vec<u64>,
    last: Option<u64>,
    history: History,
}

const GRAPHS: usize = 0;
const COLLECTIVES: usize = 1;

enum Source {
    Range(u64, Name),
    Beat(usize),
}

struct Suspect {
    source: Source,
    start: u64,
    end: u64,
}

pub struct Steps {
    /// By the hash of the name.
    families: FxHashMap<u64, Family>,
    family_of: Cache<u64, u64>,

    /// Since the last `settle`.
    paths_seen: Cache<u64, ()>,
    beats: [Beat; 2],
    suspects: Vec<Suspect>,
    next_decay: u64,
    pub last_work_end: u64,
}

impl Default for Steps {
    fn default() -> Self {
        let (families, beats, suspects) = Default::default();
        let (family_of, paths_seen) = (Cache::new(CACHE_BYTES), Cache::new(CACHE_BYTES));
        Self { families, family_of, paths_seen, beats, suspects, next_decay: 0, last_work_end: 0 }
    }
}

fn family_key(name: &str) -> u64 {
    FxBuildHasher.hash_one(range_family(name))
}

#[inline]
fn cached<T: Copy>(cache: &mut Cache<u64, T>, name: &Name, find: fn(&str) -> T) -> T {
    cache.get(&name.id()).copied().unwrap_or_else(|| {
        let found = find(name.text());
        cache.insert(name.id(), found, 0);
        found
    })
}

impl Steps {
    pub fn observe(&mut self, batch: &Batch) {
        batch.ranges.iter().for_each(|range| self.observe_range(range));
        let mut last_path = 0;
        for work in &batch.work {
            self.last_work_end = self.last_work_end.max(work.end);
            if let Some(path) = &work.range
                && std::mem::replace(&mut last_path, path.id()) != path.id()
                && self.paths_seen.get(&path.id()).is_none()
            {
                self.paths_seen.insert(path.id(), (), 0);
                for name in path.text().split(RANGE_SEPARATOR) {
                    self.families
                        .entry(family_key(name))
                        .and_modify(|family| family.launches_work = true);
                }
            }
            if let Operation::Kernel { kernel, .. } = &work.operation
                && kernel.name.kind.is_exchange()
            {
                self.beats[COLLECTIVES].unsorted.push(work.start);
            }
        }
        let graph_launches =
            batch.calls.iter().filter(|call| call.function.kind == CallKind::GraphLaunch);
        self.beats[GRAPHS].unsorted.extend(graph_launches.map(|call| call.start));
        for index in [GRAPHS, COLLECTIVES] {
            if self.beats[index].unsorted.len() > MAX_UNSORTED {
                self.count_beats(index, u64::MAX);
            }
        }
    }

    #[inline]
    fn observe_range(&mut self, range: &Range) {
        let RangeEnd::At(end) = range.end else { return };
        let key = cached(&mut self.family_of, &range.label.name, family_key);
        if self.families.len() == MAX_FAMILIES && !self.families.contains_key(&key) {
            let lightest = self.families.iter().min_by_key(|(_, family)| family.weight);
            lightest
                .map(|(&key, _)| key)
                .into_iter()
                .for_each(|key| drop(self.families.remove(&key)));
        }
        let (family, length) = (self.families.entry(key).or_default(), end - range.start);
        if family.history.is_slow(length) && self.suspects.len() < MAX_SUSPECTS {
            let source = Source::Range(key, range.label.name.clone());
            self.suspects.push(Suspect { source, start: range.start, end });
        } else {
            family.weight += length;
            family.history.learn(length, end);
        }
    }

    fn count_beats(&mut self, index: usize, complete: u64) {
        let Beat { unsorted, last, history } = &mut self.beats[index];
        unsorted.sort_unstable();
        for end in unsorted.drain(..unsorted.partition_point(|&time| time <= complete)) {
            let Some(start) = last.replace(end).filter(|&start| start < end) else { continue };
            if !history.is_slow(end - start) {
                history.learn(end - start, end);
            } else if self.suspects.len() < MAX_SUSPECTS {
                self.suspects.push(Suspect { source: Source::Beat(index), start, end });
            }
        }
    }

    fn live_families(&self, time: u64) -> impl Iterator<Item = &Family> {
        self.families.values().filter(move |family| family.history.is_live(time))
    }

    /// A range inside the step is none, but one around it, such as a request's, hides none.
    fn is_step(&self, family: &Family, time: u64) -> bool {
        let working = self.live_families(time).filter(|family| family.launches_work);
        match working.map(|family| family.weight).max() {
            Some(heaviest) => family.launches_work && family.weight >= heaviest / 2,
            // Ranges with a start and an end, and all if calls are off, are never seen to launch work.
            None => {
                let heaviest = self.live_families(time).map(|family| family.weight).max();
                !self.beats.iter().any(|beat| beat.history.is_live(time))
                    && family.weight >= heaviest.unwrap_or(0) / 2
            }
        }
    }

    /// The length from which a step that is open is slow. None for any other range.
    pub fn limit_for(&self, range: &Range) -> Option<u64> {
        let family = self.families.get(&family_key(range.label.name.text()))?;
        family.history.limit.filter(|_| family.launches_work && self.is_step(family, range.start))
    }

    /// Judges the slow steps that ended before `complete`, up to which all records have come.
    pub fn settle(&mut self, complete: u64, window: &Window, found: &mut Vec<Incident>) {
        for index in [GRAPHS, COLLECTIVES] {
            self.count_beats(index, complete);
            // The next beat may come only with the next request, or never.
            let (beat, end) = (&mut self.beats[index], self.last_work_end);
            if end + PAUSE <= complete && beat.last.is_some_and(|last| last < end) {
                beat.unsorted.push(end);
                self.count_beats(index, complete);
            }
        }
        let due: Vec<_> = self.suspects.extract_if(.., |suspect| suspect.end <= complete).collect();
        found.extend(due.into_iter().filter_map(|suspect| self.judge(suspect, window)));
        // A family may have come only after the work that it launched.
        self.paths_seen = Cache::new(CACHE_BYTES);
        if complete >= self.next_decay {
            self.next_decay = complete.saturating_add(HALF_LIFE);
            self.families.values_mut().for_each(|family| family.weight /= 2);
        }
    }

    fn judge(
        &mut self,
        Suspect { source, start, end }: Suspect,
        window: &Window,
    ) -> Option<Incident> {
        let (known, length) = ((start.max(window.since).min(end), end), end - start);
        let (what, length, median) = match source {
            Source::Range(key, name) => {
                let family = self.families.get(&key)?;
                let (median, is_slow) = (family.history.median, family.history.is_slow(length));
                let is_stall = is_slow && self.is_step(family, start) && {
                    let anatomy = Anatomy::of(window, known);
                    (anatomy.has_work || family.launches_work)
                        && anatomy.is_stalled_range((length - median).min(end - known.0))
                };
                let family = self.families.get_mut(&key)?;
                // One stall must not make its range outweigh the step.
                family.weight += median;
                family.history.learn(length, end);
                is_stall.then(|| (name.text().to_owned(), length, median))?
            }
            Source::Beat(index) => {
                let has_better = self.live_families(start).any(|family| family.launches_work)
                    || self.beats[..index].iter().any(|beat| beat.history.is_live(start));
                if has_better {
                    return None;
                }
                let (anatomy, history) =
                    (Anatomy::of(window, known), &mut self.beats[index].history);
                let length = end - known.0 - anatomy.waiting_for_requests();
                let median = history.median;
                let is_stall = history.is_slow(length)
                    && history.regular_time() >= MIN_RHYTHM
                    && anatomy.is_stalled_interval(length - median);
                history.learn(length, end);
                let events = ["graph launches", "collectives"][index];
                is_stall.then(|| (format!("a step between {events}"), length, median))?
            }
        };
        let reason = format!(
            "{what} took {}, and its median is {}",
            units::time(length),
            units::time(median)
        );
        Some(Incident { time: end, trigger: STEP.into(), reason })
    }
}
