//! Tells whom a unit waited for.
//!
//! A trace names no communicator. But an exchange ends at the same moment on all its units, so a
//! wait belongs to the suspect whose next exchange ends with it. While a wait lasts, it belongs to
//! the suspect that left the same exchange last.

use super::episode::Ending;
use super::finding::Cause;
use super::job::reach;
use super::suspect::{Suspect, Waiter};
use crate::events::AbsenceKind;
use crate::spans::Span;
use gputrail_model::kinds::KernelKind;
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

/// Whether one takes up half of the other.
pub fn overlap_much(one: Span, other: Span) -> bool {
    one.overlap(other) > 0 && (one.fills(other) || other.fills(one))
}

pub fn link(waiter: &Waiter, suspect: &Suspect) -> Option<Link> {
    let wait = waiter.episode;
    if waiter.party == suspect.party || !overlap_much(suspect.reach(), wait.span) {
        return None;
    }
    if suspect.has_ended_before(waiter.scale) {
        return None;
    }
    let step = waiter.scale.step.max(suspect.scale.step);
    let is_same_machine = waiter.party.member.machine == suspect.party.member.machine;
    let moment = same_moment(step, is_same_machine);
    let clock_error = if is_same_machine { 0 } else { CLOCK_ERROR };
    let Some(own) = suspect.episode else { return link_to_absence(waiter, suspect, step) };
    let agree = |one: Option<u64>, other: Option<u64>, tolerance: u64| {
        one.zip(other).is_some_and(|(one, other)| one.abs_diff(other) <= tolerance)
    };
    let near = step.saturating_mul(NEAR_STEPS).max(moment);
    let began_together = own.span.start.abs_diff(wait.span.start) <= near
        || own.span.start.abs_diff(wait.idle_from()) <= near
        || agree(own.previous_exchange, wait.previous_exchange, near);
    if wait.ending == Ending::Seen && own.ending == Ending::Seen {
        let released = own.next_exchange.unwrap_or(own.span.end);
        let ended_together = wait.span.end.saturating_add(moment) >= own.span.end
            && wait.span.end <= released.saturating_add(near);
        let is_scattered = wait.pieces > 1 || own.pieces > 1;
        let tolerance = if is_scattered { step.max(moment) } else { moment };
        let ends_later = wait.span.end.saturating_add(clock_error) >= own.span.end;
        if agree(own.next_exchange, Some(wait.span.end), tolerance)
            && (ends_later || own.pieces > 1)
        {
            return Some(Link::Direct);
        }
        let ended_together =
            ended_together || (own.pieces > 1 && are_near(wait.span.end, own.span.end, step));
        return match (began_together, ended_together) {
            (true, true) => Some(Link::Aligned),
            (false, true) => Some(Link::Loose),
            (_, false) => None,
        };
    }
    // A wait cannot end before its cause, nor go on for long after it. But the ranks' windows are
    // saved at different moments, so the cause may have ended just after its own.
    let is_released = wait.ending == Ending::Seen && own.ending == Ending::Ongoing;
    let is_released_early = is_released && wait.span.end.saturating_add(SAVING) < own.span.end;
    let goes_on = own.ending == Ending::Seen && wait.span.end > own.span.end.saturating_add(near);
    if is_released_early || goes_on {
        return None;
    }
    if agree(own.previous_exchange, wait.previous_exchange, moment) {
        Some(Link::Direct)
    } else {
        (began_together && !is_released).then_some(Link::Aligned)
    }
}

/// Nothing is known of an absent process's exchanges, but those who wait for it have made none since.
fn link_to_absence(waiter: &Waiter, absent: &Suspect, step: u64) -> Option<Link> {
    let wait = waiter.episode;
    let slack = step.saturating_mul(NEAR_STEPS).saturating_add(NOTICING);
    let latest = absent.span.start.saturating_add(slack);
    let went_on = wait.previous_exchange.is_some_and(|left| left > latest)
        || (wait.previous_exchange.is_none()
            && wait.span.start > absent.span.start.saturating_add(step));
    let began_before = wait.span.start.saturating_add(slack) < absent.span.start;
    let has_ended = matches!(absent.cause, Cause::Absent(AbsenceKind::Ended));
    let outlasts =
        absent.ending == Ending::Seen && wait.span.end > absent.span.end.saturating_add(slack);
    let was_released =
        has_ended && wait.ending == Ending::Seen && wait.span.end < absent.span.start;
    if went_on
        || began_before
        || outlasts
        || was_released
        || reach(wait).overlap(absent.reach()) == 0
    {
        return None;
    }
    let began_together = wait.span.start.abs_diff(absent.span.start) <= slack;
    Some(if began_together { Link::Direct } else { Link::Aligned })
}

/// Whether a wait may be a receive that was posted before there was a request to serve.
pub fn is_posted_early(waiter: &Waiter) -> bool {
    waiter.wait.opens_step && waiter.wait.kind != KernelKind::Collective
}
