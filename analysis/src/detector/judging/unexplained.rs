//! The long waits that no unit in the job accounts for: a fault of the network, a rank that is not
//! shown, or ranks that are in different collectives.

use super::finding::{Cause, Doubt, Finding};
use super::links::{aftermath, are_near, overlap_much, same_moment};
use super::requests::may_await_unseen_driver;
use super::suspect::Waiter;
use crate::detector::episode::Ending;
use crate::detector::thresholds::MIN_EXCESS;
use crate::spans::{Span, Timed};
use gputrail_model::kinds::KernelKind;
use std::collections::BTreeMap;

/// How many groups of waits, going back, a wait is compared with.
const OPEN_GROUPS: usize = 64;

/// `units` is how many the job has.
pub fn findings(mut waiters: Vec<Waiter>, units: usize) -> Vec<Finding> {
    let releases = Releases::of(&waiters);
    waiters.retain(is_stall);
    waiters.sort_by_key(|waiter| waiter.episode.span.start);
    let mut groups: Vec<Vec<Waiter>> = Vec::new();
    for waiter in waiters {
        let mut recent = groups.iter_mut().rev().take(OPEN_GROUPS);
        match recent.find(|group| belong_together(&group[0], &waiter)) {
            Some(group) => group.push(waiter),
            None => groups.push(vec![waiter]),
        }
    }
    groups.retain(|group| !group.iter().all(may_await_unseen_driver));
    groups.retain(|group| !group.iter().all(|waiter| releases.is_at_second_hand(waiter)));
    groups.into_iter().map(|group| finding(group, units)).collect()
}

/// The waits that may be sends or receives and were seen to end, in order of their ends.
struct Releases<'a>(Vec<Waiter<'a>>);

impl<'a> Releases<'a> {
    fn of(waiters: &[Waiter<'a>]) -> Self {
        let mut ended: Vec<_> = waiters.iter().copied().filter(Self::counts).collect();
        ended.sort_by_key(|waiter| waiter.episode.span.end);
        Self(ended)
    }

    fn counts(waiter: &Waiter) -> bool {
        waiter.wait.kind != KernelKind::Collective && waiter.episode.ending == Ending::Seen
    }

    /// Whether another stage had waited too, and went on just before. A pipeline's bubble is a chain of
    /// such waits, each a little longer than the last, so only the first of a chain can show a stall.
    fn is_at_second_hand(&self, waiter: &Waiter) -> bool {
        let (span, step) = (waiter.episode.span, waiter.scale.step);
        let from = span.end.saturating_sub(aftermath(step));
        let until = span.end.saturating_sub(same_moment(step, true));
        let first = self.0.partition_point(|other| other.episode.span.end < from);
        let mut earlier = self.0[first..].iter().take_while(|other| other.episode.span.end < until);
        Self::counts(waiter)
            && earlier.any(|other| other.party != waiter.party && other.episode.span.fills(span))
    }
}

fn is_stall(waiter: &Waiter) -> bool {
    let Waiter { episode, wait, scale, .. } = waiter;
    // A wait is a step longer than its cause, so this asks for more than a stall's least length.
    let is_long = wait.longest >= scale.shortest_stall + scale.step.min(scale.shortest_stall / 4);
    let is_excessive = wait.usual.is_none_or(|usual| episode.lost / MIN_EXCESS >= usual);
    let may_be_idle = wait.is_posted_early() && episode.ending != Ending::Ongoing;
    // A wait in every layer may be for the prefill of a rank that is not shown.
    let is_in_few_pieces = wait.longest >= episode.lost / 5 * 2;
    is_long && is_excessive && is_in_few_pieces && !may_be_idle
}

fn belong_together(one: &Waiter, other: &Waiter) -> bool {
    let have_ended = one.episode.ending == Ending::Seen && other.episode.ending == Ending::Seen;
    let (one_span, other_span) = (one.episode.span, other.episode.span);
    overlap_much(one_span, other_span)
        && (!have_ended || are_near(one_span.end, other_span.end, one.scale.step))
}

/// Each name, with how often it comes.
fn counts<'a>(names: impl Iterator<Item = &'a str>) -> BTreeMap<&'a str, usize> {
    let mut counts = BTreeMap::new();
    for name in names {
        *counts.entry(name).or_default() += 1;
    }
    counts
}

pub fn commonest<'a>(names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    counts(names).into_iter().max_by_key(|&(_, count)| count).map(|(name, _)| name)
}

