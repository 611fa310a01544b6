//! Finds the long work and the queued work that only waited for another unit.
//!
//! Not every exchange can be known by its name, a whole graph hides its own, and a stream can wait
//! for an event on another GPU. But whatever waits is released after its cause has ended.

use super::case::{HiddenWaits, Status};
use super::docket::Docket;
use super::finding::{Cause, Doubt, Party};
use super::gpu_side::is_as_brief_as_an_exchange;
use super::links::{
    aftermath, are_near, has_gone_on_without, have_same_next_exchange, overlap_much, same_moment,
};
use super::suspect::{Proof, Suspect};
use crate::detector::episode::{Ending, Episode, LongWork};
use crate::events::WorkKind;
use crate::spans::Timed;
use std::cmp::Reverse;

pub fn find_hidden_waiters(docket: &mut Docket) {
    let is_held = |suspect: &Suspect| may_wait(suspect) || is_in_graph(suspect);
    let mut held: Vec<_> =
        (0..docket.cases.len()).filter(|&it| is_held(docket.suspect(it))).collect();
    // The last to be released comes first, so that a chain is followed back to its head.
    held.sort_by_key(|&index| Reverse(docket.suspect(index).span.end));
    for index in held {
        let mut others = docket.during(docket.suspect(index).span);
        others.retain(|&other| is_aligned(docket, other, index));
        let causes = others.iter().copied().filter(|&other| holds_up(docket, other, index));
        let rank = |&other: &usize| {
            let suspect = docket.suspect(other);
            let has_fallen_behind = Reverse(suspect.episode.and_then(|it| it.previous_exchange));
            let is_proven = suspect.proof >= Proof::InStep || suspect.episode.is_none();
            let is_peer = have_same_next_exchange(suspect, docket.suspect(index));
            let is_known = docket.cases[other].is_known_cause();
            let began_together = began_together(suspect, docket.suspect(index));
            (!may_wait(suspect), is_proven, is_peer, began_together, is_known, has_fallen_behind)
        };
        if let Some(cause) = causes.max_by_key(rank) {
            let weight = weight_of(docket.suspect(cause), docket.suspect(index));
            let resumed = docket.suspect(index).episode.map(Episode::resumed);
            let is_toss_up = is_toss_up(docket, cause, index);
            let rival = unsettled_rival(docket, cause, index);
            let case = &mut docket.cases[cause];
            if is_toss_up {
                case.suspect.doubt = Some(Doubt::HiddenWaits);
            }
            case.alongside.extend(rival);
            case.followers_resumed.extend(resumed);
            if weight > case.hidden_waits {
                case.hidden_waits = weight;
            }
            docket.absorb_as_follower(cause, index);
        } else if docket.suspect(index).ending != Ending::Seen
            && may_wait(docket.suspect(index))
            && others.iter().any(|&other| docket.suspect(other).starvation().is_some())
        {
            docket.cases[index].suspect.doubt = Some(Doubt::MayWaitItself);
        }
    }
}

fn long_work<'a>(suspect: &Suspect<'a>) -> Option<&'a LongWork> {
    match suspect.cause {
        Cause::Work(work) if matches!(work.kind, WorkKind::Kernel | WorkKind::Graph) => Some(work),
        _ => None,
    }
}

fn is_in_graph(suspect: &Suspect) -> bool {
    long_work(suspect).is_some_and(|work| work.kind == WorkKind::Graph)
}

fn is_brief(suspect: &Suspect) -> bool {
    long_work(suspect).is_some_and(|work| is_as_brief_as_an_exchange(work, suspect.scale.step))
}

/// Whether two hang in work that may each be waiting for the other.
fn is_toss_up(docket: &Docket, cause: usize, held: usize) -> bool {
    let (cause, held) = (docket.suspect(cause), docket.suspect(held));
    cause.ending != Ending::Seen
        && is_brief(cause)
        && is_in_graph(held)
        && peers_of(docket, cause) == peers_of(docket, held)
}

/// A GPU that has stopped before its queued work may itself be what the cause's waiters wait for. Only
/// the order in which the two go on would tell.
fn unsettled_rival<'a>(docket: &Docket<'a>, cause: usize, held: usize) -> Option<Party<'a>> {
    let (cause, held) = (docket.suspect(cause), &docket.cases[held]);
    let is_unsettled = cause.ending == Ending::Ongoing && cause.proof == Proof::None;
    (is_unsettled && held.is_rival && matches!(held.suspect.cause, Cause::Queued))
        .then_some(held.suspect.party)
}

fn may_wait(suspect: &Suspect) -> bool {
    // CUPTI holds back the records of work that is unfinished.
    let is_held_back = suspect.ending == Ending::Ongoing
        && suspect.party.member.has_loss
        && suspect.starvation().is_some_and(|starvation| starvation.is_queued);
    let is_stuck = long_work(suspect).is_some() || matches!(suspect.cause, Cause::Queued);
    is_held_back || (is_stuck && suspect.proof > Proof::None)
}

/// Whether two units left their last known exchanges together, or have none.
fn are_in_step(one: &Suspect, other: &Suspect) -> bool {
    let left = |suspect: &Suspect| suspect.episode.and_then(|episode| episode.previous_exchange);
    left(one).unwrap_or(0).abs_diff(left(other).unwrap_or(0)) <= same_moment(one.scale.step, true)
}

