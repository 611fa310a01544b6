//! Finds the stalls, and for each the rank that held the others up.
//!
//! A stall is one piece of GPU work, or one gap in it, that lasts for many steps. If some rank waited
//! that long in a collective, the cause is on the rank that did not. If none did, it must explain a
//! slow step of its own rank, which an idle server or a long prefill does not.

use super::calls::Gap;
use super::process::{Rank, Stepping};
use super::timeline::MIN_CAUSE_NS;
use crate::names::{NameId, Names};
use crate::report::{Percentiles, StepSource};
use crate::spans::{Span, Timed, most_of};
use std::cmp::Reverse;

/// In median steps: half of the shortest stall that must be found, as load stretches the steps.
const MIN_STEPS: u64 = 5;
const MIN_STALL_NS: u64 = 2 * MIN_CAUSE_NS;
/// For unfinished work in a program with no steps.
const MIN_HANG_NS: u64 = 100_000_000;
/// A kernel or a call stalls only at this many times the mean of its other instances.
const MIN_EXCESS: u64 = 4;
/// With this many as long, a thing that is no longer than the slower steps is part of the routine.
const ROUTINE_COUNT: usize = 4;
const MAX_STALLS: usize = 128;

#[derive(Clone, Copy)]
pub enum Cause {
    /// A kernel, a copy or a memset.
    Work(NameId),
    Host(Gap),
    /// A collective, and nothing in the trace shows what it waited for.
    Wait(NameId),
}

pub struct Finding<'a> {
    pub rank: &'a Rank,
    pub span: Span,
    pub cause: Cause,
    pub has_ended: bool,
    /// The other ranks that waited in a collective, and its name.
    pub waiting: Vec<&'a Rank>,
    pub collective: Option<NameId>,
    /// The other ranks that stalled in the same way at the same time.
    pub alongside: Vec<&'a Rank>,
}

impl<'a> Finding<'a> {
    fn new(rank: &'a Rank, span: Span, cause: Cause, has_ended: bool) -> Self {
        Self {
            rank,
            span,
            cause,
            has_ended,
            waiting: Vec::new(),
            collective: None,
            alongside: Vec::new(),
        }
    }

    fn involves(&self, rank: &Rank) -> bool {
        [self.rank]
            .iter()
            .chain(&self.waiting)
            .chain(&self.alongside)
            .any(|known| known.id == rank.id)
    }
}

pub struct Evidence<'a> {
    pub ranks: &'a [Rank],
    pub names: &'a Names,
    /// Over all ranks, for those that have too few steps of their own.
    pub steps: Option<Percentiles>,
    /// Of the trace.
    pub end: u64,
    /// Whether a trigger saved it. If not, a rank that falls silent may just have exited.
    pub was_triggered: bool,
    /// The mean length of the other finished instances of a kernel or a call, if it has several.
    pub usual: &'a dyn Fn(Span, bool) -> Option<u64>,
}

fn gaps(rank: &Rank) -> impl Iterator<Item = Gap> {
    rank.lanes.iter().flat_map(|lane| lane.long_gaps.items().iter().copied())
}

fn runs_collectives(rank: &Rank) -> bool {
    rank.collectives.count > 0 || rank.unfinished.is_some_and(|work| work.collective.is_some())
}

fn has_ranges(stepping: &Stepping) -> bool {
    stepping.source == StepSource::Ranges
}

impl<'a> Evidence<'a> {
    /// Longest first.
    pub fn stalls(&self) -> Vec<Finding<'a>> {
        let mut found: Vec<Finding> = Vec::new();
        let mut waits: Vec<_> = self.ranks.iter().flat_map(|rank| self.long_waits(rank)).collect();
        waits.sort_by_key(|wait| (wait.has_ended, Reverse(wait.span.length())));
        let mut examined: Vec<Span> = Vec::new();
        for wait in waits {
            if examined.len() < MAX_STALLS && !examined.iter().any(|known| known.fills(wait.span)) {
                examined.push(wait.span);
                found.extend(self.behind(wait));
            }
        }

