//! The processes and units that are judged together, with their episodes.

use super::episode::{Ending, Episode};
use super::thresholds::Pace;
use super::update::UnitUpdate;
use crate::events::{Absence, ProcessId};
use crate::spans::{Span, Timed};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem::discriminant;

/// A process of the job.
#[derive(Clone, Debug, Default)]
pub struct Member {
    pub process: ProcessId,
    /// From its label, or else its first GPU.
    pub rank: u32,
    pub is_labelled: bool,
    pub pid: u32,
    pub machine: u32,
    /// Only in a job with several.
    pub host: Option<String>,
    /// Whether records of its own may be missing.
    pub has_loss: bool,
}

#[derive(Default)]
pub struct UnitHistory {
    pub pace: Option<Pace>,
    pub steady_from: Option<u64>,
    /// When its first work began, and the thread that launched it.
    pub first_launch: Option<(u64, u64)>,
    pub last_exchange: Option<u64>,
    /// In order of their starts, once `tidy` has run.
    pub episodes: Vec<Episode>,
    /// For each episode, the latest end of it and those before it.
    latest_ends: Vec<u64>,
}

impl UnitHistory {
    /// Takes the episodes of an update, and leaves its steps.
    pub fn add(&mut self, update: &mut UnitUpdate) {
        self.pace = update.pace.or(self.pace);
        self.steady_from = self.steady_from.into_iter().chain(update.steady_from).min();
        self.first_launch = self.first_launch.or(update.first_launch);
        self.last_exchange = self.last_exchange.max(update.last_exchange);
        self.episodes.append(&mut update.episodes);
        self.episodes.extend(update.ongoing.take());
        self.episodes.extend(update.ongoing_detour.take());
    }

    /// Sorts the episodes. Of two that are one, as in files that overlap, it keeps the fuller.
    pub fn tidy(&mut self) {
        let mut sorted = std::mem::take(&mut self.episodes);
        sorted.sort_by_key(|episode| episode.span.start);
        for episode in sorted {
            let mut recent = self.episodes.iter_mut().rev().take(4);
            match recent.find(|known| is_same(known, &episode)) {
                Some(known) if (episode.ending, episode.lost) > (known.ending, known.lost) => {
                    *known = episode;
                }
                Some(_) => {}
                None => self.episodes.push(episode),
            }
        }
        self.episodes.sort_by_key(|episode| episode.span.start);
        self.latest_ends.clear();
        let mut latest = 0;
        for episode in &self.episodes {
            latest = latest.max(reach(episode).end);
            self.latest_ends.push(latest);
        }
    }

    /// Drops all but the longest episodes. False if there were no more than that.
    pub fn keep_longest(&mut self, count: usize) -> bool {
        if self.episodes.len() <= count {
            return false;
        }
        self.episodes.select_nth_unstable_by_key(count, |episode| Reverse(episode.lost));
        self.episodes.truncate(count);
        self.episodes.shrink_to_fit();
        true
    }

    /// The episodes that overlap a span.
    pub fn during(&self, span: Span) -> impl Iterator<Item = &Episode> {
        let first = self.latest_ends.partition_point(|&end| end <= span.start);
        let begun = self.episodes[first..].iter().take_while(move |it| it.span.start < span.end);
        begun.filter(move |episode| reach(episode).end > span.start)
    }

    /// Whether the unit had made its first steps by a time, or never made any.
    pub fn is_steady_at(&self, time: u64) -> bool {
        self.steady_from.is_none_or(|steady| steady <= time)
    }
}

fn is_same(one: &Episode, other: &Episode) -> bool {
    discriminant(&one.state) == discriminant(&other.state)
        && (one.pieces > 1) == (other.pieces > 1)
        && (one.span.fills(other.span) || other.span.fills(one.span))
        && one.span.length() > 0
}

/// An episode's span, which has no end if it was not seen to end.
pub fn reach(episode: &Episode) -> Span {
    match episode.ending {
        Ending::Ongoing => Span::unnamed(episode.span.start, u64::MAX),
        Ending::Unseen | Ending::Seen => episode.span,
    }
}

/// A process and a GPU.
pub type UnitId = (ProcessId, u32);

#[derive(Default)]
pub struct Job {
    pub members: BTreeMap<ProcessId, Member>,
    pub units: BTreeMap<UnitId, UnitHistory>,
    pub absences: Vec<Absence>,
    /// The operator has said that the job is never idle for this long.
    pub never_idle_for: Option<u64>,
    /// Whether the job went on after what is known of it. If not, a rank that falls silent has
    /// probably exited.
    pub goes_on: bool,
}

impl Job {
    /// The median of the units' paces, for those that have none of their own.
    pub fn usual_pace(&self) -> Option<Pace> {
        let mut paces: Vec<_> = self.units.values().filter_map(|unit| unit.pace).collect();
        paces.sort_by_key(|pace| pace.whole_step());
        paces.get(paces.len() / 2).copied()
    }

    /// Keeps one of each absence that several files tell of, and that is the one seen last.
    pub fn merge_absences(&mut self) {
        self.absences
            .sort_by_key(|it| (it.process, it.span.start, Reverse((it.is_over, it.span.end))));
        self.absences.dedup_by_key(|it| (it.process, it.span.start));
    }

    /// Whether a unit began to work after a time, as the replacement of a rank does.
    pub fn has_newcomer_since(&self, time: u64) -> bool {
        self.units.values().any(|unit| unit.first_launch.is_some_and(|(first, _)| first > time))
    }

    pub fn units_of(&self, process: ProcessId) -> impl Iterator<Item = (&UnitId, &UnitHistory)> {
        self.units.range((process, 0)..=(process, u32::MAX))
    }
}
