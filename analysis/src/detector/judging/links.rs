//! Tells whom a unit waited for.
//!
//! A trace names no communicator. But an exchange ends at the same moment on all its units, so a
//! wait belongs to the suspect whose next exchange ends with it. While a wait lasts, it belongs to
//! the suspect that left the same exchange last.

use super::suspect::{Suspect, Waiter};
use crate::detector::episode::{Ending, Episode};
use crate::spans::Span;
use gputrail_model::time::{MILLISECOND, SECOND};

/// The ends of one exchange on one machine differ by less than this, or a fiftieth of a step.
const SAME_MOMENT: u64 = 300_000;
/// Two machines' wall clocks are taken to agree this well.
const CLOCK_ERROR: u64 = 10 * MILLISECOND;
/// A wait may pass through a chain of ranks for this many steps before or after its cause.
const NEAR_STEPS: u64 = 3;
/// It may take this long to notice that a process has stopped or ended.
const NOTICING: u64 = SECOND / 2;
/// The windows in one file may end this far apart.
const SAVING: u64 = 3 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    /// They overlap, and one of their ends lies near the other's.
    Loose,
    /// Both of their ends do.
    Aligned,
    /// They are in the same exchange.
    Direct,
}

pub fn are_near(one: u64, other: u64, step: u64) -> bool {
    one.abs_diff(other) <= step.saturating_mul(NEAR_STEPS)
}

/// How long after a stall the waits for it may last.
pub fn aftermath(step: u64) -> u64 {
    step.saturating_mul(NEAR_STEPS)
}

pub fn same_moment(step: u64, is_same_machine: bool) -> u64 {
    let on_one_clock = SAME_MOMENT.max(step / 50);
    if is_same_machine { on_one_clock } else { on_one_clock + CLOCK_ERROR }
}

pub fn have_same_next_exchange(one: &Suspect, other: &Suspect) -> bool {
    let next = |suspect: &Suspect| suspect.episode.and_then(|episode| episode.next_exchange);
    let is_same_machine = one.party.member.machine == other.party.member.machine;
    let moment = same_moment(one.scale.step, is_same_machine);
    next(one).zip(next(other)).is_some_and(|(one, other)| one.abs_diff(other) <= moment)
}

/// Whether one takes up half of the other.
pub fn overlap_much(one: Span, other: Span) -> bool {
    one.overlap(other) > 0 && (one.fills(other) || other.fills(one))
}

/// How far two units' times may differ, and still be taken for the same or for near each other.
#[derive(Clone, Copy)]
struct Tolerance {
    step: u64,
    clock_error: u64,
    same: u64,
    near: u64,
}

impl Tolerance {
    fn between(waiter: &Waiter, suspect: &Suspect) -> Self {
        let step = waiter.scale.step.max(suspect.scale.step);
        let is_same_machine = waiter.party.member.machine == suspect.party.member.machine;
        let same = same_moment(step, is_same_machine);
        let clock_error = if is_same_machine { 0 } else { CLOCK_ERROR };
        Self { step, clock_error, same, near: aftermath(step).max(same) }
    }
}

fn agree(one: Option<u64>, other: Option<u64>, tolerance: u64) -> bool {
    one.zip(other).is_some_and(|(one, other)| one.abs_diff(other) <= tolerance)
}

pub fn link(waiter: &Waiter, suspect: &Suspect) -> Option<Link> {
    let wait = waiter.episode;
    let silence = Span { start: silent_from(suspect), ..suspect.reach() };
    let may_be_linked = waiter.party != suspect.party
        && overlap_much(silence, wait.span)
        && !suspect.has_ended_before(waiter.scale);
    if !may_be_linked {
        return None;
    }
    let tolerance = Tolerance::between(waiter, suspect);
    match suspect.episode {
        None => link_to_absence(wait, suspect, tolerance),
        Some(cause) if (wait.ending, cause.ending) == (Ending::Seen, Ending::Seen) => {
            link_by_ends(wait, cause, tolerance)
        }
        Some(cause) => link_by_starts(wait, cause, tolerance),
    }
}

