//! Follows who waited for whom, to the unit that waited for nobody.

use super::case::{Case, Status};
use super::docket::Docket;
use super::excuses::{ends_with_work_alone, follows_an_early_receive, is_in_long_step};
use super::finding::{Cause, Finding};
use super::hidden::find_hidden_waiters;
use super::lineup::Lineup;
use super::links::{Link, have_same_next_exchange, link, overlap_much};
use super::requests::is_silent_and_lower;
use super::suspect::{Proof, Suspect, Waiter};
use super::unexplained;
use crate::detector::episode::{Ending, Position};
use crate::detector::job::Job;
use crate::spans::Timed;
use crate::witness::Witness;
use gputrail_model::time::MILLISECOND;
use std::cmp::Reverse;

/// Every stall of a job whose units are tidy, the longest first.
pub fn judge<'a>(job: &'a Job, witness: &dyn Witness) -> Vec<Finding<'a>> {
    let Lineup { suspects, mut waiters } = Lineup::of(job, witness);
    let mut docket = Docket::new(suspects);
    for waiter in &mut waiters {
        waiter.may_have_driver = may_have_driver(job, &docket, waiter);
    }
    waiters.retain(|waiter| !assign_directly(&mut docket, waiter));
    waiters.retain(|waiter| !assign_by_time(job, &mut docket, waiter));
    find_hidden_waiters(&mut docket);
    merge_simultaneous(&mut docket);
    waiters.retain(|waiter| !is_excused(job, &docket, waiter));

    let stalls = docket.cases.iter().filter(|case| case.status == Status::Decided);
    let mut findings: Vec<_> = stalls.map(|case| case.finding()).collect();
    findings.extend(unexplained::findings(waiters, job.units.len()));
    findings.sort_by_key(|finding| (Reverse(finding.lost), finding.span.start));
    findings
}

fn links_of(docket: &Docket, waiter: &Waiter) -> Vec<(usize, Link)> {
    let indices = docket.during(waiter.episode.span).into_iter();
    indices.filter_map(|index| Some((index, link(waiter, docket.suspect(index))?))).collect()
}

fn may_have_driver(job: &Job, docket: &Docket, waiter: &Waiter) -> bool {
    let wait = waiter.episode.span;
    let is_driver = |index| {
        let suspect = docket.suspect(index);
        is_silent_and_lower(suspect, waiter) && overlap_much(suspect.reach(), wait)
    };
    waiter.wait.precedes_work()
        && (docket.during(wait).into_iter().any(is_driver) || is_in_long_step(job, wait))
}

/// Gives a wait to the suspect that was to meet it in its exchange. False if there is none.
fn assign_directly<'a>(docket: &mut Docket<'a>, waiter: &Waiter<'a>) -> bool {
    let links = links_of(docket, waiter);
    let direct = links.iter().filter(|&&(_, link)| link == Link::Direct);
    let direct: Vec<_> = direct.map(|&(index, _)| index).collect();
    let rank = |&index: &usize| {
        let suspect = docket.suspect(index);
        let is_own = suspect.proof == Proof::Own || suspect.episode.is_none();
        let is_likely = suspect.proof > Proof::None && !matches!(suspect.cause, Cause::Queued);
        let has_launched = suspect.starvation().is_some_and(|starvation| starvation.is_queued);
        (is_own, is_likely, !has_launched, suspect.reach().end, Reverse(index))
    };
    let Some(best) = direct.iter().copied().max_by_key(rank) else { return false };
    // The unit that it last met may have gone on and run out of work, as a pipeline's stage does.
    let is_further_behind = |&(index, link): &(usize, Link)| {
        link == Link::Aligned && is_further_behind(docket.suspect(index), docket.suspect(best))
    };
    let was_seen_to_end =
        waiter.episode.ending == Ending::Seen && docket.suspect(best).ending == Ending::Seen;
    if !was_seen_to_end && links.iter().any(is_further_behind) {
        docket.cases[best].is_rival = true;
        return false;
    }
    for &index in &direct {
        let is_rival =
            index != best && !waiter.wait.is_posted_early() && docket.are_simultaneous(index, best);
        docket.cases[index].is_rival |= is_rival;
    }
    let cause = main_cause(docket, &direct, best, waiter);
    docket.cases[cause].waiters.push((*waiter, Link::Direct));
    true
}

/// The last to arrive may have lost most of the time well before its last pause.
fn main_cause(docket: &Docket, direct: &[usize], last: usize, waiter: &Waiter) -> usize {
    let overlap = |index| docket.suspect(index).reach().overlap(waiter.episode.span);
    let outweighs_last = |&index: &usize| {
        let (earlier, later) = (docket.suspect(index), docket.suspect(last));
        earlier.party == later.party
            && earlier.proof >= later.proof
            && overlap(index) / 2 > overlap(last)
    };
    direct.iter().copied().filter(outweighs_last).max_by_key(|&it| overlap(it)).unwrap_or(last)
}

/// Whether two hosts give no work, with nothing to show why, and the first has done so for longer.
fn is_further_behind(one: &Suspect, other: &Suspect) -> bool {
    let is_silent = |suspect: &Suspect| suspect.starvation().is_some();
    let left = |suspect: &Suspect| suspect.episode.and_then(|episode| episode.previous_exchange);
    let is_rival = is_silent(one) || one.episode.is_none();
    is_rival && is_silent(other) && other.proof < Proof::Own && left(one) < left(other)
}

