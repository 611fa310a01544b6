//! Which waits are for a process that has ended, and when they are over.
//!
//! Nothing is known of its last exchanges, and a process may end at any time. So its time alone links it
//! to a wait, and a living peer that the waiter is known to have met may be the better explanation.

use super::case::Case;
use super::docket::Docket;
use super::links::{Link, aftermath};
use super::requests::is_silent_and_lower;
use super::suspect::{Suspect, Waiter};
use crate::detector::episode::Ending;
use crate::detector::job::{Job, reach};
use crate::spans::Span;
use gputrail_model::kinds::KernelKind;
use gputrail_model::time::MILLISECOND;

const USUAL_NOTICING: u64 = 100 * MILLISECOND;

fn living_peers<'a, 'b>(
    docket: &'b Docket<'a>,
    links: &'b [(usize, Link)],
) -> impl Iterator<Item = &'b Suspect<'a>> {
    let direct = links.iter().filter(|&&(_, link)| link == Link::Direct);
    direct.map(|&(index, _)| docket.suspect(index)).filter(|suspect| suspect.episode.is_some())
}

/// Drops an end if a living peer has released the wait, or has made steps with the waiter since.
pub fn drop_unrelated(job: &Job, docket: &Docket, waiter: &Waiter, links: &mut Vec<(usize, Link)>) {
    let wait = waiter.episode;
    let Some(peers_ending) = living_peers(docket, links).map(|peer| peer.ending).max() else {
        return;
    };
    let was_released = (wait.ending, peers_ending) == (Ending::Seen, Ending::Seen);
    links.retain(|&(index, _)| {
        let suspect = docket.suspect(index);
        let end = suspect.span.start;
        // An end is noticed late and never early, so steps after it were made without the process.
        let last_chance = end.saturating_add(aftermath(waiter.scale.step));
        let has_made_steps = wait.previous_exchange.is_some_and(|left| left > last_chance);
        // A peer that waited on the CPU for a rank's replacement seems to release the others too.
        let is_explained = || has_made_steps || (was_released && !job.has_newcomer_since(end));
        !(suspect.has_process_ended() && is_explained())
    });
}

/// Whether a stage had been waiting well before a process ended, and so may only wait for the next
/// request of an earlier stage that lives.
pub fn may_await_request(
    docket: &Docket,
    waiter: &Waiter,
    links: &[(usize, Link)],
    cause: &Suspect,
) -> bool {
    let lead = aftermath(waiter.scale.step).saturating_add(USUAL_NOTICING);
    cause.has_process_ended()
        && waiter.episode.span.start.saturating_add(lead) < cause.span.start
        && waiter.wait.is_posted_early()
        && waiter.wait.kind != KernelKind::Broadcast
        && living_peers(docket, links).any(|peer| is_silent_and_lower(peer, waiter))
}

/// A process stays away, but its stall is over once the job goes on without it. That the waits have ended
/// is not enough, since they may have been aborted.
pub fn close_if_over(job: &Job, case: &mut Case) {
    let waits = case.waiters.iter().map(|(waiter, _)| reach(waiter.episode).end);
    let last_end = waits.chain(case.followers_end).max().filter(|&end| end < u64::MAX);
    let Some(end) = last_end.filter(|_| case.suspect.has_process_ended()) else { return };
    let has_met_again = |(waiter, _): &(Waiter, Link)| {
        let mut units = job.units_of(waiter.party.member.process);
        units.any(|(_, unit)| unit.last_exchange > Some(end.saturating_add(waiter.scale.step)))
    };
    let suspect = &mut case.suspect;
    if case.waiters.iter().any(has_met_again) || job.has_newcomer_since(suspect.span.start) {
        suspect.span = Span::unnamed(suspect.span.start, end);
        suspect.proven = suspect.span;
        suspect.ending = Ending::Seen;
    }
}