fn silent_from(suspect: &Suspect) -> u64 {
    suspect.span.start.saturating_sub(suspect.idle_before)
}

fn began_together(wait: &Episode, cause: &Episode, near: u64) -> bool {
    cause.span.start.abs_diff(wait.span.start) <= near
        || cause.span.start.abs_diff(wait.idle_from()) <= near
        || agree(cause.previous_exchange, wait.previous_exchange, near)
}

fn link_by_ends(wait: &Episode, cause: &Episode, tolerance: Tolerance) -> Option<Link> {
    let Tolerance { step, clock_error, same, near } = tolerance;
    // The last of many pieces may be one that nobody waited for.
    let is_in_pieces = cause.pieces > 1;
    let slack = if is_in_pieces || wait.pieces > 1 { step.max(same) } else { same };
    let ends_later = wait.span.end.saturating_add(clock_error) >= cause.span.end;
    if agree(cause.next_exchange, Some(wait.span.end), slack) && (ends_later || is_in_pieces) {
        return Some(Link::Direct);
    }
    let released = cause.next_exchange.unwrap_or(cause.span.end);
    let ends_soon_after = wait.span.end.saturating_add(same) >= cause.span.end
        && wait.span.end <= released.saturating_add(near);
    let ends_near =
        ends_soon_after || (is_in_pieces && are_near(wait.span.end, cause.span.end, step));
    if !ends_near {
        None
    } else if began_together(wait, cause, near) {
        Some(Link::Aligned)
    } else {
        Some(Link::Loose)
    }
}

/// For when one of the two was not seen to end.
fn link_by_starts(
    wait: &Episode,
    cause: &Episode,
    Tolerance { same, near, .. }: Tolerance,
) -> Option<Link> {
    // A wait cannot end before its cause, nor go on for long after it. But the ranks' windows are
    // saved at different moments, so the cause may have ended just after its own window did.
    let is_released = wait.ending == Ending::Seen && cause.ending == Ending::Ongoing;
    let is_released_early = is_released && wait.span.end.saturating_add(SAVING) < cause.span.end;
    let goes_on =
        cause.ending == Ending::Seen && wait.span.end > cause.span.end.saturating_add(near);
    if is_released_early || goes_on {
        None
    } else if agree(cause.previous_exchange, wait.previous_exchange, same) {
        Some(Link::Direct)
    } else {
        (began_together(wait, cause, near) && !is_released).then_some(Link::Aligned)
    }
}

/// Whether a unit made exchanges for well after a process had become absent.
pub fn has_gone_on_without(episode: &Episode, absent: &Suspect, step: u64) -> bool {
    let latest = absent.span.start.saturating_add(aftermath(step)).saturating_add(NOTICING);
    episode.previous_exchange.is_some_and(|left| left > latest)
}

/// Nothing is known of an absent process's exchanges, but those who wait for it have made none since.
fn link_to_absence(wait: &Episode, absent: &Suspect, tolerance: Tolerance) -> Option<Link> {
    let slack = aftermath(tolerance.step).saturating_add(NOTICING);
    let went_on = match wait.previous_exchange {
        Some(_) => has_gone_on_without(wait, absent, tolerance.step),
        None => wait.span.start > absent.span.start.saturating_add(tolerance.step),
    };
    let began_near = |time: u64| wait.span.start.abs_diff(time) <= slack;
    let began_together = began_near(absent.span.start) || began_near(silent_from(absent));
    let began_before = wait.span.start < absent.span.start && !began_together;
    let outlasts =
        absent.ending == Ending::Seen && wait.span.end > absent.span.end.saturating_add(slack);
    if went_on || began_before || outlasts {
        return None;
    }
    Some(if began_together { Link::Direct } else { Link::Aligned })
}