        let mut own: Vec<_> = self.ranks.iter().flat_map(|rank| self.own_stalls(rank)).collect();
        // Of ranks that fall silent together, one that went on launching is the less likely cause.
        let went_on =
            |stall: &Finding| !stall.has_ended && stall.rank.last_launch > stall.span.start;
        own.sort_by_key(|stall| (went_on(stall), Reverse(stall.span.length())));
        for stall in own {
            let is_same = |known: &Finding| known.span.fills(stall.span);
            if found.iter().any(|known| is_same(known) && known.involves(stall.rank)) {
                continue;
            }
            let is_shared = |known: &&mut Finding| {
                let is_alike =
                    std::mem::discriminant(&known.cause) == std::mem::discriminant(&stall.cause);
                is_alike
                    && is_same(known)
                    && stall.span.fills(known.span)
                    && known.waiting.is_empty()
            };
            let has_room = found.len() < MAX_STALLS;
            match found.iter_mut().find(is_shared) {
                Some(known) => known.alongside.push(stall.rank),
                None if has_room => found.push(stall),
                None => {}
            }
        }
        found.sort_by_key(|stall| (Reverse(stall.span.length()), stall.span.start));
        found
    }

    fn step_times(&self, rank: &Rank) -> Option<Percentiles> {
        rank.stepping.as_ref().map(|stepping| stepping.times).or(self.steps)
    }

    fn limit(&self, rank: &Rank) -> Option<u64> {
        self.step_times(rank).map(|times| times.p50_ns.saturating_mul(MIN_STEPS).max(MIN_STALL_NS))
    }

    fn is_excessive(&self, span: Span, has_ended: bool) -> bool {
        (self.usual)(span, has_ended).is_none_or(|usual| span.length() / MIN_EXCESS >= usual)
    }

    /// Whether `span` is long for this rank's steps, and for others like it in `list`.
    fn stands_out(&self, rank: &Rank, span: Span, list: &[impl Timed]) -> bool {
        let recurs =
            list.get(ROUTINE_COUNT - 1).is_some_and(|other| other.length() >= span.length() / 2);
        let is_like_a_slow_step =
            self.step_times(rank).is_some_and(|times| span.length() / 2 < times.p90_ns);
        self.limit(rank).is_some_and(|limit| span.length() >= limit)
            && !(recurs && is_like_a_slow_step)
    }

    /// What a rank has been running for too long when the trace ends.
    fn hung(&self, rank: &Rank) -> Option<Span> {
        let first = rank.unfinished?.first;
        let is_long = first.length() >= self.limit(rank).unwrap_or(MIN_HANG_NS);
        (is_long && self.is_excessive(first, false)).then_some(first)
    }

    fn long_waits(&self, rank: &'a Rank) -> impl Iterator<Item = Finding<'a>> {
        let list = rank.long_waits.items();
        // Before the first step, ranks wait for each other to load.
        let serving =
            rank.stepping.as_ref().map_or(0, |stepping| stepping.steps.extent.span().start);
        let finished = list.iter().filter(move |wait| {
            wait.start >= serving
                && self.stands_out(rank, **wait, list)
                && self.is_excessive(**wait, true)
        });
        let unfinished = self.hung(rank).zip(rank.unfinished.and_then(|work| work.collective));
        let waits = finished
            .map(|&wait| (wait, true))
            .chain(unfinished.map(|(span, name)| (Span { name, ..span }, false)));
        waits.map(move |(span, has_ended)| {
            Finding::new(rank, span, Cause::Wait(span.name), has_ended)
        })
    }

    /// The stall that a long collective waited for. None if it only waited for ordinary work.
    fn behind(&self, wait: Finding<'a>) -> Option<Finding<'a>> {
        let peers = self.ranks.iter().filter(|rank| runs_collectives(rank));
        let (culprit, waiting) = if wait.has_ended {
            let has_waited = |rank: &&Rank| {
                most_of(rank.long_waits.items(), wait.span).is_some_and(|own| own.fills(wait.span))
            };
            let (waiting, late): (Vec<_>, Vec<_>) = peers.partition(has_waited);
            // The wait ends soon after its cause does, which tells that from a rank that is just idle.
            let lag = |stall: &Finding| stall.span.end.abs_diff(wait.span.end);
            let causes =
                late.iter().filter_map(|rank| self.cause_during(rank, wait.span, wait.rank));
            let culprit =
                causes.filter(|stall| lag(stall) <= wait.span.length() / 2).min_by_key(lag);
            if culprit.is_none() && late.iter().any(|rank| was_working(rank, wait.span)) {
                return None;
            }
            (culprit, waiting)
        } else {
            let culprit = self.cause_of_hang(peers.clone().collect(), wait.span);
            (
                culprit,
                peers
                    .filter(|rank| {
                        rank.unfinished.is_some_and(|work| is_stuck_during(work.first, wait.span))
                    })
                    .collect(),
            )
        };
        let collective = Some(wait.span.name);
        let mut stall = Finding { waiting, collective, ..culprit.unwrap_or(wait) };
        stall.waiting.retain(|rank| rank.id != stall.rank.id);
        Some(stall)
    }

    fn cause_during(&self, rank: &'a Rank, wait: Span, waiter: &Rank) -> Option<Finding<'a>> {
        if let Some(work) = most_of(rank.long_work.items(), wait).filter(|work| work.fills(wait)) {
            return self
                .is_excessive(work, true)
                .then(|| Finding::new(rank, work, Cause::Work(work.name), true));
        }
        let gap = gaps(rank).find(|gap| gap.span.fills(wait))?;
        // The gap may begin with an idle spell, which lasted until the rank's step or its peer began.
        let step = rank.stepping.as_ref().filter(|stepping| has_ranges(stepping));
        let step = step
            .and_then(|stepping| most_of(stepping.steps.slowest.items(), wait))
            .filter(|step| step.span.fills(wait));
        let usual = self.step_times(waiter).map_or(0, |times| times.p50_ns);
        let spells =
            gaps(waiter).filter(|spell| spell.length() > usual && spell.span.end <= wait.start);
        let began =
            step.map(|step| step.span.start).or_else(|| spells.map(|spell| spell.span.end).max());
        let span = gap.span.within(Span::unnamed(began.unwrap_or(0), u64::MAX));
        Some(Finding::new(rank, span, Cause::Host(Gap { span, ..gap }), true))
    }

    /// A rank that has submitted nothing, or else the only one that is stuck outside a collective.
    fn cause_of_hang(&self, peers: Vec<&'a Rank>, wait: Span) -> Option<Finding<'a>> {
        let silent = peers
            .iter()
            .filter_map(|rank| self.silence(rank))
            .filter(|stall| stall.span.fills(wait));
        silent.min_by_key(|stall| stall.span.start.abs_diff(wait.start)).or_else(|| {
            let stuck = peers.iter().filter_map(|&rank| {
                let work = rank.unfinished?.first;
                let is_cause =
                    is_stuck_during(work, wait) && !self.names.traits(work.name).is_collective();
                is_cause.then(|| Finding::new(rank, work, Cause::Work(work.name), false))
            });
            let stuck: Vec<_> = stuck.collect();
            if stuck.len() == 1 { stuck.into_iter().next() } else { None }
        })
    }

    /// The time from a rank's last work to the end of the trace.
    fn silence(&self, rank: &'a Rank) -> Option<Finding<'a>> {
        let last = rank.lanes.iter().map(|lane| lane.extent.span().end).max()?;
        let gap = Gap::unexplained(Span::unnamed(last, self.end));
        rank.unfinished.is_none().then(|| Finding::new(rank, gap.span, Cause::Host(gap), false))
    }

    /// The stalls that a rank's own steps show.
    fn own_stalls(&self, rank: &'a Rank) -> Vec<Finding<'a>> {
        let hung = self.hung(rank).filter(|work| !self.names.traits(work.name).is_collective());
        let mut found: Vec<_> = hung
            .map(|work| Finding::new(rank, work, Cause::Work(work.name), false))
            .into_iter()
            .collect();
        let (Some(stepping), Some(limit)) = (&rank.stepping, self.limit(rank)) else {
            return found;
        };
        let slowest = stepping.steps.slowest.items();
        if self.was_triggered
            && has_ranges(stepping)
            && let Some(silence) = self.silence(rank)
        {
            let open = slowest.iter().find(|step| step.span.end == self.end);
            let span = open
                .map(|step| silence.span.within(step.span))
                .filter(|span| span.length() >= limit);
            found.extend(span.map(|span| Finding { span, ..silence }));
        }
        for step in slowest.iter().take_while(|step| step.length >= limit) {
            let lost = step.length - stepping.times.p50_ns;
            let explains = |span: Span| {
                span.overlap(step.span) >= lost / 2 && self.stands_out(rank, span, slowest)
            };
            let work = most_of(rank.long_work.items(), step.span).filter(|&work| explains(work));
            if let Some(work) = work.filter(|&work| self.is_excessive(work, true)) {
                found.push(Finding::new(rank, work, Cause::Work(work.name), true));
                continue;
            }
            let in_step = gaps(rank).filter_map(|gap| {
                if has_ranges(stepping) {
                    return Some(Gap { span: gap.span.within(step.span), ..gap });
                }
                // With no ranges, only a call tells a stall from a wait for requests.
                gap.call
                    .filter(|&call| self.is_excessive(call, true))
                    .map(|span| Gap { span, ..gap })
            });
            // Work that came too late for its place in the timeline leaves a gap that never was.
            let is_real = |gap: &Gap| {
                let mut work = rank.long_work.items().iter().chain(rank.long_waits.items());
                !work.any(|work| work.fills(gap.span))
            };
            let gap = in_step.filter(|gap| explains(gap.span)).find(is_real);
            found.extend(gap.map(|gap| Finding::new(rank, gap.span, Cause::Host(gap), true)));
        }
        found
    }
}

/// Unfinished work ends where its rank last looked at it, which differs from rank to rank.
fn is_stuck_during(unfinished: Span, wait: Span) -> bool {
    unfinished.end > wait.start && Span { end: wait.end, ..unfinished }.fills(wait)
}

/// Whether a rank's GPU was busy for most of a time that its trace covers.
fn was_working(rank: &Rank, span: Span) -> bool {
    let idle = gaps(rank).fold(0u64, |idle, gap| idle.saturating_add(gap.span.overlap(span)));
    idle < span.length() / 2 && rank.lanes.iter().any(|lane| lane.extent.span().fills(span))
}
