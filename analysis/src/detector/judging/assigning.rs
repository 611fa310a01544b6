//! Gives each wait in a known exchange to the suspect that it was for.

use super::docket::Docket;
use super::ends;
use super::excuses::{ends_a_start_up, is_in_long_step, work_alone_that_released};
use super::finding::Cause;
use super::links::{Link, link, overlap_much};
use super::requests::is_silent_and_lower;
use super::suspect::{Proof, Suspect, Waiter};
use crate::detector::episode::Ending;
use crate::detector::job::Job;
use crate::spans::Timed;
use std::cmp::Reverse;

/// Leaves the waiters for which there is none.
pub fn assign_waits<'a>(job: &Job, docket: &mut Docket<'a>, waiters: &mut Vec<Waiter<'a>>) {
    for waiter in waiters.iter_mut() {
        waiter.may_have_driver = may_have_driver(job, docket, waiter);
    }
    waiters.retain(|waiter| !assign_directly(job, docket, waiter));
    waiters.retain(|waiter| !assign_by_time(job, docket, waiter));
    waiters.retain(|waiter| !assign_to_earlier_pause(job, docket, waiter));
}

fn links_of(job: &Job, docket: &Docket, waiter: &Waiter) -> Vec<(usize, Link)> {
    let wait = waiter.episode.span;
    let mut indices = docket.during(wait);
    // The last of a rank's pauses between the tensors of its weights is not what the others waited for.
    if ends_a_start_up(job, waiter) {
        indices.retain(|&index| docket.suspect(index).reach().fills(wait));
    }
    let linked = |index| Some((index, link(waiter, docket.suspect(index))?));
    indices.into_iter().filter_map(linked).collect()
}

fn may_have_driver(job: &Job, docket: &Docket, waiter: &Waiter) -> bool {
    let wait = waiter.episode.span;
    let is_driver = |index| {
        let suspect = docket.suspect(index);
        is_silent_and_lower(suspect, waiter) && overlap_much(suspect.reach(), wait)
    };
    docket.during(wait).into_iter().any(is_driver) || is_in_long_step(job, wait)
}

/// Gives a wait to the suspect that was to meet it in its exchange. False if there is none.
fn assign_directly<'a>(job: &Job, docket: &mut Docket<'a>, waiter: &Waiter<'a>) -> bool {
    let mut links = links_of(job, docket, waiter);
    ends::drop_unrelated(job, docket, waiter, &mut links);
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
    let is_doubtful = ends::may_await_request(docket, waiter, &links, docket.suspect(cause));
    let link = if is_doubtful { Link::Aligned } else { Link::Direct };
    docket.cases[cause].waiters.push((*waiter, link));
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
    let mut links = links_of(job, docket, waiter);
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

/// Gives a wait to the pause of a unit that then worked on alone until their exchange, as through the rest
/// of a step's microbatches. False if there is none that took from a quarter of the wait to twice as long.
fn assign_to_earlier_pause<'a>(job: &Job, docket: &mut Docket<'a>, waiter: &Waiter<'a>) -> bool {
    let wait = waiter.episode.span;
    let mut pauses = Vec::new();
    for (&unit, run) in work_alone_that_released(job, waiter) {
        pauses.extend(docket.during(run.span).into_iter().filter(|&index| {
            let suspect = docket.suspect(index);
            let length = suspect.span.length();
            suspect.party.is_unit(unit)
                && suspect.starvation().is_some()
                && suspect.proof != Proof::Ordinary
                && !suspect.is_seen_idle
                && length >= suspect.scale.shortest_stall
                && (wait.length() / 4..=wait.length().saturating_mul(2)).contains(&length)
        }));
    }
    let longest = pauses.into_iter().max_by_key(|&index| docket.suspect(index).span.length());
    let Some(longest) = longest else { return false };
    docket.cases[longest].waiters.push((*waiter, Link::Aligned));
    true
}
