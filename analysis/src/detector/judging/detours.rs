//! Weighs a detour. It shows nothing by itself, since an idle server makes one too. So it counts only
//! for as long as another unit was held up until the same exchange.

use super::finding::{Cause, Doubt};
use super::links::{aftermath, are_near, same_moment};
use super::suspect::{Proof, Suspect};
use crate::detector::episode::{Detour, Ending, Episode, State};
use crate::detector::job::Job;
use crate::detector::thresholds::LONGEST_PIECE;
use crate::events::WorkKind;
use crate::spans::{Span, Timed};
use crate::witness::Witness;

/// Adds a detour to its unit's other suspects. It stands for those within it, unless one of them
/// accounts for most of the wait, or those that are stalls of their own do together.
pub fn add<'a>(
    suspects: &mut Vec<Suspect<'a>>,
    mut suspect: Suspect<'a>,
    detour: &'a Detour,
    job: &Job,
    witness: &dyn Witness,
) {
    let held = held_by(&suspect, job);
    let Some(awaited) = awaited_part(&suspect, &held) else { return };
    // The pieces of an episode may fill all of its span that lies outside the awaited part.
    let share = |other: &Suspect| {
        let outside = other.span.length() - other.span.overlap(awaited);
        other.episode.map_or(0, |episode| episode.lost.saturating_sub(outside))
    };
    let stalls = suspects.iter().filter(|it| it.proof > Proof::None && share(it) >= LONGEST_PIECE);
    let in_stalls = stalls.map(share).fold(0, u64::saturating_add);
    // A pause that ended long before the exchange was not linked to it, and nobody's wait is given to it.
    let is_linked = |other: &&Suspect| {
        other.proof > Proof::None
            || other
                .episode
                .is_some_and(|it| it.next_exchange.is_some() || it.ending != Ending::Seen)
    };
    let longest = suspects.iter().filter(is_linked).map(share).max().unwrap_or(0);
    // A stall that follows an idle spell makes a detour with it, while the later stages wait through both.
    let is_spell_or_stall = |other: &&Suspect| {
        other.proof > Proof::None
            || (other.starvation().is_some()
                && are_near(other.span.start, suspect.span.start, suspect.scale.step))
    };
    let with_spell =
        suspects.iter().filter(is_spell_or_stall).map(share).fold(0, u64::saturating_add);
    let explained =
        if held.iter().any(|it| it.is_early_receive()) { longest.max(with_spell) } else { longest };
    if explained >= awaited.length() / 4 * 3 || in_stalls >= awaited.length() / 2 {
        return;
    }
    suspects.retain(|other| match other.proof {
        Proof::None => other.span.overlap(awaited) == 0,
        _ => !awaited.fills(other.span),
    });
    (suspect.span, suspect.proven) = (awaited, awaited);
    (suspect.cause, suspect.doubt) = cause_of(detour, awaited);
    if matches!(suspect.cause, Cause::Calls(_) | Cause::Host { .. }) {
        let process = suspect.party.member.process;
        suspect.testimony = witness.host(process, detour.starvation.thread, awaited);
    }
    suspects.push(suspect);
}

/// The episodes of the other units that a detour held up.
fn held_by<'a>(suspect: &Suspect, job: &'a Job) -> Vec<&'a Episode> {
    let Suspect { episode: Some(detour), span, scale, party, .. } = *suspect else {
        return Vec::new();
    };
    let mut held = Vec::new();
    for (&id, unit) in &job.units {
        let Some(member) = job.members.get(&id.0) else { continue };
        if party.is_unit(id) {
            continue;
        }
        let slack = same_moment(scale.step, member.machine == party.member.machine).max(scale.step);
        held.extend(unit.during(span).filter(|other| is_held_by(other, detour, slack)));
    }
    held
}

/// From when the first of those who were held up began to be.
fn awaited_part(suspect: &Suspect, held: &[&Episode]) -> Option<Span> {
    let Suspect { span, scale, .. } = *suspect;
    let start = held.iter().map(|other| other.span.start).min()?;
    let has_idled_first = start > span.start.saturating_add(aftermath(scale.step));
    Some(if has_idled_first { Span::unnamed(start, span.end) } else { span })
}

fn is_held_by(other: &Episode, detour: &Episode, slack: u64) -> bool {
    let may_wait = match &other.state {
        State::Waiting(_) => true,
        State::Busy(work) => matches!(work.kind, WorkKind::Kernel | WorkKind::Graph),
        State::Starved(_) | State::Detour(_) | State::Working | State::WorkingAlone => false,
    };
    let times = if (other.ending, detour.ending) == (Ending::Seen, Ending::Seen) {
        // A kernel that is not known to be an exchange is released as the unit goes on.
        let released = other.next_exchange.and(detour.next_exchange).unwrap_or(detour.span.end);
        Some((other.span.end, released))
    } else {
        other.previous_exchange.zip(detour.previous_exchange)
    };
    may_wait && times.is_some_and(|(one, other)| one.abs_diff(other) <= slack)
}

/// What took most of a detour's time. That is in doubt if the rest could fill half of the awaited part.
fn cause_of(detour: &Detour, awaited: Span) -> (Cause<'_>, Option<Doubt>) {
    let &Detour { gaps, copies, side_copies, ref starvation, .. } = detour;
    let doubt_for = |rest: u64| (rest >= awaited.length() / 2).then_some(Doubt::CopiesOrHost);
    let calls = starvation.calls.as_ref().filter(|run| run.span.fills(awaited));
    match (&detour.longest_copy, calls) {
        (Some(copy), _) if copies > gaps.max(side_copies) => {
            (Cause::Work(copy), doubt_for(gaps.saturating_add(side_copies)))
        }
        (_, Some(run)) => (Cause::Calls(run), None),
        _ if side_copies > gaps => (Cause::BesideCopies, Some(Doubt::CopiesOrHost)),
        _ => {
            let cause = Cause::Host { load: None, has_calls: starvation.has_calls };
            (cause, doubt_for(copies.saturating_add(side_copies)))
        }
    }
}