/// Whether a unit has got through an exchange like the one that another is stuck in, since that began.
fn is_ahead_of(one: &Waiter, other: &Waiter) -> bool {
    one.wait.previous_name.as_ref() == Some(&other.wait.name)
        && one.wait.previous_name != other.wait.previous_name
        && one.episode.previous_exchange > Some(other.episode.span.start)
}

/// The units that left one exchange together, and are now in collectives of different names.
fn mismatched<'a>(group: &[Waiter<'a>]) -> Option<Vec<Waiter<'a>>> {
    let is_peer = |one: &Waiter, other: &Waiter| {
        let is_same_machine = one.party.member.machine == other.party.member.machine;
        let moment = same_moment(one.scale.step, is_same_machine);
        let left = one.episode.previous_exchange.zip(other.episode.previous_exchange);
        let is_released_apart = one.episode.ending == Ending::Seen
            && one.episode.span.end.abs_diff(other.episode.span.end) > one.scale.step;
        left.is_some_and(|(one, other)| one.abs_diff(other) <= moment)
            && !(is_ahead_of(one, other) || is_ahead_of(other, one))
            && !is_released_apart
    };
    let is_in_one_collective =
        |waiter: &&Waiter| waiter.wait.kind == KernelKind::Collective && waiter.episode.pieces == 1;
    let collectives = || group.iter().filter(is_in_one_collective);
    let rarest = counts(collectives().map(|waiter| waiter.wait.name.as_str()));
    let (rarest, _) = rarest.into_iter().min_by_key(|&(_, count)| count)?;
    let odd = collectives().find(|waiter| waiter.wait.name == rarest)?;
    let peers: Vec<_> = collectives().filter(|other| is_peer(odd, other)).copied().collect();
    peers.iter().any(|peer| peer.wait.name != rarest).then_some(peers)
}

/// The lowest rank in the exchange in which the waiting began. Others may have gone on to a later one.
fn first_to_wait<'a>(by_rank: &[Waiter<'a>]) -> Waiter<'a> {
    let first =
        by_rank.iter().min_by_key(|waiter| waiter.episode.span.start).unwrap_or(&by_rank[0]);
    *by_rank.iter().find(|waiter| waiter.wait.name == first.wait.name).unwrap_or(first)
}

fn finding(mut group: Vec<Waiter>, units: usize) -> Finding {
    group.sort_by_key(|waiter| (waiter.party.member.rank, waiter.party.gpu));
    let mut subject = first_to_wait(&group);
    let mut cause = Cause::Wait(subject.wait);
    let may_run_on = subject.episode.ending == Ending::Ongoing && group.len() < units;
    let mut doubt = Some(if may_run_on { Doubt::PeerMayRunOn } else { Doubt::NoCauseShown });
    let mut others_name = subject.wait.name.as_str();
    if let Some(peers) = mismatched(&group) {
        let counts = counts(peers.iter().map(|peer| peer.wait.name.as_str()));
        let count_of = |peer: &&Waiter| counts[peer.wait.name.as_str()];
        subject = *peers.iter().min_by_key(count_of).unwrap_or(&subject);
        let others = peers.iter().filter(|peer| peer.wait.name != subject.wait.name);
        let other = others.max_by_key(count_of).unwrap_or(&subject);
        let is_alone = count_of(&&subject) == 1 && count_of(&other) > 1 && counts.len() == 2;
        others_name = other.wait.name.as_str();
        cause = Cause::Mismatch(subject.wait);
        doubt = (!is_alone).then_some(Doubt::NoMajority);
        // Those who wait at second hand are in neither collective.
        group.retain(|waiter| waiter.wait.name == others_name || waiter.party == subject.party);
    }
    let has_ended = subject.episode.ending != Ending::Ongoing;
    let last_seen = group.iter().map(|waiter| waiter.episode.span.end).max();
    let end = last_seen.filter(|_| !has_ended).unwrap_or(subject.episode.span.end);
    let span = Span::unnamed(subject.episode.span.start, end);
    let others = group.iter().map(|waiter| waiter.party).filter(|&party| party != subject.party);
    Finding {
        party: subject.party,
        span,
        lost: if subject.episode.pieces > 1 { subject.episode.lost } else { span.length() },
        pieces: Some(subject.episode.pieces),
        has_ended,
        aftermath: aftermath(subject.scale.step),
        cause,
        range: subject.episode.range.as_deref(),
        testimony: None,
        waiting: others.collect(),
        waited_in: Some(others_name),
        alongside: Vec::new(),
        doubt,
    }
}
