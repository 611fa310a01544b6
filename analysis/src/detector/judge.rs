//! Follows who waited for whom, to the unit that waited for nobody.

use super::case::Status;
use super::docket::Docket;
use super::episode::{Ending, State};
use super::finding::{Cause, Finding};
use super::hidden::find_hidden_waiters;
use super::job::Job;
use super::links::{Link, is_posted_early, link};
use super::suspect::{Lineup, Proof, Waiter};
use super::unexplained;
use crate::witness::Witness;
use std::cmp::Reverse;

/// Every stall of a job whose units are tidy, the longest first.
pub fn judge<'a>(job: &'a Job, witness: &dyn Witness) -> Vec<Finding<'a>> {
    let Lineup { suspects, mut waiters } = Lineup::of(job, witness);
    let mut docket = Docket::new(suspects);
    waiters.retain(|waiter| !assign_directly(&mut docket, waiter));
    waiters.retain(|waiter| !assign_by_time(&mut docket, waiter));
    find_hidden_waiters(&mut docket);
    merge_simultaneous(&mut docket);
    waiters.retain(|waiter| !is_excused(job, &docket, waiter));

    let stalls = docket.cases.iter().filter(|case| case.status == Status::Decided);
    let mut findings: Vec<_> = stalls.map(|case| case.finding()).collect();
    findings.extend(unexplained::findings(waiters));
    findings.sort_by_key(|finding| (Reverse(finding.lost), finding.span.start));
    findings
}

fn links_of(docket: &Docket, waiter: &Waiter) -> Vec<(usize, Link)> {
    let indices = docket.during(waiter.episode.span).into_iter();
    indices.filter_map(|index| Some((index, link(waiter, docket.suspect(index))?))).collect()
}

/// Gives a wait to the suspect that was to meet it in its exchange. False if there is none.
fn assign_directly<'a>(docket: &mut Docket<'a>, waiter: &Waiter<'a>) -> bool {
    let links = links_of(docket, waiter).into_iter();
    let direct: Vec<_> =
        links.filter(|&(_, link)| link == Link::Direct).map(|(index, _)| index).collect();
    let rank = |&index: &usize| {
        let suspect = docket.suspect(index);
        let is_own = suspect.proof == Proof::Own || suspect.episode.is_none();
        let is_likely = suspect.proof > Proof::None && !matches!(suspect.cause, Cause::Queued);
        let has_launched = suspect.starvation().is_some_and(|starvation| starvation.is_queued);
        (is_own, is_likely, !has_launched, suspect.reach().end, Reverse(index))
    };
    let Some(best) = direct.iter().copied().max_by_key(rank) else { return false };
    for index in direct {
        let is_rival =
            index != best && !is_posted_early(waiter) && docket.are_simultaneous(index, best);
        docket.cases[index].is_rival |= is_rival;
    }
    docket.cases[best].waiters.push((*waiter, Link::Direct));
    true
}

/// Gives a wait at second hand to the suspect whose time fits it best. False if there is none.
fn assign_by_time<'a>(docket: &mut Docket<'a>, waiter: &Waiter<'a>) -> bool {
    let mut links = links_of(docket, waiter);
    links.retain(|&(index, link)| link == Link::Aligned || docket.cases[index].is_known_cause());
    let rank = |&(index, link): &(usize, Link)| {
        let case = &docket.cases[index];
        let suspect = &case.suspect;
        // Others run on until they need the cause, so it is the one that has fallen furthest behind.
        let behind = Reverse(suspect.episode.and_then(|episode| episode.previous_exchange));
        let is_proven = suspect.proof > Proof::None || suspect.episode.is_none();
        let is_first_to_end =
            Reverse(Some(suspect.span.end).filter(|_| suspect.ending == Ending::Seen));
        (is_proven, case.has_direct_waiter(), link, is_first_to_end, behind)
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
        let proof = case.suspect.proof;
        (
            Reverse((proof == Proof::Own, case.has_direct_waiter(), proof)),
            case.suspect.party.member.rank,
        )
    });
    for index in blamed {
        if docket.cases[index].status != Status::Open {
            continue;
        }
        docket.cases[index].status = Status::Decided;
        for other in docket.during(docket.suspect(index).proven) {
            if docket.cases[other].is_blamed() {
                merge(docket, index, other);
            }
        }
    }
}

/// Makes the weaker of two cases a part of the stronger, if they are one stall.
fn merge(docket: &mut Docket, stronger: usize, weaker: usize) {
    let (own, its) = (docket.suspect(stronger), docket.suspect(weaker));
    let case = &docket.cases[weaker];
    let are_simultaneous = docket.are_simultaneous(stronger, weaker);
    // A host that stops within a step may only be waiting for the host that has stalled.
    let is_outweighed = its.proof < Proof::Own
        && !case.has_direct_waiter()
        && !case.is_rival
        && (own.proof == Proof::Own
            || (its.proof == Proof::None && docket.cases[stronger].has_direct_waiter()));
    let has_less_proof = own.proof == Proof::Own && its.proof < Proof::Own && case.is_rival;
    if are_simultaneous && (is_outweighed || has_less_proof) {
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

/// Whether a wait that is linked to no suspect lies in a known stall, a prefill or an idle spell.
fn is_excused(job: &Job, docket: &Docket, waiter: &Waiter) -> bool {
    let wait = waiter.episode.span;
    let excuses = |index: usize| {
        let case = &docket.cases[index];
        let is_idle = case.suspect.starvation().is_some() && waiter.wait.opens_step;
        let is_known = case.status == Status::Decided || case.suspect.proof == Proof::Ordinary;
        case.suspect.reach().fills(wait) && (is_known || is_idle)
    };
    let mut episodes = job.units.values().flat_map(|unit| unit.during(wait));
    episodes.any(|episode| episode.state == State::Working && episode.span.fills(wait))
        || docket.during(wait).into_iter().any(excuses)
}
