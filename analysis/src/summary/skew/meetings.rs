//! Finds which kernels of one name are one collective.
//!
//! A GPU may be in several groups, as a pipeline's stage is with both of its neighbours. So kernels
//! first form a *cluster* if their ends are as close as those of the trace's collectives usually are,
//! and if that happens to their GPUs far more often than chance would have it.
//!
//! A large collective, or one over several machines, ends less tidily. So GPUs that overlap at nearly
//! all of their collectives are a *band*, and clusters that hold only GPUs of one band are joined.

use super::series::{Series, may_meet};
use crate::spans::{Span, Timed};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// How many of the kernels that end next are compared with each.
const NEIGHBOURS: usize = 32;
const MIN_CLOSENESS: u64 = 1000;
/// Chance is judged by the ends that are up to this many times further apart than close ones. It gives
/// 15 of those for each close one, and two series are linked if they have under 2.
const CHANCE_REACH: u64 = 16;
const NEAR_FOR_EACH_CLOSE: u32 = 2;
const MAX_PAIRS: usize = 1 << 18;

/// One collective on all the units found so far.
#[derive(Clone, Copy)]
pub struct Meeting {
    /// From the first arrival to the last.
    pub arrivals: Span,
    pub earliest_end: u64,
    pub first: u32,
    pub last: u32,
    pub units: u32,
}

impl Timed for Meeting {
    fn span(&self) -> Span {
        self.arrivals
    }
}

impl Meeting {
    pub fn begin(unit: u32, span: Span) -> Self {
        let arrivals = Span { end: span.start, ..span };
        Self { arrivals, earliest_end: span.end, first: unit, last: unit, units: 1 }
    }

    pub fn join(&mut self, unit: u32, span: Span) {
        if span.start < self.arrivals.start {
            self.arrivals.start = span.start;
            self.first = unit;
        }
        if span.start > self.arrivals.end {
            self.arrivals.end = span.start;
            self.last = unit;
        }
        self.earliest_end = self.earliest_end.min(span.end);
        self.units += 1;
    }

    /// The time in which all of them ran.
    fn together(&self) -> Span {
        Span::unnamed(self.arrivals.end, self.earliest_end)
    }
}

/// One kernel. Its series and its band are places in their lists.
#[derive(Clone, Copy)]
struct Arrival {
    start: u64,
    end: u64,
    series: u32,
    band: u32,
}

impl Arrival {
    fn span(self) -> Span {
        Span::unnamed(self.start, self.end)
    }
}

/// For each series, its band. `all` must have the longest first.
fn bands(all: &[(u32, Series)]) -> Vec<u32> {
    let mut leaders: Vec<Series> = Vec::new();
    let mut bands = Vec::new();
    for &(_, series) in all {
        let agrees = |&leader: &Series| series.is_within(leader, 0) && leader.is_within(series, 0);
        let known = leaders.iter().rposition(agrees);
        bands.push(known.unwrap_or(leaders.len()) as u32);
        if known.is_none() {
            leaders.push(series);
        }
    }
    bands
}

/// Those that end after the one at `index`, and before the next of its own series.
fn following(arrivals: &[Arrival], index: usize) -> impl Iterator<Item = &Arrival> {
    let own = arrivals[index].series;
    arrivals[index + 1..].iter().take(NEIGHBOURS).take_while(move |next| next.series != own)
}

/// Which series meet each other.
#[derive(Default)]
struct Links {
    /// How close the ends of one collective are.
    closeness: u64,
    /// By pair of series: how often their ends were close, and how often only near.
    counts: FxHashMap<(u32, u32), (u32, u32)>,
}

fn pair(one: Arrival, other: Arrival) -> (u32, u32) {
    (one.series.min(other.series), one.series.max(other.series))
}

impl Links {
    fn learn(arrivals: &[Arrival]) -> Self {
        let mut links = Self { closeness: closeness(arrivals), ..Self::default() };
        let reach = links.closeness.saturating_mul(CHANCE_REACH);
        for (index, one) in arrivals.iter().enumerate() {
            let near = following(arrivals, index).take_while(|next| next.end - one.end <= reach);
            for other in near {
                let pair = pair(*one, *other);
                if links.counts.len() < MAX_PAIRS || links.counts.contains_key(&pair) {
                    let (close, only_near) = links.counts.entry(pair).or_default();
                    *if other.end - one.end <= links.closeness { close } else { only_near } += 1;
                }
            }
        }
        links
    }

