//! Counts each stall once, however many files have seen it.
//!
//! Two sightings are of one stall if one covers at least half of the shorter one's time, and either
//!
//! - they name the same process and rank, as windows that overlap do; or
//! - they begin or end together, and one could not tell the cause. A file of a rank or a host that
//!   only waited is like that, and so is one whose window cut the stall off.
//!
//! Two stalls in one view are never the same, since the detector has told them apart.

use gputrail_analysis::report::{Reason, Side, Stall};
use gputrail_analysis::spans::{Span, Timed};
use gputrail_model::time::{MILLISECOND, SECOND};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Serialize, Serializer};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

/// How far hosts' wall clocks may be apart.
const TOGETHER: u64 = 250 * MILLISECOND;
/// Times on the boot clock are compared only if the wall clock shows that they are of one boot.
const SAME_BOOT: u64 = 600 * SECOND;
/// No more stalls than this are compared with a sighting in each search, whatever a file holds.
const MAX_CANDIDATES: usize = 256;
const MAX_CANDIDATES_OF_A_RANK: usize = 16;

/// A stall in the digest. Its JSON keys are those of a journal's line.
#[derive(Clone, Debug, Serialize)]
pub struct Counted {
    #[serde(flatten)]
    pub stall: Stall,
    /// The file that shows it best, if one is left.
    #[serde(serialize_with = "as_text")]
    pub file: Option<PathBuf>,
    /// Nanoseconds since 1970.
    #[serde(skip)]
    pub began: Option<u64>,
    /// Its cause's place among the digest's causes.
    #[serde(skip)]
    pub cause_index: usize,
}

pub(super) fn as_text<S: Serializer>(path: &Option<PathBuf>, out: S) -> Result<S::Ok, S::Error> {
    path.as_ref().map(|path| path.to_string_lossy()).serialize(out)
}

impl Counted {
    pub fn new(stall: Stall, file: Option<PathBuf>) -> Self {
        let time = stall.time.as_deref().and_then(|time| humantime::parse_rfc3339_weak(time).ok());
        let since_epoch = time.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let began = since_epoch.and_then(|since| i64::try_from(since.as_nanos()).ok());
        Self { stall, file, began: began.map(|began| began as u64), cause_index: 0 }
    }

    fn span_from(&self, start: u64) -> Span {
        Span::unnamed(start, start.saturating_add(self.stall.duration_ns))
    }

    fn on_boot_clock(&self) -> Span {
        self.span_from(self.stall.start_ns)
    }

    fn on_wall_clock(&self) -> Option<Span> {
        Some(self.span_from(self.began?))
    }

    fn culprit(&self) -> Culprit {
        (self.stall.host.clone(), self.stall.pid, self.stall.rank)
    }

    /// Whether all that is known is that ranks waited for one that was not seen.
    fn is_only_a_wait(&self) -> bool {
        let Stall { certain, side, reason, cause, .. } = &self.stall;
        !certain && (*side, *reason) == (Side::Gpu, Reason::Unknown) && cause.is_some()
    }

    /// Of two sightings, the greater tells more.
    fn merit(&self) -> impl Ord + use<> {
        let Stall { certain, reason, ended, duration_ns, .. } = self.stall;
        (certain, !self.is_only_a_wait(), reason != Reason::Unknown, ended, duration_ns)
    }

    fn absorb(&mut self, mut other: Self) {
        if other.merit() > self.merit() {
            std::mem::swap(self, &mut other);
        }
        self.file = self.file.take().or(other.file.take());
        let (own, others) = (self.on_boot_clock(), other.on_boot_clock());
        let both = own.end.max(others.end) - own.start.min(others.start);
        // One window may have had its beginning, and another its end.
        let is_cut = own.overlap(others) > 0 && both - own.length() > own.length() / 10;
        if self.culprit() == other.culprit() && is_cut {
            self.stall.duration_ns = both;
            self.stall.ended |= other.stall.ended;
            if others.start < own.start {
                self.stall.start_ns = others.start;
                self.stall.time = other.stall.time;
                self.began = other.began;
            }
        }
    }
}

/// A host, a pid and a rank.
type Culprit = (Option<String>, u32, u32);