fn weight_of(cause: &Suspect, held: &Suspect) -> HiddenWaits {
    if is_in_graph(held) && have_same_next_exchange(cause, held) {
        HiddenWaits::Sure
    } else {
        HiddenWaits::Likely
    }
}

/// How many units were in long work of one name together, the suspect's own included.
fn peers_of(docket: &Docket, suspect: &Suspect) -> usize {
    let Some(work) = long_work(suspect) else { return 1 };
    let is_peer = |other: &&Suspect| {
        let ends_together = other.span.end.abs_diff(suspect.span.end) <= suspect.scale.step / 10;
        long_work(other).is_some_and(|its| its.name == work.name)
            && (suspect.ending != Ending::Seen || ends_together)
    };
    let during = docket.during(suspect.span);
    during.iter().map(|&index| docket.suspect(index)).filter(is_peer).count()
}

fn began_together(cause: &Suspect, held: &Suspect) -> bool {
    let step = cause.scale.step.max(held.scale.step);
    are_near(cause.span.start, held.span.start, step)
        || are_near(cause.proven.start, held.span.start, step)
        || held.episode.is_some_and(|held| are_near(cause.span.start, held.idle_from(), step))
}

/// Whether the times of two cases allow that the first held up the second.
fn is_aligned(docket: &Docket, cause: usize, held: usize) -> bool {
    let case = &docket.cases[cause];
    let (cause, held) = (&case.suspect, docket.suspect(held));
    if case.status != Status::Open
        || cause.party == held.party
        || !overlap_much(cause.reach(), held.span)
    {
        return false;
    }
    let step = cause.scale.step.max(held.scale.step);
    let has_done_without = cause.episode.is_none()
        && held.episode.is_some_and(|episode| has_gone_on_without(episode, cause, step));
    if cause.has_ended_before(held.scale) || has_done_without {
        return false;
    }
    let began_together = began_together(cause, held);
    // An idle spell may have come first. Then the rest of the evidence must be the stronger.
    let is_backed = cause.span.start < held.span.start
        && (case.is_known_cause()
            || have_same_next_exchange(cause, held)
            || peers_of(docket, held) > 1);
    match (cause.ending, held.ending) {
        (Ending::Seen, Ending::Seen) => {
            // The cause may go on with a prefill, whose first exchange comes late. That is too little
            // to go by for a lone kernel that is not as brief as an exchange.
            let is_lone_compute = long_work(held).is_some()
                && !(is_brief(held) || is_in_graph(held))
                && peers_of(docket, held) == 1;
            let prefill = if is_lone_compute { 0 } else { held.span.length() / 4 };
            let lag = aftermath(step).max(prefill);
            let ends_first =
                cause.span.end <= held.span.end && held.span.end - cause.span.end <= lag;
            ends_first && (began_together || is_backed)
        }
        (Ending::Ongoing, Ending::Seen) => false,
        (Ending::Seen, _) if cause.span.end < held.span.end => false,
        _ => {
            let was_idle_together = held.episode.zip(cause.episode).is_some_and(|(held, cause)| {
                let left = held.previous_exchange.zip(cause.previous_exchange);
                left.is_some_and(|(one, other)| are_near(one, other, step))
            });
            began_together || was_idle_together || (is_backed && cause.episode.is_none())
        }
    }
}

/// Whether it is likelier that the first of two aligned cases held up the second than not.
fn holds_up(docket: &Docket, cause: usize, held: usize) -> bool {
    let has_held_others_up = docket.cases[held].has_released_a_waiter();
    let (cause, held) = (docket.suspect(cause), docket.suspect(held));
    if !may_wait(held) {
        // A graph that is new, or often this long, shows a wait only by how it ends.
        return long_work(cause).is_none() && weight_of(cause, held) == HiddenWaits::Sure;
    }
    let have_ended = cause.ending == Ending::Seen && held.ending == Ending::Seen;
    let Some(work) = long_work(held) else {
        return !may_wait(cause) || long_work(cause).is_some();
    };
    let peers = peers_of(docket, held);
    let may_be_exchange = is_brief(held) || is_in_graph(held);
    // No exchange is known of a process that was stopped, so its times must do.
    let was_stopped = cause.episode.is_none() && have_ended;
    let may_be_peer = was_stopped || have_same_next_exchange(cause, held);
    // Two groups that have nothing to do with each other may stall at the same time.
    let is_of_another_group = has_held_others_up && peers == 1 && !may_be_peer;
    if is_of_another_group && !may_be_exchange {
        return false;
    }
    match (&cause.cause, long_work(cause)) {
        (_, Some(_)) if cause.proof <= Proof::None => false,
        (_, Some(own)) if own.name == work.name => false,
        (_, Some(own)) => {
            let own_peers = peers_of(docket, cause);
            // A graph hides its exchanges, so it is likelier to wait than any kernel.
            let waits_sooner = if is_in_graph(cause) == is_in_graph(held) {
                work.usual < own.usual
            } else {
                is_in_graph(held)
            };
            have_ended || own_peers < peers || (own_peers == peers && waits_sooner)
        }
        (Cause::Host { .. }, _) if cause.proof < Proof::InStep && !have_ended => {
            // A host that has ended its step holds up only the next, and the other has yet to begin that.
            let is_ahead =
                cause.starvation().is_some_and(|it| it.follows_wait) && !work.follows_wait;
            let may_wait_alone = may_be_exchange && are_in_step(cause, held) && !is_ahead;
            !may_wait(cause) && (peers > 1 || may_wait_alone)
        }
        _ => true,
    }
}