    /// `later` must not end before `earlier`.
    fn join(&self, earlier: Arrival, later: Arrival) -> bool {
        let pair = pair(earlier, later);
        let is_linked = |&(close, near): &(u32, u32)| near / NEAR_FOR_EACH_CLOSE < close;
        later.end - earlier.end <= self.closeness
            && may_meet(earlier.span(), later.span())
            && self.counts.get(&pair).is_some_and(is_linked)
    }
}

/// Twice the distance within which nine ends in ten have that of a kernel which they may meet.
fn closeness(arrivals: &[Arrival]) -> u64 {
    const SAMPLES: usize = 4096;
    let stride = (arrivals.len() / SAMPLES) | 1;
    let mut distances = Vec::new();
    for index in (0..arrivals.len()).step_by(stride) {
        let one = arrivals[index];
        let meets =
            |other: &&Arrival| other.series != one.series && may_meet(one.span(), other.span());
        let before = arrivals[..index].iter().rev().take(NEIGHBOURS).find(meets);
        let after = arrivals[index + 1..].iter().take(NEIGHBOURS).find(meets);
        distances
            .extend(before.into_iter().chain(after).map(|other| other.end.abs_diff(one.end)).min());
    }
    distances.sort_unstable();
    let usual = distances.get(distances.len() * 9 / 10).copied().unwrap_or(0);
    usual.saturating_mul(2).max(MIN_CLOSENESS)
}

/// For each arrival, the place of the first one of its cluster.
fn clusters(arrivals: &[Arrival]) -> Vec<usize> {
    let links = Links::learn(arrivals);
    let mut firsts: Vec<usize> = Vec::with_capacity(arrivals.len());
    for (place, &arrival) in arrivals.iter().enumerate() {
        let earlier = (0..place).rev().take(NEIGHBOURS);
        let mut since_own = earlier.take_while(|&other| arrivals[other].series != arrival.series);
        let partner = since_own.find(|&other| links.join(arrivals[other], arrival));
        firsts.push(partner.map_or(place, |partner| firsts[partner]));
    }
    firsts
}

/// Takes each unit's series of one name, and gives the collectives that were on several. It counts in
/// `matched` how many each unit has been in.
pub fn find(
    mut all: Vec<(u32, Series)>,
    matched: &mut [usize],
) -> impl Iterator<Item = Meeting> + use<> {
    all.sort_by_key(|(_, series)| Reverse(series.0.len()));
    let name = all[0].1.name();
    let bands = bands(&all);
    let mut arrivals = Vec::with_capacity(all.iter().map(|(_, series)| series.0.len()).sum());
    for ((series, (_, spans)), &band) in (0..).zip(&all).zip(&bands) {
        arrivals.extend(spans.0.iter().map(|&Span { start, end, .. }| Arrival {
            start,
            end,
            series,
            band,
        }));
    }
    arrivals.sort_unstable_by_key(|arrival| (arrival.end, arrival.band, arrival.series));
    let is_one_band = bands.iter().all(|&band| band == 0);
    let firsts = if is_one_band { (0..arrivals.len()).collect() } else { clusters(&arrivals) };
    let mut is_mixed = vec![false; arrivals.len()];
    for (arrival, &first) in arrivals.iter().zip(&firsts) {
        is_mixed[first] |= arrival.band != arrivals[first].band;
    }

    let mut meetings: Vec<Meeting> = Vec::new();
    let mut meeting_of_arrival: Vec<u32> = Vec::with_capacity(arrivals.len());
    let mut latest_of_series = vec![None; all.len()];
    let mut latest_of_band = vec![None; all.len()];
    for (place, (arrival, &first)) in arrivals.iter().zip(&firsts).enumerate() {
        let unit = all[arrival.series as usize].0;
        let span = Span { name, ..arrival.span() };
        let joined = match first == place {
            false => Some(meeting_of_arrival[first] as usize),
            true => latest_of_band[arrival.band as usize].filter(|&latest: &usize| {
                !is_mixed[first] && may_meet(meetings[latest].together(), span)
            }),
        };
        let joined =
            joined.filter(|&index| Some(index) > latest_of_series[arrival.series as usize]);
        let index = joined.unwrap_or(meetings.len());
        if let Some(meeting) = meetings.get_mut(index) {
            matched[meeting.first as usize] += usize::from(meeting.units == 1);
            matched[unit as usize] += 1;
            meeting.join(unit, span);
        } else {
            meetings.push(Meeting::begin(unit, span));
        }
        meeting_of_arrival.push(index as u32);
        latest_of_series[arrival.series as usize] = Some(index);
        if !is_mixed[first] {
            latest_of_band[arrival.band as usize] = Some(index);
        }
    }
    meetings.into_iter().filter(|meeting| meeting.units > 1)
}
