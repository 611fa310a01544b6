//! Tells which waits may be for a request that has not come, and not for a rank that has stalled.
//!
//! The first stage of a pipeline has no requests while the next one waits to receive. Nor has a driver
//! while its workers wait to be told of one.

use super::finding::{Cause, Party};
use super::suspect::{Suspect, Waiter};
use crate::detector::episode::{Ending, Resumption, State};
use gputrail_model::kinds::KernelKind;

fn resumption(suspect: &Suspect) -> Option<Resumption> {
    suspect.starvation().map(|starvation| starvation.resumption)
}

/// The rank that takes requests is the lowest of its group.
pub fn is_silent_and_lower(suspect: &Suspect, waiter: &Waiter) -> bool {
    let order = |party: Party| (party.member.rank, party.gpu);
    suspect.starvation().is_some() && order(suspect.party) < order(waiter.party)
}

/// A wait for one replica's driver can end by chance with another's exchange, and be given to that.
fn may_drive(suspect: &Suspect, waiter: &Waiter) -> bool {
    let may_await_another = waiter.may_have_driver && waiter.wait.precedes_work();
    is_silent_and_lower(suspect, waiter) || (suspect.starvation().is_some() && may_await_another)
}

/// Whether a wait comes amid a step's work, and so is not for requests.
pub fn is_within_step(waiter: &Waiter) -> bool {
    match waiter.wait.kind {
        KernelKind::Collective => !waiter.wait.opens_step(),
        // A later stage may post its receive behind the last step's work.
        KernelKind::AnyExchange => !waiter.wait.precedes_work() && !waiter.may_have_driver,
        KernelKind::PointToPoint | KernelKind::Broadcast | KernelKind::Compute => false,
    }
}

/// Whether a wait is so like one for requests that it says nothing against the suspect.
pub fn may_be_idle_for(suspect: &Suspect, waiter: &Waiter) -> bool {
    let wait = waiter.wait;
    let has_produced = resumption(suspect) == Some(Resumption::OwnWork) && wait.is_posted_early();
    let may_drive = may_drive(suspect, waiter);
    if suspect.is_seen_idle && may_drive {
        return wait.is_posted_early() || wait.may_bring_request();
    }
    match wait.kind {
        KernelKind::PointToPoint => has_produced,
        KernelKind::AnyExchange => may_drive && has_produced,
        // A driver may go on with that very broadcast.
        KernelKind::Broadcast => may_drive && (has_produced || wait.may_bring_request()),
        KernelKind::Collective | KernelKind::Compute => false,
    }
}

/// Whether a wait that counts against the suspect may yet be a later stage's. A stage may also post
/// its receive at the end of one step, and wait for it in the next.
pub fn may_be_receiver(suspect: &Suspect, waiter: &Waiter) -> bool {
    let wait = waiter.wait;
    let may_drive = may_drive(suspect, waiter);
    let may_receive = match wait.kind {
        KernelKind::PointToPoint => {
            wait.opens_step() || wait.is_awaited || (wait.precedes_work() && may_drive)
        }
        KernelKind::Broadcast => may_drive && (wait.opens_step() || wait.is_awaited),
        KernelKind::AnyExchange | KernelKind::Collective | KernelKind::Compute => wait.opens_step(),
    };
    match resumption(suspect) {
        Some(Resumption::OwnWork) => may_receive,
        Some(Resumption::CopyAndAnyExchange) => may_receive && may_drive,
        Some(Resumption::Exchange) | None => false,
    }
}

/// Whether such a wait may yet be a worker's, in a barrier or in a kernel that names no operation.
pub fn may_be_worker(suspect: &Suspect, waiter: &Waiter) -> bool {
    matches!(suspect.cause, Cause::Host { load: None, .. })
        && suspect.episode.is_some_and(|it| matches!(it.state, State::Starved(_)))
        && may_drive(suspect, waiter)
        && waiter.wait.may_bring_request()
}

/// Whether a wait with no suspect may be for a driver on a host that is not shown.
pub fn may_await_unseen_driver(waiter: &Waiter) -> bool {
    let Waiter { party, wait, episode, .. } = waiter;
    wait.kind == KernelKind::Broadcast
        && wait.may_bring_request()
        && party.member.rank > 0
        && episode.ending != Ending::Ongoing
}
