//! The places where this program waits for requests, beyond those that all programs use.
//!
//! A stall that recurs must stay a stall, so being seen again is not enough. A place is learnt when:
//! - the program was there just before it first gave its GPU work, as a server is before its first request;
//! - it has once waited there for very long, and then gone on;
//! - its spells there come as requests do: often, and each of a different length.

use super::places;
use crate::host_facts::{Activity, Frame, IdlePlace, State};
use crate::spans::{Span, Timed};
use gputrail_model::time::{MILLISECOND, SECOND};
use rustc_hash::{FxHashMap, FxHasher};
use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use wildmatch::WildMatch;

/// The limit on learnt places, and on places whose spells are remembered.
const MAX_PLACES: usize = 1024;
pub const MAX_GLOBS: usize = 256;
const START_REACH: u64 = SECOND;
/// The least time at one place before the first work. Code that computes gets there for other reasons too.
const START_WAIT: u64 = 40 * MILLISECOND;
const START_SPIN: u64 = 100 * MILLISECOND;
const VERY_LONG: u64 = 5 * SECOND;
/// So many spells, the longest twice the shortest, must fill a third of the time since the first.
const SPELLS: usize = 4;

/// Tells places apart by their callers' lines too, since one helper may serve a wait and a stall.
fn key(stack: &[Arc<Frame>], is_busy: bool) -> u64 {
    let mut hasher = FxHasher::default();
    for (depth, frame) in stack.iter().enumerate() {
        let line = if depth == 0 && is_busy { None } else { Some(frame.line) };
        (&frame.function, &frame.file, line).hash(&mut hasher);
    }
    hasher.finish()
}

/// Sums the time in `span` by place, the most first. It leaves out what can be no wait for requests.
fn by_place<'a>(
    activities: impl Iterator<Item = &'a Activity>,
    span: Span,
) -> Vec<(u64, &'a Activity)> {
    let mut places = FxHashMap::default();
    for activity in activities {
        let Activity { state, stack, .. } = activity;
        let may_idle = matches!(
            state,
            State::Running | State::Lock | State::Sleep | State::Pipe | State::Blocked
        );
        if may_idle && !stack.is_empty() && !places::is_errand(stack) {
            let (time, _) = places.entry(key(stack, state.is_busy())).or_insert((0, activity));
            *time += activity.share_of(span);
        }
    }
    let mut places: Vec<_> = places.into_values().collect();
    places.sort_by_key(|&(time, activity)| (std::cmp::Reverse(time), activity.start));
    places
}

#[derive(Default)]
pub struct IdlePlaces {
    globs: Vec<(String, WildMatch)>,
    /// True for a file of a `watch`, which begins in the middle of a run.
    pub is_closed: bool,
    learnt: FxHashMap<u64, IdlePlace>,
    /// The latest spells at each place that is not learnt.
    spells: FxHashMap<u64, VecDeque<Span>>,
}

impl IdlePlaces {
    pub fn add_glob(&mut self, glob: String) {
        if self.globs.len() < MAX_GLOBS && self.globs().all(|known| known != glob) {
            let compiled = WildMatch::new_case_insensitive(&glob);
            self.globs.push((glob, compiled));
        }
    }

    pub fn globs(&self) -> impl Iterator<Item = &str> {
        self.globs.iter().map(|(glob, _)| glob.as_str())
    }

    pub fn learnt(&self) -> impl Iterator<Item = &IdlePlace> {
        self.learnt.values()
    }

    pub fn add(&mut self, place: IdlePlace) {
        if self.learnt.len() < MAX_PLACES {
            self.learnt.entry(key(&place.stack, place.state.is_busy())).or_insert(place);
        }
    }

    /// Whether the user or an engine has named this function or range as one to wait in.
    pub fn is_named(&self, name: &str) -> bool {
        places::is_engines_idle_name(name) || self.globs.iter().any(|(_, glob)| glob.matches(name))
    }

    /// Whether the place had been learnt by `time`.
    pub fn has_learnt(&self, stack: &[Arc<Frame>], is_busy: bool, time: u64) -> bool {
        !self.learnt.is_empty()
            && self.learnt.get(&key(stack, is_busy)).is_some_and(|place| place.since <= time)
    }

    fn learn(&mut self, activity: &Activity, since: u64) {
        self.add(IdlePlace { since, state: activity.state, stack: activity.stack.clone() });
    }

    pub(super) fn before_first_work(time: u64) -> Span {
        Span::unnamed(time.saturating_sub(START_REACH), time)
    }

    pub(super) fn learn_from_start<'a>(
        &mut self,
        activities: impl Iterator<Item = &'a Activity>,
        before: Span,
    ) {
        if self.is_closed {
            return;
        }
        for (time, activity) in by_place(activities, before) {
            if time >= if activity.state.is_busy() { START_SPIN } else { START_WAIT } {
                self.learn(activity, before.end);
            }
        }
    }

    /// Takes a spell in an unfamiliar place, which may be told of again as it grows. True if the place
    /// is now learnt.
    pub(super) fn learn_from_spell<'a>(
        &mut self,
        activities: impl Iterator<Item = &'a Activity>,
        spell: Span,
    ) -> bool {
        let places = by_place(activities, spell);
        let Some(&(_, main)) = places.first().filter(|_| !self.is_closed) else { return false };
        if self.spells.len() >= MAX_PLACES {
            self.spells.clear();
        }
        let spells = self.spells.entry(key(&main.stack, main.state.is_busy())).or_default();
        if spells.back().is_some_and(|last| last.start > spell.end) {
            return false;
        }
        // All the ranks of a job wait together.
        spells.pop_back_if(|last| last.end >= spell.start);
        let has_waited_long =
            !main.state.is_busy() && spells.iter().any(|earlier| earlier.length() >= VERY_LONG);
        spells.push_back(spell);
        if spells.len() > SPELLS {
            spells.pop_front();
        }
        if !has_waited_long && !are_like_requests(spells) {
            return false;
        }
        // A loop that spins is seen in several functions.
        for &(_, activity) in places.iter().filter(|(time, _)| *time >= spell.length() / 10) {
            self.learn(activity, spell.start);
        }
        true
    }
}

fn are_like_requests(spells: &VecDeque<Span>) -> bool {
    if spells.len() < SPELLS {
        return false;
    }
    let mut lengths: Vec<u64> = spells.iter().map(Timed::length).collect();
    let whole = spells[SPELLS - 1].end.saturating_sub(spells[0].start);
    let is_often = lengths.iter().sum::<u64>() >= whole / 3;
    // The newest may still be growing, so it is no evidence of a short one.
    let newest = lengths.pop().unwrap_or_default();
    lengths.sort_unstable();
    is_often && lengths[SPELLS - 2].max(newest) / 2 >= lengths[0]
}
