//! What each of a unit's kernels usually takes, and which of them marks a step.
//!
//! A kernel of a layer comes back every few launches, and the sampler's once in a step. So the
//! marker is the kernel with the longest regular period, counted in launches. Counting launches
//! rather than time keeps idle spells and stalls from hiding the period.

use crate::names::NameId;
use rustc_hash::FxHashMap;

const MAX_KERNELS: usize = 4096;
/// How many of a kernel's last instances are remembered.
const KEPT: usize = 8;
/// A period is regular once it has come this many times more than other periods.
const MIN_VOTES: u8 = 3;
const MAX_VOTES: u8 = 8;
/// Two periods are the same if they differ by one part in this many.
const PERIOD_TOLERANCE: u64 = 32;
/// A marker is given up when it has stayed away for this many of its periods.
const MAX_MISSED_PERIODS: u64 = 16;
/// In a whole step, some kernel comes at least this often. In a layer, none does.
const MIN_DEPTH: u32 = 6;

/// A name, and the graph if the work is a whole graph.
pub type Key = (NameId, u32);

#[derive(Default)]
struct History {
    count: usize,
    /// These two are rings, indexed by `count`.
    starts: [u64; KEPT],
    lengths: [u64; KEPT],
    last_launch: u64,
    period: u64,
    votes: u8,
    /// How often it has come in the marker's period with the number `round`.
    repeats: u32,
    round: u32,
}

impl History {
    fn vote(&mut self, period: u64) {
        if period.abs_diff(self.period) <= self.period / PERIOD_TOLERANCE {
            self.votes = MAX_VOTES.min(self.votes + 1);
        } else if self.votes > 1 {
            self.votes -= 1;
        } else {
            self.period = period;
            self.votes = 1;
        }
    }
}

#[derive(Clone, Copy)]
pub struct Marker {
    pub key: Key,
    pub is_exchange: bool,
    period: u64,
    last_launch: u64,
    /// Whether its last period held layers.
    pub is_deep: bool,
}

/// What a kernel means for the marker.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Ordinary,
    Marker,
    NewMarker,
}

#[derive(Default)]
pub struct Kernels {
    histories: FxHashMap<Key, History>,
    launches: u64,
    pub marker: Option<Marker>,
    /// The number of the marker's present period, and the most repeats of one kernel in it.
    round: u32,
    depth: u32,
}

impl Kernels {
    #[inline]
    pub fn add(&mut self, key: Key, start: u64, length: u64, is_exchange: bool) -> Role {
        if self.histories.len() >= MAX_KERNELS {
            // A program that makes up names without end has no kernels that repeat.
            self.histories.retain(|_, history| history.votes >= MIN_VOTES);
            if self.histories.len() >= MAX_KERNELS / 2 {
                self.histories.clear();
            }
        }
        self.launches += 1;
        let history = self.histories.entry(key).or_default();
        if history.count > 0 {
            history.vote(self.launches - history.last_launch);
        }
        history.last_launch = self.launches;
        history.starts[history.count % KEPT] = start;
        history.lengths[history.count % KEPT] = length;
        history.count += 1;
        history.repeats = if history.round == self.round { history.repeats + 1 } else { 1 };
        history.round = self.round;
        self.depth = self.depth.max(history.repeats);

        let is_regular = history.votes >= MIN_VOTES;
        let role = match self.marker {
            Some(marker) if marker.key == key => Role::Marker,
            _ if !is_regular => return Role::Ordinary,
            Some(marker) if !marker.yields_to(history.period, self.launches) => {
                return Role::Ordinary;
            }
            _ => Role::NewMarker,
        };
        let is_deep = role == Role::Marker && self.depth >= MIN_DEPTH;
        let period = history.period;
        self.marker =
            Some(Marker { key, is_exchange, period, last_launch: self.launches, is_deep });
        self.round = self.round.wrapping_add(1);
        self.depth = 0;
        role
    }

    /// The median length of a kernel's last instances. None if it has not run before.
    pub fn usual(&self, key: Key) -> Option<u64> {
        let history = self.histories.get(&key)?;
        let mut lengths = history.lengths;
        let known = &mut lengths[..history.count.min(KEPT)];
        known.sort_unstable();
        Some(known[(known.len() - 1) / 2])
    }

    /// The longest of a kernel's last instances that began at `since` or later, other than the one
    /// that began at `except`.
    pub fn longest_since(&self, key: Key, since: u64, except: u64) -> Option<u64> {
        let history = self.histories.get(&key)?;
        let instances = history.starts.iter().zip(history.lengths).take(history.count);
        let others = instances.filter(|&(&start, _)| start >= since && start != except);
        others.map(|(_, length)| length).max()
    }

    /// When a kernel's last instances started, the earliest first.
    pub fn recent_starts(&self, key: Key) -> Vec<u64> {
        let Some(history) = self.histories.get(&key) else { return Vec::new() };
        let regular = KEPT.min(usize::from(history.votes) + 1);
        let first = history.count.saturating_sub(regular);
        (first..history.count).map(|index| history.starts[index % KEPT]).collect()
    }
}

impl Marker {
    fn yields_to(self, period: u64, launches: u64) -> bool {
        period > self.period + self.period / 4
            || launches - self.last_launch > self.period * MAX_MISSED_PERIODS
    }
}
