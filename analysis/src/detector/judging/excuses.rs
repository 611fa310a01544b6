//! The waits that are for another unit's ordinary work, or for its requests.

use super::case::{Case, Status};
use super::docket::Docket;
use super::links::{aftermath, are_near, same_moment};
use super::suspect::{Proof, Waiter};
use crate::detector::episode::{Ending, Episode, State};
use crate::detector::job::{Job, UnitHistory, UnitId, reach};
use crate::spans::{Span, Timed};
use gputrail_model::kinds::KernelKind;

/// Whether a wait that is linked to no suspect lies in a known stall, ordinary work or an idle spell.
pub fn is_excused(job: &Job, docket: &Docket, waiter: &Waiter) -> bool {
    let wait = waiter.episode.span;
    let during = docket.during(wait);
    let cases = || during.iter().map(|&index| &docket.cases[index]);
    let is_ordinary = |case: &Case| case.suspect.proof == Proof::Ordinary;
    let may_await_work = cases()
        .any(|case| is_ordinary(case) && may_have_released(case.suspect.reach().end, waiter));
    let excuses = |case: &&Case| {
        let is_idle = case.suspect.starvation().is_some() && waiter.wait.opens_step();
        case.status == Status::Decided || (may_await_work && is_ordinary(case)) || is_idle
    };
    let overlaps = cases().filter(excuses).map(|case| case.suspect.reach().overlap(wait));
    overlaps.fold(0, u64::saturating_add) >= wait.length() / 3
        || awaits_a_long_step(job, waiter)
        || work_alone_that_released(job, waiter).next().is_some()
        || ends_a_start_up(job, waiter)
        || follows_an_early_receive(job, waiter.episode, waiter.scale.step)
}

fn filling(unit: &UnitHistory, span: Span) -> impl Iterator<Item = &Episode> {
    unit.during(span).filter(move |episode| episode.span.fills(span))
}

/// Whether these long steps computed for a good part of a span. The stages of a pipeline take turns.
fn account_for<'a>(steps: impl Iterator<Item = &'a Episode>, span: Span) -> bool {
    let working = steps.filter(|episode| episode.state == State::Working);
    working.fold(0, |sum: u64, step| sum.saturating_add(step.lost)) >= (span.length() / 3).max(1)
}

/// Whether units ran a prefill, or the like, for most of a span.
pub fn is_in_long_step(job: &Job, span: Span) -> bool {
    account_for(job.units.values().flat_map(|unit| filling(unit, span)), span)
}

/// Whether some unit had no work for most of a span.
pub fn has_silent_unit(job: &Job, span: Span) -> bool {
    let mut episodes = job.units.values().flat_map(|unit| filling(unit, span));
    episodes.any(|episode| matches!(episode.state, State::Starved(_)))
}

/// Whether ordinary work that ended at a time may be what a wait was for. A collective amid a step's
/// work is not held up by a prefill that was over long before, and so was another group's.
fn may_have_released(work_end: u64, waiter: &Waiter) -> bool {
    let Waiter { episode, wait, scale, .. } = waiter;
    wait.kind != KernelKind::Collective
        || wait.precedes_work()
        || work_end.saturating_add(aftermath(scale.step)) >= episode.span.end
}

fn awaits_a_long_step(job: &Job, waiter: &Waiter) -> bool {
    let wait = waiter.episode.span;
    let episodes = job.units.values().flat_map(|unit| unit.during(wait));
    let mut steps = episodes.filter(|episode| episode.state == State::Working);
    is_in_long_step(job, wait) && steps.any(|step| may_have_released(reach(step).end, waiter))
}

/// The episodes of other units that led to the exchange with which a wait was seen to end.
fn releasing<'a>(
    job: &'a Job,
    waiter: &Waiter<'a>,
) -> impl Iterator<Item = (&'a UnitId, &'a Episode)> {
    let Waiter { episode: wait, party, scale, .. } = *waiter;
    let is_other =
        move |&(&id, _): &(&UnitId, _)| wait.ending == Ending::Seen && !party.is_unit(id);
    job.units.iter().filter(is_other).flat_map(move |(id, unit)| {
        let machine = job.members.get(&id.0).map(|member| member.machine);
        let moment = same_moment(scale.step, machine == Some(party.member.machine));
        let releases = move |other: &&Episode| {
            other.next_exchange.is_some_and(|end| end.abs_diff(wait.span.end) <= moment)
        };
        filling(unit, wait.span).filter(releases).map(move |episode| (id, episode))
    })
}

/// The long runs of ordinary work from which other units came to the exchange that ended a wait.
pub fn work_alone_that_released<'a>(
    job: &'a Job,
    waiter: &Waiter<'a>,
) -> impl Iterator<Item = (&'a UnitId, &'a Episode)> {
    releasing(job, waiter).filter(|(_, episode)| episode.state == State::WorkingAlone)
}

/// Whether a wait may be for a unit that had yet to make its first steps, as while it loads its weights.
/// Nobody is known to be in step before their first exchange either.
pub fn ends_a_start_up(job: &Job, waiter: &Waiter) -> bool {
    let wait = waiter.episode;
    let is_starting = |(id, episode): (&UnitId, &Episode)| {
        matches!(episode.state, State::Detour(_)) && !job.units[id].is_steady_at(episode.span.start)
    };
    (wait.ending == Ending::Seen && wait.previous_exchange.is_none())
        || releasing(job, waiter).any(is_starting)
}

/// Whether a whole graph ended with other units' prefill.
pub fn ends_with_a_prefill(job: &Job, graph: &Episode, step: u64) -> bool {
    // One long kernel or graph makes a step long too, and is no prefill.
    let is_busy = |unit: &UnitHistory| {
        filling(unit, graph.span).any(|other| matches!(other.state, State::Busy(_)))
    };
    let others = job.units.values().filter(|unit| !is_busy(unit));
    let steps = others.flat_map(|unit| filling(unit, graph.span)).filter(|other| {
        other.ending == Ending::Seen && are_near(other.span.end, graph.span.end, step)
    });
    graph.ending == Ending::Seen && account_for(steps, graph.span)
}

/// Whether an episode ended just after a receive that a unit of its own group had posted early.
pub fn follows_an_early_receive(job: &Job, episode: &Episode, step: u64) -> bool {
    let excuses = |other: &Episode| {
        let left = other.previous_exchange.zip(episode.previous_exchange);
        other.is_early_receive()
            && left.is_some_and(|(one, other)| one.abs_diff(other) <= same_moment(step, true))
            && other.ending == Ending::Seen
            && other.span.end.saturating_add(same_moment(step, true)) < episode.span.end
            && are_near(other.span.end, episode.span.end, step)
    };
    let mut others = job.units.values().flat_map(|unit| filling(unit, episode.span));
    episode.ending == Ending::Seen && others.any(excuses)
}
