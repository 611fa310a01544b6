//! Matches each collective across the ranks, to find who arrived last and by how much.
//!
//! A trace names no communicator, and its ranks may begin at different steps. But a collective ends
//! at about the same time on all of them, so that is what they are matched by.

use super::collectives::Collectives;
use super::lengths::Lengths;
use super::process::Rank;
use crate::names::Names;
use crate::report::{CollectiveRow, MatchedBy, Matches};
use crate::spans::{Longest, Span, Timed};
use std::cmp::Reverse;

const LISTED: usize = 256;
/// For finding another machine's clock error: the collectives tried, and the shifts each way.
const PROBES: usize = 64;
const SHIFTS: usize = 256;

/// One collective on all the ranks found so far.
#[derive(Clone, Copy)]
struct Meeting {
    /// From the first arrival to the last.
    arrivals: Span,
    earliest_end: u64,
    first: u32,
    last: u32,
    ranks: u32,
}

impl Timed for Meeting {
    fn span(&self) -> Span {
        self.arrivals
    }
}

impl Meeting {
    fn begin(rank: u32, span: Span) -> Self {
        Self {
            arrivals: Span { end: span.start, ..span },
            earliest_end: span.end,
            first: rank,
            last: rank,
            ranks: 1,
        }
    }

    fn join(&mut self, rank: u32, span: Span) {
        if span.start < self.arrivals.start {
            (self.arrivals.start, self.first) = (span.start, rank);
        }
        if span.start > self.arrivals.end {
            (self.arrivals.end, self.last) = (span.start, rank);
        }
        self.earliest_end = self.earliest_end.min(span.end);
        self.ranks += 1;
    }
}

/// None unless two ranks or more ran collectives. It takes the ranks' lists.
pub fn match_ranks(ranks: &mut [Rank], names: &Names) -> Option<Matches> {
    let count = ranks.iter().map(|rank| rank.collectives.count).max()?;
    let thinning = ranks.iter().map(|rank| rank.collectives.thinning).max()?;
    let mut lists = Vec::new();
    for (index, rank) in
        (0u32..).zip(ranks.iter_mut()).filter(|(_, rank)| rank.collectives.count > 0)
    {
        let mut list = std::mem::take(&mut rank.collectives.kept);
        list.retain(|span| Collectives::keeps(thinning, span));
        list.sort_by_key(|span| span.end);
        lists.push((index, rank.machine, list));
    }
    lists.sort_by_key(|(.., list)| Reverse(list.len()));
    let [(leader, machine, reference), others @ ..] = &mut lists[..] else { return None };
    if others.is_empty() {
        return None;
    }
    let mut meetings: Vec<_> =
        reference.iter().map(|&span| Meeting::begin(*leader, span)).collect();
    let mut matched_by = MatchedBy::Time;
    for (rank, own_machine, list) in others {
        if own_machine != machine {
            let error = clock_error(reference, list);
            for span in list.iter_mut() {
                (span.start, span.end) = (
                    span.start.saturating_add_signed(error),
                    span.end.saturating_add_signed(error),
                );
            }
        }
        let mut pairs = pairs_by_time(reference, list);
        let is_same_sequence =
            list.iter().map(|span| span.name).eq(reference.iter().map(|span| span.name));
        if thinning == 0 && is_same_sequence && !agree_in_time(reference, list, pairs.len()) {
            (pairs, matched_by) = (list.iter().copied().enumerate().collect(), MatchedBy::Order);
        }
        pairs.into_iter().for_each(|(index, span)| meetings[index].join(*rank, span));
    }

    let (mut skews, mut largest) = (Lengths::default(), Longest::<Meeting, LISTED>::default());
    let mut arrived_last = vec![(0, 0u64); ranks.len()];
    for meeting in meetings.into_iter().filter(|meeting| meeting.ranks > 1) {
        skews.add(meeting.length(), 1);
        largest.add(meeting);
        let (times, total) = &mut arrived_last[meeting.last as usize];
        (*times, *total) =
            (*times + u64::from(meeting.length() > 0), total.saturating_add(meeting.length()));
    }
    largest.sort();
    let row = |meeting: &Meeting| CollectiveRow {
        name: names.owned(meeting.arrivals.name),
        start_ns: meeting.arrivals.start,
        skew_ns: meeting.length(),
        first_rank: ranks[meeting.first as usize].number,
        last_rank: ranks[meeting.last as usize].number,
        ranks: meeting.ranks,
        overlapped: meeting.arrivals.end <= meeting.earliest_end,
    };
    Some(Matches {
        count,
        matched_by,
        skew: skews.percentiles(),
        largest: largest.items().iter().map(row).collect(),
        arrived_last,
    })
}

/// The place in a list, sorted by end, of the one that ends nearest to `end`.
fn nearest(list: &[Span], end: u64) -> Option<usize> {
    let after = list.partition_point(|span| span.end < end);
    (after.saturating_sub(1)..list.len().min(after + 1))
        .min_by_key(|&index| list[index].end.abs_diff(end))
}

/// Each of `list` that overlaps one of `reference`, where each ends nearest to the other.
fn pairs_by_time(reference: &[Span], list: &[Span]) -> Vec<(usize, Span)> {
    let pair = |(own, &span): (usize, &Span)| {
        let index = nearest(reference, span.end)?;
        let other = reference[index];
        let is_same = other.name == span.name && other.overlap(span) > 0;
        (is_same && nearest(list, other.end) == Some(own)).then_some((index, span))
    };
    list.iter().enumerate().filter_map(pair).collect()
}

/// Whether nine in ten of those in the time that both lists cover have been paired.
fn agree_in_time(reference: &[Span], list: &[Span], pairs: usize) -> bool {
    let (Some(first), Some(last)) = (reference.first(), reference.last()) else { return true };
    let shared =
        list.iter().filter(|span| span.end >= first.start && span.start <= last.end).count();
    pairs > 0 && pairs * 10 >= shared * 9
}

/// What to add to the times in `list`. Wall clocks may be further apart than two collectives are,
/// so this tries the shifts that make one of them end together, and keeps the best for the rest.
fn clock_error(reference: &[Span], list: &[Span]) -> i64 {
    let (Some(first), Some(last)) = (list.first(), list.last()) else { return 0 };
    let shared = &reference[reference.partition_point(|span| span.end < first.end)..];
    let shared = &shared[..shared.partition_point(|span| span.end <= last.end)];
    let Some(anchor) = shared.get(shared.len() / 2) else { return 0 };
    let misfit = |error: i64| {
        let probes = shared.iter().step_by(shared.len().div_ceil(PROBES));
        let miss = |probe: &Span| {
            let end = probe.end.saturating_add_signed(error.saturating_neg());
            nearest(list, end).map_or(0, |index| list[index].end.abs_diff(end))
        };
        let mut misses: Vec<_> = probes.map(miss).collect();
        misses.sort_unstable();
        (misses[misses.len() / 2], error.unsigned_abs())
    };
    let middle = nearest(list, anchor.end).unwrap_or(0);
    let candidates = &list[middle.saturating_sub(SHIFTS)..list.len().min(middle + SHIFTS)];
    let errors = candidates.iter().map(|span| anchor.end.wrapping_sub(span.end) as i64);
    errors.chain([0]).min_by_key(|&error| misfit(error)).unwrap_or(0)
}