/// The stalls that one trace holds, or that a journal holds of one host.
#[derive(Default)]
pub struct View {
    pub stalls: Vec<Counted>,
    /// The hosts and pids that it has the events of.
    pub processes: FxHashSet<(Option<String>, u32)>,
}

#[derive(Default)]
pub struct Tally {
    stalls: Vec<Counted>,
    /// The starts of sightings on the boot clock, each with its stall's index.
    starts: FxHashMap<Culprit, BTreeSet<(u64, usize)>>,
    /// The starts and the ends of sightings on the wall clock, likewise.
    edges: BTreeSet<(u64, usize)>,
}

/// How much two spans share, if that is half of the shorter or more.
fn shared(one: Span, other: Span) -> Option<u64> {
    let overlap = one.overlap(other);
    (one == other || overlap > 0 && overlap >= one.length().min(other.length()) / 2)
        .then_some(overlap)
}

impl Tally {
    pub fn add(&mut self, View { stalls: sightings, processes }: View) {
        let mut taken = FxHashSet::default();
        let mut matches = Vec::new();
        // Those that name the same culprit go first, so that a vague sighting takes no other's stall.
        for sighting in &sightings {
            let found = self.of_same_culprit(sighting, &taken);
            taken.extend(found);
            matches.push(found);
        }
        for (sighting, found) in sightings.iter().zip(&mut matches) {
            if found.is_none() {
                *found = self.at_same_time(sighting, &processes, &taken);
                taken.extend(*found);
            }
        }
        self.stalls.reserve(matches.iter().filter(|found| found.is_none()).count());
        for (sighting, found) in sightings.into_iter().zip(matches) {
            let index = found.unwrap_or(self.stalls.len());
            let starts = self.starts.entry(sighting.culprit()).or_default();
            starts.insert((sighting.stall.start_ns, index));
            if let Some(span) = sighting.on_wall_clock() {
                self.edges.extend([(span.start, index), (span.end, index)]);
            }
            match self.stalls.get_mut(index) {
                Some(known) => known.absorb(sighting),
                None => self.stalls.push(sighting),
            }
        }
    }

    /// Goes by the boot clock, since the wall clock may have been set between two files.
    fn of_same_culprit(&self, sighting: &Counted, taken: &FxHashSet<usize>) -> Option<usize> {
        let span = sighting.on_boot_clock();
        let earlier = self.starts.get(&sighting.culprit())?.range(..=(span.end, usize::MAX));
        let fit = |&(_, index): &(u64, usize)| {
            let known = &self.stalls[index];
            let longer = known.stall.duration_ns.max(span.length());
            let apart =
                known.began.zip(sighting.began).map_or(0, |(one, other)| one.abs_diff(other));
            let is_free = !taken.contains(&index) && apart <= SAME_BOOT.saturating_add(longer);
            Some((shared(known.on_boot_clock(), span).filter(|_| is_free)?, index))
        };
        earlier.rev().take(MAX_CANDIDATES_OF_A_RANK).filter_map(fit).max().map(|(_, index)| index)
    }

    fn at_same_time(
        &self,
        sighting: &Counted,
        processes: &FxHashSet<(Option<String>, u32)>,
        taken: &FxHashSet<usize>,
    ) -> Option<usize> {
        let span = sighting.on_wall_clock()?;
        let near = |edge: u64| {
            let around = (edge.saturating_sub(TOGETHER), 0)..(edge.saturating_add(TOGETHER), 0);
            self.edges.range(around).take(MAX_CANDIDATES)
        };
        let fit = |&(_, index): &(u64, usize)| {
            let known = &self.stalls[index];
            let overlap =
                shared(known.on_wall_clock()?, span).filter(|_| !taken.contains(&index))?;
            let is_same_job = processes.contains(&(known.stall.host.clone(), known.stall.pid));
            let may_be_same = known.culprit() == sighting.culprit()
                || known.is_only_a_wait()
                || sighting.is_only_a_wait()
                || is_same_job && !(known.stall.certain && sighting.stall.certain);
            may_be_same.then_some((overlap, index))
        };
        near(span.start).chain(near(span.end)).filter_map(fit).max().map(|(_, index)| index)
    }

    /// The earliest first.
    pub fn finish(mut self) -> Vec<Counted> {
        self.stalls
            .sort_unstable_by_key(|found| (found.began, found.stall.start_ns, found.stall.rank));
        self.stalls
    }
}