/// Gives a wait at second hand to the suspect whose time fits it best. False if there is none.
fn assign_by_time<'a>(job: &Job, docket: &mut Docket<'a>, waiter: &Waiter<'a>) -> bool {
    let mut links = links_of(docket, waiter);
    let is_in_prefill = is_in_long_step(job, waiter.episode.span);
    links.retain(|&(index, link)| {
        let case = &docket.cases[index];
        let is_known = case.suspect.proof > Proof::None || case.has_direct_waiter();
        is_known || (link >= Link::Aligned && !is_in_prefill)
    });
    let rank = |&(index, link): &(usize, Link)| {
        let case = &docket.cases[index];
        let suspect = &case.suspect;
        // Others run on until they need the cause, so it is the one that has fallen furthest behind.
        let behind = Reverse(suspect.episode.and_then(|episode| episode.previous_exchange));
        let is_proven = suspect.proof > Proof::None || suspect.episode.is_none();
        let is_first_to_end =
            Reverse(Some(suspect.span.end).filter(|_| suspect.ending == Ending::Seen));
        let is_awaited = case.has_released_a_waiter();
        let is_aligned = link >= Link::Aligned;
        (is_proven, is_awaited, is_aligned, is_first_to_end, behind)
    };
    let Some((best, link)) = links.into_iter().max_by_key(rank) else { return false };
    docket.cases[best].waiters.push((*waiter, link));
    true
}

/// Decides each case that is to blame, and makes one stall of those that happened together.
fn merge_simultaneous(docket: &mut Docket) {
    let mut blamed: Vec<_> =
        (0..docket.cases.len()).filter(|&it| docket.cases[it].is_blamed()).collect();
    blamed.sort_by_key(|&index| {
        let case = &docket.cases[index];
        let Suspect { proof, episode, party, .. } = case.suspect;
        let is_own = proof == Proof::Own || episode.is_none();
        let is_awaited = case.has_released_a_waiter();
        let left = episode.and_then(|it| it.previous_exchange).filter(|_| !is_awaited);
        let is_behind = Reverse(left.map(|time| time / MILLISECOND));
        (
            Reverse((is_own, is_awaited, proof, is_behind, case.has_direct_waiter())),
            party.member.rank,
        )
    });
    for index in blamed {
        if docket.cases[index].status != Status::Open {
            continue;
        }
        docket.cases[index].status = Status::Decided;
        for other in docket.during(docket.suspect(index).proven) {
            let case = &docket.cases[other];
            if case.is_blamed() || (case.is_rival && case.status == Status::Open) {
                merge(docket, index, other);
            } else if may_have_held_up_host(docket, other, index) {
                let party = case.suspect.party;
                docket.cases[index].alongside.push(party);
            }
        }
    }
}

/// Whether a host that paused at the edge of a step may have waited there for a silent peer, as in an
/// exchange on the CPU.
fn may_have_held_up_host(docket: &Docket, peer: usize, blamed: usize) -> bool {
    let (silent, paused) = (docket.suspect(peer), docket.suspect(blamed));
    paused.proof == Proof::InStep
        && paused.starvation().is_some_and(|it| it.position == Position::WithinRange)
        && docket.cases[blamed].waiters.is_empty()
        && docket.cases[peer].status == Status::Open
        && silent.party.member.process != paused.party.member.process
        && silent.starvation().is_some()
        && !silent.is_seen_idle
        && have_same_next_exchange(paused, silent)
        && docket.are_simultaneous(blamed, peer)
}

/// Makes the weaker of two cases a part of the stronger, if they are one stall.
fn merge(docket: &mut Docket, stronger: usize, weaker: usize) {
    let (own, its) = (docket.suspect(stronger), docket.suspect(weaker));
    let case = &docket.cases[weaker];
    let are_simultaneous = docket.are_simultaneous(stronger, weaker);
    // A host that stops within a step may only be waiting for the host that has stalled.
    let is_own = own.proof == Proof::Own || own.episode.is_none();
    let has_own_waiters = case.has_released_a_waiter() && !case.is_rival;
    let is_outweighed =
        is_own && its.proof < Proof::Own && its.episode.is_some() && !has_own_waiters;
    let is_bystander = its.proof == Proof::None
        && its.ending == Ending::Seen
        && !(case.has_direct_waiter() || case.is_rival)
        && docket.cases[stronger].has_released_a_waiter();
    if are_simultaneous && (is_outweighed || is_bystander) {
        return docket.absorb_as_follower(stronger, weaker);
    }
    let is_mutual = own.proven.fills(its.proven) && its.proven.fills(own.proven);
    if own.cause.side() == its.cause.side() && (is_mutual || (case.is_rival && are_simultaneous)) {
        let party = its.party;
        // One thread that feeds many GPUs starves them all with one call.
        let thread = |index| docket.suspect(index).starvation().and_then(|it| it.thread);
        let is_same_thread = own.party.member.process == party.member.process
            && thread(stronger).is_some()
            && thread(stronger) == thread(weaker);
        if !is_same_thread {
            docket.cases[stronger].alongside.push(party);
        }
        docket.absorb(stronger, weaker);
    }
}

/// Whether a wait that is linked to no suspect lies in a known stall, ordinary work or an idle spell.
fn is_excused(job: &Job, docket: &Docket, waiter: &Waiter) -> bool {
    let wait = waiter.episode.span;
    let excuses = |case: &&Case| {
        let is_idle = case.suspect.starvation().is_some() && waiter.wait.opens_step();
        case.status == Status::Decided || case.suspect.proof == Proof::Ordinary || is_idle
    };
    let cases = docket.during(wait).into_iter().map(|index| &docket.cases[index]);
    let overlaps = cases.filter(excuses).map(|case| case.suspect.reach().overlap(wait));
    overlaps.fold(0, u64::saturating_add) >= wait.length() / 3
        || is_in_long_step(job, wait)
        || ends_with_work_alone(job, waiter)
        || follows_an_early_receive(job, waiter.episode, waiter.scale.step)
}
