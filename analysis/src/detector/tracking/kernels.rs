//! What each of a unit's kernels usually takes, and which of them marks a step.
//!
//! A kernel of a layer comes back every few launches, and the sampler's once in a step. So the
//! marker is the kernel with the longest regular period, counted in launches. Counting launches
//! rather than time keeps idle spells and stalls from hiding the period.

use crate::names::NameId;
use gputrail_model::memo::Memo;
use rustc_hash::FxHashMap;

const MAX_KERNELS: usize = 4096;
/// More kernels than a model's step has.
const MEMO_PLACES: usize = 1024;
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

/// No two keys have the same.
#[inline]
fn number((name, graph): Key) -> u64 {
    u64::from(graph) << u32::BITS | u64::from(name.number())
}

#[derive(Clone, Copy, Default)]
struct Instance {
    start: u64,
    length: u64,
}

#[derive(Default)]
struct History {
    key: Key,
    count: usize,
    /// A ring, indexed by `count`.
    instances: [Instance; KEPT],
    last_launch: u64,
    period: u64,
    votes: u8,
    /// How often it has come in the marker's period with the number `round`.
    repeats: u32,
    round: u32,
}

impl History {
    #[inline(always)]
    fn vote(&mut self, period: u64) {
        if period == self.period || period.abs_diff(self.period) <= self.period / PERIOD_TOLERANCE {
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
    /// It yields to a regular kernel with a longer period than this, and to any after this launch.
    longest_lesser_period: u64,
    last_awaited_launch: u64,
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
    histories: Vec<History>,
    /// Where each is in `histories`.
    places: FxHashMap<Key, usize>,
    recent_places: Memo<usize, MEMO_PLACES>,
    launches: u64,
    pub marker: Option<Marker>,
    /// The number of the marker's present period, and the most repeats of one kernel in it.
    round: u32,
    depth: u32,
}

impl Kernels {
    #[inline]
    pub fn add(&mut self, key: Key, start: u64, length: u64, is_exchange: bool) -> Role {
        let known = self.recent_places.get(number(key));
        let place = known.unwrap_or_else(|| self.look_up(key));
        self.note(place, start, length);

        let history = &self.histories[place];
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
        self.marker = Some(Marker {
            key,
            is_exchange,
            longest_lesser_period: period + period / 4,
            last_awaited_launch: self.launches + period * MAX_MISSED_PERIODS,
            is_deep,
        });
        self.round = self.round.wrapping_add(1);
        self.depth = 0;
        role
    }

    /// As `add`, for a kernel that is sure to be `Role::Ordinary`. Any other is left alone.
    #[inline(always)]
    pub fn add_if_ordinary(&mut self, key: Key, start: u64, length: u64) -> bool {
        let Some(place) = self.recent_places.get(number(key)) else { return false };
        let history = &self.histories[place];
        let launch = self.launches + 1;
        let longest_period = history.period.max(launch - history.last_launch);
        let stays_irregular = || history.votes + 1 < MIN_VOTES;
        let is_ordinary = match &self.marker {
            Some(marker) if marker.key == key => false,
            Some(marker) => !marker.yields_to(longest_period, launch) || stays_irregular(),
            None => stays_irregular(),
        };
        if is_ordinary {
            self.note(place, start, length);
        }
        is_ordinary
    }

    #[inline(always)]
    fn note(&mut self, place: usize, start: u64, length: u64) {
        let history = &mut self.histories[place];
        self.launches += 1;
        if history.count > 0 {
            history.vote(self.launches - history.last_launch);
        }
        history.last_launch = self.launches;
        history.instances[history.count % KEPT] = Instance { start, length };
        history.count += 1;
        history.repeats = if history.round == self.round { history.repeats + 1 } else { 1 };
        history.round = self.round;
        self.depth = self.depth.max(history.repeats);
    }

    /// Gives the place of a kernel's history, which is new if it had none.
    #[inline(never)]
    fn look_up(&mut self, key: Key) -> usize {
        if self.histories.len() >= MAX_KERNELS {
            self.forget_irregular();
        }
        let place = *self.places.entry(key).or_insert(self.histories.len());
        if place == self.histories.len() {
            self.histories.push(History { key, ..History::default() });
        }
        self.recent_places.insert(number(key), place);
        place
    }

    /// A program that makes up names without end has no kernels that repeat.
    fn forget_irregular(&mut self) {
        self.histories.retain(|history| history.votes >= MIN_VOTES);
        if self.histories.len() >= MAX_KERNELS / 2 {
            self.histories.clear();
        }
        self.places = self.histories.iter().map(|history| history.key).zip(0..).collect();
        self.recent_places.clear();
    }

    fn history(&self, key: Key) -> Option<&History> {
        Some(&self.histories[*self.places.get(&key)?])
    }

    /// The median length of a kernel's last instances. None if it has not run before.
    pub fn usual(&self, key: Key) -> Option<u64> {
        let history = self.history(key)?;
        let mut lengths = history.instances.map(|instance| instance.length);
        let known = &mut lengths[..history.count.min(KEPT)];
        known.sort_unstable();
        Some(known[(known.len() - 1) / 2])
    }

    /// The lengths of a kernel's last instances that began at `since` or later, other than the one
    /// that began at `except`. The shortest comes first.
    pub fn lengths_since(&self, key: Key, since: u64, except: u64) -> Vec<u64> {
        let Some(history) = self.history(key) else { return Vec::new() };
        let instances = history.instances.iter().take(history.count);
        let others = instances.filter(|other| other.start >= since && other.start != except);
        let mut lengths: Vec<_> = others.map(|other| other.length).collect();
        lengths.sort_unstable();
        lengths
    }

    /// When a kernel's last instances started, the earliest first.
    pub fn recent_starts(&self, key: Key) -> Vec<u64> {
        let Some(history) = self.history(key) else { return Vec::new() };
        let regular = KEPT.min(usize::from(history.votes) + 1);
        let first = history.count.saturating_sub(regular);
        (first..history.count).map(|index| history.instances[index % KEPT].start).collect()
    }
}

impl Marker {
    #[inline(always)]
    fn yields_to(&self, period: u64, launch: u64) -> bool {
        period > self.longest_lesser_period || launch > self.last_awaited_launch
    }
}
