//! Matches each collective across its group, to find who arrived last and by how much.
//!
//! A trace names no communicator, its ranks may begin at different steps, and a job may have many
//! groups that run kernels of one name. But a collective ends at about the same time on all the GPUs
//! of its group, so that is what they are matched by. `clocks` first corrects each machine's times,
//! and `meetings` then finds the collectives that belong together.

mod clocks;
mod meetings;
mod series;

use super::collectives::Collectives;
use super::lengths::Lengths;
use super::process::Rank;
use crate::names::{NameId, Names};
use crate::report::{CollectiveRow, Lateness, MatchedBy, Matches};
use crate::spans::{Longest, Span, Timed};
use meetings::Meeting;
use series::{Series, Unit};
use std::collections::BTreeMap;

const LISTED: usize = 256;

/// Where a unit is in the report.
struct Owner {
    /// Its process's place among the ranks.
    rank_index: usize,
    gpu: u32,
}

/// None unless two GPUs or more ran collectives. It takes the ranks' lists.
pub fn match_ranks(ranks: &mut [Rank], names: &Names) -> Option<Matches> {
    let thinning = ranks.iter().map(|rank| rank.collectives.thinning).max()?;
    let count = ranks.iter().flat_map(|rank| rank.collectives.counts.values()).copied().max()?;
    let mut units = Vec::new();
    let mut owners = Vec::new();
    for (rank_index, rank) in ranks.iter_mut().enumerate() {
        let mut by_gpu = BTreeMap::<u32, Vec<Span>>::new();
        for kept in std::mem::take(&mut rank.collectives.kept) {
            if Collectives::keeps(thinning, kept.end) {
                by_gpu.entry(kept.gpu).or_default().push(kept.span());
            }
        }
        for (gpu, spans) in by_gpu {
            units.push(Unit::new(rank.machine, spans));
            owners.push(Owner { rank_index, gpu });
        }
    }
    if units.len() < 2 {
        return None;
    }
    let (mut tally, matched_by) = match_units(&mut units, thinning == 0);

    tally.largest.sort();
    let row = |meeting: &Meeting| {
        let first = &owners[meeting.first as usize];
        let last = &owners[meeting.last as usize];
        CollectiveRow {
            name: names.owned(meeting.arrivals.name),
            start_ns: meeting.arrivals.start,
            skew_ns: meeting.length(),
            first_rank: ranks[first.rank_index].number,
            last_rank: ranks[last.rank_index].number,
            first_gpu_id: first.gpu,
            last_gpu_id: last.gpu,
            ranks: meeting.units,
            overlapped: meeting.arrivals.end <= meeting.earliest_end,
        }
    };
    let mut waits_for_ranks = vec![Vec::new(); ranks.len()];
    let mut lateness = Vec::new();
    for (owner, mut waits) in owners.iter().zip(tally.waits_for) {
        lateness.push(Lateness {
            process: ranks[owner.rank_index].id,
            gpu: owner.gpu,
            times_last: waits.len() as u64,
            time_ns: time_covered(&mut waits),
            worst_ns: waits.iter().map(Timed::length).max().unwrap_or(0),
        });
        waits_for_ranks[owner.rank_index].append(&mut waits);
    }
    // A rank's GPUs may be waited for at once, so its time is not the sum of theirs.
    let sum_up = |mut waits: Vec<Span>| (waits.len() as u64, time_covered(&mut waits));
    Some(Matches {
        count,
        matched_by,
        skew: tally.skews.percentiles(),
        largest: tally.largest.items().iter().map(row).collect(),
        arrived_last: waits_for_ranks.into_iter().map(sum_up).collect(),
        lateness,
    })
}

struct Tally {
    skews: Lengths,
    largest: Longest<Meeting, LISTED>,
    /// For each unit: the times at which others had arrived and it was the last to come.
    waits_for: Vec<Vec<Span>>,
    /// For each unit: how many of its collectives were matched.
    matched: Vec<usize>,
}

impl Tally {
    fn new(units: usize) -> Self {
        let (skews, largest) = Default::default();
        Self { skews, largest, waits_for: vec![Vec::new(); units], matched: vec![0; units] }
    }

    fn add(&mut self, meeting: Meeting) {
        self.skews.add(meeting.length(), 1);
        self.largest.add(meeting);
        if meeting.length() > 0 {
            self.waits_for[meeting.last as usize].push(meeting.arrivals);
        }
    }
}

/// `is_whole` says that the units have all their collectives, and not only stretches.
fn match_units(units: &mut [Unit], is_whole: bool) -> (Tally, MatchedBy) {
    clocks::align(units);
    let tally = match_by_time(units);

    // Units that meet nobody and yet ran the very same sequence have clocks that disagree.
    let mut strays = BTreeMap::<Vec<NameId>, Vec<(u32, Vec<Span>)>>::new();
    for (index, unit) in (0..).zip(&*units) {
        if is_whole && tally.matched[index as usize] * 2 < unit.count() {
            let sequence = unit.in_order();
            let names = sequence.iter().map(|span| span.name).collect();
            strays.entry(names).or_default().push((index, sequence));
        }
    }
    strays.retain(|_, alike| alike.len() > 1);
    if strays.is_empty() {
        return (tally, MatchedBy::Time);
    }
    for (index, _) in strays.values().flatten() {
        units[*index as usize].clear();
    }
    let mut tally = match_by_time(units);
    for alike in strays.values() {
        let (leader, sequence) = &alike[0];
        for (place, &span) in sequence.iter().enumerate() {
            let mut meeting = Meeting::begin(*leader, span);
            for (unit, sequence) in &alike[1..] {
                meeting.join(*unit, sequence[place]);
            }
            tally.add(meeting);
        }
    }
    (tally, MatchedBy::Order)
}

fn match_by_time(units: &[Unit]) -> Tally {
    let mut by_name = BTreeMap::<NameId, Vec<(u32, Series)>>::new();
    for (index, unit) in (0..).zip(units) {
        for series in unit.series() {
            by_name.entry(series.name()).or_default().push((index, series));
        }
    }
    let mut tally = Tally::new(units.len());
    for all in by_name.into_values().filter(|all| all.len() > 1) {
        for meeting in meetings::find(all, &mut tally.matched) {
            tally.add(meeting);
        }
    }
    tally
}

/// Several groups can wait for one rank at once, and that time counts once.
fn time_covered(spans: &mut [Span]) -> u64 {
    spans.sort_unstable_by_key(|span| span.start);
    let mut covered = 0;
    let mut covered_until = 0;
    for span in spans {
        covered += span.end.saturating_sub(span.start.max(covered_until));
        covered_until = covered_until.max(span.end);
    }
    covered
}

#[cfg(test)]
mod tests;
