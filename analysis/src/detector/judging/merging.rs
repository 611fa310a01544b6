//! Decides which suspects are stalls, and which of those are one and the same.

use super::case::Status;
use super::docket::Docket;
use super::links::{have_same_next_exchange, overlap_much};
use super::suspect::{Proof, Suspect};
use crate::detector::episode::{Ending, Position};
use crate::spans::Span;
use gputrail_model::time::MILLISECOND;
use std::cmp::Reverse;

/// Decides each case that is to blame, and makes one stall of those that happened together.
pub fn merge_simultaneous(docket: &mut Docket) {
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

/// Whether a host that paused in a step may have waited there for a silent peer, as in an exchange on the
/// CPU. It may at a step's edge, and anywhere if the peer both fell silent and went on before it.
fn may_have_held_up_host(docket: &Docket, peer: usize, blamed: usize) -> bool {
    let (silent, paused) = (docket.suspect(peer), docket.suspect(blamed));
    let has_led = silent.span.start < paused.span.start && silent.span.end <= paused.span.end;
    paused.proof == Proof::InStep
        && paused.starvation().is_some_and(|it| it.position == Position::WithinRange || has_led)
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
    let fill_each_other = |one: Span, other: Span| one.fills(other) && other.fills(one);
    // A range may cut an idle spell from one of them, and not from the other.
    let is_mutual = fill_each_other(own.proven, its.proven)
        || (fill_each_other(own.span, its.span) && overlap_much(own.proven, its.proven));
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
